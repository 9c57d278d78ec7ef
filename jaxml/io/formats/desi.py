"""DESI's `coadd` and `spectra` files, a few hundred targets at a time."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from jaxml.io import quality
from jaxml.io.formats.sdss import FLUX_UNIT
from jaxml.io.headings import angstroms_per
from jaxml.io.source import Source
from jaxml.io.spectra import Spectra, as_slice, good_weights
from jaxml.smoothing.weighting import balanced_weights, weighted_means

DESCRIPTION = "DESI coadd and spectra files"
_ARMS = "B", "R", "Z", "BRZ"
_ROWS = 256  # targets at a time
_BLUE_PIXELS = 2751  # in the pipeline's own B arm
_FIBERMAP = "targetid target_ra target_dec ebv objtype coadd_fiberstatus fiberstatus"
_REDSHIFTS = {"REDSHIFTS", "ZBEST"}
_NIGHTS = "night", "lastnight", "coadd_lastnight"
_MJD_ZERO = np.datetime64("1858-11-17")
_NOON_AT_KITT_PEAK = 19 / 24  # in UTC days; a night is named for the date on which it starts


def recognises(source: Source) -> bool:
    """A file of redshifts has a FIBERMAP too, but no flux."""
    names = source.names
    has_flux = any(name.endswith("_FLUX") for name in names)
    return "FIBERMAP" in names and (has_flux or not _REDSHIFTS & set(names))


def read(source: Source) -> Iterator[Spectra]:
    """The redshifts come first, since they may show that a target's pixels are not wanted."""
    own = {"pipeline": source.plain} if _REDSHIFTS & set(source.names) else {}
    targets = source.describe(_targets(source.fitsio), **own)
    source.is_described = True
    return _with_pixels(source.fitsio, source.names, targets, source.wanted)


def last_night(source: Source) -> int:
    """Return the date of the last exposure as YYYYMMDD, or 0 if the file does not say."""
    nights = [int(source.card("NIGHT"))] if source.card("NIGHT").isdigit() else [0]
    for name, hdu in zip(source.names, source.hdus, strict=True):
        if name.endswith("FIBERMAP"):
            for column in set(_NIGHTS) & set(hdu.columns):
                nights.append(source.fitsio[name][column].read().astype(int).max(initial=0))
            if "max_mjd" in hdu.columns:
                mjd = np.nan_to_num(source.fitsio[name]["max_mjd"].read()).max(initial=1)
                date = _MJD_ZERO + int(mjd - _NOON_AT_KITT_PEAK)
                nights.append(int(str(date).replace("-", "")))
    return int(max(nights))


def _targets(file: Any) -> Spectra:
    """Return what the file says of each target, with a placeholder for its pixels."""
    names = [
        name
        for name in map(str.lower, file["FIBERMAP"].get_colnames())
        if name in _FIBERMAP.split()
    ]
    if "targetid" not in names:
        raise ValueError("its FIBERMAP has no TARGETID")
    rows = file["FIBERMAP"].read(columns=names, lower=True)
    about = {name: rows[name] for name in names}
    count = len(rows)
    status = about.get("coadd_fiberstatus", about.get("fiberstatus", [0] * count))
    return Spectra(
        [1.0],
        np.full((count, 1), np.nan),
        np.zeros((count, 1)),
        np.nan,
        about["targetid"],
        object_id=about["targetid"],
        ra=about.get("target_ra"),
        dec=about.get("target_dec"),
        ebv=about.get("ebv"),
        flux_unit=FLUX_UNIT,
        veto=list(map(quality.observation_veto, status, about.get("objtype", [""] * count))),
    )


def _with_pixels(
    file: Any, names: list[str], targets: Spectra, wanted: Callable[[Spectra], np.ndarray] | None
) -> Iterator[Spectra]:
    """Read the arms, and average them with balanced weights where they overlap.

    Targets that are not `wanted` come last, and unread.
    """
    arms = _whole_arms(file, names, len(targets))
    grids = [_grid(file[f"{arm}_WAVELENGTH"]) for arm in arms]
    wavelength = np.unique(np.concatenate(grids))
    chosen = np.ones(len(targets), bool) if wanted is None else wanted(targets)
    for start in range(0, chosen.sum(), _ROWS):
        rows = np.flatnonzero(chosen)[start : start + _ROWS]
        flux = np.full((len(rows), len(wavelength)), np.nan)
        weights = np.zeros_like(flux)
        for arm, grid in zip(arms, grids, strict=True):
            own, ivar = (_read(file[f"{arm}_{kind}"], rows) for kind in ("FLUX", "IVAR"))
            mask = _read(file[f"{arm}_MASK"], rows) if f"{arm}_MASK" in names else 0
            _add_arm(
                flux, weights, wavelength.searchsorted(grid), own, good_weights(own, ivar, mask)
            )
        yield replace(targets[rows], wavelength=wavelength, flux=flux, weights=weights)
    if not chosen.all():
        yield targets[~chosen]


def _add_arm(
    flux: np.ndarray, ivar: np.ndarray, pixels: np.ndarray, new: np.ndarray, new_ivar: np.ndarray
) -> None:
    """Merge an arm into the columns `pixels` of `flux` and `ivar`, in place."""
    shared = np.flatnonzero(ivar[:, as_slice(pixels)].any(0))
    both = np.stack([flux[:, pixels[shared]], new[:, shared]])
    both_ivar = np.stack([ivar[:, pixels[shared]], new_ivar[:, shared]])
    flux[:, as_slice(pixels)] = np.where(new_ivar > 0, new, np.nan)
    ivar[:, as_slice(pixels)] = new_ivar
    if len(shared):
        both = np.where(both_ivar > 0, both, 0)
        weights = balanced_weights(both, both_ivar)
        mean, mean_ivar = weighted_means(lambda arms: arms.sum(0), both, both_ivar, weights)
        flux[:, pixels[shared]] = np.where(mean_ivar > 0, mean, np.nan)
        ivar[:, pixels[shared]] = mean_ivar


def _whole_arms(file: Any, names: list[str], count: int) -> list[str]:
    """List the arms. One may be missing, but the pipeline never ends a file with B or R."""
    kinds = {arm: {n.partition("_")[2] for n in names if n.startswith(f"{arm}_")} for arm in _ARMS}
    arms = [arm for arm in _ARMS if kinds[arm]]
    last, *_ = names[-1].partition("_")
    for arm in arms or "B":
        if missing := {"WAVELENGTH", "FLUX", "IVAR"} - kinds[arm]:
            cause = "is truncated before" if arm == last or not arms else "lacks"
            raise ValueError(f"the DESI file {cause} {arm}_{min(missing)}")
        shape = [count, *file[f"{arm}_WAVELENGTH"].get_dims()]
        for kind in kinds[arm] & {"FLUX", "IVAR", "MASK"}:
            if list(file[f"{arm}_{kind}"].get_dims()) != shape:
                raise ValueError(f"{arm}_{kind} does not match FIBERMAP and {arm}_WAVELENGTH")
    if last in arms:
        blue_alone = last == "B" and list(file["B_WAVELENGTH"].get_dims()) == [_BLUE_PIXELS]
        from_pipeline = blue_alone or "EXP_FIBERMAP" in names or "RESOLUTION" in kinds[arms[0]]
        if kinds[last] < kinds[arms[0]] or (from_pipeline and last in ("B", "R")):
            raise ValueError(f"the DESI file is truncated after {names[-1]}")
    return arms


def _read(hdu: Any, rows: np.ndarray) -> np.ndarray:
    """Read some rows of an image, a run of consecutive ones at a time."""
    runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
    return np.concatenate([hdu[int(run[0]) : int(run[-1]) + 1, :] for run in runs])


def _grid(hdu: Any) -> np.ndarray:
    scale = angstroms_per(str(hdu.read_header().get("BUNIT") or ""))
    return (hdu.read().astype(float) * scale).round(3)
