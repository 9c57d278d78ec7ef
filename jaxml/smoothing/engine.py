"""Fit sorted, cleaned curves: take the fastest sums that apply, then refit what they spoilt.

NumPy curves are padded to a few shapes and steered from Python. JAX curves stay in one program.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxml.arrays import Array, bucket, namespace, padded
from jaxml.smoothing.local_fit import DOUBTFUL, Design, Fit
from jaxml.smoothing.pivoted import fit_pivoted
from jaxml.smoothing.stencil import fit_by_stencil
from jaxml.smoothing.tiles import fit_by_tiles
from jaxml.smoothing.windows import Curves, Plan

_REFIT_SLICES = 16


def fit_curves(curves: Curves, design: Design, plan: Plan) -> Fit:
    """`y` must be finite, and the weights zero wherever data are missing."""
    fit = _quick_fit(curves, design, plan)
    doubtful = fit.value == DOUBTFUL
    if isinstance(curves.y, np.ndarray):
        return _refit_on_host(curves, design, fit, doubtful) if doubtful.any() else fit
    fit = jax.tree.map(lambda array: jnp.broadcast_to(array, doubtful.shape), fit)
    return lax.cond(doubtful.any(), lambda: _refit(curves, design, fit, doubtful), lambda: fit)


def with_weights(curves: Curves) -> Curves:
    if curves.weights is not None:
        return curves
    ones = namespace(curves.y).ones((1, curves.y.shape[1]), curves.y.dtype)
    return curves._replace(weights=ones)


def _quick_fit(curves: Curves, design: Design, plan: Plan) -> Fit:
    if plan.radius and curves.at is None:
        if curves.weights is None and not design.extras:
            return fit_by_stencil(curves, design, plan.radius)
        if curves.weights is None:  # the extras do not depend on y
            extras = fit_curves(with_weights(curves._replace(y=curves.y[:1])), design, plan)
            return extras._replace(value=_quick_fit(curves, design._replace(extras=()), plan).value)
        # Past degree 1 there are too many sums to unroll.
        if design.degree <= 1 and len(curves.weights) == len(curves.y):
            return fit_by_stencil(curves, design, plan.radius)
    plan = Plan(plan.block, plan.tile)
    if isinstance(curves.y, jax.Array):
        return fit_by_tiles(with_weights(curves), design, plan)
    rows, m = len(curves.y), curves.queries.shape[1]
    fit = fit_by_tiles(in_buckets(with_weights(curves)), design, plan)
    return jax.tree.map(lambda array: np.asarray(array)[:rows, :m], fit)


def in_buckets(curves: Curves) -> Curves:
    """Host curves, padded with missing data."""

    def grow(array: Array, fill: float, cheap: int) -> Array:
        if array is None:
            return None
        rows, columns = array.shape
        return padded(array, (bucket(rows, 64), bucket(columns, cheap)), fill)

    x, y, w, at, h = curves
    per_query = h.shape[1] > 1
    return Curves(
        grow(x, math.nan, 512),
        grow(y, 0, 512),
        grow(w, 0, 512),
        grow(at, math.nan, 512),
        grow(h, float(h.min()), 512 if per_query else 1),
    )


def _refit_on_host(curves: Curves, design: Design, fit: Fit, doubtful: np.ndarray) -> Fit:
    row, column = np.divmod(np.flatnonzero(doubtful), doubtful.shape[1])
    room = (max(bucket(len(row), 2**30), 1024),)
    listed = padded(row, room), padded(column, room, -1)
    refits = fit_pivoted(in_buckets(with_weights(curves)), *listed, design)

    def mended(old: np.ndarray, new: jax.Array) -> np.ndarray:
        result = np.array(np.broadcast_to(old, doubtful.shape))
        result[row, column] = np.asarray(new)[: len(row)]
        return result

    return jax.tree.map(mended, fit, refits)


def _refit(curves: Curves, design: Design, fit: Fit, doubtful: Array) -> Fit:
    """List the doubtful queries first, and skip the slices of the list that hold none."""
    m, room = doubtful.shape[1], math.ceil(doubtful.size / _REFIT_SLICES)
    places = jnp.flatnonzero(doubtful, size=room * _REFIT_SLICES, fill_value=doubtful.size)

    def refit(places: Array) -> Fit:
        real = places < doubtful.size
        row, column = jnp.where(real, places // m, 0), jnp.where(real, places % m, -1)
        return fit_pivoted(with_weights(curves), row, column, design)

    def skip(places: Array) -> Any:
        return jax.tree.map(lambda array: jnp.zeros(room, array.dtype), fit)

    one_slice = jax.checkpoint(
        lambda places: lax.cond(places[0] < doubtful.size, refit, skip, places)
    )
    refits = lax.map(one_slice, places.reshape(_REFIT_SLICES, room))

    def mended(old: Array, new: Array) -> Array:
        return old.ravel().at[places].set(new.ravel(), mode="drop").reshape(old.shape)

    return jax.tree.map(mended, fit, refits)
