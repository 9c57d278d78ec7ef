"""The course's methods: from the smoothed red side to the smoothed forest, in a conformal band."""

import math
import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxml.models.functional import LinearMap, NearestCurves, fit_functional
from jaxml.quasar import repeats
from jaxml.quasar.preparation import Preparation, Sample
from jaxml.quasar.training import Progress

METHODS = ("mean", "knn", "ridge")

_ROUNDING = 1e-9  # so that a product like 0.7 × 10 counts as the whole number that it is


class Band(NamedTuple):
    """± quantile · √(scatter + noise_share · noise), which holds a whole curve at the level."""

    scatter: np.ndarray
    noise_share: float
    quantile: float

    def half_width(self, sample: Sample) -> np.ndarray:
        return self.quantile * np.sqrt(self.scatter + self.noise_share * sample.target_noise)


@dataclass(frozen=True, eq=False)
class CurveModel:
    regression: LinearMap | NearestCurves
    baseline: LinearMap
    band: Band


def fit_curves(
    method: str,
    sample: Sample,
    objects: np.ndarray,
    preparation: Preparation,
    neighbors: int | None,
    level: float,
    progress: Progress,
) -> CurveModel:
    regression = _regression(method, sample, objects, neighbors)
    held_out = np.empty_like(sample.targets)
    for held in progress(repeats.folds(objects)):
        fewer = neighbors and min(neighbors, len(set(objects[~held])))
        others = _regression(method, sample.take(~held), objects[~held], fewer)
        held_out[held] = others.predict(sample.inputs[held])
    _, once = np.unique(objects, return_index=True)
    residuals = sample.targets - preparation.sharpened(held_out)
    band = _conformal_band(residuals[once], sample.take(once), level)
    return CurveModel(regression, _regression("mean", sample, objects, None), band)


def _regression(method: str, sample: Sample, objects: np.ndarray, neighbors: int | None) -> Any:
    """On one mean curve for each object, or its leave-one-out error would lean on the repeats."""
    _, number, counts = np.unique(objects, return_inverse=True, return_counts=True)
    order, starts = np.argsort(number, kind="stable"), np.cumsum(counts) - counts
    inputs, targets, noise = (
        np.add.reduceat(curves[order], starts) / counts[:, None]
        for curves in (sample.inputs, sample.targets, sample.target_noise)
    )
    if method == "knn":
        return fit_functional(inputs, targets, neighbors=neighbors)
    if method == "ridge":
        return fit_functional(inputs, targets, "ridge", weights=_reliability(targets, noise))
    return fit_functional(inputs, targets, "mean")


def _reliability(targets: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Inverse variances of whole target curves: their noise, plus the typical misfit."""
    variance = noise.mean(1) + np.median((targets - np.median(targets, 0)) ** 2)
    return 1 / variance if variance.all() else np.ones(len(variance))


def _conformal_band(residuals: np.ndarray, sample: Sample, level: float) -> Band:
    """From held-out residuals; infinite if they are too few for the level."""
    variance, noise = (residuals**2).mean(0), sample.target_noise.mean(0)
    noise_share = min(1.0, 0.8 * variance.sum() / noise.sum()) if noise.any() else 0.0
    scatter = np.maximum(variance - noise_share * noise, 0.2 * variance.mean() + 1e-300)
    scores = np.sort((abs(residuals) / Band(scatter, noise_share, 1).half_width(sample)).max(1))
    rank = math.ceil(level * (len(scores) + 1) - _ROUNDING)
    if rank <= len(scores):
        return Band(scatter, noise_share, scores[rank - 1])
    needed = math.ceil(level / (1 - level) - _ROUNDING)
    warnings.warn(
        f"too few training spectra for a {100 * level:g}% band, which needs {needed}; it is"
        " infinite",
        stacklevel=5,
    )
    return Band(scatter, noise_share, math.inf)
