"""Window sums for any kernel: a tile of queries times the band of points that their windows cover.

This is the definition's own arithmetic, as matrix products. The cost of a query grows with the
points in its window.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml._core.arrays import namespace
from jaxml._core.loops import Stepping
from jaxml.smoothing.grids import Grid
from jaxml.smoothing.kernels import Kernel, with_margin
from jaxml.smoothing.local_fit import Data, LocalModel
from jaxml.smoothing.sums.method import MOVE_COST, PRODUCT_COST, TAP_COST, Finish, Job
from jaxml.smoothing.sums.normal_equations import Sums, Vector, powers
from jaxml.smoothing.sums.tiles import Tiling, dot_data, products

_NARROWEST = 32  # points in a band; twice that for a small job, so that more share a program
_PARTS = 3  # of a grid whose spacing changes, as a logarithmic one's does; each gets its own width
_WORTH_PARTS = 0.9  # of the work with one width


class Bands(NamedTuple):
    """Where each tile's band lies. Both fields are (grids, tiles)."""

    start: Any
    covered: Any  # whether the band holds the whole of every window in the tile


@dataclass(frozen=True)
class Band:
    """Tiles of `tile` queries, whose bands are `widths` points wide in equal parts of the grid."""

    tile: int
    widths: tuple[int, ...]

    @staticmethod
    def supports(kernel: Kernel) -> bool:
        return True

    @classmethod
    def over_everything(cls, job: Job) -> "Band":
        """Return the band that holds the whole curve, and so suits any bandwidth."""
        return cls(max(job.tile, 32), (job.n,))

    @staticmethod
    def longest_window(job: Job) -> int:
        """Return at least the number of points in any one window of a known geometry."""
        return max(_widths(job, 16 if job.on_data else 1))

    @classmethod
    def options(cls, job: Job) -> list["Band"]:
        if job.geometry is None:
            return [cls.over_everything(job)]
        tiles = [job.tile] if job.on_data else [job.tile, 1]  # other queries may be far apart
        return [cls(tile, _widths(job, tile)) for tile in tiles]

    def cost(self, job: Job) -> float:
        each_curve = job.products * PRODUCT_COST + 2 * MOVE_COST / self.tile
        return job.m * min(max(self.widths), job.n) * (TAP_COST + job.curves * each_curve)

    def layout(self, model: LocalModel, grid: Grid) -> Bands:
        """Windows move right with their queries, so a tile's first and last query bound them."""
        xp = namespace(grid.length)
        grids, n = grid.x.high.shape
        m = grid.queries.high.shape[1]
        first = np.arange(0, m, self.tile)
        if min(self.widths) >= n:
            return Bands(
                np.zeros((grids, len(first)), np.int32), np.ones((grids, len(first)), bool)
            )

        def edge(columns: np.ndarray, sign: int) -> Any:
            bandwidth = grid.bandwidth[:, columns % grid.bandwidth.shape[1]]
            distance = sign * with_margin(model.kernel.support * bandwidth)
            return grid.search(grid.queries[:, columns], distance, past=sign > 0)

        start = edge(first, -1)
        stop = edge(np.minimum(first + self.tile, m) - 1, 1)
        part = np.arange(len(first)) // -(-len(first) // len(self.widths))
        width = np.minimum(self.widths, n).astype(np.int32)[part]
        return Bands(xp.minimum(start, n - width), stop - start <= width)

    def sums(
        self,
        model: LocalModel,
        grid: Grid,
        layout: Bands,
        data: Data,
        stepping: Stepping,
        finish: Finish,
        given: Any,
    ) -> Any:
        grids, n = grid.x.high.shape
        tiling = Tiling(grid.query_count, grid.queries.high.shape[1], self.tile, stepping)
        points = jax.tree.map(tiling.end_to_end, (grid.x, replace(data, scale=None)))

        def one_tile(width: int, tile: Any, bands: Bands, scale: Array, given: Any) -> Any:
            queries, bandwidth = tile
            band = partial(lax.dynamic_slice_in_dim, start_index=bands.start[0, 0], axis=1)
            x, near = jax.tree.map(partial(band, slice_size=width), points)
            near = replace(near, scale=scale)
            y, w = near.cleaned()

            distance = x - queries[0, :, None]  # (queries, points)
            support = model.kernel.support
            t = jnp.clip(distance * (1 / bandwidth).T, -support, support)
            K = model.kernel(distance, bandwidth.T, t)
            taps = powers(K, t, model.moments)
            moments = products(w, taps)
            squares = products(near.for_squares(), powers(K**2, t, model.squares))

            def times_data(taps: Vector) -> Vector:
                if len(w) < len(y):
                    return products(y, [w * tap for tap in taps])
                return products(w * y, taps)

            of_data = dot_data(times_data, len(y), taps)
            return finish(Sums(moments, squares, of_data, covered=bands.covered), given)

        start = layout.start + n * jnp.arange(grids, dtype=jnp.int32)[:, None]
        bands = jax.tree.map(lambda array: array.reshape(1, -1, 1), Bands(start, layout.covered))
        tiles = tiling.cut((grid.queries, grid.bandwidth)), bands, *tiling.cut((data.scale, given))
        works = [partial(one_tile, min(width, n)) for width in self.widths]
        return tiling.map(works, tiles, max(self.widths))


def _widths(job: Job, tile: int) -> tuple[int, ...]:
    """Find how many points the bands must hold, in each part of the grid."""
    assert job.geometry is not None
    x, queries, bandwidth = job.geometry
    reach = with_margin(with_margin(job.model.kernel.support * bandwidth))
    low = queries[:, ::tile] - reach
    high = np.fmax.reduceat(queries, np.arange(0, queries.shape[1], tile), 1) + reach
    points = np.zeros(-(-job.m // tile), int)  # the most in each tile's band, over all grids
    used = points[: low.shape[1]]
    for row in range(max(len(x), len(low))):
        own_x, own_low, own_high = (array[row % len(array)] for array in (x, low, high))
        found = own_x.searchsorted(own_high, "right") - own_x.searchsorted(own_low)
        np.maximum(used, found * ~np.isnan(own_low), out=used)

    def width(points: np.ndarray) -> int:
        return min(
            job.rounded(int(points.max(initial=_NARROWEST * (1 if job.is_large else 2)))), job.n
        )

    if job.is_large and job.on_cpu and job.curves >= 64:
        length = -(-len(points) // _PARTS)
        widths = tuple(width(points[k * length : (k + 1) * length]) for k in range(_PARTS))
        if np.mean(widths) < _WORTH_PARTS * max(widths):
            return widths
    return (width(points),)
