"""Robust passes: each multiplies the weights by the bisquare (1 - u²)², and fits again.

In Cleveland's rule, u is the standardised residual √w r over six times its median size.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml._core.arrays import divide, namespace, on_host, safe_sqrt
from jaxml._core.compiling import compiled, program
from jaxml._core.loops import branch, repeat
from jaxml.smoothing.direct import fit_curves
from jaxml.smoothing.engine import Smoother, Windows
from jaxml.smoothing.local_fit import Data, Fit, LocalModel
from jaxml.smoothing.median import median
from jaxml.smoothing.shapes import Kinks, find_spikes, is_lone
from jaxml.smoothing.sums.normal_equations import Sums

CUTOFF = 6.0  # median absolute residuals
# What the bisquare weights ρ leave of clean data: E[ρ(z)] and E[ρ(z) z²] for standard normal z.
WEIGHT_KEPT = 0.889
VARIANCE_KEPT = 0.690
_FIT_ERROR = 1e-11  # that the fast methods typically leave in float64, as a share of the data
# A peak at least 0.7 bandwidths wide leaves residuals within this many times their smooth part.
_SHAPE_ALLOWANCE = 6.0


def as_cleveland(
    smoother: Smoother, model: LocalModel, data: Data, passes: int
) -> tuple[Fit, Data]:
    """Make the passes of LOWESS. Return the last fit, and the data with its weights."""
    data = _clean(data)

    def fit(weights: Any, before: Fit) -> Fit:
        found = smoother.fit(model, replace(data, w=weights))
        has_no_line = (data.w > 0) & (weights == 0) & (found.rank < 2)
        return branch(
            has_no_line.any(),
            lambda: found._replace(value=_own_values(data, has_no_line, found.value, before.value)),
            lambda: found,
        )

    model = model._replace(extras=(*model.extras, "rank"))
    return _reweighted(
        fit,
        lambda value, _: _clevelands_weights(data, _Residuals.of(data, value)),
        model,
        data,
        passes,
    )


def allowing_for_shape(
    smoother: Smoother, model: LocalModel, data: Data, passes: int
) -> tuple[Fit, Data]:
    """Make the passes of `smooth`, in which smoothing bias and counts are no outliers."""
    data = _clean(data)
    kinks = Kinks.of(data)

    def fit(weights: Any, _: Fit) -> Fit:
        return smoother.fit(model, replace(data, w=weights))

    def weigh(value: Any, weights: Any) -> Any:
        average = LocalModel(model.kernel, degree=0, checks_reach=False)
        residuals = _Residuals.of(data, value)
        windows = smoother.windows
        return _weights_allowing_for_shape(average, windows, data, kinks, residuals, weights)

    return _reweighted(fit, weigh, model, data, passes)


def _reweighted(
    fit: Callable[[Any, Fit], Fit],
    weigh: Callable[[Any, Any], Any],
    model: LocalModel,
    data: Data,
    passes: int,
) -> tuple[Fit, Data]:
    """Alternate `fit(weights, last fit)` with `weigh(fitted values, weights)`."""

    def one_pass(number: Any, state: tuple[Fit, Any]) -> tuple[Fit, Any]:
        before, weights = state
        weights = branch(number > 0, lambda: weigh(before.value, weights), lambda: weights)
        weights = on_host(weights)
        return or_else(fit(weights, before), before), weights

    # The first, plain fit is pass 0, so that a trace holds the fit once.
    unknown = namespace(data.y).full_like(data.y, np.nan)
    nothing = Fit(unknown, *[data.w] * 3).only(model.extras)
    last, weights = repeat(passes + 1, one_pass, (nothing, data.w))
    return last, replace(data, w=weights)


def or_else(fit: Fit, fallback: Fit) -> Fit:
    """Return `fit`, or `fallback` where that has no value."""
    fit, fallback = on_host((fit, fallback))
    xp = namespace(fit.value)
    empty = xp.isnan(fit.value)
    return jax.tree.map(lambda new, old: xp.where(empty, old, new), fit, fallback)


def _clean(data: Data) -> Data:
    """Return clean data in which each curve has weights of its own."""
    y, w = on_host(_cleaned(data))
    return Data(y, w, excess=data.excess)


@compiled
def _cleaned(data: Data) -> tuple[Array, Array]:
    y, w = data.cleaned()
    return y, jnp.broadcast_to(w, y.shape)


class _Residuals(NamedTuple):
    """How far the points are from a fit."""

    signed: Any  # y - fit, and zero where there are no data
    sizes: Any  # √w times their size
    median: Any  # of those sizes, as a column

    @staticmethod
    def of(data: Data, value: Any) -> "_Residuals":
        present = data.w > 0
        signed = namespace(value).where(present, data.y - value, 0)
        sizes = abs(safe_sqrt(data.w) * signed)
        return _Residuals(signed, sizes, median(sizes, present))

    def limit(self, data: Data) -> Array:
        """Return six median sizes, or more where that would be a point's own rounding."""
        resolution = max(16 * float(np.finfo(data.w.dtype).eps), _FIT_ERROR)
        rounding = resolution * abs(safe_sqrt(data.w) * data.y)
        return CUTOFF * jnp.maximum(self.median, rounding)


def _bisquare(sizes: Array, limit: Array) -> Array:
    """Return (1 - u²)² for u = size / limit, and zero from u = 1 on."""
    u = jnp.where(sizes > 0, divide(sizes, limit, sizes < limit, 1), 0)
    return (1 - u**2) ** 2


@program()
def _clevelands_weights(data: Data, residuals: _Residuals) -> Array:
    return data.w * _bisquare(residuals.sizes, residuals.limit(data))


@program()
def _own_values(data: Data, has_no_line: Array, value: Array, value_before: Array) -> Array:
    """Let a rejected point with no line to replace it keep its value, unless it is a spike."""
    spikes = find_spikes(data, jnp.where(data.w > 0, data.y - value_before, 0), noise=0.0)
    return jnp.where(has_no_line, jnp.where(spikes.found, spikes.beside, data.y), value)


@program("average")
def _weights_allowing_for_shape(
    average: LocalModel,
    windows: Windows,
    data: Data,
    kinks: Kinks,
    found: _Residuals,
    weights: Array,
) -> Array:
    """Weigh by Cleveland's rule, but let off the part of each residual that may be bias."""
    root = safe_sqrt(data.w)
    residuals, sizes, _ = found
    limit = jnp.maximum(found.limit(data), CUTOFF * root * kinks.scale_of_counts())

    # Bias varies slowly and survives averaging; an outlier and its dent in the fit cancel.
    def averaged(_: Any, values: Array) -> Array:
        return abs(_local_average(average, windows, Data(values, weights)))

    bias = _SHAPE_ALLOWANCE * root * jax.lax.fori_loop(0, 2, averaged, residuals)
    spikes = find_spikes(data, residuals, noise=divide(limit, root, root > 0))
    bias = jnp.where(is_lone(residuals) | spikes.found, 0, bias)
    allowance = jnp.maximum(bias - limit / 4, 0)  # noise alone allows none
    excess = jnp.where(kinks.show_no_noise(residuals), 0, jnp.maximum(sizes - allowance, 0))
    return data.w * _bisquare(excess, limit)


def _local_average(average: LocalModel, windows: Windows, data: Data) -> Array:
    """Return the kernel's weighted mean at each point, with no repairs; zero in an empty window."""
    if windows.method is None:
        return jnp.nan_to_num(fit_curves(average, windows.grid, data).value)

    def finish(sums: Sums, _: None) -> Array:
        weight = sums.moments[0]
        return sums.dot_data([divide(1, weight, weight > jnp.finfo(weight.dtype).tiny ** 0.5)])

    return jnp.nan_to_num(windows.sums(average, data, finish, None))
