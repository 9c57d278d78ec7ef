"""Run a task over a batch of curves: in chunks, on threads, and across devices."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as Spec

from jaxml.arrays import (
    Array,
    Boundary,
    bucket,
    eager_float64,
    in_host_memory,
    is_traced,
    require_memory,
)
from jaxml.smoothing.inputs import (
    InvalidValues,
    Task,
    as_rows,
    check_values,
    coordinates,
    in_order,
    in_precision,
)
from jaxml.smoothing.windows import Curves, Plan, step_size
from jaxml.threads import in_threads

Planner = Callable[[Curves, np.dtype], Plan]


def run(task: Task, curves: Curves, planner: Planner, results: int = 1) -> tuple[Array, ...]:
    """The results of `task`, with the batch axes of `y` and in the kind of array that came in."""
    boundary = Boundary(curves)
    dtype = boundary.dtype(curves.y)
    shape = (*curves.y.shape[:-1], curves.queries.shape[-1])
    if 0 in shape:
        return boundary.result(tuple(np.empty(shape, dtype) for _ in range(results)))
    on_host = all(map(in_host_memory, jax.tree.leaves(curves)))
    with eager_float64():
        known = jax.tree.map(lambda a: np.asarray(a) if in_host_memory(a) else a, curves)
        plan = planner(known, dtype)
        if not boundary.traced and not on_host:
            check_values(known)
    with boundary.computing():
        prepared = coordinates(known, boundary)
        if not on_host:
            return _on_devices(task, in_precision(prepared, dtype), plan)
        require_memory("the result", results * math.prod(shape) * dtype.itemsize)
        outputs = tuple(np.empty(shape, dtype) for _ in range(results))
        try:
            _from_host(task, as_rows(prepared), plan, outputs, spread=not boundary.jax_arrays)
        except InvalidValues:
            check_values(known)
            raise
    return boundary.result(outputs)


def rows_of(curves: Curves, rows: slice) -> Curves:
    return jax.tree.map(lambda array: array if len(array) == 1 else array[rows], curves)


def chunks(curves: Curves, plan: Plan, devices: int = 1) -> list[slice]:
    """Slices of the batch that suit the cache, or that fill the accelerators."""
    rows, n = len(curves.y), max(curves.y.shape[1], curves.queries.shape[1])
    same_weights = curves.weights is None or len(curves.weights) == 1
    if plan.radius and curves.at is None and (curves.weights is None or not same_weights):
        size = min(16 * step_size(), 2**24) // (n + plan.radius)
    elif curves.share_windows:  # enough curves to repay building the matrices
        enough = 256 if same_weights and not plan.reweights else 64
        size = max(step_size() // n, min(enough, 64 * step_size() // n))
    else:
        size = step_size() // n
    if not plan.radius or size == 0:  # a power of two, so that full chunks need no padding
        size = 2 ** max(size.bit_length() - 1, 0)
    return [slice(start, start + size * devices) for start in range(0, rows, size * devices)]


def _from_host(
    task: Task, curves: Curves, plan: Plan, outputs: tuple[np.ndarray, ...], spread: bool
) -> None:
    devices = jax.local_devices() if spread else jax.local_devices(backend="cpu")[:1]
    devices = devices[: len(curves.y)]
    direct = len(devices) == 1 and devices[0].platform == "cpu"

    def work(rows: slice) -> None:
        chunk = in_precision(rows_of(curves, rows), outputs[0].dtype)
        if direct:
            with jax.default_device(devices[0]):
                results: Sequence[Array] = in_order(task, chunk, plan)
        else:
            results = _send(task, chunk, plan, devices)
        for output, result in zip(outputs, results, strict=True):
            output.reshape(len(curves.y), -1)[rows] = result

    in_threads(work, chunks(curves, plan, len(devices)), brief=curves.y.shape[1] < 2**13)


def _send(task: Task, chunk: Curves, plan: Plan, devices: list[Any]) -> list[np.ndarray]:
    """Share a host chunk among the devices, with copies of its last curve to even the shares."""
    try:
        check_values(chunk)
    except ValueError:
        raise InvalidValues from None
    rows = len(chunk.y)
    room = bucket(math.ceil(rows / len(devices)), 16) * len(devices)
    mesh = Mesh(np.array(devices), ("curves",))

    def placed(array: np.ndarray) -> Array:
        if len(array) < rows:
            return array[0]
        array = np.pad(array, ((0, room - rows), (0, 0)), mode="edge")
        return jax.device_put(array, NamedSharding(mesh, Spec("curves")))

    return [np.asarray(r)[:rows] for r in _on_devices(task, jax.tree.map(placed, chunk), plan)]


def _on_devices(task: Task, curves: Curves, plan: Plan) -> tuple[Array, ...]:
    """Each device works on the curves that it holds; nothing passes between devices."""
    y = curves.y
    sharding = jax.typeof(y).sharding if is_traced(y) else getattr(y, "sharding", None)
    if (
        not isinstance(sharding, NamedSharding)
        or sharding.mesh.size <= 1
        or sharding.mesh.manual_axes
    ):
        return _on_one_device(task, curves, plan)
    mesh, batch_axes = sharding.mesh, tuple(sharding.spec)[: y.ndim - 1]
    if is_traced(y) and mesh.are_all_axes_auto and y.ndim > 1 and len(y) % mesh.size == 0:
        batch_axes = (mesh.axis_names,)  # a trace does not show how automatic axes are used
    return _sharded(task, curves, plan, mesh, Spec(*batch_axes))


@partial(jax.jit, static_argnums=(0, 2, 3, 4))
def _sharded(task: Task, curves: Curves, plan: Plan, mesh: Any, spec: Spec) -> tuple[Array, ...]:
    specs = jax.tree.map(lambda array: spec if array.ndim > 1 else Spec(), curves)
    if AxisType.Explicit in mesh.axis_types:
        curves = jax.sharding.reshard(curves, jax.tree.map(partial(NamedSharding, mesh), specs))
    local = partial(_on_one_device, task, plan=plan)
    return jax.shard_map(local, mesh=mesh, in_specs=(specs,), out_specs=spec, check_vma=False)(
        curves
    )


@partial(jax.jit, static_argnames=("task", "plan"))
def _on_one_device(task: Task, curves: Curves, plan: Plan) -> tuple[Array, ...]:
    batch, curves = curves.y.shape[:-1], as_rows(curves)
    rows, count = len(curves.y), len(chunks(curves, plan))
    if count == 1:
        results = in_order(task, curves, plan)
    else:
        size = math.ceil(rows / count)

        def work(number: Array, outputs: tuple[Array, ...]) -> tuple[Array, ...]:
            first = jnp.minimum(number * size, rows - size)  # the last chunk overlaps
            chunk = jax.tree.map(
                lambda a: a if len(a) == 1 else lax.dynamic_slice_in_dim(a, first, size), curves
            )
            pairs = zip(outputs, in_order(task, chunk, plan), strict=True)
            return tuple(lax.dynamic_update_slice_in_dim(old, new, first, 0) for old, new in pairs)

        shapes = jax.eval_shape(partial(in_order, task, plan=plan), rows_of(curves, slice(size)))
        blank = tuple(jnp.zeros((rows, s.shape[1]), s.dtype) for s in shapes)
        results = lax.fori_loop(0, count, jax.checkpoint(work), blank)
    return tuple(result.reshape(*batch, -1) for result in results)
