"""PypeIt's `spec1d` files, with a table for each object or order, and its coadded spectra."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from jaxml.io.formats import fits_table
from jaxml.io.formats.sdss import FLUX_UNIT
from jaxml.io.headings import UNUSED
from jaxml.io.source import Source
from jaxml.io.spectra import Spectra

DESCRIPTION = "PypeIt spec1d and coadded files"
_FLUXES = "opt_flam", "box_flam", "opt_counts", "box_counts"  # by preference


def recognises(source: Source) -> bool:
    """An extracted spectrum has columns such as OPT_WAVE, and a coadd names its data model."""
    return any(_flux_column(hdu.columns) or hdu.text("DMODCLS") == "OneSpec" for hdu in source.hdus)


def _flux_column(names: list[str]) -> str:
    return next((flux for flux in _FLUXES if {flux, f"{flux[:3]}_wave"} <= set(names)), "")


def _roles(hdu: Any) -> dict[str, str]:
    """PypeIt's masks are true at the good pixels."""
    names = fits_table.column_names(hdu)
    if not (flux := _flux_column(names)):
        return {"mask": "good"}
    own = {
        f"{flux[:3]}_wave": "wavelength",
        flux: "flux",
        f"{flux}_ivar": "ivar",
        f"{flux[:3]}_mask": "good",
    }
    return dict.fromkeys(names, UNUSED) | own


def read(source: Source) -> Iterator[Spectra]:
    """Take the optimal extraction before the boxcar, and flux before counts."""
    hdus = [hdu for hdu in source.astropy if _flux_column(fits_table.column_names(hdu))]
    spectra = fits_table.from_tables(source, hdus or fits_table.tables(source), _roles)
    if hdus:
        fluxes = [_flux_column(fits_table.column_names(hdu)) for hdu in hdus]
        spectra = replace(
            spectra, flux_unit=[FLUX_UNIT if "flam" in f else "counts" for f in fluxes]
        )
    # A pixel that was not extracted has a wavelength of zero.
    yield replace(spectra, wavelength=np.where(spectra.wavelength > 0, spectra.wavelength, np.nan))
