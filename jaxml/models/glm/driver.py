"""Run the fits of a batch of GLMs, wherever the data are. A single fit is a batch of one.

On the host, each stage takes the members that the one before left unsettled, and is compiled only
when some member needs it:

1. `quick.py`, or `streaming.py` for one large fit: Newton's method on centred columns. Where that
   fails, `separation.separates` checks whether its direction proves separation.
2. `careful.py`: Newton's method on whitened columns, which also finds collinearity.
3. `separation.find_separation`: a linear program, which decides whether the rest are separated.

Traced fits, and those on an accelerator, have the second stage alone.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxml._core.arrays import AnyArray, namespace
from jaxml._core.batching import ChunkSize, default_devices, map_from_host
from jaxml._core.compiling import IN_SEQUENCE, Effort, compiling_with, program
from jaxml._core.padding import bucket, padded, round_up
from jaxml._core.status import Status, first_status
from jaxml.models.glm import streaming
from jaxml.models.glm.careful import fit_carefully
from jaxml.models.glm.estimate import Estimate, Finding, reported
from jaxml.models.glm.problem import Model, Problem, Solver
from jaxml.models.glm.quick import fit_quickly
from jaxml.models.glm.separation import find_separation, separates

_CHUNK = ChunkSize(cpu=2**17, accelerator=2**24)  # entries of [1, X]
_SMALL_JOB = 2**14  # entries; a CPU fits so few in milliseconds, even with no optimisation
_FEW_ROWS = 512  # a single fit with fewer is padded freely


def as_members(problem: Problem, batch: tuple[int, ...]) -> Problem:
    """Give the arrays that vary over the batch one batch axis. Those that all share have none."""
    count = math.prod(batch)

    def flatten(array: AnyArray, own_axes: int) -> AnyArray:
        own = array.shape[array.ndim - own_axes :]
        if math.prod(array.shape[: array.ndim - own_axes]) == 1:
            return array.reshape(own)
        return namespace(array).broadcast_to(array, batch + own).reshape(count, *own)

    return jax.tree.map(flatten, problem, problem.own_axes())


def _chosen(members: Problem, index: Any) -> Problem:
    """Return some members, or one."""

    def choose(array: Any, own_axes: int) -> Any:
        return array[index] if array.ndim > own_axes else array

    return jax.tree.map(choose, members, members.own_axes())


def _for_each(function: Callable[..., Any], members: Problem, *each: Array) -> Any:
    """Map a function of one member over them all. Every result has a leading axis, even for one."""

    def batch_axis(array: Array, own_axes: int) -> int | None:
        return 0 if array.ndim > own_axes else None

    axes = jax.tree.map(batch_axis, members, members.own_axes())
    if jax.tree.leaves(axes):
        return jax.vmap(function, (axes, *[0] * len(each)))(members, *each)
    result = function(members, *(array[0] for array in each))
    return jax.tree.map(lambda array: array[None], result)


@program("model", "solver", options=IN_SEQUENCE)
def _quickly(model: Model, solver: Solver, members: Problem, hurry: Array) -> Finding:
    return _for_each(partial(fit_quickly, model, solver, hurry=hurry), members)


@program("model")
def _separated(model: Model, members: Problem, all_ahead: Array) -> Array:
    def is_proven(member: Problem, ahead: Array) -> Array:
        return (member.l2 == 0) & separates(model, member, ahead)

    return _for_each(is_proven, members, all_ahead)


@program("model", "solver")
def _carefully(model: Model, solver: Solver, members: Problem, resolution: Array) -> Finding:
    return _for_each(partial(fit_carefully, model, solver, resolution=resolution), members)


@program("model", "solver", "batch", "dtype")
def fit_in_place(
    model: Model,
    solver: Solver,
    problem: Problem,
    resolution: Array,
    batch: tuple[int, ...],
    dtype: np.dtype,
) -> Estimate:
    """Fit traced data, or data on an accelerator, in one program.

    With no linear program to follow, curvature that stays lost counts as separation.
    """
    numbers = jax.tree.map(lambda array: array.astype(dtype), problem._replace(clusters=None))
    members = as_members(numbers._replace(clusters=problem.clusters), batch)
    found = _carefully(model, solver, members, resolution)
    if np.isfinite(model.likelihood.distribution.support).any():
        status = found.estimate.status
        is_flat = status == int(Status.SINGULAR)
        found = found.with_status(first_status((is_flat, Status.SEPARATED), otherwise=status))
    return reported(found.estimate, batch, dtype)


def fit_on_host(
    model: Model, solver: Solver, problem: Problem, resolution: float, batch: tuple[int, ...]
) -> Finding:
    """Fit NumPy's data in float64. The finding has one leading axis, for the members."""
    settings = {name: getattr(problem, name).astype(float) for name in ("l2", "cost", "dispersion")}
    members = as_members(problem._replace(**settings), batch)
    count = math.prod(batch)
    m, columns = problem.X.shape[-2:]
    entries = m * (columns + 1)
    on_cpu = default_devices()[0].platform == "cpu"
    size = min(bucket(count, 64), _CHUNK.rows(entries, on_cpu))
    # A batch pays for its padding in every member. Stochastic steps would draw the padding too.
    rows = m if solver.batch_size else round_up(m, _FEW_ROWS if count == 1 else 8)
    is_small = on_cpu and count * entries < _SMALL_JOB and solver.method == "newton"

    def run(stage: Callable[[Problem], Finding], chosen: np.ndarray) -> Finding:
        def work(index: np.ndarray) -> Finding:
            return stage(
                _padded(_chosen(members, index), rows, model.likelihood.distribution.stand_in)
            )

        with compiling_with(Effort.LEAST if is_small else Effort.MOST):
            return map_from_host(work, chosen, size, brief=entries < _CHUNK.cpu)

    def redo(stage: Callable[[Problem], Finding], marked: np.ndarray) -> None:
        if marked.any():
            better = run(stage, np.flatnonzero(marked))
            for old, new in zip(jax.tree.leaves(found), jax.tree.leaves(better), strict=True):
                old[marked] = new

    def careful(some: Problem) -> Finding:
        return _carefully(model, solver, some, resolution)

    quick = partial(_quick_stage, model, solver)
    if solver.method != "newton":
        found = run(careful, np.arange(count))
    elif count == 1 and streaming.suits(model, members):
        found = jax.tree.map(lambda a: np.array([a]), streaming.fit(model, solver, members))
    else:
        # A chunk takes as many steps as its slowest member, so slow ones are redone together.
        found = run(partial(quick, size > 1), np.arange(count))
        if size > 1:
            redo(partial(quick, False), found.estimate.status == Status.MAX_STEPS)
    if solver.method == "newton":
        redo(careful, ~found.is_settled)
    for member in np.flatnonzero(~found.is_settled):
        if find_separation(model, _chosen(members, member)):
            found.estimate.status[member] = Status.SEPARATED
    return found


def _quick_stage(model: Model, solver: Solver, hurry: bool, members: Problem) -> Finding:
    """Fit a chunk quickly, and settle those that were plainly running off to infinity."""
    found = jax.tree.map(np.asarray, _quickly(model, solver, members, hurry))
    # Only a fit that has left its start is known not to be collinear.
    suspects = ~found.is_settled & (found.estimate.steps > 0)
    if not suspects.any():
        return found
    proven = suspects & np.asarray(_separated(model, members, found.ahead))
    found = found.with_status(np.where(proven, np.int32(Status.SEPARATED), found.estimate.status))
    return found._replace(is_settled=found.is_settled | proven)


def _padded(members: Problem, rows: int, outcome: float) -> Problem:
    """Add examples of no weight, so that nearby sizes share a compiled program."""

    def pad(array: Any, fill: float = 0, dtype: type = float) -> Any:
        return padded(array, (*array.shape[:-1], rows), fill, dtype)

    X = members.X
    return members._replace(
        X=padded(X, (*X.shape[:-2], rows, X.shape[-1]), dtype=float),
        y=pad(members.y, fill=outcome),
        weights=pad(members.weights),
        offset=pad(members.offset),
        clusters=None if members.clusters is None else pad(members.clusters, dtype=int),
    )
