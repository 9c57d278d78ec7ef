"""Gaussian window sums through a lattice, at a cost that does not depend on the bandwidth.

A Gaussian is the convolution of two narrower ones. In bandwidths, with g(d) = exp(-d²) and nodes u
that are δ apart,

    K(x - q) (x - q)ᵏ = δ √(2/π) Σᵤ g(x - u) g(u - q) Heₖ(2 (u - q)),

where Heₖ are the Hermite polynomials. So w and w y are spread onto the nodes once, and every moment
is read back from the few dozen nodes around each query. K² is the same with τ/√2.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml._core.loops import Stepping
from jaxml.smoothing.grids import Grid
from jaxml.smoothing.kernels import GAUSSIAN, Kernel
from jaxml.smoothing.local_fit import Data, LocalModel
from jaxml.smoothing.sums import series
from jaxml.smoothing.sums.method import MOVE_COST, PRODUCT_COST, TAP_COST, Finish, Job
from jaxml.smoothing.sums.nodes import Nodes, Spacing, Surroundings, Tile
from jaxml.smoothing.sums.normal_equations import ROUNDING, Sums
from jaxml.smoothing.sums.tiles import Tiling, dot_data, products

_DENSE_SHARE = 0.003  # of the tails' bound: what a smooth curve as narrow as the kernel reaches


@dataclass(frozen=True)
class Lattice:
    """A lattice that is good to exp(-depth), with tiles of `tile` points that span `cells` cells.

    Single points, with no cells, suit any grid and bandwidth.
    """

    depth: int
    tile: int = 1
    cells: int = 0

    @staticmethod
    def supports(kernel: Kernel) -> bool:
        return kernel == GAUSSIAN

    @classmethod
    def options(cls, job: Job) -> list["Lattice"]:
        # Higher moments magnify its errors, as may a traced bandwidth, by being near the span.
        if job.dtype == np.float32:
            depth = 17 + 3 * job.model.degree
        else:
            depth = 31 if job.model.degree <= 1 and job.geometry is not None else 42
        if job.geometry is None:
            return [cls(depth)]
        if series.suits(job):
            return []
        tiled = [cls(depth, tile, _cells(job, Spacing(depth), tile)) for tile in (job.tile, 8)]
        return [*tiled, cls(depth)]

    def cost(self, job: Job) -> float:
        taps = 2 * Spacing(self.depth).radius + self.cells
        to_read = job.products * PRODUCT_COST + 2 * MOVE_COST / self.tile
        to_spread = min(job.products, 2) * PRODUCT_COST + 4 * MOVE_COST / self.tile
        reading = job.m * taps * (TAP_COST + job.curves * to_read)
        spreading = job.n * taps * (TAP_COST + job.curves * to_spread)
        return reading + spreading + job.n * job.curves * (2 + 4 * self.cells / self.tile)

    def layout(self, model: LocalModel, grid: Grid) -> None:
        return None

    def sums(
        self,
        model: LocalModel,
        grid: Grid,
        layout: None,
        data: Data,
        stepping: Stepping,
        finish: Finish,
        given: Any,
    ) -> Any:
        spacing = Spacing(self.depth)
        nodes = Nodes(grid, grid.bandwidth, spacing, self.tile, self.cells, stepping)
        w, wy = nodes.spread(data)
        fine_tiles = None
        if model.squares:
            cells = math.ceil(1.5 * self.cells)
            fine = Nodes(grid, grid.bandwidth / math.sqrt(2), spacing, self.tile, cells, stepping)
            noise, _ = fine.spread(Data(data.cleaned()[0], data.for_squares()))
            fine_tiles = fine.queries

        def one_tile(tile: Tile, fine_tile: Tile | None, density: Array, given: Any) -> Any:
            taps = nodes.taps(tile, model.moments)
            moments = products(nodes.near(w, tile), taps)
            of_data = dot_data(partial(products, nodes.near(wy, tile)), len(wy), taps)
            squares = []
            if fine_tile is not None:
                squares = products(fine.near(noise, fine_tile), fine.taps(fine_tile, model.squares))
                squares = [square * 2 ** (-k / 2) for k, square in enumerate(squares)]
            error = partial(self._error, abs(moments[0]), nodes.surroundings(w, tile), density)
            errors = [error(k) for k in range(model.degree + 1)]
            return finish(Sums(moments, squares, of_data, errors), given)

        span = jnp.maximum(grid.x[:, -1:] - grid.x[:, :1], grid.bandwidth)
        density = lax.stop_gradient(grid.length.astype(span.dtype) * grid.bandwidth / span)
        tiling = Tiling(grid.query_count, grid.queries.high.shape[1], self.tile, stepping)
        tiles = nodes.queries, fine_tiles, *tiling.cut((density, given))
        return tiling.map([one_tile], tiles, nodes.width)

    def _error(self, weight: Array, around: Surroundings, density: Array, k: int) -> Array:
        """Bound the error of moment 2k, from the window's weight and the points in a bandwidth."""
        spacing = 2 * math.exp(-self.depth) * (2 * self.depth) ** k
        rounding = ROUNDING[weight.dtype.itemsize] * math.factorial(2 * k) / 10
        # The taps end, and the kernel is not cut off at 8 bandwidths.
        tails = math.exp(-min(self.depth, 32)) * min(2 * self.depth, 64) ** k
        heaviest = around.heaviest
        if k >= 2:
            # Only sparse or clustered points reach that bound in the high moments. Dense, even ones
            # neither sit at the cut-off nor bend the fit so far.
            heaviest *= jnp.clip(density**-1.5, _DENSE_SHARE, 1)
            heaviest = jnp.maximum(heaviest, around.outer_cluster)
        return weight * (spacing + rounding) + tails * heaviest


def _cells(job: Job, spacing: Spacing, tile: int) -> int:
    """Count the most cells from the start of any tile to the start of the next."""
    assert job.geometry is not None
    x, queries, bandwidth = job.geometry
    span = 0.0  # in bandwidths
    for rows in [x] if job.on_data else [x, queries]:
        last = rows[:, -1:]
        if np.isnan(last).any():
            last = np.fmax.reduce(rows, 1, keepdims=True)
        starts = np.fmin(np.concatenate([rows[:, ::tile], last], 1), last)
        span = np.fmax(span, np.fmax.reduce(np.diff(starts) / bandwidth, None))
    # The step is rounded by under 1%, and a tile may begin and end part of the way through a cell.
    return job.rounded(math.ceil(min(span, 1e9) * 1.01 / spacing.step) + 2)
