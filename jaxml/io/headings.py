"""What a column's heading says: its role, and its unit."""

import re
import warnings
from typing import Any, NamedTuple

_NAMES = {
    "wavelength": "wavelength wavelengths wave lambda lam wl wav λ x angstrom",
    "loglam": "loglam logwave loglambda",
    "flux": "flux fluxes f flam flambda fluxdensity y",
    "error": "error errors err sigma sig std uncertainty unc noise fluxerr fluxerror eflux"
    " errflux errorflux fluxsigma fluxstd staterr",
    "ivar": "ivar invvar inversevariance invvariance fluxivar weight weights",
    "variance": "variance var fluxvar",
    "mask": "mask masks pixmask pixelmask fluxmask flag flags quality qual dq",
    "bad": "bad isbad badpix badpixel masked bpm",
    "good": "good isgood goodpix goodpixel valid gpm",
    "redshift": "z redshift",
    "id": "id name object spectrum targetid file filename",
    "repeat": "repeat",
    "object_id": "objectid thingid",
    "ra": "ra targetra",
    "dec": "dec targetdec",
    "ebv": "ebv",
}
ROLES = {name: role for role, names in _NAMES.items() for name in names.split()}
MASKS = ("mask", "bad", "good")
NOISES = {"ivar": -2, "error": 1, "variance": 2}  # by preference, with their powers of the flux

# Spellings that people type and astropy does not read, or reads otherwise: its A is the ampere.
_SPELLINGS = {
    "Angstrom": r"[aå]ngstr(?:o|ö|oe)ms?|angs?|aa|å|a",
    "nm": r"nanomet(?:er|re)s?|nm",
    "um": r"micromet(?:er|re)s?|microns?|[uµμ]m",
}
_LENGTH = "|".join([*_SPELLINGS.values(), "[mc]?m"])
_REMARK = r"in|units?|obs|observed|vac|vacuum|air|frame"  # words that may stand beside a unit
_AXIS = r"wave(?:length)?s?|lambda|wl|λ"


class Heading(NamedTuple):
    role: str  # "" if unknown
    unit: str = ""  # as written


def simple_name(cell: str) -> str:
    """A column's name without case, units or punctuation."""
    return re.sub(r"[(\[].*|[\W_]", "", cell.lower())


def heading(cell: str, unit: str = "") -> Heading:
    """From a name such as "Flux (Jy)" or "wavelength_nm", and any unit that is given apart."""
    name, *bracketed = re.split(r"[(\[]", cell.strip(), maxsplit=1)
    unit = unit or (re.sub(r"[)\]]$", "", bracketed[0]) if bracketed else "")
    if role := ROLES.get(simple_name(name)):
        return Heading(role, unit)
    pattern = rf"(?:{_REMARK})*(?:{_AXIS})(?:{_REMARK})*({_LENGTH})?"
    if match := re.fullmatch(pattern, simple_name(name)):
        return Heading("wavelength", unit or match[1] or "")
    return Heading("", unit)


def stated_unit(line: str) -> str:
    """The unit in a title or comment such as "wavelengths in nm", or "" if there is none."""
    pattern = rf"\b(?:{_AXIS}|units?)(?:\W*(?:{_REMARK}|rest|are|is))*\W*({_LENGTH})\b"
    match = re.search(pattern, re.sub("[,;|]", " then ", line.lower().replace("_", " ")))
    return match[1] if match else ""


def is_unit(cell: str) -> bool:
    text = cell.strip("()[] ")
    return bool(re.fullmatch(_LENGTH, text.lower()) or (text[-1:].isalpha() and parsed_unit(text)))


def angstroms_per(unit: str) -> float:
    """The length of a wavelength unit; 1 if none is stated."""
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
    """The factor that takes a column of noise to the unit of the flux."""
    ours, theirs = (column.unit.replace(" ", "").lower() for column in (noise, flux))
    remark = re.fullmatch(r"(1-?)?(sigma|σ)|rms|std|sd|stat|-*", ours)
    if remark or ours == theirs or (not theirs and ours not in ("%", "percent")):
        return 1.0
    own, wanted = parsed_unit(noise.unit), parsed_unit(flux.unit)
    if own and wanted and own.is_equivalent(wanted ** NOISES[noise.role]):
        return float(own.to(wanted ** NOISES[noise.role]))
    if noise.role != "error" and not (own and wanted):  # a squared unit is spelt in many ways
        return 1.0
    raise ValueError(
        f"the {noise.role} is in {noise.unit!r} and the flux in {flux.unit or 'no unit'!r}; give"
        " both in one unit"
    )


def parsed_unit(text: str) -> Any:
    from astropy import units

    with warnings.catch_warnings(action="ignore", category=units.UnitsWarning):
        try:  # astropy's A is the ampere
            text = re.sub(r"\b(A|Ang|Å|[aA]ngstroms?)\b", "Angstrom", text).replace("ergs", "erg")
            return units.Unit(text) if text.strip() else None
        except (ValueError, TypeError):
            return None
