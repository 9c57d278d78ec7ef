"""Refit the doubtful queries by the definition: the edges of gaps, near ties, sparse windows.

For NumPy's arrays the queries are found and their windows cut out on the host. Nothing is compiled
until one of them needs it, and then one small program serves curves of any length.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxml._core.arrays import is_traced, namespace, pick
from jaxml._core.loops import Stepping, repeat_while
from jaxml._core.marks import counter, update_marked
from jaxml._core.padding import bucket, padded
from jaxml.smoothing.direct import MAX_PAIRS, fit_curves, fit_windows
from jaxml.smoothing.grids import Grid, Positions
from jaxml.smoothing.kernels import with_margin
from jaxml.smoothing.local_fit import Data, Fit, LocalModel
from jaxml.smoothing.sums.normal_equations import DOUBTFUL

# The points in the windows that are refitted at once.
_POINTS_AT_ONCE = {Stepping.IN_CACHE: 2**14, Stepping.AT_ONCE: 2**24, Stepping.REVERSIBLE: 2**19}
_COST_OF_SORTING = 8  # a query, in points of a window, when it is sorted by the width that it needs
_WIDTH_RATIO = 32  # between the widths of window that are compiled for
_LONG = 1024  # points; shorter windows are quicker to refit than to sort or share
_FEW_PAIRS = 2**21  # of a query and a point; so few take milliseconds by the definition
_NO_DATA = 1  # the sort of a query with no data in reach; the widths are numbered on from here


class Repairs(NamedTuple):
    """What to compile repairs for."""

    widths: tuple[int, ...] = ()  # of the windows, in points; the last holds any of them
    share_ties: bool = False  # tied queries have one fit, which is then found once

    @staticmethod
    def up_to(longest: int, usual: int, may_tie: bool) -> "Repairs":
        """Choose few widths, but none far above what a query needs."""
        ladder = (bucket(usual, 64) * _WIDTH_RATIO**k for k in range(3))
        shorter = [width for width in ladder if max(4 * width, _LONG) < longest]
        return Repairs((*shorter, longest), may_tie and longest > _LONG)


def repaired(
    fit: Fit, model: LocalModel, grid: Grid, data: Data, repairs: Repairs, stepping: Stepping
) -> Fit:
    """Replace each `DOUBTFUL` value of a fit, with the rest of its fields.

    Raises:
        ValueError: If that takes over `MAX_PAIRS` in one curve. In a trace, those values are NaN.
    """
    if not is_traced(fit):
        fit, data = jax.tree.map(np.asarray, (fit, data))
        stepping = Stepping.IN_CACHE
    xp = namespace(fit.value)
    doubtful = fit.value == DOUBTFUL
    if stepping is Stepping.REVERSIBLE and doubtful.size * data.y.shape[1] <= _FEW_PAIRS:
        return _all_refitted(fit, doubtful, model, grid, data)
    if xp is np:
        if not doubtful.any():
            return fit
        fit = jax.tree.map(lambda array: padded(array, array.shape), fit)  # a writable copy
        np.putmask(fit.value, doubtful, np.nan)

    if repairs.share_ties:
        first_tied = _first_tied(grid.queries)
        copies = doubtful & xp.take_along_axis(doubtful, first_tied, 1)
        copies &= first_tied != xp.arange(doubtful.shape[1])
        doubtful &= ~copies

    widths = [min(width, data.y.shape[1]) for width in repairs.widths]
    sorts = _sorted_by_width(doubtful, model, grid, data, widths, stepping)
    for sort, width in enumerate(widths, _NO_DATA + 1):
        chosen = _within_limit(sorts == sort, width)
        batch = max(_POINTS_AT_ONCE[stepping] // width, 1)
        fit = update_marked(chosen, partial(_refit, model, grid, data, width), fit, batch, stepping)

    if repairs.share_ties:
        fit = jax.tree.map(lambda a: xp.where(copies, xp.take_along_axis(a, first_tied, 1), a), fit)
    if xp is np:
        return fit
    # In a trace this comes last, where XLA joins it to whatever follows.
    return fit._replace(value=xp.where(fit.value == DOUBTFUL, np.nan, fit.value))


def _all_refitted(fit: Fit, doubtful: Any, model: LocalModel, grid: Grid, data: Data) -> Fit:
    """Refit every query if any is doubtful. The derivative of that is far quicker to compile."""

    def refit(fit: Fit) -> Fit:
        return jax.tree.map(partial(jnp.where, doubtful), fit_curves(model, grid, data), fit)

    return repeat_while(lambda _: doubtful.any(), refit, fit, 1, Stepping.REVERSIBLE)


class _Queries(NamedTuple):
    """Some queries of a grid, as vectors."""

    grid: Grid
    row: Any  # of the grid
    position: Positions
    bandwidth: Any

    @staticmethod
    def at(grid: Grid, curve: Any, column: Any) -> "_Queries":
        row = curve % len(grid.length)
        position = grid.queries.take(row * grid.queries.high.shape[1] + column)
        columns = grid.bandwidth.shape[1]
        bandwidth = pick(grid.bandwidth, row % len(grid.bandwidth) * columns + column % columns)
        return _Queries(grid, row, position, bandwidth)

    def bounds(self, *bandwidths: float) -> Any:
        """Find where the points within each number of bandwidths start and stop.

        The result is (queries, 2 × numbers), with a start and then a stop for each number.
        """
        signed = np.outer(bandwidths, [-1, 1]).ravel().astype(self.bandwidth.dtype)
        distance = with_margin(signed * self.bandwidth[:, None])
        return self.grid.search(self.position[:, None], distance, self.row[:, None], signed > 0)


def _sorted_by_width(
    doubtful: Any, model: LocalModel, grid: Grid, data: Data, widths: list[int], stepping: Stepping
) -> Any:
    """Number each doubtful query by the narrowest width that holds its window; the others get 0.

    Most doubtful queries in a gap have no data within reach, and so need no refit.
    """
    xp = namespace(doubtful)
    n = data.y.shape[1]
    absent = ~((data.w > 0) & xp.isfinite(data.y) if data.has_holes else data.w > 0)
    absent_before = counter(absent)

    def sort(curve: Any, column: Any) -> Any:
        radii = [model.kernel.reach, model.kernel.support][: len(widths)]
        bounds = _Queries.at(grid, curve, column).bounds(*radii)
        absences = absent_before((bounds[:, :2] + curve[:, None] % len(absent) * n).ravel())
        has_data = absences[1::2] - absences[::2] < bounds[:, 1] - bounds[:, 0]
        too_narrow = sum(bounds[:, -1] - bounds[:, -2] > width for width in widths[:-1])
        return xp.where(has_data, _NO_DATA + 1 + too_narrow, _NO_DATA).astype(np.int8)

    # This loop has no derivative to take, so it needs no reversible form.
    stepping = Stepping.AT_ONCE if stepping is Stepping.REVERSIBLE else stepping
    batch = _POINTS_AT_ONCE[stepping] // _COST_OF_SORTING
    batch = min(batch, max(doubtful.size // 256, 256))
    return update_marked(doubtful, sort, xp.zeros(doubtful.shape, np.int8), batch, stepping)


def _refit(model: LocalModel, grid: Grid, data: Data, width: int, curve: Any, column: Any) -> Fit:
    """Fit some queries by the definition, each from the `width` points around it."""
    xp = namespace(curve)
    n = data.y.shape[1]
    queries = _Queries.at(grid, curve, column)
    start = 0 * curve
    if width < n:
        start = xp.minimum(queries.bounds(model.kernel.support)[:, 0], n - width)
    columns = start[:, None] + xp.arange(width, dtype=start.dtype)

    def windows(array: Any) -> Any:
        row = curve[:, None] % len(array)
        return pick(array, row if array.shape[1] == 1 else row * n + columns)

    x, near = jax.tree.map(windows, (grid.x, data))
    return fit_windows(model, x, near, queries.position, queries.bandwidth)


def _within_limit(chosen: Any, width: int) -> Any:
    """Leave out the curves whose chosen windows hold too many points, or else refuse them."""
    if width * chosen.shape[1] <= MAX_PAIRS:
        return chosen
    allowed = chosen.sum(1, keepdims=True) < MAX_PAIRS / width
    if not is_traced(allowed) and not allowed.all():
        raise ValueError(
            f"one curve has so many ill-conditioned windows that they hold over {MAX_PAIRS:.0e}"
            " points in all, past the limit; lower the degree, bin the data, or pass fewer queries"
        )
    return chosen & allowed


def _first_tied(queries: Positions) -> Any:
    """Find, for each of some sorted queries, the first one in the same place."""
    xp = namespace(queries.high)
    is_new = xp.pad(queries[:, 1:] - queries[:, :-1] != 0, ((0, 0), (1, 0)))
    firsts = xp.where(is_new, xp.arange(is_new.shape[1], dtype=np.int32), 0)
    return np.maximum.accumulate(firsts, 1) if xp is np else lax.cummax(firsts, 1)
