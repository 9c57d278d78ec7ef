"""Any FITS image with wavelengths along its rows, such as IRAF writes.

The errors may be in other extensions, in rows named by ARRAYn, in bands named by BANDIDn, or in a
file of their own.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxml.io import images
from jaxml.io.images import Plane
from jaxml.io.source import Source
from jaxml.io.spectra import Spectra

DESCRIPTION = "FITS images with a spectrum in each row"


def recognises(source: Source) -> bool:
    """Some HDU is an image."""
    return any(hdu.is_image for hdu in source.hdus)


def read(source: Source) -> Iterator[Spectra]:
    """Each aperture or echelle order is a spectrum of its own."""
    hdu = images.flux_hdu(source)
    planes = _own_planes(hdu, says_rows=source.hints.layout == "rows")
    if len(planes) == 1:
        planes += images.planes_beside(source, hdu)
    yield images.from_planes(source, hdu, planes)


def _own_planes(hdu: Any, says_rows: bool) -> list[Plane]:
    """Split an image into its planes, of which the first is the flux."""
    header = hdu.header
    data = hdu.data.astype(float)
    is_multispec = "multispec" in str(header.get("WAT0_001"))
    for prefix in ("ARRAY", "BANDID"):
        # A copy of one band keeps the cards of all, so their number must match.
        names_the_rows = f"{prefix}2" in header and f"{prefix}{len(data) + 1}" not in header
        is_named = f"{prefix}1" in header and data.ndim == 3
        is_named |= data.ndim == 2 and names_the_rows and not is_multispec
        if is_named and (prefix == "ARRAY" or data.ndim == 3 or "APNUM2" not in header):
            return [
                images.named_plane(str(header.get(f"{prefix}{k}", "")), k, np.atleast_2d(values))
                for k, values in enumerate(data, 1)
            ]
    rows = images.as_rows(data)
    has_apertures = data.ndim == 2 and (is_multispec or "APNUM2" in header)
    if len(rows) > 1 and not (has_apertures or says_rows):
        raise ValueError(
            f"its image has the shape {data.shape}, and nothing says what the rows are; if each is"
            " a spectrum, pass --layout rows (layout= in Python)"
        )
    return [images.named_plane("flux", 1, rows)]
