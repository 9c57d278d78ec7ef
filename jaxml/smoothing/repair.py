"""Refit the doubtful queries by the definition: gap edges, near ties, sparse windows."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxml.smoothing.direct import fit_at
from jaxml.smoothing.grids import Grid, pick
from jaxml.smoothing.local_fit import Data, Fit, LocalModel
from jaxml.smoothing.loops import Style, repeat_while
from jaxml.smoothing.plan import MAX_PAIRS, Method

_WORD = 64


class _Marks(NamedTuple):
    """A boolean array that can be counted and listed without a running sum over all of it."""

    words: Array
    totals: Array  # of the marks up to the end of each word

    @staticmethod
    def of(mask: Array) -> "_Marks":
        words = jnp.pad(mask.ravel().astype(jnp.int8), (0, -mask.size % _WORD)).reshape(-1, _WORD)
        return _Marks(words, jnp.cumsum(words.sum(1, dtype=jnp.int8), dtype=jnp.int32))

    def before(self, index: Array) -> Array:
        word = jnp.minimum(index // _WORD, len(self.words) - 1)
        later = self.words[word] * (jnp.arange(_WORD) >= (index - word * _WORD)[:, None])
        return self.totals[word] - later.sum(1)

    def place(self, number: Array) -> Array:
        """Of those marks, counting from zero; past the end of the array if there are too few."""
        word = jnp.searchsorted(self.totals, number, "right")
        counts = jnp.matmul(self.words[word].astype(jnp.float32), jnp.tri(_WORD, dtype=jnp.float32))
        within = (counts >= (self.totals[word] - number)[:, None]).sum(1, dtype=jnp.int32) - 1
        return jnp.where(number < self.totals[-1], word * _WORD + within, self.words.size)


def _for_marked(
    mask: Array, work: Callable[[Array], Any], arrays: Any, cost: int, style: Style
) -> Any:
    """Put `work(places)` into `arrays` at the marked places. Each has `cost` elements."""
    marks, budget = _Marks.of(mask), 2**15 if style.cpu else 2**26
    budget = max(budget, 2**20, mask.size) if style.reversible else budget
    batch = min(max(budget // cost, 1), mask.size)
    if batch == mask.size and style.reversible:  # not worth compiling a list for

        def all_at_once(arrays: Any) -> Any:
            new = work(jnp.arange(batch, dtype=jnp.int32))
            return jax.tree.map(partial(jnp.where, mask.ravel()), new, arrays)

        return repeat_while(lambda _: mask.any(), all_at_once, arrays, 1, style)

    def step(state: tuple[Array, Any]) -> tuple[Array, Any]:
        done, arrays = state
        places = marks.place(done + jnp.arange(batch, dtype=jnp.int32))
        new = work(jnp.minimum(places, mask.size - 1))
        arrays = jax.tree.map(lambda a, b: a.at[places].set(b, mode="drop"), arrays, new)
        return done + batch, arrays

    start, most = (jnp.int32(0), arrays), -(-mask.size // batch)
    return repeat_while(lambda state: state[0] < marks.totals[-1], step, start, most, style)[1]


def repaired(
    fit: Fit, model: LocalModel, grid: Grid, data: Data, method: Method, style: Style
) -> Fit:
    """Past `MAX_PAIRS` in a curve, the doubt remains."""
    (rows, n), m = data.y.shape, grid.asked.shape[1]
    widths, kernel = tuple(min(width, n) for width in method.repair_widths), model.kernel
    doubtful = jnp.broadcast_to(fit.doubtful, (rows, m))
    fit = jax.tree.map(lambda array: jnp.broadcast_to(array, (rows, m)).ravel(), fit)

    def window(places: Array, distance: float) -> tuple[Any, ...]:
        """The queries at those places, their bandwidths and rows, and the points within reach."""
        (row, column), h = jnp.divmod(places, m), grid.bandwidth
        own = row % len(grid.asked)
        query = grid.queries.take(own * m + column)
        h = pick(h, own * h.shape[1] + column % h.shape[1])
        lo, hi = grid.search(query, -distance * h, own), grid.search(query, distance * h, own, True)
        return query, h, row, lo, hi

    def refit(width: int, places: Array) -> Fit:
        query, h, row, lo, _ = window(places, kernel.support)
        start = jnp.minimum(lo, n - width) if width < n else 0 * row

        def one(row: Array, start: Array, query: Any, h: Array) -> Fit:
            def piece(array: Array) -> Array:
                corner, shape = (row % len(array), start), (1, min(width, array.shape[1]))
                return lax.dynamic_slice(array, corner, shape)[0]

            x, near = jax.tree.map(piece, (grid.x, data))
            return fit_at(model, x, near, query, h)

        return jax.vmap(one)(row, start, query, h)

    # Sorting the queries out first pays only on a CPU with much to do, or among several widths.
    if len(widths) == 1 and not (style.cpu and rows * m * widths[0] > 2**22):
        fit = _for_marked(doubtful, partial(refit, *widths), fit, *widths, style)
        return jax.tree.map(lambda array: array.reshape(rows, m), fit)

    present = _Marks.of((w := data.cleaned()[1]) > 0)

    def kind(places: Array) -> Array:
        """1 with no data in reach, or else 2 plus the number of the narrowest width that serves."""
        _, _, row, lo, hi = window(places, kernel.reach)
        empty = present.before(row % len(w) * n + lo) == present.before(row % len(w) * n + hi)
        *_, lo, hi = window(places, kernel.support)
        narrowest = sum(hi - lo > width for width in widths[:-1])
        return jnp.where(empty, 1, 2 + narrowest).astype(jnp.int8)

    first = None
    if method.ties:  # tied queries have one fit, which is worth sharing if windows are long
        tied = jnp.pad(grid.queries[:, 1:] - grid.queries[:, :-1] == 0, ((0, 0), (1, 0)))
        first = lax.cummax(jnp.where(tied, 0, jnp.arange(m, dtype=jnp.int32)), 1)
        copies = tied & doubtful & jnp.take_along_axis(doubtful, first, 1)
        doubtful &= ~copies
    # This loop has no derivative to take, so it needs no reversible form.
    kinds = _for_marked(doubtful, kind, jnp.zeros(rows * m, jnp.int8), _WORD, Style(style.cpu))
    fit = fit._replace(doubtful=kinds > 1)
    for number, width in enumerate(widths):
        chosen = (kinds == 2 + number).reshape(rows, m)
        if width * m > MAX_PAIRS:
            chosen &= chosen.sum(1, keepdims=True) < MAX_PAIRS / width
        fit = _for_marked(chosen, partial(refit, width), fit, width, style)
    fit = jax.tree.map(lambda array: array.reshape(rows, m), fit)
    if first is None:
        return fit
    return jax.tree.map(lambda a: jnp.where(copies, jnp.take_along_axis(a, first, 1), a), fit)
