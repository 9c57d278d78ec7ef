"""Spectra from named columns, whichever kind of file held them."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxml.io import identifiers
from jaxml.io.headings import MASKS, NOISES, UNUSED, Heading, angstroms_per, noise_scale
from jaxml.io.spectra import Spectra, inverse_variance, stack

UNCERTAINTIES = ("error", "ivar", "variance", "none")
TEXT_ROLES = ("id", "repeat", "object_id")
_ABOUT = ("object_id", "ra", "dec", "ebv", "in_air")
_LIKE_NOISE = r"(?i)err|sig|unc|var|noise|std|rms"
_SECOND_DIFFERENCE = 0.6745 * 6**0.5  # its median size, for noise of unit variance


def holds_spectra(headings: Sequence[Heading]) -> bool:
    """Say whether there are columns for both the wavelength and the flux."""
    roles = {column.role for column in headings}
    return "flux" in roles and bool({"wavelength", "loglam"} & roles)


def settled(
    headings: Sequence[Heading], uncertainty: str | None, values: Sequence[Any] = ()
) -> list[Heading]:
    """Give a role to an unknown column that may be the noise, or raise if the user has not.

    The columns' `values`, if they are at hand, let the message suggest what that column holds.
    """
    headings = list(headings)
    roles = [column.role for column in headings]
    for role in roles:
        if role not in ("", UNUSED, *MASKS) and roles.count(role) > 1:
            raise ValueError(f"it has more than one {role} column; keep one")
    unknown = [j for j, role in enumerate(roles) if not role]
    candidates = [j for j in unknown if re.search(_LIKE_NOISE, headings[j].title)]
    candidates += [j for j in unknown if j > roles.index("flux")]
    if set(NOISES) & set(roles) or not candidates or uncertainty == "none":
        return headings
    column = candidates[0]
    if uncertainty is None:
        title = headings[column].title
        has_name = title and not re.fullmatch(r"\w+ \d+", title)
        subject = (
            f"{title} has an unknown name"
            if has_name
            else f"{title or f'column {column + 1}'} has no name"
        )
        hint = _suggestion(values[roles.index("flux")], values[column]) if values else ""
        raise ValueError(
            f"{subject}, and could be the noise; say what it holds with --uncertainty error, ivar,"
            f" variance or none (uncertainty= in Python){hint}"
        )
    headings[column] = headings[column]._replace(role=uncertainty)
    return headings


def _suggestion(flux: np.ndarray, column: np.ndarray) -> str:
    """Say which kind of noise matches the scatter between neighbouring pixels, if just one does."""
    jitter = abs(np.diff(flux, 2))
    jitter = jitter[jitter > 0]
    stated = column[column > 0]
    if not (len(jitter) and len(stated)):
        return ""
    scatter = np.median(jitter) / _SECOND_DIFFERENCE
    near = [
        role
        for role, power in NOISES.items()
        if 0.5 < np.median(stated) ** (1 / power) / scatter < 2
    ]
    return f". The flux's scatter suggests {near[0]}" if len(near) == 1 else ""


def used(headings: Sequence[Heading]) -> list[int]:
    """List the numbers of the columns that have a role."""
    return [j for j, column in enumerate(headings) if column.role not in ("", UNUSED)]


def from_columns(headings: Sequence[Heading], values: Mapping[int, Any], label: str) -> Spectra:
    """Make spectra from the columns that have a role, which `values` holds by their numbers.

    A row is a pixel or, if the flux has two axes, a spectrum. NaN marks a missing value. `label`
    serves if there are no ids.
    """
    found = {headings[j].role: column for j, column in values.items()}
    by_role = {column.role: column for column in headings}
    wavelength, flux, weights = _pixels(by_role, found)
    for j, mask in values.items():
        if (role := headings[j].role) in MASKS:
            bad = _bad_pixels(role, mask.reshape(len(flux), -1) if flux.ndim > 1 else mask)
            flux = np.where(bad, np.nan, flux)
            weights = None if weights is None else np.where(bad, 0, weights)
    about = {role: np.asarray(found[role]) for role in _ABOUT if role in found}
    about |= {r: in_degrees(about[r], by_role[r].unit) for r in about.keys() & {"ra", "dec"}}
    if unit := by_role["flux"].unit:
        about["flux_unit"] = np.broadcast_to(unit, len(flux))
    if by_role.get("wavelength", by_role.get("loglam", Heading(""))).in_air:
        about["in_air"] = np.ones(len(flux), bool)
    if flux.ndim == 1:
        return _by_spectrum(wavelength, flux, weights, found, about, label)
    shared = np.array_equal(wavelength[1:], wavelength[:-1])
    ids = found.get("id", identifiers.numbered(label, len(flux)) if len(flux) > 1 else [label])
    wavelength = wavelength[0] if shared else wavelength
    return Spectra(wavelength, flux, weights, found.get("redshift"), ids, (), **about)


def in_degrees(angles: np.ndarray, unit: str | None) -> np.ndarray:
    """Convert angles to degrees, if their unit says that they are radians."""
    return np.degrees(angles) if str(unit).lower().startswith("rad") else angles


def _pixels(headings: Mapping[str, Heading], found: Mapping[str, Any]) -> tuple[Any, Any, Any]:
    axis = "wavelength" if "wavelength" in found else "loglam"
    if "rest" in headings[axis].unit.lower() and "redshift" in found:
        raise ValueError(
            "the wavelengths are marked as rest-frame, but a redshift would make them observed;"
            " drop the redshift column"
        )
    wavelength = in_angstroms(headings[axis], found[axis])
    weights = None
    # An empty column says nothing about the noise.
    if role := next((r for r in NOISES if r in found and not np.isnan(found[r]).all()), None):
        noise = np.maximum(found[role], 0) * noise_scale(headings[role], headings["flux"])
        weights = np.nan_to_num(noise, posinf=np.inf)
        if role != "ivar":
            weights = inverse_variance(weights ** (1 / NOISES[role]))
    return wavelength, found["flux"], weights


def in_angstroms(axis: Heading, values: np.ndarray) -> np.ndarray:
    """Convert wavelengths, or their logarithms, to Å."""
    if axis.role == "wavelength":
        return values * angstroms_per(axis.unit)
    unit = axis.unit.lower().replace("log10", "").replace("log", "").replace("dex", "")
    return 10**values * angstroms_per(unit)


def _bad_pixels(role: str, mask: np.ndarray) -> np.ndarray:
    marked = np.nan_to_num(mask) != 0
    if role == "mask" and marked.mean() > 0.5:  # some pipelines mark the good pixels instead
        raise ValueError(
            "the mask column is set for most pixels, so it may mark the good ones; name it 'good'"
            " or 'bad' to say which"
        )
    return ~marked if role == "good" else marked


def _by_spectrum(
    wavelength: np.ndarray,
    flux: np.ndarray,
    weights: Any,
    found: Mapping[str, Any],
    about: Mapping[str, Any],
    label: str,
) -> Spectra:
    groups: dict[tuple[str, Any], list[int]] = {}
    names = found.get("id", found.get("object_id", [label] * len(flux)))
    for index, key in enumerate(zip(names, found.get("repeat", names), strict=True)):
        groups.setdefault(key, []).append(index)

    def one(name: str, rows: np.ndarray, z: Any) -> Spectra:
        own = {role: values[rows[0]] for role, values in about.items()}
        noise = None if weights is None else weights[rows]
        return Spectra(wavelength[rows], flux[rows], noise, z, name, **own)

    return stack(
        [
            one(name, *part)
            for (name, _), group in groups.items()
            for part in _by_redshift(name, np.array(group), found.get("redshift"))
        ]
    )


def _by_redshift(name: str, rows: np.ndarray, redshift: Any) -> list[tuple[np.ndarray, Any]]:
    """Split rows where the redshift changes, as another spectrum of that name begins there."""
    if redshift is None:
        return [(rows, None)]
    stated = np.flatnonzero(~np.isnan(redshift[rows]))
    changes = stated[1:][np.diff(redshift[rows][stated]) != 0]
    parts = np.split(rows, changes)
    if len(parts) > 1 and min(map(len, parts)) == 1:
        raise ValueError(f"the redshift of {name} changes from pixel to pixel; give it one value")
    return [(part, np.fmax.reduce(redshift[part])) for part in parts]
