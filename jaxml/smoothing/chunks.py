"""Do a task on one chunk of curves, which are NumPy's or traced."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxml._core.arrays import is_jax, is_traced, namespace, without_gradient
from jaxml._core.loops import Stepping, branch
from jaxml._core.padding import padded
from jaxml.smoothing import inputs
from jaxml.smoothing.engine import Route, Smoother, Windows
from jaxml.smoothing.grids import Grid, Positions
from jaxml.smoothing.inputs import Curves
from jaxml.smoothing.local_fit import Data
from jaxml.smoothing.planning import Plan, Task

FEW_POINTS = 2**15  # with fewer, a trace holds one form of the work rather than the best of two
_HEADROOM = 2**10  # that a bandwidth leaves at each end of the floats, for its multiples


class BothWindows(NamedTuple):
    """The `Windows` around the points and around the queries. Each is None if it is not needed."""

    on_data: Any
    at_queries: Any


def fit_chunk(
    task: Task, plan: Plan, stepping: Stepping, shared: BothWindows | None, curves: Curves
) -> list[Any]:
    """Give the task its data and a `Smoother` for each set of queries. The rows must be sorted."""
    data = _as_data(curves, plan)

    def smoother(windows: Windows, route: Route | None) -> Any:
        return route and Smoother(replace(windows, stepping=stepping), route.repairs)

    def fit(has_holes: bool) -> list[Any]:
        own_data = replace(data, has_holes=has_holes)
        windows = shared or _windows(task, plan, stepping, curves, own_data)
        on_data = smoother(windows.on_data, plan.on_data)
        at_queries = smoother(windows.at_queries, plan.at_queries)
        return task(on_data, at_queries or on_data, own_data)

    # Curves with no holes can share their weights, and with them most of the work.
    could_share = len(data.w) < len(data.y) and not task.reweights
    if not could_share or (is_traced(data) and data.y.size < FEW_POINTS):
        return fit(has_holes=True)
    has_holes = ~namespace(data.y).isfinite(without_gradient(data.y).sum(1)).all()
    return branch(has_holes, partial(fit, True), partial(fit, False))


def shared_windows(
    task: Task, plan: Plan, stepping: Stepping, curves: Curves
) -> BothWindows | None:
    """Lay out the windows once, on the host, if all the curves have the same."""
    if not plan.shares_grid:
        return None
    geometry = inputs.as_rows(curves._replace(y=None, weights=None, variance=None))
    return _windows(task, plan, stepping, padded_curves(geometry, plan), None)


def padded_curves(curves: Curves, plan: Plan) -> Curves:
    """Pad curves with missing points, so that nearby lengths share one compiled program."""

    def pad(array: Any, length: int, fill: float, dtype: np.dtype) -> Any:
        if array is None or (is_jax(array) and array.shape[-1] == length):
            return array
        if is_jax(array):
            dtype = np.result_type(array.dtype, np.float32)
        return padded(array, (*array.shape[:-1], length), fill, dtype)

    # Weights may be out of float32's range until they are scaled.
    keeps_type = curves.weights is not None and curves.weights.dtype == plan.dtype
    float64 = np.dtype(float)
    return curves._replace(
        x=pad(curves.x, plan.n, np.nan, float64),
        y=pad(curves.y, plan.n, 0, plan.dtype),
        weights=pad(curves.weights, plan.n, 0, plan.dtype if keeps_type else float64),
        at=pad(curves.at, plan.m, np.nan, float64),
        variance=pad(curves.variance, plan.n, 0, float64),
    )


def _as_data(curves: Curves, plan: Plan) -> Data:
    """Give missing points no weight, and find the scale of each row of weights."""
    xp = namespace(curves.y)
    y = curves.y.astype(plan.dtype, copy=False)
    w = xp.ones((1, y.shape[1]), plan.dtype) if curves.weights is None else curves.weights
    w = w if w.dtype.kind == "f" else w.astype(plan.dtype)
    if curves.weights is None or not plan.x_is_whole:
        w = xp.where(xp.isfinite(Positions.split(curves.x, plan.dtype).high), w, 0)
    peak = w.max(1, keepdims=True) if xp is np else np.nan
    if np.isnan(peak).any():  # a weight may be NaN where y is
        peak = without_gradient(xp.where(w > 0, w, 0).max(1, keepdims=True))
    excess = None
    if curves.variance is not None:
        usable = (w > 0) & xp.isfinite(curves.variance)
        excess = (xp.where(usable, w, 0) * xp.where(usable, curves.variance, 0)).astype(plan.dtype)
    return Data(y, w, 1 / xp.where(peak > 0, peak, 1), excess)


def _windows(
    task: Task, plan: Plan, stepping: Stepping, curves: Curves, data: Data | None
) -> BothWindows:
    """Make the grids. In a trace, 1 stands in for a bad bandwidth, whose curve will be NaN."""
    xp = namespace(curves.bandwidth)
    limits = np.finfo(plan.dtype)
    given = xp.where(inputs.is_valid_bandwidth(curves.bandwidth), curves.bandwidth, 1)
    given = given.clip(limits.tiny * _HEADROOM, limits.max / _HEADROOM).astype(plan.dtype)
    x = Positions.split(curves.x, plan.dtype)

    def around(queries: Any, route: Route | None) -> Windows | None:
        if route is None:
            return None
        at = None if queries is None else Positions.split(queries, plan.dtype)
        grid = Grid.of(x, at, task.bandwidth(x, at, given, data))
        return Windows.of(task.model, grid, route.method, stepping)

    return BothWindows(around(None, plan.on_data), around(curves.at, plan.at_queries))
