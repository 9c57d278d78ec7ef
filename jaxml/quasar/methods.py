"""The ways to predict a target curve from the red side, and how to blend and calibrate them."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxml.models.functional import fit_functional
from jaxml.quasar.factor import fit_factors
from jaxml.quasar.preparation import Preparation, Sample

METHODS = ("mean", "knn", "ridge", "factor")
Predictor = Callable[[Sample], np.ndarray]
_BLEND_PRIOR = 50  # spectra; with fewer, cross-validation cannot tell the methods apart


def _from_inputs(model: Any, sample: Sample) -> np.ndarray:
    return model.predict(sample.inputs)


def fit_method(
    method: str, sample: Sample, preparation: Preparation, neighbors: int | None
) -> Predictor:
    if method == "factor":
        return fit_factors(sample, preparation)
    weights = _reliability(sample) if method == "ridge" else None
    return partial(
        _from_inputs,
        fit_functional(sample.inputs, sample.targets, method, neighbors=neighbors, weights=weights),
    )


def _reliability(sample: Sample) -> np.ndarray:
    """Inverse variances of whole target curves: their noise, plus the typical misfit."""
    misfit = np.median((sample.targets - np.median(sample.targets, 0)) ** 2)
    variance = sample.target_noise.mean(1) + misfit
    return 1 / variance if variance.all() else np.ones(len(variance))


def folds(ids: np.ndarray, count: int) -> list[np.ndarray]:
    """Masks of the rows to hold out in turn. Rows with one id stay together."""
    names, number = np.unique(ids, return_inverse=True)
    fold = np.random.default_rng(0).permutation(len(names))[number] % count
    return [fold == index for index in range(min(count, len(names)))]


def blend(held_out: dict[str, np.ndarray], sample: Sample) -> dict[str, float]:
    """Shares that minimise the held-out error, shrunk towards an even mix of the learners."""
    from scipy.optimize import nnls

    root = np.sqrt(_reliability(sample))[:, None]
    errors = np.stack(
        [(root * (curves - sample.targets)).ravel() for curves in held_out.values()], 1
    )
    errors /= np.linalg.norm(errors) or 1
    # For shares that sum to 1, the blend's error is the same blend of the errors.
    shares, _ = nnls(np.vstack([errors, np.ones(len(held_out))]), np.r_[np.zeros(len(errors)), 1])
    even = np.array([name != "mean" for name in held_out]) / (len(held_out) - 1)
    shares = len(root) * shares / shares.sum() + _BLEND_PRIOR * even
    return dict(zip(held_out, (shares / shares.sum()).tolist(), strict=True))


class Band(NamedTuple):
    """± quantile · √(scatter + noise_share · noise), which holds a whole curve at the level."""

    scatter: np.ndarray
    noise_share: float
    quantile: float

    def half_width(self, sample: Sample) -> np.ndarray:
        return self.quantile * np.sqrt(self.scatter + self.noise_share * sample.target_noise)


def conformal_band(residuals: np.ndarray, sample: Sample, level: float) -> Band:
    """From held-out residuals; infinite if they are too few for the level."""
    variance, noise = (residuals**2).mean(0), sample.target_noise.mean(0)
    noise_share = min(1.0, 0.8 * variance.sum() / noise.sum()) if noise.any() else 0.0
    scatter = np.maximum(variance - noise_share * noise, 0.2 * variance.mean() + 1e-300)
    scores = np.sort((abs(residuals) / Band(scatter, noise_share, 1).half_width(sample)).max(1))
    rank = math.ceil(level * (len(scores) + 1) - 1e-9)
    return Band(scatter, noise_share, scores[rank - 1] if rank <= len(scores) else math.inf)
