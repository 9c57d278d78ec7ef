"""Bisquare reweighting, for `smooth` and `lowess`."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.arrays import divide
from jaxml.smoothing.engine import Smoother
from jaxml.smoothing.local_fit import Data, Fit, LocalModel
from jaxml.smoothing.spikes import find_spikes

CUTOFF = 6.0  # median absolute residuals
# E[ρ(z)] and E[ρ(z) z²] for standard normal z: what the bisquare weights ρ leave of clean data.
WEIGHT_KEPT, VARIANCE_KEPT = 0.889, 0.690
_FIT_ERROR = 1e-11  # that the fast methods typically leave in float64, as a share of the data
# A peak at least 0.7 bandwidths wide leaves residuals within this many times their smooth part.
_SHAPE_ALLOWANCE = 6.0
# Counts are taken for noise rather than outliers as the share of kinks goes from one to the other.
_RARE_KINKS, _COMMON_KINKS, _ALL_KINKS = 0.15, 0.25, 0.8

# From the residuals and the weights of the last pass, each point's distance u on the bisquare.
Judge = Callable[[Array, Array], Array]


def reweighted(
    smoother: Smoother,
    model: LocalModel,
    data: Data,
    passes: int,
    judge: Judge,
    mend: Callable[[Fit, Array, Fit], Fit] = lambda fit, *_: fit,
) -> tuple[Fit, Array]:
    """The fit at the data after `passes` reweightings, and the weights that it used."""
    y, w = data.y, jnp.broadcast_to(data.w, data.y.shape)

    def robust_weights(fit: Fit, weights: Array) -> Array:
        u = judge(jnp.where(w > 0, y - fit.value, 0), weights)
        return w * (1 - u**2) ** 2

    def one_pass(number: Array, state: tuple[Fit, Array]) -> tuple[Fit, Array]:
        weights = lax.cond(number > 0, robust_weights, lambda *_: w, *state)
        fit = mend(smoother.fit(model, replace(data, w=weights)), weights, state[0])
        return or_else(fit, state[0]), weights

    # The first, plain fit is pass 0, so that the fit is compiled once.
    nothing = Fit(y + jnp.nan, y != y, *[0 * y] * 3).only(model.extras)
    return lax.fori_loop(0, passes + 1, one_pass, (nothing, w))


def _limit(data: Data, sizes: Array) -> Array:
    """Return six median sizes of residual, or more where that would be a point's own rounding."""
    resolution = max(16 * float(np.finfo(data.w.dtype).eps), _FIT_ERROR)
    rounding = resolution * abs(safe_sqrt(data.w) * data.y)
    return CUTOFF * jnp.maximum(_median(sizes, data.w > 0), rounding)


def _over(sizes: Array, limit: Array) -> Array:
    """Return u = size / limit, which is 1 at most, as that rejects the point."""
    return jnp.where(sizes > 0, divide(sizes, limit, sizes < limit, 1), 0)


def clevelands_rule(data: Data) -> Judge:
    root = safe_sqrt(data.w)

    def judge(residuals: Array, _: Array) -> Array:
        sizes = abs(root * residuals)
        return _over(sizes, _limit(data, sizes))

    return judge


def allowing_for_shape(smoother: Smoother, model: LocalModel, data: Data) -> Judge:
    """Cleveland's rule, but smoothing bias is no outlier, and counts keep their scale."""
    root, bends = safe_sqrt(data.w), kinks(data)
    least = root * bends.limit_for_counts()
    average = LocalModel(model.kernel._replace(reach=model.kernel.support), degree=0)

    def judge(residuals: Array, weights: Array) -> Array:
        def averaged(values: Array) -> Array:
            return jnp.nan_to_num(smoother.fit(average, Data(values, weights), roughly=True).value)

        sizes = abs(root * residuals)
        limit = jnp.maximum(_limit(data, sizes), least)
        noise = divide(limit, root, root > 0)
        is_spike = _is_lone(residuals) | find_spikes(data, residuals, noise).found
        # Bias varies slowly and survives averaging; an outlier and its dent in the fit cancel.
        bias = _SHAPE_ALLOWANCE * root * averaged(abs(averaged(residuals))) * ~is_spike
        excess = jnp.maximum(sizes - jnp.maximum(bias - limit / 4, 0), 0)  # noise alone allows none
        return _over(excess, limit) * ~bends.show_no_noise(abs(residuals))

    return judge


def _is_lone(residuals: Array) -> Array:
    """On the other side of the fit from both neighbours, as bias never is."""
    sides = jnp.pad(jnp.sign(residuals), ((0, 0), (1, 1)))
    return (sides[:, :-2] != sides[:, 1:-1]) & (sides[:, 2:] != sides[:, 1:-1])


class Kinks(NamedTuple):
    """The sizes of second differences, which show noise and jumps whatever the bandwidth."""

    sizes: Array
    real: Array  # all three points are present, and the size is more than rounding
    share: Array  # that are real, for each curve
    steady: Array  # whether they mostly change little from point to point, as noise's do not

    @property
    def are_rare(self) -> Array:
        return self.share < _COMMON_KINKS

    def limit_for_counts(self) -> Array:
        """Where many values repeat, the median residual can sink to zero; a count cannot."""
        common = jnp.clip((self.share - _RARE_KINKS) / (_COMMON_KINKS - _RARE_KINKS), 0, 1)
        factor = jnp.where(self.share < _ALL_KINKS, CUTOFF * common, 0)
        return factor * _median(self.sizes, self.real)

    def show_no_noise(self, residuals: Array) -> Array:
        """Whether a curve is smooth from point to point, beside how far the fit is from it."""
        no_jump = self.sizes.max(-1, keepdims=True) < 0.9 * residuals.max(-1, keepdims=True)
        return self.steady & no_jump


def kinks(data: Data) -> Kinks:
    present = data.w > 0
    y, present = (jnp.pad(array, ((0, 0), (1, 1))) for array in (data.y, present))
    known = present[:, 2:] & present[:, 1:-1] & present[:, :-2]
    sizes = jnp.where(known, abs(y[:, 2:] - 2 * y[:, 1:-1] + y[:, :-2]), 0)
    real, total = sizes > 8 * np.finfo(y.dtype).eps * abs(data.y), known.sum(-1, keepdims=True)
    share = divide(real.sum(-1, keepdims=True), total, total > 0, 1)
    abrupt = real[:, 1:] & (abs(jnp.diff(sizes)) > 0.75 * sizes[:, 1:])  # half of them, in noise
    return Kinks(sizes, real, share.astype(y.dtype), abrupt.sum(-1, keepdims=True) < total / 5)


def or_else(fit: Fit, fallback: Fit) -> Fit:
    """`fallback` where `fit` has no value. Doubt about either remains."""
    empty = jnp.isnan(fit.value) & ~fit.doubtful
    merged = jax.tree.map(lambda new, old: jnp.where(empty, old, new), fit, fallback)
    return merged._replace(doubtful=fit.doubtful | fallback.doubtful)


def safe_sqrt(value: Array) -> Array:
    """A square root whose gradient is finite at zero."""
    return jnp.where(value > 0, jnp.sqrt(jnp.where(value > 0, value, 1)), value)


def _median(values: Array, present: Array) -> Array:
    """Of each row's present values, which are not negative, as a column; zero if there are none.

    Such numbers sort as their bits do, so it is found bit by bit, which is far quicker than XLA's
    sort. Values that agree to float32's precision count as tied.
    """
    fixed, count = lax.stop_gradient(values), present.sum(-1, keepdims=True, dtype=jnp.int32)
    # Scaled to their typical exponent, the values near the median fit a float32 beside any outlier.
    counted = present & (fixed > 0)
    exponents = jnp.where(counted, jnp.frexp(fixed)[1], 0).astype(jnp.float32)
    typical = exponents.sum(-1, keepdims=True) / jnp.maximum(counted.sum(-1, keepdims=True), 1)
    scaled = jnp.minimum(fixed * jnp.exp2(-typical.astype(fixed.dtype)) * 2.0**-60, 1)
    keys = lax.bitcast_convert_type(scaled.astype(jnp.float32), jnp.int32)
    keys = jnp.where(present, keys, 2**30)
    # XLA adds whole arrays several times faster than it sums along an axis.
    whole = jnp.pad(keys, ((0, 0), (0, -keys.shape[1] % 16)), constant_values=2**30)
    parts = jnp.split(whole, 16, 1)

    def below(key: Array) -> Array:
        counts = reduce(jnp.add, ((part < key).astype(jnp.int32) for part in parts))
        return counts.sum(-1, keepdims=True, dtype=jnp.int32)

    def next_bit(number: Array, key: Array) -> Array:
        higher = key + (2**29 >> number).astype(jnp.int32)
        return jnp.where(below(higher) <= (count - 1) // 2, higher, key)

    lower = lax.fori_loop(0, 30, next_bit, jnp.zeros(typical.shape, jnp.int32))
    following = jnp.where(keys > lower, keys, 2**30).min(-1, keepdims=True)
    upper = jnp.where(below(lower + 1) > count // 2, lower, following)

    def value_of(key: Array) -> Array:
        tied = present & (keys == key)
        total = jnp.where(tied, values, 0).sum(-1, keepdims=True)
        return total / jnp.maximum(tied.sum(-1, keepdims=True), 1)

    return ((value_of(lower) + value_of(upper)) / 2).astype(values.dtype)
