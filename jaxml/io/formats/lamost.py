"""LAMOST's spectra: an image of five rows in its early releases, and tables in the later ones."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from jaxml.io import images, quality
from jaxml.io.formats import fits_table
from jaxml.io.headings import Heading
from jaxml.io.images import Plane
from jaxml.io.source import Source
from jaxml.io.spectra import Spectra

DESCRIPTION = "LAMOST files"
_ROWS = 5  # flux, inverse variance, wavelength, and the masks of all and of any exposure
_ROLES = {"andmask": "bad", "pixmask": "bad"}


def recognises(source: Source) -> bool:
    """The header names the telescope, and the data have one of its two layouts."""
    if source.card("TELESCOP").upper() != "LAMOST":
        return False
    return source.hdus[0].shape[:-1] == (_ROWS,) or fits_table.recognises(source)


def read(source: Source) -> Iterator[Spectra]:
    """A medium-resolution file gives a spectrum for each arm."""
    primary = source.astropy[0]
    if primary.data is None:
        tables = fits_table.tables(source)
        coadds = [hdu for hdu in tables if hdu.name.startswith("COADD")]
        spectra = fits_table.from_tables(source, coadds or tables, lambda _: _ROLES)
    else:
        flux, ivar, third, mask, _ = primary.data.astype(float)[:, None]
        planes = [
            Plane(Heading("flux"), flux),
            Plane(Heading("ivar"), ivar),
            Plane(Heading("bad"), mask),
        ]
        if (np.diff(third) > 0).all():  # the first release has the flux less its continuum here
            planes.append(Plane(Heading("wavelength"), third))
        spectra = images.from_planes(source, primary, planes)
    z = primary.header.get("Z")
    is_known = isinstance(z, float | int) and z > -1  # -9999 stands for none
    veto = quality.redshift_veto(kind=source.card("CLASS"))
    yield replace(spectra, redshift=z if is_known else np.nan, veto=veto)
