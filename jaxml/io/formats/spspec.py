"""The `spSpec` files of SDSS's first seven releases: an image whose rows are named by ARRAYn."""

from collections.abc import Iterator

import numpy as np

from jaxml.io import axes, quality
from jaxml.io.formats import sdss
from jaxml.io.source import Source
from jaxml.io.spectra import Spectra, inverse_variance

DESCRIPTION = "SDSS spSpec files"
_CLASSES = {1: "STAR", 2: "GALAXY", 3: "QSO", 4: "QSO", 5: "SKY", 6: "STAR"}  # by SPEC_CLN


def recognises(source: Source) -> bool:
    """Its third row is the error, and its header names the fibre."""
    return source.card("ARRAY3") == "ERROR" and all(map(source.card, ("PLATEID", "MJD", "FIBERID")))


def read(source: Source) -> Iterator[Spectra]:
    """The mask is that of any exposure, so only an error of zero marks a pixel as bad."""
    image = source.astropy[0]
    header = image.header
    flux, _, error, *_ = image.data.astype(float)
    loglam = np.log10(axes.wavelengths(header, len(flux)).wavelength)
    yield Spectra(
        10 ** sdss.on_the_lattice(loglam),
        flux,
        inverse_variance(error),
        header["Z"] if header.get("Z", -1) > -1 else np.nan,
        f"spec-{header['PLATEID']:04d}-{header['MJD']}-{header['FIBERID']:04d}",
        ra=header.get("RAOBJ"),
        dec=header.get("DECOBJ"),
        flux_unit=sdss.FLUX_UNIT,
        veto=quality.redshift_veto(kind=_CLASSES.get(header.get("SPEC_CLN"), "")),
    )
