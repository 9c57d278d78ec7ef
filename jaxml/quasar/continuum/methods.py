"""The course's methods: from the smoothed red side to the smoothed forest, in a conformal band."""

import math
import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxml.io.inputs import Progress
from jaxml.io.spectra import Spectra
from jaxml.models.functional import LinearMap, NearestCurves, fit_functional
from jaxml.quasar.binning import grid
from jaxml.quasar.continuum import repeats
from jaxml.quasar.continuum.curves import CurvePairs, sharpened, smoothed_pairs
from jaxml.quasar.continuum.prediction import Prediction, to_observed_flux
from jaxml.quasar.continuum.preparation import Preparation, by_chunks

METHODS = ("mean", "knn", "ridge")
INFINITE_BAND = "too few training spectra for a band at this level, so it is infinite"

_ROUNDING = 1e-9  # so that a product like 0.7 × 10 counts as the whole number that it is
_MOST_NOISE = 0.8  # of the residuals' variance; the rest is always put down to the regression


class ConformalBand(NamedTuple):
    """The band ± quantile √(scatter + noise_share × noise), which holds a whole curve."""

    scatter: np.ndarray
    noise_share: float
    quantile: float

    def half_width(self, pairs: CurvePairs) -> np.ndarray:
        """Return it for each spectrum and wavelength, in normalised flux."""
        return self.quantile * np.sqrt(self.scatter + self.noise_share * pairs.target_noise)


@dataclass(frozen=True, eq=False)
class CurveModel:
    """A fitted regression, the training mean to compare it with, and its band."""

    regression: LinearMap | NearestCurves
    baseline: LinearMap
    band: ConformalBand


def fit(
    pairs: CurvePairs,
    objects: np.ndarray,
    preparation: Preparation,
    *,
    method: str,
    neighbors: int | None,
    level: float,
    progress: Progress,
) -> CurveModel:
    """Fit the regression, and calibrate its band on the residuals of a cross-validation."""
    regression = _regression(method, pairs, objects, neighbors)
    held_out = np.empty_like(pairs.targets)
    for held in progress(repeats.folds(objects)):
        fewer = neighbors and min(neighbors, len(set(objects[~held])))
        others = _regression(method, pairs.take(~held), objects[~held], fewer)
        held_out[held] = others.predict(pairs.inputs[held])
    _, once = np.unique(objects, return_index=True)
    residuals = pairs.targets - sharpened(preparation, held_out)
    band = _conformal_band(residuals[once], pairs.take(once), level)
    return CurveModel(regression, _regression("mean", pairs, objects, None), band)


def predict(
    model: CurveModel, preparation: Preparation, spectra: Spectra, *, method: str, level: float
) -> Prediction:
    """Return each spectrum's continuum and band. These methods have no χ² or flags of their own."""
    pairs = by_chunks(partial(smoothed_pairs, preparation), spectra)
    usable = pairs.reason == ""
    used = pairs.take(usable)
    rest = grid(preparation.predict)
    to_flux = to_observed_flux(spectra, rest)

    def in_flux_units(curves: np.ndarray) -> np.ndarray:
        rows = np.full(pairs.targets.shape, np.nan)
        rows[usable] = curves * used.scale[:, None]
        return rows * to_flux

    by_method = {
        name: in_flux_units(sharpened(preparation, regression.predict(used.inputs)))
        for name, regression in (("mean", model.baseline), (method, model.regression))
    }
    continuum = by_method[method]
    margin = in_flux_units(model.band.half_width(used))
    return Prediction(
        wavelength=rest,
        band="conformal",
        level=level,
        ids=spectra.ids,
        continuum=continuum,
        std=np.full_like(continuum, np.nan),
        lower=continuum - margin,
        upper=continuum + margin,
        chi2=np.full(len(spectra), np.nan),
        flags=pairs.reason,
        reasons=pairs.reason,
        observed=in_flux_units(used.targets),
        scale=pairs.scale,
        by_method=by_method,
    )


def _regression(method: str, pairs: CurvePairs, objects: np.ndarray, neighbors: int | None) -> Any:
    """Fit to one mean curve for each object, or its leave-one-out error would lean on repeats."""
    _, number, counts = np.unique(objects, return_inverse=True, return_counts=True)
    order = np.argsort(number, kind="stable")

    def by_object(curves: np.ndarray) -> np.ndarray:
        return np.add.reduceat(curves[order], np.cumsum(counts) - counts) / counts[:, None]

    inputs = by_object(pairs.inputs)
    targets = by_object(pairs.targets)
    if method == "knn":
        return fit_functional(inputs, targets, neighbors=neighbors)
    if method == "ridge":
        weights = _reliability(targets, by_object(pairs.target_noise))
        return fit_functional(inputs, targets, "ridge", weights=weights)
    return fit_functional(inputs, targets, "mean")


def _reliability(targets: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Return inverse variances of whole target curves: their noise, plus the typical scatter."""
    variance = noise.mean(1) + np.median((targets - np.median(targets, 0)) ** 2)
    return 1 / variance if variance.all() else np.ones(len(variance))


def _conformal_band(residuals: np.ndarray, pairs: CurvePairs, level: float) -> ConformalBand:
    """Calibrate a band on held-out residuals. It is infinite if they are too few for the level."""
    variance = (residuals**2).mean(0)
    noise = pairs.target_noise.mean(0)
    noise_share = min(1.0, _MOST_NOISE * variance.sum() / noise.sum()) if noise.any() else 0.0
    least_scatter = (1 - _MOST_NOISE) * variance.mean() + np.finfo(float).tiny
    band = ConformalBand(np.maximum(variance - noise_share * noise, least_scatter), noise_share, 1)
    scores = np.sort((abs(residuals) / band.half_width(pairs)).max(1))
    rank = math.ceil(level * (len(scores) + 1) - _ROUNDING)
    if rank <= len(scores):
        return band._replace(quantile=scores[rank - 1])
    needed = math.ceil(level / (1 - level) - _ROUNDING)
    warnings.warn(f"{INFINITE_BAND}; {100 * level:g}% needs {needed}", stacklevel=5)
    return band._replace(quantile=math.inf)
