"""The model file, version 1. `docs/files.md` describes it."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from jaxml.io.archive import read_archive, write_archive
from jaxml.io.errors import about
from jaxml.models.functional import LinearMap, NearestCurves
from jaxml.quasar.binning import grid
from jaxml.quasar.continuum.factor import FactorModel
from jaxml.quasar.continuum.inference import Parameters
from jaxml.quasar.continuum.methods import ConformalBand, CurveModel
from jaxml.quasar.continuum.preparation import Preparation
from jaxml.quasar.forest import OpticalDepth, becker_2013

FORMAT = "jaxml continuum model"
VERSION = 1
_NAMED_DEPTHS = {"becker_2013": becker_2013, "none": None}
# τ_eff may be undefined in places, a band infinite, and the mean is a ridge of infinite penalty.
_NEED_NOT_BE_FINITE = {"tau_eff", "band.quantile", "baseline.penalty", "regression.penalty"}
_REDSHIFTS = np.linspace(0, 10, 5001)  # at which any other τ_eff is stored


def save(
    path: Path, preparation: Preparation, fitted: FactorModel | CurveModel, **settings: Any
) -> None:
    """Write the fields of a `ContinuumModel`."""
    depth = preparation.tau_eff
    name = next((name for name, known in _NAMED_DEPTHS.items() if known is depth), "table")
    if isinstance(fitted, FactorModel):
        arrays = {"wavelength": fitted.wavelength, **fitted.params._asdict()}
    else:
        parts = vars(fitted.regression), vars(fitted.baseline), fitted.band._asdict()
        arrays = {
            f"{part}.{field}": value
            for part, fields in zip(vars(fitted), parts, strict=True)
            for field, value in fields.items()
            if field != "names"
        }
    if depth and name == "table":
        arrays["tau_eff"] = np.array([_REDSHIFTS, _tabulated(depth)])
    header = {"format": FORMAT, "version": VERSION, **settings}
    write_archive(path, header | {"preparation": vars(preparation) | {"tau_eff": name}}, arrays)


def _tabulated(tau_eff: OpticalDepth) -> np.ndarray:
    """Tabulate τ_eff, with NaN where it is not defined, as an interpolator may not be."""
    depths = np.full(len(_REDSHIFTS), np.nan)
    for k in range(len(depths)):
        with suppress(ValueError), np.errstate(all="ignore"):
            depths[k : k + 1] = tau_eff(_REDSHIFTS[k : k + 1])
    return depths


def load(path: Path) -> dict[str, Any]:
    """Read the fields of a `ContinuumModel`."""
    with about(path):
        header, arrays = read_archive(path)
        if not isinstance(header, dict) or header.get("format") != FORMAT:
            raise ValueError("this is not a continuum model")
        if header.get("version") != VERSION:
            raise ValueError(
                f"its format is version {header.get('version')}, and this jaxml reads {VERSION};"
                " upgrade jaxml"
            )
        try:
            return _fields(header, arrays)
        except (KeyError, TypeError, IndexError, AttributeError) as error:
            raise ValueError(f"the model is damaged ({error})") from None


def _fields(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    def part(name: str) -> dict[str, Any]:
        own = {k: v for k, v in arrays.items() if k.startswith(f"{name}.")}
        return {key.partition(".")[2]: a if a.ndim else a.item() for key, a in own.items()}

    for name, array in arrays.items():
        if name not in _NEED_NOT_BE_FINITE and not np.isfinite(array).all():
            raise ValueError(f"the model is damaged: its {name} holds NaN or infinity")
    if not (0 < header["level"] < 1 and header["origin"]["objects"] > 0):
        raise ValueError("the model is damaged: its level or its origin is impossible")

    depth: Any = header["preparation"]["tau_eff"]
    if depth == "table":
        depth = partial(np.interp, xp=arrays["tau_eff"][0], fp=arrays["tau_eff"][1], right=np.nan)
    else:
        depth = _NAMED_DEPTHS[depth]
    preparation = Preparation(**header["preparation"] | {"tau_eff": depth})

    fitted: FactorModel | CurveModel
    if "factors" in arrays:
        params = Parameters(*(arrays[name] for name in Parameters._fields))
        fitted = FactorModel(arrays["wavelength"], params)
        shapes = {fitted.wavelength.shape, params.mean.shape, params.factors.shape[:-1]}
        is_whole = len(shapes) == 1 and params.log_scatter.shape == (2,)
    else:
        kind: Any = NearestCurves if header["method"] == "knn" else LinearMap
        baseline = LinearMap(**part("baseline"))
        fitted = CurveModel(kind(**part("regression")), baseline, ConformalBand(**part("band")))
        sizes = {len(grid(preparation.predict)), len(baseline.mean), len(fitted.band.scatter)}
        is_whole = len(sizes) == 1
    if not is_whole:
        raise ValueError("the model is damaged: its arrays differ in length")
    return {
        **{name: header[name] for name in ("method", "level", "origin")},
        "preparation": preparation,
        "fitted": fitted,
        "left_out": list(map(tuple, header["left_out"])),
    }
