"""Run a task over a batch of curves: order, plan, pad, and share out among threads and devices."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import lax
from numpy.typing import DTypeLike

from jaxml.arrays import AnyArray, is_jax, is_traced
from jaxml.boundary import Boundary, in_host_memory
from jaxml.checks import require_memory
from jaxml.padding import bucket, padded
from jaxml.smoothing import hat, program, resident
from jaxml.smoothing.grids import Positions
from jaxml.smoothing.inputs import Curves, as_rows, check_values, from_origin
from jaxml.smoothing.loops import Style
from jaxml.smoothing.ordering import host_order, reordered
from jaxml.smoothing.plan import MAX_PAIRS, PER_POINT, Job, Plan
from jaxml.smoothing.program import Report, Task
from jaxml.threads import in_threads

_MISSING = np.nan, 0, 0, np.nan, 1, 0  # for each field of `Curves`
# Points to a chunk, on a CPU and on an accelerator. Curves that share their taps need many to repay
# them; other work needs several times the memory, which a CPU reuses only if it is little.
_SHARING, _OTHERWISE = {True: 2**21, False: 2**26}, {True: 2**17, False: 2**22}
_AT_ONCE = 2**15  # points; with so few, a CPU need not take them in steps either


def run(task: Task, given: Curves[AnyArray], outputs: int = 1) -> list[AnyArray]:
    """The results of `task`, with the batch axes of `y` and in the kind of array that came in."""
    boundary = Boundary(given)
    dtype, shape = boundary.dtype(given.y), (*given.y.shape[:-1], given.queries.shape[-1])
    if 0 in shape:
        return boundary.result([np.empty(shape, dtype) for _ in range(outputs)])
    with boundary.computing(), np.errstate(all="ignore"):
        if boundary.on_host:
            require_memory("the result", outputs * math.prod(shape) * dtype.itemsize)
            filled = [np.empty(shape, dtype) for _ in range(outputs)]
            devices = [array.device for array in boundary.jax_arrays[:1]] or _default_devices()
            report = _from_host(task, as_rows(boundary.local(given)), filled, devices)
            results: list[AnyArray] = [*filled]
        else:
            results, report = _in_place(task, given, dtype, boundary)
            report = report if is_traced(report) else jax.device_get(report)
        if not is_traced(report):
            _require_sound(report, given)
    return boundary.result(results)


def _require_sound(report: Report, given: Curves) -> None:
    if report.invalid:
        check_values(given)
    if report.doubtful:
        raise ValueError(
            f"one curve has so many ill-conditioned windows that they hold over {MAX_PAIRS:.0e}"
            " points in all, past the limit; lower the degree, bin the data, or pass fewer queries"
        )


def _default_devices() -> list[Any]:
    chosen = jax.default_device.value
    return jax.local_devices(backend=chosen) if isinstance(chosen, str | None) else [chosen]


def _rounded(n: int) -> int:
    """Up by a quarter at most, or by more while that is cheap, so that lengths share programs.

    Rows whose length is a round binary number would compete for the same lines of the cache.
    """
    step = 128 if n <= 96 else max(2 ** (n.bit_length() - 3), 256)
    return -(-(n + 32) // step) * step - 32


def _padded(curves: Curves, plan: Plan, types: Sequence[Any], rows: Sequence[int | None]) -> Curves:
    """With missing data, to a rounded length and perhaps to more rows; each field in its way."""
    n, m, h = curves.y.shape[-1], curves.queries.shape[-1], curves.bandwidth.shape[-1]
    # Each query costs the direct solver a whole curve, and it is often given very few.
    n, m = _rounded(n), bucket(m, 1) if plan.at_queries.name == "direct" else _rounded(m)

    def pad(
        array: Any, length: int, fill: float, dtype: DTypeLike | None, count: int | None
    ) -> Any:
        if array is None:
            return None
        return padded(array, (*((count,) if count else array.shape[:-1]), length), fill, dtype)

    return Curves(*map(pad, curves, (n, n, n, m, n if h > 1 else 1, n), _MISSING, types, rows))


def _in_order(
    curves: Curves, dtype: np.dtype
) -> tuple[Curves, np.ndarray | None, np.ndarray | None]:
    """With whichever of `x` and `at` is NumPy's sorted, in float64; and the orders of the two."""
    x, at = curves.x, curves.at
    if isinstance(x, np.ndarray) and isinstance(at, np.ndarray | None):
        x, at = from_origin(x, at) if x.dtype.kind != "f" or dtype == np.float32 else (x, at)
    x, at = (a.astype(float, copy=False) if isinstance(a, np.ndarray) else a for a in (x, at))
    order, own_order = (host_order(a) if isinstance(a, np.ndarray) else None for a in (x, at))
    curves = curves._replace(x=reordered(x, order), at=reordered(at, own_order))
    return curves, order, order if at is None else own_order


def _plan(
    task: Task, curves: Curves, dtype: np.dtype, cpu: bool, most: int, holes: bool | None
) -> tuple[Plan, int]:
    """From whatever is NumPy's; and how many curves, up to `most`, to work on at once."""
    x, at, h = (
        a.reshape(-1, a.shape[-1]) if isinstance(a, np.ndarray) else None
        for a in (curves.x, curves.at, curves.bandwidth)
    )
    n, m = _rounded(curves.y.shape[-1]), _rounded(curves.queries.shape[-1])

    def is_shared(array: AnyArray | None) -> bool:
        return array is None or array.size == array.shape[-1]

    def rows_in(points: int) -> int:
        return min(2 ** max((points // max(n, m)).bit_length() - 1, 0), most)

    sharing = all(map(is_shared, (curves.x, curves.at, curves.bandwidth)))
    light = sharing and not task.reweights
    rows = rows_in(_SHARING[cpu] if light else _OTHERWISE[cpu] * (1 + sharing))
    same_weights = is_shared(curves.weights) and not (holes or task.reweights)
    products = 1 if same_weights else 3 * task.model.degree + 2
    job = Job(task.model, n, n, rows if sharing else 1, products, dtype, x, x, h, on_data=True)
    job = job._replace(thirds=cpu and holes is not None)
    at_queries = None if curves.at is None else job._replace(m=m, queries=at, on_data=False)
    methods = task.methods(job, at_queries)
    if any(method.name in PER_POINT for method in methods):
        rows = rows_in(_OTHERWISE[cpu])
    whole_x = x is not None and not np.isnan(x[:, -1]).any()
    return Plan(*methods, Style(cpu), whole_x, holes=holes), rows


def _from_host(task: Task, given: Curves, results: list[np.ndarray], devices: list[Any]) -> Report:
    """Fill in the results. Chunks go to the devices in turn, from several threads."""
    dtype, cpu = results[0].dtype, devices[0].platform == "cpu"
    curves, order, query_order = _in_order(given, dtype)
    (count, n), m = curves.y.shape, curves.queries.shape[1]
    if cpu and task.is_linear and curves.at is None and order is None:
        x, y, w, _, h, _ = curves
        if len(x) == h.size == 1 and (w is None or len(w) == 1):
            w = None if w is None else w[0].astype(float)
            if hat.fill(results[0].reshape(y.shape), task.model, x[0], y, w, float(h.item())):
                return Report(False, False, False)
    shares = max(len(devices), 2 if cpu and count * n > 2**16 else 1)
    most = min(bucket(-(-count // shares), 64), 256 if cpu else 2**30)

    # The first curve hints at what the rest will need; if one needs more, its chunk is redone.
    holes, absent = not np.isfinite(curves.y[0]).all(), np.isnan(curves.y[0])
    absent = absent if curves.weights is None else absent | (curves.weights[0] == 0)
    has_gaps = bool((absent[:-2] & absent[1:-1] & absent[2:]).any())
    # Where sums cancel too much for float32, float64 is quicker than repairing them.
    working = dtype if task.model.degree <= 1 else np.dtype(float)
    plan, size = _plan(task, curves, working, cpu, most, holes)
    if "running sums" in (plan.on_data.name, plan.at_queries.name):
        working = np.dtype(float)
    plans = [plan._replace(repairs=has_gaps)]

    # Each field keeps a row for each curve, or one for all, even in a last chunk of one curve.
    heights = [size if array is not None and len(array) > 1 else 1 for array in curves]
    if order is not None and len(order) > 1:
        heights[Curves._fields.index("weights")] = heights[Curves._fields.index("variance")] = size
    keeps_type = curves.weights is not None and curves.weights.dtype == dtype
    types = float, dtype, dtype if keeps_type else float, float, float, float

    def work(start: int) -> Report:
        rows = slice(start, start + size)
        (x, y, w, at, h, variance), own_order, back = jax.tree.map(
            lambda array: array if len(array) == 1 else array[rows], (curves, order, query_order)
        )
        y, w, variance = (reordered(array, own_order) for array in (y, w, variance))
        chunk = Curves(x, y, w, at, h, variance)
        chunk = _padded(chunk, plan, types, heights)
        with jax.default_device(devices[start // size % len(devices)]):
            while True:
                found, flags = program.packed(task, latest := plans[-1], working, chunk)
                report = Report(*np.asarray(flags))
                if report.holes:
                    plans.append(latest._replace(holes=True, repairs=True))
                elif report.doubtful and not latest.repairs:
                    plans.append(latest._replace(repairs=True))
                else:
                    break
        for result, values in zip(results, found, strict=True):
            place = result.reshape(count, m)[rows]
            place[:] = reordered(np.asarray(values)[: len(place), :m], back, back=True)
        return report

    reports = in_threads(work, range(0, count, size), brief=max(n, m) < 2**13)
    return Report(*map(any, zip(*reports, strict=True)))


def _to_float32(x: np.ndarray) -> np.ndarray:
    return x.astype(np.float32)


def _in_place(
    task: Task, given: Curves, dtype: np.dtype, boundary: Boundary
) -> tuple[list[AnyArray], Report]:
    """Curves that are traced, or lie on accelerators, stay where they are."""

    def for_planning(array: AnyArray) -> AnyArray:
        if not is_jax(array) or is_traced(array):
            return array
        is_small = array.size == array.shape[-1] and array.is_fully_addressable
        return np.asarray(array) if is_small or in_host_memory(array) else array

    x, at, h = jax.tree.map(for_planning, (given.x, given.at, given.bandwidth))
    curves, order, query_order = _in_order(given._replace(x=x, at=at, bandwidth=h), dtype)
    curves = curves._replace(y=reordered(curves.y, order), weights=reordered(curves.weights, order))
    curves = curves._replace(variance=reordered(curves.variance, order))
    count, m = math.prod(given.y.shape[:-1]), given.queries.shape[-1]

    def run_on(cpu: bool, curves: Curves = curves) -> resident.Outcome:
        plan, size = _plan(task, curves, dtype, cpu, min(count, 128) if cpu else count, None)
        if not boundary.traced:
            curves = _padded(curves, plan, (float, None, None, float, None, None), [None] * 6)
        x, at = (
            Positions.split(a, dtype, _to_float32) if isinstance(a, np.ndarray) else a
            for a in (curves.x, curves.at)
        )
        return resident.run(task, plan, dtype, size, curves._replace(x=x, at=at))

    if not boundary.traced:
        array = given.y if isinstance(given.y, jax.Array) else boundary.jax_arrays[0]
        results, report = run_on(next(iter(array.devices())).platform == "cpu")
    elif count * max(given.y.shape[-1], m) < _AT_ONCE:
        results, report = run_on(False)
    else:  # a trace does not say where it will run
        results, report = lax.platform_dependent(
            cpu=partial(run_on, True), default=partial(run_on, False)
        )
    return [reordered(result[..., :m], query_order, back=True) for result in results], report
