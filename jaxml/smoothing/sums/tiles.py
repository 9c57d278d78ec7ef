"""Window sums as matrix products, a tile of neighbouring queries at a time.

Curves on one grid are the rows of a matrix, and share the kernel's taps. Curves with grids of their
own lie end to end in a single row. Either way, a tiled array is (curves or 1, tiles, entries).
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxml._core.loops import Stepping
from jaxml.smoothing.sums.normal_equations import Vector, dot

T = TypeVar("T")
_CACHED_PRODUCTS = 2**15  # in one step of a loop, which then stays in a CPU's cache
_MANY_CURVES = 128  # reading so many once is worth a copy of the taps
_MOST_ENTRIES = 2**28  # of any array in one step, otherwise


class Tiling(NamedTuple):
    """The division of each grid's points, or its queries, into tiles."""

    real: Array  # (grids, 1): how many are not padding
    length: int  # of each grid
    size: int  # of each tile
    stepping: Stepping

    @property
    def per_grid(self) -> int:
        """The number of tiles in one grid."""
        return -(-self.length // self.size)

    def cut(self, arrays: T) -> T:
        """Cut rows into tiles. A column is repeated for each tile.

        To fill the last tile, the grid's own arrays repeat their ends, and the others get zeros.
        """
        grids = len(self.real)

        def cut(array: Array) -> Array:
            if array.shape[1] == 1:
                array = jnp.repeat(array, self.per_grid, 1)
            elif self.length % self.size:
                fill = "edge" if len(array) <= grids else "constant"
                array = jnp.pad(array, ((0, 0), (0, -self.length % self.size)), fill)
            entries = array.shape[1] // self.per_grid
            return self.end_to_end(array).reshape(-1, grids * self.per_grid, entries)

        return jax.tree.map(cut, arrays)

    def end_to_end(self, array: Array) -> Array:
        """Lay the curves in one row, if they have grids of their own."""
        grids = len(self.real)
        if grids == 1:
            return array
        return jnp.broadcast_to(array, (grids, array.shape[1])).reshape(1, -1)

    def fold(self, steps: Sequence[Callable[..., T]], tiles: Any, state: T, width: int) -> T:
        """Apply `state = step(state, group, first, fresh)` to each group of tiles in turn.

        Args:
            steps: Each takes an equal share of the tiles, if they are stepped through in the cache.
                Otherwise the first takes them all. A step is given the number of its group's first
                tile. The last group may overlap the one before; `fresh` marks its new tiles.
            tiles: A pytree of tiled arrays.
            state: Any pytree of arrays whose first axis counts curves.
            width: The taps for each entry of a tile, which sets the size of a group.
        """
        count = len(self.real) * self.per_grid
        curves = max(map(len, jax.tree.leaves((tiles, state))))
        in_cache = self.stepping is Stepping.IN_CACHE
        if in_cache:
            group_size = _CACHED_PRODUCTS // (curves * self.size * width)
        else:
            most = max(_MOST_ENTRIES // ((curves + self.size) * width), 1)
            group_size = math.ceil(count / math.ceil(count / most))  # so that few tiles overlap
        group_size = min(max(group_size, 1), count)
        if group_size == count:
            return steps[0](state, tiles, 0, jnp.ones(count, bool))

        def one_group(step: Callable[..., T], number: Array, state: T) -> T:
            first = jnp.minimum(number * group_size, count - group_size)
            take = partial(
                lax.dynamic_slice_in_dim, start_index=first, slice_size=group_size, axis=1
            )
            fresh = first + jnp.arange(group_size) >= number * group_size
            return step(state, jax.tree.map(take, tiles), first, fresh)

        groups = -(-count // group_size)
        if not in_cache:
            return lax.fori_loop(0, groups, jax.checkpoint(partial(one_group, steps[0])), state)
        padding_tiles = (self.length - self.real[-1, 0]) // self.size
        needed = -(-(count - padding_tiles) // group_size)
        share = -(-groups // len(steps))
        for part, step in enumerate(steps):
            end = jnp.minimum((part + 1) * share, needed)
            begin = jnp.full_like(end, part * share)
            state = lax.fori_loop(begin, end, partial(one_group, step), state)
        return state

    def map(self, works: Sequence[Callable[..., T]], tiles: tuple[Any, ...], width: int) -> T:
        """Apply `work(*tile)` to each tile, and join the results into rows again.

        `works` are alternatives, like the steps of `fold`. Tiles of padding may be left as NaN.
        """

        def step(work: Callable[..., T], results: T, group: Any, first: Array, _: Array) -> T:
            place = partial(lax.dynamic_update_slice_in_dim, start_index=first, axis=1)
            return jax.tree.map(place, results, work(*group))

        # Jitted, each is traced once, although the first is needed twice.
        over_tiles = [jax.jit(jax.vmap(work, 1, 1)) for work in works]
        shapes = jax.eval_shape(over_tiles[0], *tiles)
        blank = jax.tree.map(lambda like: jnp.full(like.shape, jnp.nan, like.dtype), shapes)
        results = self.fold([partial(step, work) for work in over_tiles], tiles, blank, width)

        def as_rows(array: Array) -> Array:
            return array.reshape(max(len(self.real), len(array)), -1)[:, : self.length]

        return jax.tree.map(as_rows, results)


def products(rows: Array, taps: Vector) -> list[Array]:
    """Multiply (curves, points) by each of some taps, (queries, points)."""
    product = partial(jnp.einsum, "cp,qp->cq", rows, precision="highest")
    if len(rows) < _MANY_CURVES or not taps:
        return [product(tap) for tap in taps]
    return jnp.split(product(jnp.concatenate(taps)), len(taps), axis=1)


def dot_data(times: Callable[[Vector], Vector], curves: int, taps: Vector) -> Callable[..., Array]:
    """Return a·XᵀWy as a function of a, where `times` takes the products of w y with some taps."""

    def given(a: Vector) -> Array:
        if len(a[0]) < curves:  # they share a, so one product serves
            return times([dot([entry.T for entry in a], taps)])[0]
        return dot(a, times(taps[: len(a)]))

    return given
