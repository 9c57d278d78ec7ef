"""The standard stars of HST's CALSPEC library."""

from collections.abc import Iterator

from jaxml.io.formats import fits_table
from jaxml.io.source import Source
from jaxml.io.spectra import Spectra

DESCRIPTION = "CALSPEC tables"


def recognises(source: Source) -> bool:
    """Its table has both a statistical and a systematic error."""
    return any(
        {"wavelength", "flux", "staterror", "syserror"} <= set(hdu.columns) for hdu in source.hdus
    )


def read(source: Source) -> Iterator[Spectra]:
    """DATAQUAL is 1 at the good pixels. The systematic error is no noise, and is left out."""
    yield fits_table.from_tables(source, fits_table.tables(source), lambda _: {"dataqual": "good"})
