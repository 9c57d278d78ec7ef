"""Prepare curves for cross-validation: take out what every bandwidth fits, and measure the rest.

This works on NumPy's arrays and on traced ones.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxml._core.arrays import AnyArray, divide, namespace, without_gradient


class Detrended(NamedTuple):
    """Curves less their overall polynomials. `y` is (curves, n), and the rest are columns."""

    y: Any  # scaled so that √w |y| peaks at 1, for weights that peak at 1; NaN where it was
    log_scale: Any  # of the factor that takes Σ w y² back to the units that it came in
    size: Any  # Σ w y², as it is scaled
    spacing: Any  # the median step between distinct points
    span: Any
    steps: Any  # how many such steps there are


def detrended(x: Any, y: Any, weights: Any, degree: int, came_as: np.dtype) -> Detrended:
    """Detrend rows. What is left of a curve is zero if it is only the rounding of `came_as`."""
    xp = namespace(y)
    given = xp.ones_like(y[:1]) if weights is None else xp.asarray(weights) * 1.0
    known = xp.isfinite(y) & xp.isfinite(x)
    w = given if xp is np and known.all() else xp.where(known, given, 0)

    def peak(array: AnyArray) -> AnyArray:
        largest = without_gradient(xp.abs(array).max(-1, keepdims=True))
        return xp.where(largest > 0, largest, 1)

    def dot(u: AnyArray, v: AnyArray) -> AnyArray:
        return xp.vecdot(w * u, v)[:, None]

    rounds = 2 if y.dtype == np.float32 else 1  # the second takes out the first's rounding

    def without(values: AnyArray, basis: list[AnyArray]) -> AnyArray:
        for polynomial in basis * rounds:
            norm = dot(polynomial, polynomial)
            values = values - polynomial * divide(dot(polynomial, values), norm, norm > 0)
        return values

    weight_peak = peak(xp.where(given > 0, given, 0))
    w = (w / weight_peak).astype(y.dtype, copy=False)
    present = w > 0
    root = xp.sqrt(without_gradient(w))
    values = xp.where(present, y, 0)
    value_peak = peak(root * values)
    values = values / value_peak

    places = xp.where(present, x, 0)
    places = (places / peak(places)).astype(y.dtype, copy=False)
    basis = [xp.ones_like(w)]
    for _ in range(degree):
        basis.append(without(places * basis[-1], basis))
    rest = without(values, basis)
    rounding = max(np.finfo(came_as).eps / 2, (2 if rounds == 2 else 64) * np.finfo(y.dtype).eps)
    rest = xp.where(present & (dot(rest, rest) > rounding**2 * dot(values, values)), rest, 0)
    rest_peak = peak(root * rest)
    rest = rest / rest_peak

    size = dot(rest, rest)
    log_scale = xp.log(weight_peak) + 2 * (xp.log(value_peak) + xp.log(rest_peak))
    log_scale = xp.where(size > 0, log_scale, -np.inf)
    spacings = (xp.broadcast_to(column, size.shape) for column in _spacing(x, present))
    return Detrended(xp.where(xp.isnan(y), y, rest), log_scale, size, *spacings)


def _spacing(x: Any, present: Any) -> tuple[Any, Any, Any]:
    """Return the median, the sum and the number of the steps between distinct present points."""
    xp = namespace(present)
    steps = xp.diff(xp.sort(xp.where(present, without_gradient(x), np.nan)), prepend=np.nan)
    steps = xp.where(steps > 0, steps, 0)
    count = (steps > 0).sum(-1, keepdims=True)
    median = xp.take_along_axis(xp.sort(steps), steps.shape[1] - 1 - count // 2, -1)
    return median, steps.sum(-1, keepdims=True), count
