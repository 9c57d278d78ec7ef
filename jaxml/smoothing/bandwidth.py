"""`select_bandwidth`: a search for the least leave-one-out error."""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxml.arrays import Array, Boundary, FitError, divide, namespace, repeat
from jaxml.smoothing.engine import with_weights
from jaxml.smoothing.inputs import (
    InvalidValues,
    as_curves,
    as_rows,
    broken_curves,
    check_values,
    clean_on_host,
    coordinates,
    in_precision,
    masked,
    sort,
)
from jaxml.smoothing.leave_one_out import scorer
from jaxml.smoothing.local_fit import Design
from jaxml.smoothing.robust import safe_sqrt
from jaxml.smoothing.smoother import design_for
from jaxml.smoothing.windows import Curves, Plan, difference, require_affordable

_COARSE_CURVES = 16
_COARSE_POINTS = 2048  # held out in the coarse search, over those curves
_TOLERANCE = 2e-3  # a step in log bandwidth this small is the last
_MAX_STEPS = 30


def select_bandwidth(
    x: Array,
    y: Array,
    *,
    weights: Array = None,
    degree: int = 1,
    kernel: str = "gaussian",
    per_curve: bool = False,
) -> Array:
    """The bandwidth for `smooth` with the least leave-one-out squared error.

    The search runs from about half the typical spacing of `x` to ten times its span, and returns
    that end if the error keeps falling towards it.

    Args:
        x, y, weights, degree, kernel: As in `smooth`.
        per_curve: Choose for each curve on its own, rather than one bandwidth for all.

    Returns:
        A number, or an array with the batch shape of `y`, which is NaN for curves with too few
        points.
    """
    design = design_for(kernel, degree)._replace(extras=("leverage",))
    given, units = as_curves(x, y, weights, None, bandwidth=1.0)
    boundary, batch = Boundary(given), given.y.shape[:-1]
    if 0 in batch:
        raise ValueError(f"y has shape {given.y.shape}, so there is no curve to choose from")
    with boundary.computing(), np.errstate(all="ignore"):
        given = given if boundary.traced else jax.tree.map(np.asarray, given)
        dtype = boundary.dtype(given.y)
        # The score tells small differences apart, so it gets all the precision at hand.
        curves = in_precision(
            as_rows(coordinates(given, boundary)), dtype if boundary.traced else float
        )
        if boundary.traced:
            best = _choose_traced(curves, design, per_curve)
        else:
            try:
                curves = clean_on_host(sort(curves, Plan())[0])
            except InvalidValues:
                check_values(given)
                raise
            best = _choose(_standardised(curves, degree, per_curve, dtype), design, per_curve)
            if np.isnan(best).all():
                raise FitError(
                    f"cross-validation at degree {degree} needs data at {degree + 2} distinct"
                    " values"
                    " of x or more; give a bandwidth, or lower the degree"
                )
    return units.on_bandwidth(
        boundary.result(best.astype(dtype).reshape(batch if per_curve else ()))[()]
    )


def _standardised(curves: Curves, degree: int, per_curve: bool, came_as: np.dtype) -> Curves:
    """Take out each curve's overall polynomial, which any bandwidth fits, and scale the rest."""
    xp, w, axis = namespace(curves.y), with_weights(curves).weights, -1 if per_curve else None

    def near_one(array: Array, size: Array, axis: int | None) -> Array:
        peak = abs(size).max(axis, keepdims=True)
        return (array / xp.where(peak > 0, peak, 1)).astype(curves.y.dtype, copy=False)

    def dot(u: Array, v: Array) -> Array:
        return xp.vecdot(w * u, v)[:, None]

    def without(values: Array, basis: list[Array]) -> Array:
        for polynomial in basis * 2:  # the second round takes out the first one's rounding
            norm = dot(polynomial, polynomial)
            values = values - polynomial * divide(dot(polynomial, values), norm, norm > 0)
        return values

    w, present = near_one(w, w, axis), w > 0
    y = xp.where(present, curves.y, 0)
    y = near_one(y, safe_sqrt(w) * y, axis)
    x = difference(curves.x, xp.nan_to_num(curves.x[:, :1]), curves.x.real.dtype)
    x = xp.where(present, x, 0)
    basis = [xp.ones_like(w)]
    for _ in range(degree):
        basis.append(without(near_one(x, x, -1) * basis[-1], basis))
    rest = without(y, basis)
    rounding = max(np.finfo(came_as).eps / 2, 2 * np.finfo(y.dtype).eps)
    rest = xp.where(present & (dot(rest, rest) > rounding**2 * dot(y, y)), rest, 0)
    return curves._replace(y=near_one(rest, safe_sqrt(w) * rest, axis), weights=w)


def _limits(curves: Curves, design: Design, per_curve: bool) -> tuple[Array, Array, Array]:
    """The range of log bandwidth to search, and whether there are points enough to search it."""
    xp, present = namespace(curves.y), curves.weights > 0
    latest = xp.maximum.accumulate(xp.where(present, xp.arange(present.shape[1]), -1), axis=-1)
    before = xp.take_along_axis(curves.x, xp.maximum(latest[:, :-1], 0), -1)
    gaps = difference(curves.x[:, 1:], before, curves.x.real.dtype)
    gaps = xp.where(present[:, 1:] & (latest[:, :-1] >= 0) & (gaps > 0), gaps, 0)
    gaps = xp.concatenate([xp.zeros((len(gaps), 1), gaps.dtype), gaps], -1)
    count = (gaps > 0).sum(-1, keepdims=True)
    enough, middle = count >= design.degree + 1, gaps.shape[1] - 1 - count // 2
    spacing, span = xp.take_along_axis(xp.sort(gaps), middle, -1), gaps.sum(-1, keepdims=True)
    usable = span > 0
    if not per_curve:
        spacing = xp.where(usable, spacing, np.inf).min(keepdims=True)
        span, enough, usable = span.max(keepdims=True), enough.any(keepdims=True), usable.any()
    narrowest = 0.4 if design.kernel.support > 1 else 1.1  # the neighbours must have some weight
    return (
        xp.log(xp.where(usable, narrowest * spacing, 1)),
        xp.log(xp.where(usable, 10 * span, 2)),
        enough,
    )


def _rounding(curves: Curves, per_curve: bool) -> float:
    """The score of a perfect fit."""
    return (
        1e3
        * float(np.finfo(curves.y.dtype).eps) ** 2
        * (curves.y[0] if per_curve else curves.y).size
    )


class _Search(NamedTuple):
    t: Array  # log bandwidth
    low: Array  # the minimum is between low and high
    high: Array
    curvature: Array
    last_t: Array
    last_slope: Array
    done: Array


def _coarse(
    curves: Curves, design: Design, per_curve: bool, low: Array, high: Array
) -> tuple[Array, Array]:
    """Score a ladder of bandwidths; return the vertex and curvature of a parabola at the best."""
    xp, (rows, n) = namespace(curves.y), curves.y.shape
    alike = curves.share_windows and len(curves.weights) == 1
    if alike and not per_curve and rows > _COARSE_CURVES:
        # The score is quadratic in y, so random signed sums of curves keep it on average.
        signed = curves.y * np.random.default_rng(0).choice(np.array([-1, 1], np.int8), (rows, 1))
        sums = [signed[i::_COARSE_CURVES].sum(0) for i in range(_COARSE_CURVES)]
        curves = curves._replace(y=xp.stack(sums))
    every = math.ceil(n * (1 if per_curve else min(rows, _COARSE_CURVES)) / _COARSE_POINTS)
    rungs = math.ceil(math.log2(25 * n))
    step = (high - low) / (rungs - 1)
    ladder = low + step * xp.arange(rungs, dtype=step.dtype)[:, None, None]
    scores = scorer(curves, every, design, per_curve, with_slope=False)(ladder)[..., 0].T
    lowest = scores <= scores.min(-1, keepdims=True) + _rounding(curves, per_curve)
    best = rungs - 1 - lowest[:, ::-1].argmax(-1, keepdims=True)  # of equals, the smoothest
    middle = xp.clip(best, 1, rungs - 2)
    left, centre, right = (xp.take_along_axis(scores, middle + shift, -1) for shift in (-1, 0, 1))
    bend = left - 2 * centre + right
    vertex = best + divide(left - right, 2 * bend, (best == middle) & (bend > 0))
    return (low + step * vertex).astype(step.dtype), (bend / step**2).astype(step.dtype)


def _choose(curves: Curves, design: Design, per_curve: bool) -> Array:
    xp, n = namespace(curves.y), curves.y.shape[1]
    low, high, enough = _limits(curves, design, per_curve)
    start, curvature = _coarse(curves, design, per_curve, low, high)
    slope_at = scorer(curves, 1, design, per_curve, with_slope=True)

    def refine(search: _Search) -> _Search:
        """A secant step on the slope, kept inside the bracket and within a factor of 2."""
        t = search.t
        if xp is np:
            require_affordable(
                float(n) * n * min(20 * design.kernel.support * np.exp(t - high).max(), 1)
            )
        slope = slope_at(t[None])[0].astype(t.dtype)
        moved = t != search.last_t
        curvature = xp.where(
            moved, divide(slope - search.last_slope, t - search.last_t, moved), search.curvature
        )
        below, above = xp.where(slope < 0, t, search.low), xp.where(slope > 0, t, search.high)
        step = xp.where(curvature > 0, divide(-slope, curvature, curvature > 0), -xp.sign(slope))
        target = t + xp.clip(step, -math.log(2), math.log(2))
        target = xp.clip(
            xp.where((below < target) & (target < above), target, (below + above) / 2), low, high
        )
        target = xp.where(search.done | (abs(slope) <= _rounding(curves, per_curve)), t, target)
        done = (abs(target - t) < _TOLERANCE) & (moved | (target == t))
        return _Search(target, below, above, curvature, t, slope, done)

    zero = xp.zeros_like(start)
    search = _Search(
        start, zero + low - 1, zero + high + 1, curvature, start, zero, (zero > 0) | ~enough
    )
    best = repeat(_MAX_STEPS, refine, search, lambda search: search.done.all()).t
    return xp.where(enough, xp.exp(best), np.nan)


@partial(jax.jit, static_argnames=("design", "per_curve"))
def _choose_traced(curves: Curves, design: Design, per_curve: bool) -> Array:
    """The same search, differentiated through the condition that the slope is zero."""
    broken = broken_curves(curves)
    curves, _ = sort(curves, Plan())
    curves = masked(curves, jnp.isfinite(curves.y) & jnp.isfinite(curves.x))
    curves = _standardised(curves, design.degree, per_curve, curves.y.dtype)
    best = _choose(lax.stop_gradient(curves), design, per_curve)
    low, high, _ = _limits(lax.stop_gradient(curves), design, per_curve)
    found = jnp.nan_to_num(jnp.log(best))
    root = lax.custom_root(
        lambda t: scorer(curves, 1, design, per_curve, with_slope=True)(t[None])[0].astype(t.dtype),
        found,
        solve=lambda _, t: t,
        tangent_solve=lambda linear, b: b * divide(1, bend := linear(jnp.ones_like(b)), bend > 0),
    )
    inside = (low + _TOLERANCE < found) & (found < high - _TOLERANCE)
    best = jnp.where(inside & ~jnp.isnan(best), jnp.exp(root), best)
    return jnp.where(broken if per_curve else broken.any(), jnp.nan, best)
