"""Run a task over a batch of curves, wherever they are: on the host, on devices or in a trace.

Every batch goes the same way. `run` sorts what it can and makes a plan. `_core.batching` cuts the
batch into chunks, and `chunks.fit_chunk` hands each to the task with a `Smoother` for its grid.
"""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxml._core import batching
from jaxml._core.arrays import AnyArray, is_jax, is_traced
from jaxml._core.boundary import Boundary, in_host_memory
from jaxml._core.checks import require_memory
from jaxml._core.compiling import compiling_with, program
from jaxml._core.loops import Stepping, reversibly
from jaxml.smoothing import inputs
from jaxml.smoothing.chunks import FEW_POINTS, BothWindows, fit_chunk, padded_curves, shared_windows
from jaxml.smoothing.grids import Positions
from jaxml.smoothing.hat import by_hat_matrix
from jaxml.smoothing.inputs import Curves
from jaxml.smoothing.kernels import with_margin
from jaxml.smoothing.ordering import Orders
from jaxml.smoothing.planning import Plan, Setting, Task, make_plan

_BRIEF = 2**13  # points in a curve; so few take only a moment, however they are fitted


def run(task: Task, given: Curves[AnyArray], outputs: int = 1) -> list[AnyArray]:
    """Return the results of `task`, shaped as a batch like `y`, in the kind of array that came."""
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


def _with_known_positions_sorted(curves: Curves, dtype: np.dtype) -> tuple[Curves, Orders]:
    """Check and sort whichever of `x` and `at` is NumPy's, in float64."""
    x = curves.x
    at = curves.at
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
    plan = make_plan(task, curves, dtype, Setting(on_cpu, len(devices), pads=True))

    def smoothed(y: np.ndarray) -> np.ndarray:
        return _from_host(task, curves._replace(y=y), dtype, devices)[0]

    is_in_order = curves.at is None and orders.points is None and plan.x_is_whole
    has_one_matrix = task.is_linear and plan.shares_grid and curves.shares_weights
    if on_cpu and has_one_matrix and is_in_order and np.isfinite(curves.y[0]).all():
        reach = with_margin(task.model.kernel.support * curves.bandwidth.item())
        if (result := by_hat_matrix(smoothed, curves.x[0], curves.y, reach)) is not None:
            return [result.reshape(given.y.shape)]

    def work(chunk: tuple[Curves, Orders]) -> list[Any]:
        own, own_orders = chunk
        ready = padded_curves(own_orders.sort_values(own), plan)
        if not inputs.has_valid_values(ready):
            inputs.check_values(given)
        results = jax.tree.map(np.asarray, fit_chunk(task, plan, stepping, shared, ready))
        return [_as_asked(r, own, own_orders).astype(dtype, copy=False) for r in results]

    with compiling_with(plan.effort):
        shared = shared_windows(task, plan, stepping, curves)
        brief = max(plan.n, plan.m) < _BRIEF
        results = batching.map_from_host(work, (curves, orders), plan.rows, devices, brief)
    return [result.reshape(*given.y.shape[:-1], -1) for result in results]


def _in_place(task: Task, given: Curves, dtype: np.dtype, boundary: Boundary) -> list[Any]:
    """Work on curves that are traced, or lie on accelerators, where they are."""
    x, at, bandwidth = jax.tree.map(_for_planning, (given.x, given.at, given.bandwidth))
    curves = given._replace(x=x, at=at, bandwidth=bandwidth)
    curves, orders = _with_known_positions_sorted(curves, dtype)
    curves = orders.sort_values(curves)
    is_tiny = curves.count * curves.longest < FEW_POINTS

    def split(positions: Any) -> Any:
        """Keep all the digits of NumPy's positions. That also marks them as sorted."""
        return Positions.split(positions, dtype) if isinstance(positions, np.ndarray) else positions

    def run_on(on_cpu: bool) -> tuple[list[Any], Any]:
        plan = make_plan(task, curves, dtype, Setting(on_cpu, 0, pads=not boundary.traced))
        stepping = Stepping.IN_CACHE if on_cpu and not is_tiny else Stepping.AT_ONCE
        shared = shared_windows(task, plan, stepping, curves)
        ready = padded_curves(curves, plan)
        ready = ready._replace(x=split(ready.x), at=split(ready.at))
        return _all_chunks(task, plan, stepping, batching.Shards.of(given.y), shared, ready)

    if not boundary.traced:
        array = given.y if is_jax(given.y) else boundary.jax_arrays[0]
        results, is_valid = run_on(next(iter(array.devices())).platform == "cpu")
        if not is_valid.all():
            inputs.check_values(given)
    elif is_tiny:
        results, _ = run_on(True)
    else:  # a trace does not say where it will run
        forms = {"cpu": partial(run_on, True), "default": partial(run_on, False)}
        results, _ = lax.platform_dependent(**forms)
    return [_as_asked(result, curves, orders) for result in results]


def _for_planning(array: AnyArray) -> AnyArray:
    """Fetch a concrete array to the host, if that is cheap."""
    if not is_jax(array) or is_traced(array):
        return array
    is_small = array.size == array.shape[-1] and array.is_fully_addressable
    return np.asarray(array) if is_small or in_host_memory(array) else array


@program("task", "plan", "stepping", "shards")
def _all_chunks(
    task: Task,
    plan: Plan,
    stepping: Stepping,
    shards: batching.Shards | None,
    shared: BothWindows | None,
    curves: Curves,
) -> tuple[list[Any], Any]:
    """Do the task in one program, and say which curves are valid. The others' results are NaN."""

    def one_chunk(stepping: Stepping, shared: Any, chunk: Curves) -> tuple[list[Any], Any]:
        x, at = (None if isinstance(a, Positions) else a for a in (chunk.x, chunk.at))
        is_valid = inputs.valid_curves(chunk._replace(x=x, at=at))
        orders = Orders.in_trace(x, at)
        in_order = orders.sort_values(orders.sort_positions(chunk))
        results = fit_chunk(task, plan, stepping, shared, in_order)
        results = [orders.restore(result, on_data=chunk.at is None) for result in results]
        return [jnp.where(is_valid, result, jnp.nan) for result in results], is_valid

    def all_rows(stepping: Stepping, arrays: tuple[Curves, Any]) -> tuple[list[Any], Any]:
        curves, shared = arrays
        work = partial(one_chunk, stepping, shared)
        found = batching.map_in_trace(work, inputs.as_rows(curves), plan.rows)
        return jax.tree.map(lambda array: array.reshape(*curves.y.shape[:-1], -1), found)

    def on_one_device(curves: Curves, shared: Any) -> tuple[list[Any], Any]:
        return reversibly(all_rows, stepping, (curves, shared))

    return shards.map(on_one_device, curves, shared) if shards else on_one_device(curves, shared)
