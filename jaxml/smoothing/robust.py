"""Bisquare reweighting, for `smooth` and `lowess`."""

from collections.abc import Callable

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


def reweighted(
    curves: Curves, design: Design, plan: Plan, passes: int, mend: Callable[[Fit, Fit, Array], Fit]
) -> tuple[Fit, Array]:
    """The fit at the data after `passes` reweightings, and the weights that it used.

    `mend(fit, previous, weights)` settles the windows that have lost too many points.
    """
    xp, on_data = namespace(curves.y), curves._replace(at=None)
    fit, w = fit_curves(on_data, design, plan), with_weights(curves).weights
    if not passes:
        return fit, w
    present, root = w > 0, safe_sqrt(w)
    # Residuals at the level of rounding say nothing about the noise.
    rounding = 16 * np.finfo(w.dtype).eps * abs(root * curves.y).mean(-1, keepdims=True)

    def one_pass(state: tuple[Fit, Array]) -> tuple[Fit, Array]:
        residual = abs(root * xp.where(present, curves.y - state[0].value, 0))
        limit = CUTOFF * xp.maximum(_median(residual, present), rounding)
        weights = w * (1 - xp.minimum(divide(residual, limit, limit > 0), 1) ** 2) ** 2
        fit = fit_curves(on_data._replace(weights=weights), design, plan)
        return mend(fit, state[0], weights), weights

    start = jax.tree.map(lambda array: xp.broadcast_to(array, curves.y.shape), (fit, w))
    return repeat(passes, one_pass, start)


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
