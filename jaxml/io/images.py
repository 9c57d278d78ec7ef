"""A spectrum as a one-dimensional FITS image, with its wavelengths in the header."""

import math
import re
from typing import Any

import numpy as np

from jaxml.io import columns
from jaxml.io.headings import MASKS, NOISES, Heading, angstroms_per, heading
from jaxml.io.spectra import Spectra


def vectors(file: Any) -> list[Any]:
    images = [hdu for hdu in file if hdu.get_exttype() == "IMAGE_HDU" and hdu.has_data()]
    return [hdu for hdu in images if math.prod(hdu.get_dims()) == hdu.get_dims()[-1]]


def read_image(hdus: list[Any], label: str) -> Spectra:
    """The first is the flux. Others may be named for its errors, its mask or its wavelengths."""
    found = {"flux": hdus[0]}
    for hdu in hdus[1:]:
        if (role := heading(hdu.get_extname()).role) in (*NOISES, *MASKS, "wavelength", "loglam"):
            found.setdefault(role, hdu)
        elif role == "flux":
            raise ValueError("it has several images of flux; save each in a file of its own")
    headings = [Heading(role, str(h.read_header().get("BUNIT") or "")) for role, h in found.items()]
    values = [hdu.read().astype(float).ravel() for hdu in found.values()]
    if len(set(map(len, values))) > 1:
        raise ValueError("its images differ in length")
    if not columns.holds_spectra(headings):
        headings.append(Heading("wavelength"))
        values.append(_axis(hdus[0].read_header(), len(values[0])))
    return columns.from_columns(headings, dict(enumerate(values)), label)


def _axis(header: Any, count: int) -> np.ndarray:
    kind, first = str(header.get("CTYPE1") or "").strip().upper(), header.get("CRVAL1")
    step = header.get("CD1_1") or header.get("CDELT1", 0) * header.get("PC1_1", 1)
    if first is None or not step:
        raise ValueError("the image has no wavelengths: CRVAL1, and CDELT1 or CD1_1, are missing")
    known = re.fullmatch(r"|LINEAR|LAMBDA|A?WAV\w*(-LOG|-LIN)?|LOG\w*(-\w+)?|ANGSTROMS?", kind)
    if not known or header.get("DC-FLAG", 0) not in (0, 1):
        raise ValueError(f"its axis, {kind}, is not linear or logarithmic in wavelength")
    iraf = re.search(r"units=(\w+)", str(header.get("WAT1_001") or ""))
    unit = str(header.get("CUNIT1") or (iraf[1] if iraf else ""))
    offsets = step * (np.arange(1, count + 1) - header.get("CRPIX1", 1))
    if header.get("DC-FLAG") == 1 or kind.startswith("LOG"):  # IRAF's and SDSS's logarithms
        return columns.in_angstroms(Heading("loglam", unit), first + offsets)
    if not unit and (first + offsets).max() < 12:
        raise ValueError("its axis could be logarithmic, or not in Å; set DC-FLAG = 1, or CUNIT1")
    values = first * np.exp(offsets / first) if kind.endswith("-LOG") else first + offsets
    return values * angstroms_per(unit)
