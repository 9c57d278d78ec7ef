"""Run a task over a batch of curves, wherever they are: on the host, on devices or in a trace.

Every batch goes the same way. `run` sorts what it can and makes a plan. `_core.batching` cuts the
batch into chunks, and `_fit_chunk` hands each to the task with a `Smoother` for its grid.
"""

import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxml._core import batching
from jaxml._core.arrays import AnyArray, is_jax, is_traced, namespace, without_gradient
from jaxml._core.boundary import Boundary, in_host_memory
from jaxml._core.checks import require_memory
from jaxml._core.compiling import compiling_with, program
from jaxml._core.loops import Stepping, branch, reversibly
from jaxml._core.padding import padded
from jaxml.smoothing import inputs
from jaxml.smoothing.engine import Route, Smoother, Windows
from jaxml.smoothing.grids import Grid, Positions
from jaxml.smoothing.inputs import Curves
from jaxml.smoothing.local_fit import Data
from jaxml.smoothing.ordering import Orders
from jaxml.smoothing.planning import Plan, Task, make_plan

_BRIEF = 2**13  # points in a curve; so few take only a moment, however they are fitted
_FEW = 2**15  # points in all; with fewer, a trace holds one form of the work rather than two


class _BothWindows(NamedTuple):
    """The windows around the points and around the queries. Either is None if it is not needed."""

    on_data: Windows | None
    at_queries: Windows | None


def run(task: Task, given: Curves[AnyArray], outputs: int = 1) -> list[AnyArray]:
    """Return the results of `task`, with the batch axes of `y`, in the kind of array that came in."""
    boundary = Boundary(given)
    dtype = boundary.dtype(given.y)
    shape = *given.y.shape[:-1], given.queries.shape[-1]
    if 0 in shape:
        return boundary.result([np.empty(shape, dtype) for _ in range(outputs)])
    with boundary.computing(), np.errstate(all="ignore"):
        if boundary.on_host:
            require_memory("the result", outputs * math.prod(shape) * dtype.itemsize)
            devices = [array.device for array in boundary.jax_arrays[:1]]
            results = _from_host(task, boundary.local(given), dtype, devices)
        else:
            results = _in_place(task, given, dtype, boundary)
    return boundary.result(results)


def _fit_chunk(
    task: Task, plan: Plan, stepping: Stepping, shared: _BothWindows | None, curves: Curves
) -> list[Any]:
    """Do the task on sorted rows, which are NumPy's or traced."""
    data = _as_data(curves, plan)

    def fit(has_holes: bool) -> list[Any]:
        own_data = replace(data, has_holes=has_holes)
        windows = shared or _windows(task, plan, stepping, curves, own_data)
        smoothers = [
            route and Smoother(replace(own, stepping=stepping), route.repairs)
            for own, route in zip(windows, (plan.on_data, plan.at_queries), strict=True)
        ]
        return task(smoothers[0], smoothers[1] or smoothers[0], own_data)

    # Curves with no holes can share their weights, and with them most of the work.
    is_worth_asking = data.y.size >= _FEW or not is_traced(data)
    if len(data.w) == len(data.y) or task.reweights or not is_worth_asking:
        return fit(has_holes=True)
    has_holes = ~namespace(data.y).isfinite(without_gradient(data.y).sum(1)).all()
    return branch(has_holes, partial(fit, True), partial(fit, False))


def _as_data(curves: Curves, plan: Plan) -> Data:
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
    task: Task, plan: Plan, stepping: Stepping, curves: Curves, data: Data | None = None
) -> _BothWindows:
    xp = namespace(curves.bandwidth)
    limits = np.finfo(plan.dtype)
    given = xp.where(inputs.is_valid_bandwidth(curves.bandwidth), curves.bandwidth, 1)
    given = given.clip(limits.tiny * 2**10, limits.max / 2**10).astype(plan.dtype)
    x = Positions.split(curves.x, plan.dtype)

    def around(queries: Any, route: Route | None) -> Windows | None:
        if route is None:
            return None
        at = None if queries is None else Positions.split(queries, plan.dtype)
        grid = Grid.of(x, at, task.bandwidth(x, at, given, data))
        return Windows.of(task.model, grid, route.method, stepping)

    return _BothWindows(around(None, plan.on_data), around(curves.at, plan.at_queries))


def _shared_windows(task: Task, plan: Plan, stepping: Stepping, curves: Curves) -> Any:
    """Lay out the windows once, on the host, if all the curves have the same."""
    if not plan.shares_grid:
        return None
    geometry = inputs.as_rows(Curves(curves.x, None, None, curves.at, curves.bandwidth))
    return _windows(task, plan, stepping, _padded(geometry, plan))


def _padded(curves: Curves, plan: Plan) -> Curves:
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


def _with_known_positions_sorted(curves: Curves, dtype: np.dtype) -> tuple[Curves, Orders]:
    """Check and sort whichever of `x` and `at` is NumPy's, in float64."""
    x, at = curves.x, curves.at
    inputs.check_positions(*(a if isinstance(a, np.ndarray) else None for a in (x, at)))
    both_known = isinstance(x, np.ndarray) and isinstance(at, np.ndarray | None)
    if both_known and (x.dtype.kind != "f" or dtype == np.float32):
        x, at = inputs.from_origin(x, at)
    x, at = (a.astype(float, copy=False) if isinstance(a, np.ndarray) else a for a in (x, at))
    curves = curves._replace(x=x, at=at)
    orders = Orders.where_known(curves)
    return orders.sort_positions(curves), orders


def _as_asked(result: Any, curves: Curves, orders: Orders) -> Any:
    """Take the padding off a result, and put it in the order of the queries. A column stays."""
    return orders.restore(result[..., : curves.queries.shape[-1]], on_data=curves.at is None)


def _from_host(task: Task, given: Curves, dtype: np.dtype, devices: list[Any]) -> list[Any]:
    """Send chunks of NumPy's curves to the devices, from several threads."""
    devices = devices or batching.default_devices()
    on_cpu = devices[0].platform == "cpu"
    stepping = Stepping.IN_CACHE if on_cpu else Stepping.AT_ONCE
    curves, orders = _with_known_positions_sorted(given, dtype)
    curves, orders = inputs.as_rows((curves, orders))
    plan = make_plan(task, curves, dtype, on_cpu, len(devices), pad=True)

    def work(chunk: tuple[Curves, Orders]) -> list[Any]:
        own, own_orders = chunk
        ready = _padded(own_orders.sort_values(own), plan)
        if not inputs.has_valid_values(ready):
            inputs.check_values(given)
        results = jax.tree.map(np.asarray, _fit_chunk(task, plan, stepping, shared, ready))
        return [_as_asked(r, own, own_orders).astype(dtype, copy=False) for r in results]

    with compiling_with(plan.effort):
        shared = _shared_windows(task, plan, stepping, curves)
        brief = max(plan.n, plan.m) < _BRIEF
        results = batching.map_from_host(work, (curves, orders), plan.rows, devices, brief)
    return [result.reshape(*given.y.shape[:-1], -1) for result in results]


def _in_place(task: Task, given: Curves, dtype: np.dtype, boundary: Boundary) -> list[Any]:
    """Work on curves that are traced, or lie on accelerators, where they are."""

    def for_planning(array: AnyArray) -> AnyArray:
        if not is_jax(array) or is_traced(array):
            return array
        is_small = array.size == array.shape[-1] and array.is_fully_addressable
        return np.asarray(array) if is_small or in_host_memory(array) else array

    x, at, bandwidth = jax.tree.map(for_planning, (given.x, given.at, given.bandwidth))
    curves, orders = _with_known_positions_sorted(
        given._replace(x=x, at=at, bandwidth=bandwidth), dtype
    )
    curves = orders.sort_values(curves)

    def run_on(on_cpu: bool) -> tuple[list[Any], Any]:
        plan = make_plan(task, curves, dtype, on_cpu, None, pad=not boundary.traced)
        stepping = Stepping.IN_CACHE if on_cpu and not is_tiny else Stepping.AT_ONCE
        ready = _padded(curves, plan)
        # Positions that are split are also known to be sorted.
        x, at = (
            Positions.split(a, dtype) if isinstance(a, np.ndarray) else a
            for a in (ready.x, ready.at)
        )
        shared = _shared_windows(task, plan, stepping, curves)
        shards = batching.Shards.of(given.y)
        return _all_chunks(task, plan, stepping, shards, shared, ready._replace(x=x, at=at))

    is_tiny = math.prod(given.y.shape[:-1]) * max(given.y.shape[-1], given.queries.shape[-1]) < _FEW
    if not boundary.traced:
        array = given.y if is_jax(given.y) else boundary.jax_arrays[0]
        results, is_valid = run_on(next(iter(array.devices())).platform == "cpu")
        if not is_valid.all():
            inputs.check_values(given)
    elif is_tiny:
        results, _ = run_on(True)
    else:  # a trace does not say where it will run
        results, _ = lax.platform_dependent(
            cpu=partial(run_on, True), default=partial(run_on, False)
        )
    return [_as_asked(result, curves, orders) for result in results]


@program("task", "plan", "stepping", "shards")
def _all_chunks(
    task: Task,
    plan: Plan,
    stepping: Stepping,
    shards: batching.Shards | None,
    shared: _BothWindows | None,
    curves: Curves,
) -> tuple[list[Any], Any]:
    """Do the task in one program, and say which curves are valid. The others' results are NaN."""

    def one_chunk(stepping: Stepping, shared: Any, chunk: Curves) -> tuple[list[Any], Any]:
        x, at = (None if isinstance(a, Positions) else a for a in (chunk.x, chunk.at))
        orders = Orders.in_trace(x, at)
        results = _fit_chunk(
            task, plan, stepping, shared, orders.sort_values(orders.sort_positions(chunk))
        )
        is_valid = inputs.valid_curves(chunk._replace(x=x, at=at))
        results = [
            jnp.where(is_valid, orders.restore(r, chunk.at is None), np.nan) for r in results
        ]
        return results, is_valid

    def all_rows(stepping: Stepping, arrays: tuple[Curves, Any]) -> tuple[list[Any], Any]:
        curves, shared = arrays
        work = partial(one_chunk, stepping, shared)
        found = batching.map_in_trace(work, inputs.as_rows(curves), plan.rows)
        return jax.tree.map(lambda array: array.reshape(*curves.y.shape[:-1], -1), found)

    def on_one_device(curves: Curves, shared: Any) -> tuple[list[Any], Any]:
        return reversibly(all_rows, stepping, (curves, shared))

    return shards.map(on_one_device, curves, shared) if shards else on_one_device(curves, shared)
