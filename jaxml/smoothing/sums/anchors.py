"""Moments Σ w sʲ over half-windows, about nearby points called anchors, from running sums.

Anchors are set at every `size`th point, with running sums going out from each to the next. So a
half-window's moments are two look-ups. An anchor is used only from within the window, which keeps
the cancellation small; windows of other lengths take other sizes.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxml._core.compiling import program
from jaxml._core.loops import Stepping, repeat_while
from jaxml.smoothing.grids import Positions
from jaxml.smoothing.sums.normal_equations import all_powers

_SIZES_TRIED = 4  # powers of two, from above a window's length down to a quarter of it


class HalfWindows(NamedTuple):
    """Indices of points, each (grids, 2, queries): a window's left half, and then its right."""

    start: Array
    stop: Array
    anchor: Array
    size: Array  # from one anchor to the next; 0 for an empty window


@program("prefer_one_size")
def half_windows(start: Array, middle: Array, stop: Array, prefer_one_size: bool) -> HalfWindows:
    """Choose an anchor for each half of the windows, whose bounds are (grids, queries).

    The smaller the size, the nearer the anchor. But one size serves all windows of one length,
    which is quicker if there are digits to spare.
    """
    starts = jnp.stack([start, middle], 1)
    stops = jnp.stack([middle, stop], 1)
    start = start[:, None]
    stop = stop[:, None]
    length = stop - start

    def preferring(size: Array, old: HalfWindows) -> HalfWindows:
        nearest = (starts + stops + size) // (2 * size)
        anchor = jnp.clip(nearest, -(-start // size), (stop - 1) // size) * size
        usable = (start <= anchor) & (anchor < stop) & (4 * size >= length)
        usable &= (anchor - size <= starts) & (stops <= anchor + size)
        return old._replace(
            anchor=jnp.where(usable, anchor, old.anchor), size=jnp.where(usable, size, old.size)
        )

    def halved(number: Array, old: HalfWindows) -> HalfWindows:
        return preferring(jnp.maximum(above_length >> number.astype(jnp.int32), 1), old)

    above_length = 1 << (32 - lax.clz(length))
    chosen = lax.fori_loop(0, _SIZES_TRIED, halved, HalfWindows(starts, stops, starts, 0 * starts))
    return preferring(jnp.maximum(length.max(), 1), chosen) if prefer_one_size else chosen


def about_anchors(
    x: Positions,
    widest: Array,
    halves: HalfWindows,
    fields: list[Array],
    orders: Sequence[int],
    stepping: Stepping,
) -> tuple[list[Array], Array]:
    """Sum each field's moments over the half-windows of one grid.

    Args:
        x: The grid's points, (n,).
        widest: Its largest bandwidth.
        halves: Its half-windows, (2, queries).
        fields: Each is (curves, n).
        orders: How many moments to find of each.
        stepping: For the loop over sizes.

    Returns:
        Each field's Σ field sʲ, (2, queries, order, curves), and the unit of s, (2, queries).
    """
    n = len(x.high)
    index = jnp.arange(n, dtype=jnp.int32)

    def unit(anchor: Array, size: Array) -> Array:
        extent = jnp.minimum(x.take(anchor + size) - x.take(anchor - size), widest)
        return lax.stop_gradient(jnp.where(extent > 0, extent, jnp.finfo(widest.dtype).tiny))

    def add_size(state: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
        current, tables = state
        size = jnp.maximum(current, 1)
        segment = index // size
        either_side = (segment + jnp.arange(2, dtype=jnp.int32)[:, None]) * size
        s = jnp.clip((x - x.take(either_side)) / unit(either_side, size), -2, 2)

        def add(so_far: Array, field: Array, order: int) -> Array:
            # The sums to the left of each anchor are those of the curve reversed.
            pairs = (field, field), s, (segment, segment)
            up_to = _running_sums(order, *(jnp.stack([a, b[..., ::-1]]) for a, b in pairs))

            def from_anchor(end: Array) -> Array:
                is_right = end > halves.anchor
                sign = (jnp.sign(end - halves.anchor) * (halves.size == current)).astype(
                    field.dtype
                )
                return (
                    up_to(~is_right, jnp.where(is_right, end - 1, n - 1 - end))
                    * sign[..., None, None]
                )

            return so_far + (from_anchor(halves.stop) - from_anchor(halves.start))

        next_size = jnp.where(halves.size < current, halves.size, 0).max()
        return next_size, list(map(add, tables, fields, orders))

    def zeros(field: Array, order: int) -> Array:
        return jnp.zeros((*halves.start.shape, order, len(field)), field.dtype)

    start = halves.size.max(), list(map(zeros, fields, orders))
    _, tables = repeat_while(lambda s: s[0] > 0, add_size, start, n.bit_length() + 3, stepping)
    return tables, unit(halves.anchor, halves.size)


def _running_sums(order: int, field: Array, s: Array, segment: Array) -> Callable[..., Array]:
    """Return a look-up, by side and index, of Σ field sʲ from the start of a segment to a point.

    The points are dealt into √n lanes that are summed side by side. Each lane then takes over what
    the lanes before it leave.

    Args:
        order: The number of powers.
        field: (2, curves, n), for the two sides.
        s: (2, n).
        segment: The number of each point's segment, (2, n).
    """
    n = segment.shape[1]
    steps = math.isqrt(n)

    def in_lanes(array: Array) -> Array:
        """Reshape (2, ..., n) to (steps, ..., 2, lanes)."""
        array = jnp.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, -n % steps)])
        return jnp.moveaxis(array.reshape(*array.shape[:-1], -1, steps), (-1, 0), (0, -2))

    def accumulate(before: Any, terms: Array, segment: Array) -> tuple[Array, Array]:
        sums, their_segment = before
        return terms + jnp.where(segment == their_segment, sums, 0), segment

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

    # Each point's sums are put side by side, so that a look-up reads them in one piece.
    carried = jnp.moveaxis(left_over, 0, -1)[None], jnp.moveaxis(owner, 0, -1)[None, None, None]
    table, _ = accumulate(carried, within, points[2][:, None, None])
    table = table.transpose(3, 4, 0, 1, 2).reshape(2, -1, order, field.shape[1])

    def up_to(side: Array, index: Array) -> Array:
        """Look up sums shaped (*index.shape, order, curves)."""
        return table.at[side.astype(jnp.int32), index].get(mode="clip", wrap_negative_indices=False)

    return up_to
