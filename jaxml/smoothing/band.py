"""Window sums for any kernel: a tile of queries times the band of points that their windows cover.

The cost of a query grows with the points in its window.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxml.smoothing.grids import Grid
from jaxml.smoothing.local_fit import Data, Finish, LocalModel, Sums, powers
from jaxml.smoothing.loops import Style
from jaxml.smoothing.plan import Method
from jaxml.smoothing.tiles import Tiling, dot_data, product


class Band:
    def __init__(self, grid: Grid, model: LocalModel, method: Method, style: Style) -> None:
        self.x, n = grid.x, grid.x.high.shape[1]
        self.tiling = Tiling(grid.asked, method.tile, style)
        self.widths = [min(width, n) for width in method.widths or [method.width]]
        queries, h = self.tiling.cut((grid.queries, grid.bandwidth))
        number = jnp.arange(h.shape[1], dtype=jnp.int32)[None, :, None]
        row, start, covered = number // self.tiling.count, 0 * number, number >= 0
        # Windows move right with their queries, so a tile's ends bound them.
        if min(self.widths) < n:
            edge, closed = model.kernel.support * h, not model.kernel.is_compact
            start = grid.search(queries[..., :1], -edge[..., :1], row, past=not closed)
            stop = grid.search(queries[..., -1:], edge[..., -1:], row, past=closed)
            width = jnp.array(self.widths, jnp.int32)[number // -(-h.shape[1] // len(self.widths))]
            start, covered = jnp.minimum(start, n - width), stop - start <= width
        self.tiles = queries, h, 1 / h, row * n + start, covered

    def sums(self, model: LocalModel, data: Data, finish: Finish, given: Any) -> Any:
        points = jax.tree.map(self.tiling.end_to_end, (self.x, data.y, data.w, data.excess))

        def work(width: int, tile: Any, factor: Array, given: Any) -> Any:
            queries, h, per_h, start, covered = tile
            band = partial(lax.dynamic_slice_in_dim, start_index=start[0, 0], slice_size=width)
            x, y, w, excess = jax.tree.map(partial(band, axis=1), points)
            near = replace(data, y=y, w=w, factor=factor, excess=excess)
            y, w = near.cleaned()
            d = x - queries[0, :, None]
            t = jnp.clip(d * per_h.T, -model.kernel.support, model.kernel.support)
            K = model.kernel(d, h.T, t)
            taps = powers(K, t, model.moments)
            moments = [product(w, tap) for tap in taps]
            squares = [product(near.for_squares(), tap) for tap in powers(K**2, t, model.squares)]

            def times(taps: Array) -> Array:
                return product(y, w * taps) if len(w) < len(y) else product(w * y, taps)

            return finish(Sums(moments, squares, dot_data(times, len(y), taps), (), covered), given)

        tiles = self.tiles, *self.tiling.cut((data.factor, given))
        works = [partial(work, width) for width in self.widths]
        return self.tiling.map(works, tiles, max(self.widths))
