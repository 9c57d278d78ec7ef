"""Curves on their grids: distances, the window of each query, and how to walk them."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxml.arrays import Array, namespace

# Half-widths that stencils are compiled for. They lie between the windows of round bandwidths.
STENCIL_RADII = (18, 41, 60, 82)
MAX_PAIRS = 2e11  # query-point pairs in one curve: several minutes of work
# How far from even, in steps, a grid may be without showing in a float32 or float64 result.
_EVENNESS = {4: 1e-6, 8: 2e-11}


class Curves(NamedTuple):
    """Each field has a row per curve, or one row that all curves share."""

    x: Array
    y: Array
    weights: Array  # None: all equal
    at: Array  # None: at x
    bandwidth: Array  # one column, or one per query

    @property
    def queries(self) -> Array:
        return self.x if self.at is None else self.at

    @property
    def share_windows(self) -> bool:
        return len(self.x) == len(self.queries) == len(self.bandwidth) == 1


class Points(NamedTuple):
    """The data of a window, or of all curves, along the last axis."""

    x: Array
    w: Array
    y: Array


class Queries(NamedTuple):
    x: Array
    bandwidth: Array
    unit: Array  # of distance in the basis polynomials


class Plan(NamedTuple):
    """The shapes of the compiled loops. They set the speed; any plan gives the same answer."""

    block: int = 16  # queries that share a window
    tile: int = 128  # points of a window that are visited at once
    radius: int = 0  # of the stencil, if the grid is even and the windows narrow
    ordered: bool = False  # x is known to be sorted and complete
    reweights: bool = False  # each curve will get weights of its own


def plan_for_width(width: float) -> Plan:
    """Loop shapes for windows that typically hold `width` points."""
    block = 8 if width < 24 else 16 if width < 192 else 64
    tile = next((tile for tile in (32, 48, 80, 112, 160) if tile >= width + block), 256)
    return Plan(block, tile)


def plan_for_grid(
    x: np.ndarray, half_width: float, queries: int, precision: int, shared: bool
) -> Plan:
    """Loop shapes for windows of ± `half_width` on a known grid."""
    n = len(x)
    ordered = shared and bool((x[1:] >= x[:-1]).all()) and not np.isnan(x[0])
    step = (x[-1] - x[0]) / max(n - 1, 1)
    if ordered and 0 < half_width < (STENCIL_RADII[-1] + 1) * step:
        radius = next(r for r in STENCIL_RADII if half_width < (r + 1) * step)
        unevenness = abs(x - x[0] - step * np.arange(n)).max()
        if n > 2 * radius and unevenness <= _EVENNESS[precision] * min(step, half_width):
            return plan_for_width(2 * radius + 1)._replace(radius=radius, ordered=True)
    x = x if ordered else np.sort(x)
    sample = x[:: max(n // 64, 1)]
    widths = x.searchsorted(sample + half_width, "right") - x.searchsorted(sample - half_width)
    widths = np.sort(widths * ~np.isnan(sample))
    require_affordable(queries * widths.mean())
    usual = widths[len(widths) * 4 // 5]  # wider windows take more steps
    return plan_for_width(usual)._replace(ordered=ordered)


def require_affordable(pairs: float) -> None:
    if pairs > MAX_PAIRS:
        raise ValueError(
            f"the windows of one curve hold {pairs:.0e} points in all, past the limit of"
            f" {MAX_PAIRS:.0e}; narrow them, bin the data, or pass fewer query points as `at`"
        )


def step_size() -> int:
    """How many array elements one step of a loop should cover: a CPU's cache, or a whole GPU."""
    return 2**16 if jax.default_backend() == "cpu" else 2**22


def split(x: Array) -> Array:
    """Coordinates for code without float64: the float32 nearest x, plus i times what is left."""
    if jnp.issubdtype(x.dtype, jnp.integer):
        high = x - x % 256
        return high.astype(np.float32) + 1j * (x - high).astype(np.float32)
    high = x.astype(np.float32)
    return (high + 1j * (x - high)).astype(np.complex64)


def difference(a: Array, b: Array, dtype: Any) -> Array:
    """a - b, taken in the precision of the coordinates and then cast."""
    d = a - b
    return (d.real + d.imag if jnp.iscomplexobj(d) else d).astype(dtype)


def filled(x: Array) -> Array:
    """Sorted coordinates, with the last real one in place of the NaNs that follow it."""
    missing = jnp.isnan(x)
    last = jnp.take_along_axis(x, (~missing).sum(-1, keepdims=True) - 1, -1)
    return jnp.where(missing, jnp.where(jnp.isnan(last), 0, last), x)


def end_to_end(curves: Curves) -> Points:
    arrays = filled(curves.x), curves.weights, curves.y
    return Points(*(jnp.broadcast_to(array, curves.y.shape).ravel() for array in arrays))


def queries_of(curves: Curves) -> Queries:
    return Queries(filled(curves.queries), curves.bandwidth, _basis_unit(curves))


def _basis_unit(curves: Curves) -> Array:
    """A length that keeps the powers of a distance in range. The fit does not depend on it."""
    x, q, h = filled(curves.x), filled(curves.queries), curves.bandwidth
    span = jnp.maximum(
        difference(x[:, -1:], q[:, :1], h.dtype), difference(q[:, -1:], x[:, :1], h.dtype)
    )
    return lax.stop_gradient(jnp.where(span > 0, jnp.minimum(span, h), h))


def window(x: Array, row: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """Ranges of the curves, laid end to end, that hold each `row`'s points from `low` to `high`."""
    x, low, high = lax.stop_gradient((x.real, low, high))
    n, points = x.shape[-1], x.ravel()
    slack = 4 * jnp.finfo(x.dtype).eps * (abs(low) + abs(high)) + jnp.finfo(x.dtype).tiny
    edges = jnp.stack([low - slack, high + slack])
    first = jnp.broadcast_to(row % len(x) * n, edges.shape).astype(jnp.int32)

    def bisect(bit: Array, below: Array) -> Array:
        further = jnp.minimum(below + (2 ** n.bit_length() >> bit + 1).astype(jnp.int32), first + n)
        return jnp.where(points[further - 1] < edges, further, below)

    lo, hi = lax.fori_loop(0, n.bit_length(), bisect, first) - first + (row * n).astype(jnp.int32)
    return lo, hi


def sorting(x: Array) -> Array:
    """The order that sorts each row, NaNs last; None if it is known to be sorted."""
    if isinstance(x, np.ndarray):
        return None if (x[:, 1:] >= x[:, :-1]).all() else np.argsort(x, kind="stable")
    x = lax.stop_gradient(x)
    return lax.cond(
        jnp.all(difference(x[:, 1:], x[:, :-1], x.real.dtype) >= 0),
        lambda: lax.broadcasted_iota(jnp.int32, x.shape, 1),
        lambda: jnp.argsort(x).astype(jnp.int32),
    )


def reordered(array: Array, order: Array) -> Array:
    if array is None or order is None:
        return array
    xp = namespace(array, order)
    return xp.take(array, order[0], -1) if len(order) == 1 else xp.take_along_axis(array, order, -1)


def inverse(order: Array) -> Array:
    if order is None:
        return None
    rows, columns = np.ogrid[: order.shape[0], : order.shape[1]]
    if isinstance(order, np.ndarray):
        result = np.empty_like(order)
        result[rows, order] = columns
        return result
    return jnp.zeros_like(order).at[rows, order].set(columns.astype(order.dtype))


def blocks_of(array: Array, block: int) -> Array:
    """Rows cut into blocks; the last block of each repeats its last entry."""
    count = math.ceil(array.shape[-1] / block)
    extra = count * block - array.shape[-1]
    return jnp.pad(array, ((0, 0), (0, extra)), mode="edge").reshape(-1, block)
