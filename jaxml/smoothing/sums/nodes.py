"""The lattice's nodes: where they lie, and how values are spread onto them and read back."""

import math
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml._core.arrays import matmul
from jaxml._core.loops import Stepping
from jaxml.smoothing.grids import Grid, Positions
from jaxml.smoothing.kernels import GAUSSIAN
from jaxml.smoothing.local_fit import Data
from jaxml.smoothing.sums.normal_equations import Vector
from jaxml.smoothing.sums.tiles import Tiling

_NORM = math.sqrt(2 / math.pi)
# Wide gaps between single points are closed up to this many bandwidths, so that any grid fits in a
# known length. They stay wider than the kernel's support, even from a query half way across.
_GAP_BETWEEN_POINTS = 9
_GAP_WITH_QUERIES = 19
_INNER = 7  # bandwidths; the outer places lie further than this from a query
_ASIDE = 3  # bandwidths; a cluster outweighs the two places this far from it together
_STEP_BITS = 7  # with so few, a point's place in its cell is exact however far out it lies


class Spacing(NamedTuple):
    """A lattice that errs by exp(-depth), both for its spacing and for where its taps end."""

    depth: int

    @property
    def step(self) -> float:
        """The distance δ between nodes, in bandwidths."""
        return math.pi / math.sqrt(2 * self.depth)

    @property
    def radius(self) -> int:
        """The nodes that a point reaches on each side."""
        return math.ceil(math.sqrt(self.depth) / self.step)


class Tile(NamedTuple):
    """Where a tile of points or queries lies among the nodes."""

    first_node: Array  # of those that the tile reaches
    offsets: Array  # of its members from that node, in bandwidths
    step: Array  # δ


class Surroundings(NamedTuple):
    """The weight that places near a tile hold, as columns. A place is about a bandwidth wide."""

    heaviest: Array
    outer_cluster: Array  # the heaviest that stands alone, near the end of some member's window


class Nodes:
    """The nodes for one bandwidth, with all grids' nodes end to end.

    Attributes:
        width: The nodes that each tile reaches.
        count: The nodes in all.
        points: The tiles of points.
        queries: The tiles of queries.
    """

    def __init__(
        self,
        grid: Grid,
        bandwidth: Array,
        spacing: Spacing,
        size: int,
        cells: int,
        stepping: Stepping,
    ) -> None:
        """Lay out tiles of `size` members, each within `cells` cells; or 0 for single points."""
        grids, n = grid.x.high.shape
        self.spacing = spacing
        self.tiling = Tiling(grid.length, n, size, stepping)
        self.width = 2 * spacing.radius + cells
        widest_gap = _GAP_BETWEEN_POINTS if grid.at is None else _GAP_WITH_QUERIES
        gap = cells or math.ceil(widest_gap / spacing.step)
        margin = self.width + gap // 2
        length = self.tiling.per_grid * gap + 2 * margin + self.width
        self.count = grids * length
        step = lax.reduce_precision(lax.stop_gradient(bandwidth) * spacing.step, 11, _STEP_BITS)

        def cells_between(start: Positions, end: Positions, most: int) -> Array:
            cells = (end - start - (_modulo(end, step) - _modulo(start, step))) / step
            return jnp.clip(lax.stop_gradient(cells), -most, most).round().astype(jnp.int32)

        def tiles(x: Positions, tiling: Tiling, cell: Array) -> Tile:
            first_node = jnp.clip(cell, 0, length - self.width)
            first_node += length * jnp.arange(grids, dtype=jnp.int32)[:, None]
            into_cell = _modulo(x[:, ::size], step).reshape(1, -1, 1)
            x, delta, per_bandwidth = tiling.cut((x, step / bandwidth, 1 / bandwidth))
            offsets = (x - x[..., :1] + into_cell) * per_bandwidth + (spacing.radius - 1) * delta
            return Tile(first_node.reshape(1, -1, 1), offsets, delta)

        leaders = grid.x[:, ::size]  # the first point of each tile
        jumps = jnp.pad(cells_between(leaders[:, :-1], leaders[:, 1:], gap), ((0, 0), (1, 0)))
        cell = margin + jnp.cumsum(jumps, -1, jnp.int32)
        self.points = self.queries = tiles(grid.x, self.tiling, cell)
        if grid.at is not None:  # each tile of queries is placed from the nearest tile of points
            asked = grid.at[:, ::size]
            after = jnp.minimum(grid.search(asked, 0) // size, self.tiling.per_grid - 1)
            before = jnp.maximum(after - 1, 0)
            is_nearer = abs(leaders.along(before) - asked) < abs(leaders.along(after) - asked)
            nearest = jnp.where(is_nearer, before, after)
            farthest = gap // 2 if size == 1 else length
            cell = jnp.take_along_axis(cell, nearest, -1)
            cell += cells_between(leaders.along(nearest), asked, farthest)
            tiling = Tiling(grid.query_count, grid.at.high.shape[1], size, stepping)
            self.queries = tiles(grid.at, tiling, cell)

    def _distances(self, tile: Tile) -> Array:
        """Return the distances from a tile's members to its nodes, (members, nodes)."""
        return jnp.arange(self.width, dtype=tile.offsets.dtype) * tile.step - tile.offsets.T

    def spread(self, data: Data) -> list[Array]:
        """Return Σ g(x - u) δ √(2/π) times w, and times w y, at each node u: (curves, nodes)."""

        def shares(tile: Tile, own: Data, counted: Array) -> list[Array]:
            g = jnp.exp(-(self._distances(tile) ** 2)) * (tile.step * _NORM * counted.T)
            y, w = own.cleaned()
            return [matmul(w, g), matmul(y, w.T * g) if len(w) < len(y) else matmul(w * y, g)]

        def add_group(totals: list[Array], group: Any, _: Array, fresh: Array) -> list[Array]:
            tile, own, real = group
            new = jax.vmap(shares, 1, 1)(tile, own, real & fresh[:, None])
            windows = lax.ScatterDimensionNumbers((0, 2), (), (1,))
            add = partial(lax.scatter_add, dimension_numbers=windows, mode="clip")
            return [add(a, tile.first_node[0], b) for a, b in zip(totals, new, strict=True)]

        tiling = self.tiling
        real = jnp.arange(tiling.per_grid * tiling.size) < tiling.real
        tiled_data = tiling.cut(data)
        y, w = jax.eval_shape(Data.cleaned, tiled_data)
        zeros = [jnp.zeros((len(like), self.count), like.dtype) for like in (w, y)]
        tiles = self.points, tiled_data, real.reshape(1, -1, tiling.size)
        return tiling.fold([add_group], tiles, zeros, self.width)

    def near(self, field: Array, tile: Tile) -> Array:
        """Return a field at the nodes that a tile reaches, (curves, nodes)."""
        return lax.dynamic_slice_in_dim(field, tile.first_node[0, 0], self.width, 1)

    def taps(self, tile: Tile, count: int) -> Vector:
        """Return g(u - q) Heₖ(2 (u - q)) for k < count, each (queries, nodes)."""
        d = self._distances(tile)
        hermite: list[Array | int] = [1, 2 * d]
        for k in range(1, count - 1):
            hermite.append(2 * d * hermite[k] - k * hermite[k - 1])
        g = jnp.exp(-(d**2))
        return [g * polynomial for polynomial in hermite[:count]]

    def surroundings(self, w: Array, tile: Tile) -> Surroundings:
        """Measure the field of weights within the kernel's support of a tile."""
        reach = max(math.ceil(GAUSSIAN.support / self.spacing.step), self.spacing.radius)
        aside = math.ceil(_ASIDE / self.spacing.step)
        further = reach - self.spacing.radius + aside
        start = jnp.maximum(tile.first_node[0, 0] - further, 0)
        wider = lax.dynamic_slice_in_dim(w, start, self.width + 2 * further, 1)
        wider = lax.stop_gradient(wider / (tile.step * _NORM))
        around = wider[:, aside:-aside]
        above_both_sides = around - wider[:, : -2 * aside] - wider[:, 2 * aside :]

        count = around.shape[1]
        from_ends = np.minimum(np.arange(count), np.arange(count)[::-1])
        is_outer = from_ends < count - reach - _INNER / self.spacing.step
        largest = partial(_largest, stepping=self.tiling.stepping)
        return Surroundings(largest(around), largest(jnp.where(is_outer, above_both_sides, 0)))


def _largest(field: Array, stepping: Stepping) -> Array:
    """Return about each row's largest value, as a column."""
    if stepping is not Stepping.IN_CACHE:
        return field.max(1, keepdims=True)
    # A CPU is slow at the maximum of a short row. The field is so smooth that half its nodes do.
    return reduce(jnp.maximum, (field[:, k : k + 1] for k in range(0, field.shape[1], 2)))


def _modulo(x: Positions, step: Array) -> Array:
    """Return x modulo the step, in stages, so that each quotient times the step is exact."""

    def less(value: Array, multiple: Array, rounding: Any = jnp.floor) -> Array:
        whole = multiple * rounding(lax.stop_gradient(value) / multiple)
        return value - jnp.where(jnp.isfinite(whole), whole, 0)

    bits = jnp.finfo(step.dtype).nmant - _STEP_BITS - 1
    rest = x.high
    for stage in (2, 1):
        rest = less(rest, step * 2.0 ** (bits * stage), jnp.trunc)
    rest = less(rest, step)
    if x.low is not None:
        rest = less(rest + x.low, step)
    return jnp.where(abs(rest) < 2 * step, rest, 0)  # else the point is far from any other
