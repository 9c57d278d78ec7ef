"""Curves that are traced or already on devices: one program over all their chunks and shards."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as Spec

from jaxml.arrays import is_traced
from jaxml.smoothing import program
from jaxml.smoothing.grids import Positions
from jaxml.smoothing.inputs import Curves, as_rows
from jaxml.smoothing.ordering import reordered, traced_order
from jaxml.smoothing.plan import Plan
from jaxml.smoothing.program import Report, Task

Outcome = tuple[list[Array], Report]


def run(task: Task, plan: Plan, dtype: np.dtype, size: int, curves: Curves[Array]) -> Outcome:
    """`size` curves at a time. `Positions` are sorted already; plain arrays need not be."""
    y, settings = curves.y, (task, plan, dtype, size)
    sharding = jax.typeof(y).sharding if is_traced(y) else getattr(y, "sharding", None)
    if not isinstance(sharding, NamedSharding):
        return _on_one_device(*settings, curves)
    if sharding.mesh.size <= 1 or sharding.mesh.manual_axes:
        return _on_one_device(*settings, curves)
    mesh, batch_axes = sharding.mesh, tuple(sharding.spec)[: y.ndim - 1]
    if is_traced(y) and mesh.are_all_axes_auto and y.ndim > 1 and len(y) % mesh.size == 0:
        batch_axes = (mesh.axis_names,)  # a trace does not show how automatic axes are used
    return _sharded(settings, mesh, Spec(*batch_axes), curves)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _sharded(settings: Any, mesh: Mesh, spec: Spec, curves: Curves[Array]) -> Outcome:
    """Each device works on the curves that it holds; only the report passes between them."""
    specs = jax.tree.map(lambda array: spec if array.ndim > 1 else Spec(), curves)
    if AxisType.Explicit in mesh.axis_types:
        curves = jax.sharding.reshard(curves, jax.tree.map(partial(NamedSharding, mesh), specs))

    def local(curves: Curves[Array]) -> Outcome:
        results, report = _on_one_device(*settings, curves)
        return results, Report(*(lax.psum(1 * flag, mesh.axis_names) > 0 for flag in report))

    layout: dict[str, Any] = {"mesh": mesh, "in_specs": (specs,), "out_specs": (spec, Spec())}
    return jax.shard_map(local, **layout, check_vma=False)(curves)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2, 3))
def _on_one_device(
    task: Task, plan: Plan, dtype: np.dtype, size: int, curves: Curves[Array]
) -> Outcome:
    return _sorted(task, plan, dtype, size, curves)


@partial(_on_one_device.defjvp, symbolic_zeros=True)
def _(task: Task, plan: Plan, dtype: np.dtype, size: int, primals: Any, tangents: Any) -> Any:
    """Plain autodiff of the same fit, with loops that can be run backwards."""
    changes = enumerate(jax.tree.leaves(tangents))
    moving = {i: change for i, change in changes if not isinstance(change, SymbolicZero)}
    plan = plan._replace(style=plan.style._replace(reversible=True))
    leaves = jax.tree.leaves(primals)

    def fit(new: dict[int, Array]) -> Outcome:
        return _sorted(task, plan, dtype, size, *_with_leaves(primals, new))

    return jax.jvp(fit, [{i: leaves[i] for i in moving}], [moving])


def _with_leaves(tree: Any, new: dict[int, Array]) -> Any:
    leaves, structure = jax.tree.flatten(tree)
    return jax.tree.unflatten(structure, [new.get(i, leaf) for i, leaf in enumerate(leaves)])


@partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _sorted(task: Task, plan: Plan, dtype: np.dtype, size: int, curves: Curves[Array]) -> Outcome:
    batch, (x, y, w, at, h, variance) = curves.y.shape[:-1], as_rows(curves)
    order = None if isinstance(x, Positions) else traced_order(x)
    own_order = None if isinstance(at, Positions | None) else traced_order(at)
    x, y, w = reordered(x, order), reordered(y, order), reordered(w, order)
    curves = Curves(x, y, w, reordered(at, own_order), h, reordered(variance, order))
    work, count = partial(program.run, task, plan, dtype), -(-len(y) // size)
    if count == 1:
        results, report = work(curves)
    else:
        results, report = (_by_copies if plan.style.reversible else _by_slices)(work, curves, count)
    order = order if at is None else own_order
    return [reordered(r, order, back=True).reshape(*batch, -1) for r in results], report


def _by_slices(work: Callable[[Curves], Outcome], curves: Curves[Array], count: int) -> Outcome:
    rows, size = len(curves.y), -(-len(curves.y) // count)

    def chunk(first: Array | int) -> Curves:
        piece = partial(lax.dynamic_slice_in_dim, start_index=first, slice_size=size)
        return jax.tree.map(lambda array: array if len(array) == 1 else piece(array), curves)

    def step(number: Array, totals: Outcome) -> Outcome:
        first = jnp.minimum(number * size, rows - size)  # the last chunk overlaps
        results, report = work(chunk(first))
        place = partial(lax.dynamic_update_slice_in_dim, start_index=first, axis=0)
        return list(map(place, totals[0], results)), Report(*map(jnp.logical_or, totals[1], report))

    results, report = jax.tree.map(jnp.zeros_like, jax.eval_shape(work, chunk(0)))
    blank = [jnp.zeros((rows, r.shape[1]), r.dtype) for r in results]
    return lax.fori_loop(0, count, step, (blank, report))


def _by_copies(work: Callable[[Curves], Outcome], curves: Curves[Array], count: int) -> Outcome:
    """The derivative of a slice taken in a loop would be as large as the whole, at every step."""
    rows, size = len(curves.y), -(-len(curves.y) // count)
    index = np.minimum(np.arange(count * size), rows - 1).reshape(count, size)
    chunks = {i: leaf[index] for i, leaf in enumerate(jax.tree.leaves(curves)) if len(leaf) > 1}
    results, report = lax.map(jax.checkpoint(lambda own: work(_with_leaves(curves, own))), chunks)
    return [r.reshape(count * size, -1)[:rows] for r in results], Report(*map(jnp.any, report))
