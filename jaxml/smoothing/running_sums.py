"""Window sums for a kernel that is a polynomial on each side of the query, from running sums.

Over half a window, Σ K w tᵏ is a combination of the moments Σ w sʲ about any point, the anchor, by
the binomial theorem. Anchors are set every `size` points, with running sums of those moments going
out from each to the next, so a half-window's moments are two look-ups. An anchor is used only from
within the window, which keeps the cancellation small; windows of other lengths take other sizes.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.smoothing.grids import Grid, Positions
from jaxml.smoothing.local_fit import (
    Data,
    Finish,
    LocalModel,
    Sums,
    Vector,
    all_powers,
    dot,
    total,
)
from jaxml.smoothing.loops import Style, repeat_while
from jaxml.smoothing.plan import Method


class RunningSums:
    """Arrays about the windows are shaped (grids, 2, queries): the left half, then the right."""

    def __init__(self, grid: Grid, model: LocalModel, method: Method, style: Style) -> None:
        self.grid, self.style, n = grid, style, grid.x.high.shape[1]
        edge = model.kernel.support * grid.bandwidth
        own = jnp.minimum(jnp.arange(n, dtype=jnp.int32), grid.length)
        lo = grid.search(grid.queries, -edge)[:, None]
        middle = (own if grid.on_data else grid.search(grid.queries, 0))[:, None]
        hi = grid.search(grid.queries, edge, past=True)[:, None]
        self.first, self.last = jnp.concatenate([lo, middle], 1), jnp.concatenate([middle, hi], 1)

        def with_size(size: Array, old: tuple[Array, Array]) -> tuple[Array, Array]:
            nearest = (self.first + self.last + size) // (2 * size)
            anchor = jnp.clip(nearest, -(-lo // size), (hi - 1) // size) * size
            usable = (lo <= anchor) & (anchor < hi) & (4 * size >= hi - lo)
            usable &= (anchor - size <= self.first) & (self.last <= anchor + size)
            return jnp.where(usable, size, old[0]), jnp.where(usable, anchor, old[1])

        # Some power of two serves any window, and the smaller it is, the nearer the anchor. But one
        # size serves all windows of one length, which is quicker if there are digits to spare.
        chosen = 0 * self.first, self.first
        sizes = 2 ** jnp.arange(n.bit_length(), -1, -1, dtype=jnp.int32)
        chosen = lax.scan(lambda old, size: (with_size(size, old), None), chosen, sizes)[0]
        if edge.dtype == np.float64 and model.degree <= 1 and not model.squares:
            chosen = with_size(jnp.maximum((hi - lo).max(), 1), chosen)
        self.size, self.anchor = chosen

    def sums(self, model: LocalModel, data: Data, finish: Finish, given: Any) -> Any:
        grid, (y, w), K = self.grid, data.cleaned(), np.array(model.kernel.coefficients)
        squared, h = np.convolve(K, K), grid.bandwidth[:, None]
        order = len(squared) + model.squares if model.squares else len(K) + model.moments
        fields, orders = [w, w * y], [order - 1, len(K) + model.degree]
        if model.squares and data.excess is not None:
            fields.append(data.for_squares())
            orders.append(order - 1)

        def by_grid(field: Array) -> Array:
            """(grids, curves on each, points)."""
            return field[None] if len(h) == 1 else jnp.broadcast_to(field, y.shape)[:, None]

        windows = self.first, self.last, self.anchor, self.size
        about_anchors = jax.vmap(partial(_about_anchors, orders=orders, style=self.style))
        tables, unit = about_anchors(grid.x, h.max((1, 2)), windows, list(map(by_grid, fields)))
        delta = (grid.x[:, None].along(self.anchor) - grid.queries[:, None]) / h
        # An anchor's unit may be so much longer than a query's bandwidth that its powers overflow.
        in_range = unit / h < float(jnp.finfo(h.dtype).max) ** (0.5 / order)
        ratio, delta = jnp.where(in_range, unit / h, 0), jnp.where(self.size > 0, delta, 0)
        of_w, of_wy, *others = (_Halves(table, ratio, delta) for table in tables)

        moments, of_data = of_w.sums(K, model.moments), of_wy.sums(K, model.degree + 1)
        errors = [of_w.error(K, 2 * k, grid.per_unit) for k in range(model.degree + 1)]
        covered = in_range.all(1) & ((moments[0] != 0) | (errors[0] == 0))  # or it cancelled away
        sums = Sums(moments, [], lambda a: dot(a, of_data), errors, covered)
        if model.squares:
            of_noise = others[0] if others else of_w
            error = of_noise.error(squared, 0, grid.per_unit)
            sums = sums._replace(squares=of_noise.sums(squared, model.squares), square_error=error)
        return finish(sums, given)


def _about_anchors(
    x: Positions, widest: Array, windows: Any, fields: list[Array], orders: Any, style: Style
) -> tuple[list[Array], Array]:
    """For one grid: each field's moments, (order, curves, 2, queries), and the unit of s."""
    (first, last, anchor, sizes), n = windows, len(x.high)
    index = jnp.arange(n, dtype=jnp.int32)

    def unit(anchor: Array, size: Array) -> Array:
        extent = jnp.minimum(x.take(anchor + size) - x.take(anchor - size), widest)
        return lax.stop_gradient(jnp.where(extent > 0, extent, jnp.finfo(widest.dtype).tiny))

    def add_size(state: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
        size, segment = jnp.maximum(state[0], 1), index // jnp.maximum(state[0], 1)
        centres = (segment + jnp.arange(2, dtype=jnp.int32)[:, None]) * size
        s = jnp.clip((x - x.take(centres)) / unit(centres, size), -2, 2)

        def add(so_far: Array, field: Array, order: int) -> Array:
            # The sums to the left of each anchor are those of the curve reversed.
            pairs = (field, field), s, (segment, segment)
            up_to = _running_sums(order, *(jnp.stack([a, b[..., ::-1]]) for a, b in pairs))

            def from_anchor(end: Array) -> Array:
                sign = (jnp.sign(end - anchor) * (sizes == state[0])).astype(field.dtype)
                return up_to(end <= anchor, jnp.where(end > anchor, end - 1, n - 1 - end)) * sign

            return so_far + (from_anchor(last) - from_anchor(first))

        return jnp.where(sizes < state[0], sizes, 0).max(), list(map(add, state[1], fields, orders))

    def zeros(field: Array, order: int) -> Array:
        return jnp.zeros((order, len(field), *first.shape), field.dtype)

    start, most = (sizes.max(), list(map(zeros, fields, orders))), n.bit_length() + 2
    _, tables = repeat_while(lambda state: state[0] > 0, add_size, start, most, style)
    return tables, unit(anchor, sizes)


def _running_sums(order: int, field: Array, s: Array, segment: Array) -> Callable[..., Array]:
    """A look-up, by side and index, of Σ field sʲ from the start of that point's segment up to it.

    The points are dealt into √n lanes that are summed side by side; each lane then takes over what
    the lanes before it leave.
    """
    n = segment.shape[1]
    steps = math.isqrt(n)

    def in_lanes(array: Array) -> Array:
        """(2, ..., n) to (steps, ..., 2, lanes)."""
        array = jnp.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, -n % steps)])
        return jnp.moveaxis(array.reshape(*array.shape[:-1], -1, steps), (-1, 0), (0, -2))

    def accumulate(before: Any, terms: Array, segment: Array) -> tuple[Array, Array]:
        return terms + jnp.where(segment == before[1], before[0], 0), segment

    def along_lanes(before: Any, point: Any) -> Any:
        field, s, segment = point
        after = accumulate(before, field * all_powers(s, order, axis=0)[:, None], segment)
        return after, after[0]

    def across_lanes(before: Any, end: Any) -> Any:
        return accumulate(before, *end), before

    points = list(map(in_lanes, (field, s, segment)))
    nothing = jnp.zeros((order, *points[0].shape[1:]), field.dtype), points[2][0]
    ends, within = lax.scan(along_lanes, nothing, points)
    ends = jax.tree.map(lambda array: jnp.moveaxis(array, -1, 0), ends)
    _, (left_over, owner) = lax.scan(across_lanes, tuple(a[..., 0] for a in nothing), ends)

    def up_to(side: Array, index: Array) -> Array:
        """Shaped (order, curves, *index.shape)."""
        side, index = side.astype(jnp.int32), jnp.clip(index, 0, n - 1)
        lane, step = jnp.divmod(index, steps)
        own, carried = (
            jnp.moveaxis(found, (-2, -1), (0, 1))
            for found in (within[step, :, :, side, lane], left_over[lane, :, :, side])
        )
        return accumulate((carried, owner[lane, side]), own, segment[side, index])[0]

    return up_to


class _Halves:
    """Moments about the anchors, which lie δ bandwidths from the queries, so that t = s + δ."""

    def __init__(self, table: Array, ratio: Array, delta: Array) -> None:
        table = table.transpose(3, 1, 0, 2, 4).reshape(2, table.shape[1], -1, table.shape[4])
        self.delta = delta[:, 0], delta[:, 1]
        scales = [[ratio[:, side] ** k for k in range(table.shape[1])] for side in (0, 1)]
        self.moments = [list(map(jnp.multiply, table[side], scales[side])) for side in (0, 1)]
        self.about_query = cache(lambda side, n: _binomial(self.moments[side], self.delta[side], n))

    def sums(self, kernel: np.ndarray, count: int) -> list[Array]:
        """Σ K w tᵏ, where K = Σ c |t|ᵖ."""

        def both_halves(p: int, k: int) -> Array:
            return self.about_query(1, p + k) + (-1) ** p * self.about_query(0, p + k)

        terms = [(p, float(c)) for p, c in enumerate(kernel) if c]
        return [total(c * both_halves(p, k) for p, c in terms) for k in range(count)]

    def error(self, kernel: np.ndarray, k: int, per_unit: Array) -> Array:
        """Of that sum, from the sizes of its highest terms and its lowest."""
        highest = len(kernel) - 1 + k
        sizes = [
            abs(float(kernel[-1])) * _binomial(list(map(abs, moments)), abs(delta), highest)
            + 8 * abs(moments[0]) / per_unit**k
            for moments, delta in zip(self.moments, self.delta, strict=True)
        ]
        return jnp.finfo(per_unit.dtype).eps * (sizes[0] + sizes[1])


def _binomial(moments: Vector, delta: Array, n: int) -> Array:
    """Σ w (s + δ)ⁿ from Σ w sʲ."""
    result = moments[0]
    for j in range(1, n + 1):
        result = result * delta + math.comb(n, j) * moments[j]
    return result
