"""The wavelengths of a FITS image, from its header.

An axis of the FITS standard, such as WAVE or AWAV-LOG, is left to `astropy.wcs`. Any other follows
IRAF's conventions, which are all here.
"""

import re
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev, legendre

from jaxml.io.headings import angstroms_per, says_air

_STANDARD = re.compile(r"(WAVE|AWAV)(-(LOG|[FWVA]2[WA]|GR[IA]))?")
_IRAF = re.compile(
    r"|LINEAR|LAMBDA|WAV|WAVE-?(LIN|WAV.*)|(AIR |VACUUM )?WAVELENGTH|LOG.*|ANGSTROMS?"
)
_LOGARITHMS = 2, 6  # log₁₀ Å from the far ultraviolet to the mid infrared
_LEAST_ANGSTROMS = 12  # an axis with no unit that ends below this is in some other one
_WAT_LENGTH = 68  # IRAF splits a long attribute into cards of this many letters
_POLYNOMIALS = {1: chebyshev.chebval, 2: legendre.legval}  # by multispec's function type
_UNCALIBRATED = "its axis is in pixels; calibrate the wavelengths first"


class Axis(NamedTuple):
    """Wavelengths in Å: (n,), or (orders, n)."""

    wavelength: np.ndarray
    in_air: bool


def header_says_air(header: Mapping[str, Any]) -> bool:
    """Say whether a header has one of the usual cards for wavelengths in air."""
    if header.get("VACUUM") in (False, "F"):
        return True
    return any(says_air(str(header.get(key, ""))) for key in ("AIRORVAC", "CTYPE1", "WAT1_001"))


def has_axis(header: Mapping[str, Any]) -> bool:
    """Say whether a header describes its first axis at all."""
    return "CRVAL1" in header or "WAT2_001" in header


def wavelengths(header: Mapping[str, Any], count: int) -> Axis:
    """Return the wavelengths of an image whose rows have `count` pixels."""
    kind = str(header.get("CTYPE1") or "").strip().upper()
    iraf_unit = re.search(r"units=(\S+)", _attribute(header, 1))
    unit = str(header.get("CUNIT1") or (iraf_unit[1] if iraf_unit else ""))
    in_pixels = re.search(r"(?i)\bpix(el)?s?\b", f"{kind} {unit} {_attribute(header, 1)}")
    if in_pixels or header.get("DC-FLAG") == -1:
        raise ValueError(_UNCALIBRATED)
    if kind.startswith("MULTISPE"):
        return Axis(_multispec(header, count) * angstroms_per(unit), header_says_air(header))

    first = _number(header, "CRVAL1")
    step = _number(header, "CD1_1") or (_number(header, "CDELT1") or 0) * header.get("PC1_1", 1)
    if first is None or not step:
        raise ValueError("the image has no wavelengths: CRVAL1, and CDELT1 or CD1_1, are missing")
    says_logarithms = header.get("DC-FLAG") == 1 or kind.startswith("LOG")
    are_logarithms = says_logarithms and abs(first) < _LOGARITHMS[1]
    if _STANDARD.fullmatch(kind) and not (are_logarithms and first > _LOGARITHMS[0]):
        values = _standard(header, kind, first, step, unit, count)
    elif _STANDARD.fullmatch(kind) or _IRAF.fullmatch(kind):
        if header.get("DC-FLAG", 0) not in (0, 1) or says_logarithms != are_logarithms:
            raise ValueError("its DC-FLAG does not fit a linear or a logarithmic axis from CRVAL1")
        values = first + step * (np.arange(1, count + 1) - header.get("CRPIX1", 1))
        if not unit and not are_logarithms:
            _require_angstroms(values)
        unit = re.sub(r"(?i)log(10)?", "", unit)
        values = (10**values if are_logarithms else values) * angstroms_per(unit)
    else:
        raise ValueError(f"its axis, {kind}, is not in wavelength; convert it to Å")
    return Axis(values, header_says_air(header))


def _number(header: Mapping[str, Any], keyword: str) -> float | None:
    try:
        return float(header[keyword]) if keyword in header else None
    except (TypeError, ValueError):
        raise ValueError(f"its {keyword} is {header[keyword]!r}, which is not a number") from None


def _require_angstroms(values: np.ndarray) -> None:
    if np.array_equal(values - values[0], np.arange(len(values))) and values[0] in (0, 1):
        raise ValueError(_UNCALIBRATED)
    if values.max() < _LEAST_ANGSTROMS:
        raise ValueError("its axis could be logarithmic, or not in Å; set DC-FLAG = 1, or CUNIT1")


def _standard(
    header: Mapping[str, Any], kind: str, first: float, step: float, unit: str, count: int
) -> np.ndarray:
    from astropy.wcs import WCS

    # The standard's default is metres, but a wavelength of thousands is plainly in Å.
    if not unit and first < 1e-2:
        unit = "m"
    elif not unit:
        _require_angstroms(first + step * np.arange(count))
    metres = angstroms_per(unit) * 1e-10
    cards = {key: header[key] for key in header if re.fullmatch(r"CRPIX1|PV1_\d+", key)}
    cards |= {"CTYPE1": kind, "CUNIT1": "m", "CRVAL1": first * metres, "CDELT1": step * metres}
    with warnings.catch_warnings(action="ignore"):
        [values] = WCS(cards, fix=False).all_pix2world(np.arange(count), 0)
    return (values * 1e10).round(9)  # so that a round wavelength comes back round


def _attribute(header: Mapping[str, Any], axis: int) -> str:
    """Join the cards of one of IRAF's WAT attributes. Spaces at their ends count."""
    keys = sorted(key for key in header if key.startswith(f"WAT{axis}_"))
    return "".join(str(header[key]).ljust(_WAT_LENGTH) for key in keys)


def _multispec(header: Mapping[str, Any], count: int) -> np.ndarray:
    """Return the wavelengths of each order, (orders, count), in the axis's unit."""
    pixels = (np.arange(1, count + 1) - header.get("LTV1", 0)) / header.get("LTM1_1", 1)
    orders = re.findall(r'spec\d+\s*=\s*"([^"]*)"', _attribute(header, 2))
    try:
        fields = [list(map(float, order.upper().replace("D", "E").split())) for order in orders]
    except ValueError:
        fields = []
    if not fields or min(map(len, fields)) < 9:
        raise ValueError("its multispec cards are incomplete")
    return np.stack([_dispersion(order, pixels) for order in fields])


def _dispersion(fields: list[float], pixels: np.ndarray) -> np.ndarray:
    """Evaluate one order's `aperture beam type start step length z low high [functions]`."""
    _, _, kind, start, step, _, doppler, _, _, *functions = fields
    if kind < 0:
        raise ValueError(_UNCALIBRATED)
    if kind in (0, 1):
        linear = (start + step * (pixels - 1)) / (1 + doppler)
        return 10**linear if kind == 1 else linear
    total = np.zeros(len(pixels))
    while functions:  # each is `weight offset type terms first last coefficients`
        weight, offset, function, terms, first, last, *rest = functions
        if function not in _POLYNOMIALS:
            raise ValueError("its dispersion is not a polynomial; linearise it with IRAF's dispcor")
        place = (2 * pixels - first - last) / (last - first)
        total += weight * (offset + _POLYNOMIALS[int(function)](place, rest[: int(terms)]))
        functions = rest[int(terms) :]
    return total / (1 + doppler)
