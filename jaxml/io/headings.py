"""What a column's heading says: its role, and its unit."""

import re
import warnings
from typing import Any, NamedTuple

UNUSED = "unused"  # the role of a column that is known not to be needed
_NAMES = {
    "wavelength": "wavelength wavelengths wave lambda lam wl wav awav λ x angstrom",
    "loglam": "loglam logwave loglambda",
    "flux": "flux fluxes f flam flambda fluxdensity y",
    "error": "dflux dflam df dy eflux eflam ef ey",
    "ivar": "weight weights",
    "mask": "mask masks pixmask pixelmask fluxmask flag flags quality qual dq dataqual",
    "bad": "bad isbad badpix badpixel masked bpm",
    "good": "good isgood goodpix goodpixel valid gpm",
    "redshift": "z redshift zspec",
    "in_air": "inair",
    "id": "id name object spectrum targetid file filename",
    "repeat": "repeat",
    "object_id": "objectid thingid",
    "ra": "ra targetra",
    "dec": "dec targetdec",
    "ebv": "ebv",
    UNUSED: "continuum cont sky background model fwhm resolution wdisp exptime",
}
# A name for the noise may have that of the flux before it or after it, as in flux_unc or err_y.
_NOISE_WORDS = {
    "error": "err|errors?|sig|sigmas?|unc|uncert|uncertaint(?:y|ies)|std|std?dev|stderr|noise",
    "ivar": "ivar|invvar|inv(?:erse)?variance",
    "variance": "var|variance",
}
_OF_FLUX = "(?:flux|flam|fnu|f|y|spec|stat)?"
_NO_WAVELENGTH = r"wave[ _]?n|^(wn|k|nu|ν)\b|freq|energy|veloc|cm\^?-1|1/cm|hz\b"
ROLES = {name: role for role, names in _NAMES.items() for name in names.split()}
MASKS = ("mask", "bad", "good")
NOISES = {"ivar": -2, "error": 1, "variance": 2}  # by preference, with their powers of the flux

# Spellings that people type and astropy does not read, or reads otherwise: its A is the ampere.
_SPELLINGS = {
    "Angstrom": r"[aå]ngstr(?:o|ö|oe)ms?|angs?|aa|å|a",
    "nm": r"nanomet(?:er|re)s?|nm",
    "um": r"micromet(?:er|re)s?|microns?|[uµμ]m",
}
LENGTH = "|".join([*_SPELLINGS.values(), "[mc]?m"])
_REMARK = r"in|units?|obs|observed|vac|vacuum|air|frame"  # words that may stand beside a unit
_AXIS = r"wave(?:length)?s?|lambda|wl|λ"


class Heading(NamedTuple):
    """What is known of a column, an extension or a plane."""

    role: str  # "" if unknown
    unit: str = ""  # as written
    in_air: bool = False  # if it holds wavelengths
    title: str = ""  # how a message should name it


def simple_name(cell: str) -> str:
    """Return a column's name without case, units or punctuation."""
    return re.sub(r"[(\[].*|[\W_]", "", cell.lower())


def heading(cell: str, unit: str = "") -> Heading:
    """Read a name such as "Flux (Jy)" or "wavelength_nm", with any unit that is given apart."""
    name, *bracketed = re.split(r"[(\[]", cell.strip(), maxsplit=1)
    unit = unit or (re.sub(r"[)\]]$", "", bracketed[0]) if bracketed else "")
    simple = simple_name(name)
    role = ROLES.get(simple, "")
    for noise, words in _NOISE_WORDS.items():
        if re.fullmatch(f"{_OF_FLUX}(?:{words}){_OF_FLUX}", simple):
            role = noise
    if match := re.fullmatch(
        rf"(?:{_REMARK})*(?:{_AXIS})(?:{_REMARK})*({LENGTH})?(?:air|vac)?", simple
    ):
        role = "wavelength"
        unit = unit or match[1] or ""
    in_air = role in ("wavelength", "loglam") and ("air" in simple or says_air(f"{cell} {unit}"))
    return Heading(role, unit, in_air, f"the column {name.strip()!r}" if name.strip() else "")


def says_air(text: str) -> bool:
    """Say whether a name or a label puts wavelengths in air."""
    return bool(re.search(r"(?i)(?<![a-z])(air|awav)(?![a-z])", text))


def require_wavelength(name: str) -> None:
    """Raise if the axis is named for a wavenumber, a frequency or the like."""
    if re.search(_NO_WAVELENGTH, name.strip().lower()):
        raise ValueError(
            f"the axis is named {name.strip()!r}, which is no wavelength; convert it to Å"
        )


def stated_unit(line: str) -> str:
    """Return the unit in a title or comment such as "wavelengths in nm", or "" if it has none."""
    pattern = rf"\b(?:{_AXIS}|units?)(?:\W*(?:{_REMARK}|rest|are|is))*\W*({LENGTH})\b"
    match = re.search(pattern, re.sub("[,;|]", " then ", line.lower().replace("_", " ")))
    return match[1] if match else ""


def is_unit(cell: str) -> bool:
    """Say whether a cell is a unit and nothing else."""
    text = cell.strip("()[] ")
    return bool(re.fullmatch(LENGTH, text.lower()) or (text[-1:].isalpha() and parsed_unit(text)))


def angstroms_per(unit: str) -> float:
    """Return the Å in a unit of wavelength, or 1 if none is stated."""
    text = re.sub(rf"\b({_REMARK}|rest|restframe)\b|[()\[\],;]", " ", unit.lower()).strip(" -")
    for name, spellings in _SPELLINGS.items():
        text = re.sub(rf"\b({spellings})\b", name, text)
    if text in ("", "Angstrom"):
        return 1.0
    parsed = parsed_unit(text) or parsed_unit(text.removesuffix("s"))
    if parsed is None or not parsed.is_equivalent("m"):
        raise ValueError(
            f"the wavelengths are marked {unit!r}, which is not a unit of length; convert them to Å"
        )
    return float(f"{parsed.to('Angstrom'):.14g}")  # exactly 10 for nm


def noise_scale(noise: Heading, flux: Heading) -> float:
    """Return the factor that takes a column of noise to the unit of the flux."""
    ours, theirs = (column.unit.replace(" ", "").lower() for column in (noise, flux))
    remark = re.fullmatch(r"(1-?)?(sigma|σ)|rms|std|sd|stat|-*", ours)
    if remark or ours == theirs or (not theirs and ours not in ("%", "percent")):
        return 1.0
    own = parsed_unit(noise.unit)
    wanted = parsed_unit(flux.unit)
    if own and wanted and own.is_equivalent(wanted ** NOISES[noise.role]):
        return float(own.to(wanted ** NOISES[noise.role]))
    if noise.role != "error" and not (own and wanted):  # a squared unit is spelt in many ways
        return 1.0
    raise ValueError(
        f"the {noise.role} is in {noise.unit!r} and the flux in {flux.unit or 'no unit'!r}; give"
        " both in one unit"
    )


def parsed_unit(text: str) -> Any:
    """Return astropy's unit for some text, or None if it is none."""
    from astropy import units

    with warnings.catch_warnings(action="ignore", category=units.UnitsWarning):
        try:  # astropy's A is the ampere
            text = re.sub(r"\b(A|Ang|Å|[aA]ngstroms?)\b", "Angstrom", text).replace("ergs", "erg")
            return units.Unit(text) if text.strip() else None
        except (ValueError, TypeError):
            return None
