"""The table of formats.

Each is a module here with three names:

    DESCRIPTION                   what it reads, for the message about an unknown file
    recognises(source) -> bool    whether a `Source` is of this format
    read(source)                  an iterator over its `Spectra`

To add one, write that module and list it below.
"""

import importlib
from collections.abc import Iterator
from types import ModuleType

from jaxml.io.fits_layout import Hdu
from jaxml.io.source import Source
from jaxml.io.spectra import Spectra

# The first to recognise a file reads it, so the general ones come last.
FORMATS = [
    "sdss",
    "desi",
    "smoothed_fits",
    "spspec",
    "lamost",
    "aaomega",
    "uves_popler",
    "pypeit",
    "calspec",
    "fits_table",
    "fits_image",
    "ecsv",
    "text_table",
]
_MOST_LISTED = 6  # HDUs, or columns of one, in a message


def _modules() -> Iterator[ModuleType]:
    return (importlib.import_module(f"{__name__}.{name}") for name in FORMATS)


def recognise(source: Source) -> ModuleType | None:
    """Return the format of a file, if it has one of these."""
    return next((module for module in _modules() if module.recognises(source)), None)


def read(source: Source) -> Iterator[Spectra]:
    """Read a file in whichever format it has."""
    if (module := recognise(source)) is None:
        held = "; ".join(map(_described, source.hdus[:_MOST_LISTED]))
        known = "; ".join(module.DESCRIPTION for module in _modules())
        raise ValueError(f"it holds no spectrum that is known. Its HDUs: {held}. Known: {known}")
    if source.hints.error_file and not any(hdu.is_image for hdu in source.hdus):
        raise ValueError("a file of errors goes with a FITS image, and this is none")
    return module.read(source)


def _described(hdu: Hdu) -> str:
    if hdu.columns:
        more = ", ..." if len(hdu.columns) > _MOST_LISTED else ""
        return f"a table of {', '.join(hdu.columns[:_MOST_LISTED]).upper()}{more}"
    return f"an image of shape {hdu.shape}" if hdu.size else "no data"
