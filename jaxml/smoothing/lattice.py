"""Gaussian window sums through a lattice, at a cost that does not depend on the bandwidth.

A Gaussian is the convolution of two narrower ones. In bandwidths, with g(d) = exp(-d²) and nodes u
that are δ apart,

    K(x - q) (x - q)ᵏ = δ √(2/π) Σᵤ g(x - u) g(u - q) Heₖ(2 (u - q)),

where Heₖ are the Hermite polynomials. So w and w y are spread onto the nodes once, and every moment
is read back from the few dozen nodes around each query. K² is the same with τ/√2.
"""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxml.arrays import matmul
from jaxml.smoothing.grids import Grid, Positions
from jaxml.smoothing.local_fit import ROUNDING, Data, Finish, LocalModel, Sums, Vector
from jaxml.smoothing.loops import Style
from jaxml.smoothing.plan import Method, Spacing
from jaxml.smoothing.tiles import Tiling, dot_data, product

_NORM = math.sqrt(2 / math.pi)
_DENSE_SHARE = 0.003  # about what a smooth curve as narrow as the kernel reaches


class Lattice:
    def __init__(self, grid: Grid, model: LocalModel, method: Method, style: Style) -> None:
        self.depth, self.tiling = method.depth, Tiling(grid.asked, method.tile, style)
        span = jnp.maximum(grid.x[:, -1:] - grid.x[:, :1], grid.bandwidth)
        self.density = lax.stop_gradient(grid.length.astype(span.dtype) * grid.bandwidth / span)
        self.nodes = self.for_squares = _Nodes(grid, grid.bandwidth, method, style)
        if model.squares:
            finer = method._replace(width=math.ceil(1.5 * method.width))
            self.for_squares = _Nodes(grid, grid.bandwidth / math.sqrt(2), finer, style)

    def sums(self, model: LocalModel, data: Data, finish: Finish, given: Any) -> Any:
        nodes, for_squares = self.nodes, self.for_squares
        fields = nodes.spread(data)
        noise = Data(data.cleaned()[0], data.for_squares())
        fine_fields = for_squares.spread(noise) if model.squares else []

        def work(tile: Any, fine_tile: Any, density: Array, given: Any) -> Any:
            (w, wy), taps = nodes.near(fields, tile, model.moments)
            fine, fine_taps = for_squares.near(fine_fields, fine_tile, model.squares)
            moments = [product(w, tap) for tap in taps]
            squares = [product(fine[0], tap) * 2 ** (-k / 2) for k, tap in enumerate(fine_taps)]
            total, heavy = abs(moments[0]), nodes.heaviest(fields[0], tile)
            errors = [_error(k, self.depth, total, heavy, density) for k in range(model.degree + 1)]
            of_data = dot_data(partial(product, wy), len(wy), taps)
            return finish(Sums(moments, squares, of_data, errors), given)

        tiles = nodes.queries, for_squares.queries, *self.tiling.cut((self.density, given))
        return self.tiling.map([work], tiles, nodes.width)


def _error(k: int, depth: int, total: Array, heavy: Array, density: Array) -> Array:
    """Of moment 2k, from the window's weight, the most in one place nearby, and points per τ."""
    spacing = 2 * math.exp(-depth) * (2 * depth) ** k
    rounding = ROUNDING[total.dtype.itemsize] * math.factorial(2 * k) / 10
    # The taps end, and the kernel is not cut off at 8 bandwidths. For the high moments only
    # sparse points reach that bound: dense ones neither sit at the cut-off nor bend the fit so far.
    tails = math.exp(-min(depth, 32)) * min(2 * depth, 64) ** k
    share = 1 if k < 2 else jnp.clip(density**-1.5, _DENSE_SHARE, 1)
    return total * (spacing + rounding) + tails * share * heavy


class _Nodes:
    """For one bandwidth. A tile is its first node, its members' distances from that, and δ."""

    def __init__(self, grid: Grid, h: Array, method: Method, style: Style) -> None:
        self.spacing, size, (grids, n) = Spacing(method.depth), method.tile, grid.x.high.shape
        self.tiling = Tiling(jnp.arange(n) < grid.length, size, style)
        # Wide gaps between single points are closed up, so that any grid fits in a known length.
        # They stay wider than the kernel's support, even from a query half way across.
        gap = method.width or math.ceil((9 if grid.on_data else 19) / self.spacing.step)
        self.width = 2 * self.spacing.radius + method.width
        margin = self.width + gap // 2
        length = self.tiling.count * gap + 2 * margin + self.width
        self.count = grids * length
        # With few bits in the step, a point's place in its cell is exact however far out it lies.
        step = lax.reduce_precision(lax.stop_gradient(h) * self.spacing.step, 11, 7)

        def cells_between(start: Positions, end: Positions, most: int) -> Array:
            cells = (end - start - (_modulo(end, step) - _modulo(start, step))) / step
            return jnp.clip(lax.stop_gradient(cells), -most, most).round().astype(jnp.int32)

        def in_tiles(x: Positions, tiling: Tiling, cell: Array) -> tuple[Array, ...]:
            first = jnp.clip(cell, 0, length - self.width)
            first += length * jnp.arange(grids, dtype=jnp.int32)[:, None]
            offset = _modulo(x[:, ::size], step)
            x, delta, per_h = tiling.cut((x, step / h, 1 / h))
            t = (x - x[..., :1] + offset.reshape(1, -1, 1)) * per_h
            return first.reshape(1, -1, 1), t + (self.spacing.radius - 1) * delta, delta

        leads = grid.x[:, ::size]
        jumps = jnp.pad(cells_between(leads[:, :-1], leads[:, 1:], gap), ((0, 0), (1, 0)))
        cell = margin + jnp.cumsum(jumps, -1, jnp.int32)
        self.points = self.queries = in_tiles(grid.x, self.tiling, cell)
        if not grid.on_data:  # each tile of queries is placed from the nearest tile of points
            asked, farthest = grid.queries[:, ::size], gap // 2 if size == 1 else length
            after = jnp.minimum(grid.search(asked, 0) // size, self.tiling.count - 1)
            before = jnp.maximum(after - 1, 0)
            is_nearer = abs(leads.along(before) - asked) < abs(leads.along(after) - asked)
            nearest = jnp.where(is_nearer, before, after)
            cell = jnp.take_along_axis(cell, nearest, -1)
            cell += cells_between(leads.along(nearest), asked, farthest)
            self.queries = in_tiles(grid.queries, Tiling(grid.asked, size, style), cell)

    def _distances(self, tile: Any) -> Array:
        _, t, delta = tile
        return jnp.arange(self.width, dtype=t.dtype) * delta - t.T

    def spread(self, data: Data) -> list[Array]:
        """Σ g(x - u) δ √(2/π) times w, and times w y, at each node."""

        def shares(tile: Any, data: Data, counted: Array) -> list[Array]:
            g = jnp.exp(-(self._distances(tile) ** 2)) * (tile[2] * _NORM * counted.T)
            y, w = data.cleaned()
            return [matmul(w, g), matmul(y, w.T * g) if len(w) < len(y) else matmul(w * y, g)]

        def step(totals: list[Array], group: Any, _: Array, fresh: Array) -> list[Array]:
            tile, data, real = group
            new = jax.vmap(shares, 1, 1)(tile, data, real & fresh[:, None])
            windows = lax.ScatterDimensionNumbers((0, 2), (), (1,))
            return jax.tree.map(
                lambda a, b: lax.scatter_add(a, tile[0][0], b, windows, mode="clip"), totals, new
            )

        real = jnp.pad(self.tiling.real, ((0, 0), (0, -data.y.shape[1] % self.tiling.size)))
        tiles = self.points, self.tiling.cut(data), real.reshape(1, -1, self.tiling.size)
        y, w = jax.eval_shape(Data.cleaned, tiles[1])
        zeros = [jnp.zeros((len(like), self.count), like.dtype) for like in (w, y)]
        return self.tiling.fold([step], tiles, zeros, self.width)

    def near(self, fields: list[Array], tile: Any, count: int) -> tuple[list[Array], Vector]:
        """The fields at the nodes around a tile of queries, and the taps for `count` moments."""
        d = self._distances(tile)
        hermite: list[Array | int] = [1, 2 * d]
        for k in range(1, count - 1):
            hermite.append(2 * d * hermite[k] - k * hermite[k - 1])
        near = [lax.dynamic_slice_in_dim(field, tile[0][0, 0], self.width, 1) for field in fields]
        return near, [jnp.exp(-(d**2)) * polynomial for polynomial in hermite[:count]]

    def heaviest(self, w: Array, tile: Any) -> Array:
        """About the most weight that one place holds within 8 bandwidths of a tile."""
        more = max(math.ceil(8 / self.spacing.step) - self.spacing.radius, 0)
        start = jnp.maximum(tile[0][0, 0] - more, 0)
        around = lax.dynamic_slice_in_dim(w, start, self.width + 2 * more, 1)
        return lax.stop_gradient(around.max(1, keepdims=True) / (tile[2] * _NORM))


def _modulo(x: Positions, step: Array) -> Array:
    """In stages, so that each product of a quotient and the step is exact."""
    bits, rest = jnp.finfo(step.dtype).nmant - 8, x.high

    def less(value: Array, multiple: Array, rounding: Any = jnp.floor) -> Array:
        whole = multiple * rounding(lax.stop_gradient(value) / multiple)
        return value - jnp.where(jnp.isfinite(whole), whole, 0)

    for stage in (2, 1):
        rest = less(rest, step * 2.0 ** (bits * stage), jnp.trunc)
    rest = less(rest, step)
    rest = rest if x.low is None else less(rest + x.low, step)
    return jnp.where(abs(rest) < 2 * step, rest, 0)  # else the point is far from any other
