"""Where the points and the queries of some curves lie."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike


def _to_float32(x: Array) -> Array:
    return lax.reduce_precision(x, 8, 23)  # XLA may drop a cast there and back, but not this


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Positions:
    """high + low. The second part lets float32 code take differences of wider numbers exactly."""

    high: Array
    low: Array | None = None

    @staticmethod
    def split(x: Any, dtype: DTypeLike, rounded: Callable[[Any], Any] = _to_float32) -> "Positions":
        if isinstance(x, Positions):
            return x
        if x.dtype.kind == "f" and x.dtype.itemsize <= np.dtype(dtype).itemsize:
            return Positions(x.astype(dtype))
        high = rounded(x) if x.dtype.kind == "f" else x - x % 256
        return Positions(high.astype(dtype), (x - high).astype(dtype))

    def __sub__(self, other: "Positions") -> Array:
        low = (0 if self.low is None else self.low) - (0 if other.low is None else other.low)
        return self.high - other.high + low

    def __getitem__(self, index: Any) -> "Positions":
        return jax.tree.map(lambda part: part[index], self)

    def take(self, index: Array) -> "Positions":
        """Counting through all rows."""
        return jax.tree.map(lambda part: pick(part, index), self)

    def along(self, index: Array) -> "Positions":
        """Within each row."""
        return jax.tree.map(lambda part: jnp.take_along_axis(part, index, -1, mode="clip"), self)


def pick(array: Array, index: Array) -> Array:
    return array.ravel().at[index].get(mode="clip", wrap_negative_indices=False)


class Grid(NamedTuple):
    """One row if all curves have the same windows, and otherwise a row for each. All are sorted."""

    x: Positions  # the last real point stands in for any missing ones, which follow it
    length: Array  # in real points, as a column
    queries: Positions
    asked: Array  # which queries are real
    bandwidth: Array  # one column, or one for each query
    per_unit: Array  # the bandwidth over the span, or 1 if that is more
    on_data: bool  # the queries are the points

    @staticmethod
    def of(x: Positions, at: Positions | None, bandwidth: Array) -> "Grid":
        """NaN marks a missing point or query."""
        rows = max(len(array) for array in jax.tree.leaves((x, at, bandwidth)))
        (x, real), (queries, asked) = _filled(x, rows), _filled(x if at is None else at, rows)
        span = jnp.maximum(x[:, -1:] - queries[:, :1], queries[:, -1:] - x[:, :1])
        span = lax.stop_gradient(span)
        # Any wider, and a kernel is level across the whole curve to working precision.
        widest = jnp.where(span > 0, span * jnp.finfo(span.dtype).eps ** -0.5, 1)
        bandwidth = jnp.minimum(bandwidth, widest)
        per_unit = lax.stop_gradient(jnp.maximum(bandwidth / jnp.where(span > 0, span, 1), 1))
        return Grid(x, _count(real), queries, asked, bandwidth, per_unit, at is None)

    def search(
        self,
        queries: Positions,
        distance: Array | float,
        row: Array | None = None,
        past: bool = False,
    ) -> Array:
        """The first point at least `distance` beyond each query; if `past`, more than that."""
        x, queries, distance = lax.stop_gradient((self.x, queries, distance))
        n = x.high.shape[1]
        row = jnp.arange(len(self.length), dtype=jnp.int32)[:, None] if row is None else row

        def is_before(index: Array) -> Array:
            gap = x.take(row * n + index) - queries
            return gap <= distance if past else gap < distance

        shape = jnp.broadcast_shapes(queries.high.shape, jnp.shape(distance))
        return bisect(is_before, jnp.broadcast_to(pick(self.length, row), shape), n)


def bisect(holds: Callable[[Array], Array], limit: Array, largest: int) -> Array:
    """The index where `holds` turns false for good, or `limit`, which is at most `largest`."""

    def halve(bit: Array, first: Array) -> Array:
        stride = 2 ** largest.bit_length() >> (bit + 1)
        further = jnp.minimum(first + stride.astype(jnp.int32), limit)
        return jnp.where(holds(further - 1), further, first)

    return lax.fori_loop(0, largest.bit_length(), halve, jnp.zeros(limit.shape, jnp.int32))


def _count(real: Array) -> Array:
    """Of the entries that lead each row."""
    rows, n = real.shape
    is_real = partial(jnp.take_along_axis, real, axis=1, mode="clip")
    return bisect(is_real, jnp.full((rows, 1), n, jnp.int32), n)


def _filled(x: Positions, rows: int) -> tuple[Positions, Array]:
    real = jnp.isfinite(x.high)
    last = x.along(_count(real) - 1)
    last = jax.tree.map(lambda end: jnp.where(real[:, :1], end, 0), last)
    filled = jax.tree.map(partial(jnp.where, real), x, last)
    return jax.tree.map(lambda a: jnp.broadcast_to(a, (rows, a.shape[1])), (filled, real))
