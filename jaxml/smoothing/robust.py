"""Bisquare reweighting, for `smooth` and `lowess`."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxml.arrays import Array, divide, namespace, repeat
from jaxml.smoothing.engine import fit_curves, with_weights
from jaxml.smoothing.local_fit import Design, Fit
from jaxml.smoothing.windows import Curves, Plan

CUTOFF = 6.0  # median absolute residuals
# E[ρ(z)] and E[ρ(z) z²] for standard normal z: what the bisquare weights ρ leave of clean data.
WEIGHT_KEPT, VARIANCE_KEPT = 0.889, 0.690
# A peak at least 0.7 bandwidths wide leaves residuals within this many times their smooth part.
_SHAPE_ALLOWANCE = 6.0
# Counts are taken for noise rather than outliers as the share of kinks goes from one to the other.
_RARE_KINKS, _COMMON_KINKS, _ALL_KINKS = 0.15, 0.25, 0.8

# From the residuals and the weights of the last pass, each point's distance u on the bisquare.
Judge = Callable[[Array, Array], Array]
Rule = Callable[[Curves, Design, Plan], Judge]


def reweighted(
    curves: Curves,
    design: Design,
    plan: Plan,
    passes: int,
    mend: Callable[[Fit, Fit, Array], Fit],
    rule: Rule,
) -> tuple[Fit, Array]:
    """The fit at the data after `passes` reweightings, and the weights that it used.

    `mend(fit, previous, weights)` settles the windows that have lost too many points.
    """
    xp, on_data = namespace(curves.y), curves._replace(at=None)
    fit, w = fit_curves(on_data, design, plan), with_weights(curves).weights
    if not passes:
        return fit, w
    judge = rule(on_data._replace(weights=w), design, plan)

    def one_pass(state: tuple[Fit, Array]) -> tuple[Fit, Array]:
        u = judge(xp.where(w > 0, curves.y - state[0].value, 0), state[1])
        weights = w * (1 - xp.minimum(u, 1) ** 2) ** 2
        fit = fit_curves(on_data._replace(weights=weights), design, plan)
        return mend(fit, state[0], weights), weights

    start = jax.tree.map(lambda array: xp.broadcast_to(array, curves.y.shape), (fit, w))
    return repeat(passes, one_pass, start)


def _limit(curves: Curves, sizes: Array) -> Array:
    """Six median sizes of residual. Those at the level of rounding say nothing about the noise."""
    w, xp = curves.weights, namespace(sizes)
    rounding = 16 * np.finfo(w.dtype).eps * abs(safe_sqrt(w) * curves.y).mean(-1, keepdims=True)
    return CUTOFF * xp.maximum(_median(sizes, w > 0), rounding)


def clevelands_rule(curves: Curves, design: Design, plan: Plan) -> Judge:
    root = safe_sqrt(curves.weights)

    def judge(residuals: Array, _: Array) -> Array:
        limit = _limit(curves, sizes := abs(root * residuals))
        return divide(sizes, limit, limit > 0)

    return judge


def allowing_for_shape(curves: Curves, design: Design, plan: Plan) -> Judge:
    """Cleveland's rule, but smoothing bias is no outlier, and counts keep their scale."""
    xp, root, bends = namespace(curves.y), safe_sqrt(curves.weights), kinks(curves)
    least, average = root * bends.limit_for_counts(), Design(design.kernel, degree=0)

    def judge(residuals: Array, weights: Array) -> Array:
        def averaged(values: Array) -> Array:
            fit = fit_curves(curves._replace(y=values, weights=weights), average, plan)
            return xp.nan_to_num(fit.value)

        # Bias varies slowly and survives averaging; an outlier and its dent in the fit cancel.
        bias = _SHAPE_ALLOWANCE * root * averaged(abs(averaged(residuals))) * ~_is_lone(residuals)
        limit = xp.maximum(_limit(curves, sizes := abs(root * residuals)), least)
        excess = xp.maximum(sizes - xp.maximum(bias - limit / 4, 0), 0)  # noise alone allows none
        return divide(excess, limit, (limit > 0) & ~bends.show_no_noise(abs(residuals)))

    return judge


def _is_lone(residuals: Array) -> Array:
    """On the other side of the fit from both neighbours, as bias never is."""
    xp = namespace(residuals)
    sides = xp.pad(xp.sign(residuals), ((0, 0), (1, 1)))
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
        xp = namespace(self.sizes)
        common = xp.clip((self.share - _RARE_KINKS) / (_COMMON_KINKS - _RARE_KINKS), 0, 1)
        factor = xp.where(self.share < _ALL_KINKS, CUTOFF * common, 0)
        return factor if xp is np and not factor.any() else factor * _median(self.sizes, self.real)

    def show_no_noise(self, residuals: Array) -> Array:
        """Whether a curve is smooth from point to point, beside how far the fit is from it."""
        no_jump = self.sizes.max(-1, keepdims=True) < 0.9 * residuals.max(-1, keepdims=True)
        return self.steady & no_jump


def kinks(curves: Curves) -> Kinks:
    xp, present = namespace(curves.y), with_weights(curves).weights > 0
    y, present = (xp.pad(array, ((0, 0), (1, 1))) for array in (curves.y, present))
    known = present[:, 2:] & present[:, 1:-1] & present[:, :-2]
    sizes = xp.where(known, abs(y[:, 2:] - 2 * y[:, 1:-1] + y[:, :-2]), 0)
    real, total = sizes > 8 * np.finfo(y.dtype).eps * abs(curves.y), known.sum(-1, keepdims=True)
    share = divide(real.sum(-1, keepdims=True), total, total > 0, 1)
    abrupt = real[:, 1:] & (abs(xp.diff(sizes)) > 0.75 * sizes[:, 1:])  # half of them, in noise
    return Kinks(sizes, real, share.astype(y.dtype), abrupt.sum(-1, keepdims=True) < total / 5)


def or_else(fit: Fit, fallback: Fit, *_: Array) -> Fit:
    """`fallback` where `fit` has no value."""
    xp = namespace(fit.value)
    empty = xp.isnan(fit.value)
    return jax.tree.map(lambda new, old: xp.where(empty, old, new), fit, fallback)


def safe_sqrt(value: Array) -> Array:
    """A square root whose gradient is finite at zero."""
    if not isinstance(value, jax.Array):
        return value**0.5
    return jnp.where(value > 0, jnp.sqrt(jnp.where(value > 0, value, 1)), value)


def _median(values: Array, present: Array) -> Array:
    """Of each row's present values, which are not negative; as a column."""
    xp = namespace(values)
    count = xp.broadcast_to(present.sum(-1, keepdims=True), (len(values), 1))
    middle = xp.concatenate([(count - 1) // 2, count // 2], -1)
    values = xp.where(present | (count == 0), values, np.inf)
    if xp is np:
        return np.take_along_axis(np.sort(values), middle, -1).mean(-1, keepdims=True)
    # The bits of such numbers sort as they do, and XLA sorts integers four times faster.
    bits = lax.bitcast_convert_type(values, f"int{8 * values.dtype.itemsize}")
    wanted = jnp.take_along_axis(lax.sort(bits, is_stable=False), middle, -1)
    places = (bits[:, None] == wanted[..., None]).argmax(-1)
    return jnp.take_along_axis(values, places, -1).mean(-1, keepdims=True)
