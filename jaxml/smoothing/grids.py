"""Where the points and the queries of some curves lie.

All of this works on NumPy's arrays and on traced ones. So what follows from a known grid is found
on the host, and costs no compiling.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import DTypeLike

from jaxml._core.arrays import namespace, pick, without_gradient

# A bandwidth is held below the span over eps to this power. Any kernel is level by then.
_LEVEL = 0.75


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Positions:
    """The numbers high + low, so that float32 code can subtract wider numbers exactly."""

    high: Any
    low: Any = None

    @staticmethod
    def split(x: Any, dtype: DTypeLike) -> "Positions":
        """Convert an array to `dtype`, and keep what that loses."""
        if isinstance(x, Positions):
            return x
        if x.dtype.kind == "f" and x.dtype.itemsize <= np.dtype(dtype).itemsize:
            return Positions(x.astype(dtype, copy=False))
        if x.dtype.kind != "f":
            high = x - x % 256  # what is left of 32 bits fits a float32
        elif isinstance(x, np.ndarray):
            high = x.astype(np.float32)
        else:
            high = lax.reduce_precision(
                x, 8, 23
            )  # XLA may drop a cast there and back, but not this
        return Positions(high.astype(dtype), (x - high).astype(dtype))

    def __sub__(self, other: "Positions") -> Any:
        difference = self.high - other.high
        if self.low is None and other.low is None:
            return difference
        own_low = 0 if self.low is None else self.low
        return difference + (own_low - (0 if other.low is None else other.low))

    def __getitem__(self, index: Any) -> "Positions":
        return jax.tree.map(lambda part: part[index], self)

    def take(self, index: Any) -> "Positions":
        """Pick entries by an index that counts through all the rows."""
        return jax.tree.map(lambda part: pick(part, index), self)

    def along(self, index: Any) -> "Positions":
        """Pick entries within each row, of (rows, n), by an index that is (rows, ...)."""
        rows, n = self.high.shape
        row = np.arange(rows, dtype=np.int32).reshape(-1, *[1] * (index.ndim - 1))
        return self.take(row * n + index.clip(0, n - 1))

    def whole(self) -> np.ndarray:
        """Join the two parts of NumPy's positions, in float64."""
        high = np.asarray(self.high, float)
        return high if self.low is None else high + self.low


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Grid:
    """Sorted points and queries: one row if all curves have the same windows, or else a row each.

    Attributes:
        x: (grids, n). The last real point stands in for any missing ones, which follow it.
        length: The number of real points, as a column.
        at: The queries, (grids, m), filled in the same way. None if they are the points.
        query_count: The number of real queries, as a column.
        bandwidth: One column, or one for each query.
        magnification: The bandwidth over the span of the grid, or 1 if that is more. Distances in
            bandwidths are multiplied by it, so that their powers stay in float32's range.
    """

    x: Positions
    length: Any
    at: Positions | None
    query_count: Any
    bandwidth: Any
    magnification: Any

    @staticmethod
    def of(x: Positions, at: Positions | None, bandwidth: Any) -> "Grid":
        """Make a grid from sorted rows, in which NaN marks a missing point or query."""
        xp = namespace(x.high, bandwidth)
        rows = max(map(len, jax.tree.leaves((x, at, bandwidth))))
        x, length = _filled(x, rows)
        queries, query_count = (x, length) if at is None else _filled(at, rows)
        span = without_gradient(xp.maximum(x[:, -1:] - queries[:, :1], queries[:, -1:] - x[:, :1]))
        widest = xp.where(span > 0, span / float(np.finfo(span.dtype).eps) ** _LEVEL, 1)
        bandwidth = xp.minimum(bandwidth, widest)
        magnification = without_gradient(xp.maximum(bandwidth / xp.where(span > 0, span, 1), 1))
        return Grid(x, length, at and queries, query_count, bandwidth, magnification)

    @property
    def queries(self) -> Positions:
        """The points at which to fit, (grids, m)."""
        return self.at or self.x

    @property
    def asked(self) -> Any:
        """Which queries are real, (grids, m)."""
        m = self.queries.high.shape[1]
        return namespace(self.query_count).arange(m, dtype=np.int32) < self.query_count

    def search(self, queries: Positions, distance: Any, row: Any = None, past: Any = False) -> Any:
        """Find the first point that is at least `distance` beyond each query; if `past`, more.

        The queries are (grids, m), unless `row` gives the grid of each along their first axis.
        """
        return search(self.x, self.length, queries, distance, row, past)


def _filled(x: Positions, rows: int) -> tuple[Positions, Any]:
    """Replace the missing points that end each row by its last real one; count the real ones."""
    xp = namespace(x.high)
    real = xp.isfinite(x.high)
    count = real.sum(1, keepdims=True, dtype=np.int32)

    def fill(part: Any, last: Any) -> Any:
        return xp.where(real, part, xp.where(count > 0, last, 0))

    def for_each_grid(array: Any) -> Any:
        return array if len(array) == rows else xp.repeat(array, rows, 0)

    return jax.tree.map(for_each_grid, (jax.tree.map(fill, x, x.along(count - 1)), count))


def search(
    x: Positions, length: Any, queries: Positions, distance: Any, row: Any, past: Any
) -> Any:
    """Search the first `length` points in each sorted row of `x`, as `Grid.search` does."""
    if isinstance(x.high, np.ndarray):
        targets = queries.whole() + distance
        if np.any(past):
            np.nextafter(targets, np.inf, out=targets, where=past)
        return _search_on_host(x, length, targets, row)
    x, queries, distance = lax.stop_gradient((x, queries, distance))
    rows, n = x.high.shape
    row = jnp.arange(rows, dtype=jnp.int32)[:, None] if row is None else row
    shape = jnp.broadcast_shapes(queries.high.shape, jnp.shape(distance))
    limit = jnp.broadcast_to(pick(length, row), shape)

    def halve(bit: Array, first: Array) -> Array:
        stride = 2 ** n.bit_length() >> (bit + 1)
        further = jnp.minimum(first + stride.astype(jnp.int32), limit)
        gap = x.take(row * n + further - 1) - queries
        return jnp.where((gap < distance) | (past & (gap == distance)), further, first)

    return lax.fori_loop(0, n.bit_length(), halve, jnp.zeros(shape, jnp.int32))


def _search_on_host(x: Positions, length: Any, targets: np.ndarray, row: Any) -> Any:
    found = np.empty(targets.shape, np.int32)
    for number in range(len(length)):
        own = ... if len(length) == 1 else number if row is None else row.ravel() == number
        points = x[number, : length[number, 0]].whole()
        found[own] = points.searchsorted(targets[own])
    return found
