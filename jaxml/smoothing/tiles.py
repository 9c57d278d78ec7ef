"""Window sums as matrix products, a tile of queries at a time.

Curves on one grid are the rows of a matrix, and share the kernel's taps. Curves with grids of their
own lie end to end in a single row. Either way, arrays are shaped (curves or 1, tiles, entries).
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxml.smoothing.local_fit import Vector, dot
from jaxml.smoothing.loops import Style

T = TypeVar("T")
_CPU_PRODUCTS = 2**15  # in one step of a loop, which then stays in the cache
_MOST_ENTRIES = 2**27  # of any array in one step, elsewhere


class Tiling(NamedTuple):
    real: Array  # (grids, length): which entries are not padding
    size: int
    style: Style

    @property
    def count(self) -> int:  # type: ignore[override]
        """Of the tiles in one grid."""
        return -(-self.real.shape[1] // self.size)

    def cut(self, arrays: T) -> T:
        """From rows to tiles. The grid's arrays repeat to fill the last; others end in zeros."""
        grids, length = self.real.shape

        def cut(array: Array) -> Array:
            if array.shape[1] == 1:
                array = jnp.repeat(array, self.count, 1)
            elif length % self.size:
                fill = "edge" if len(array) <= grids else "constant"
                array = jnp.pad(array, ((0, 0), (0, -length % self.size)), fill)
            shape = -1 if grids == 1 else 1, grids * self.count, array.shape[1] // self.count
            return self.end_to_end(array).reshape(shape)

        return jax.tree.map(cut, arrays)

    def end_to_end(self, array: Array) -> Array:
        if (grids := len(self.real)) == 1:
            return array
        return jnp.broadcast_to(array, (grids, array.shape[1])).reshape(1, -1)

    def fold(self, steps: Sequence[Callable[..., T]], tiles: Any, state: T, width: int) -> T:
        """`state = step(state, group, first, fresh)` on groups of tiles, `width` taps to an entry.

        On a CPU each of `steps` takes an equal share of the tiles. The last group may overlap the
        one before; `fresh` marks the tiles that it adds.
        """
        count, curves = len(self.real) * self.count, max(map(len, jax.tree.leaves((tiles, state))))
        in_cache = self.style.cpu and not self.style.reversible
        if in_cache:
            size = _CPU_PRODUCTS // (curves * self.size)
        else:
            size = _MOST_ENTRIES // (curves + self.size)
        size = min(max(size // width, 1), count)
        if size == count:
            return steps[0](state, tiles, 0, jnp.ones(count, bool))

        def one_group(step: Callable[..., T], number: Array, state: T) -> T:
            first = jnp.minimum(number * size, count - size)
            group = jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, first, size, 1), tiles)
            return step(state, group, first, first + jnp.arange(size) >= number * size)

        groups = -(-count // size)
        if not in_cache:
            return lax.fori_loop(0, groups, jax.checkpoint(partial(one_group, steps[0])), state)
        share, padding = -(-count // (size * len(steps))), (~self.real[-1]).sum() // self.size
        for part, step in enumerate(steps):
            end = jnp.minimum((part + 1) * share, -(-(count - padding) // size))
            begin = jnp.full_like(end, part * share)
            state = lax.fori_loop(begin, end, partial(one_group, step), state)
        return state

    def map(self, works: Sequence[Callable[..., T]], tiles: tuple[Any, ...], width: int) -> T:
        """`work(*tile)` on each tile, as rows again. `works` are alternatives, as in `fold`."""

        def step(work: Callable[..., T], results: T, group: Any, first: Array, _: Array) -> T:
            place = partial(lax.dynamic_update_slice_in_dim, start_index=first, axis=1)
            return jax.tree.map(place, results, jax.vmap(work, 1, 1)(*group))

        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(jax.vmap(works[0], 1, 1), *tiles))
        results = self.fold([partial(step, work) for work in works], tiles, blank, width)
        grids, length = self.real.shape
        return jax.tree.map(lambda a: a.reshape(max(grids, len(a)), -1)[:, :length], results)


def product(rows: Array, taps: Array) -> Array:
    """(curves, points) with (queries, points): XLA vectorises only along a long last axis."""
    return jnp.einsum("cp,qp->cq", rows, taps, precision="highest")


def dot_data(times: Callable[[Array], Array], curves: int, taps: Vector) -> Callable[..., Array]:
    """a·XᵀWy as a function of a, where `times` takes the product of w y with some taps."""

    def given(a: Vector) -> Array:
        if len(a[0]) < curves:  # they share a, so one product serves
            return times(dot([entry.T for entry in a], taps))
        return dot(a, list(map(times, taps[: len(a)])))

    return given
