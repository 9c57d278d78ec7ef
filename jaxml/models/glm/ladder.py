"""One ladder for every GLM on the host, in which a single fit is a batch of one.

Each rung takes the members that the one before left unsettled:

1. Newton's method on centred columns, and a check of whether its heading proves separation.
2. Newton's method on columns whitened by QR, which also finds collinearity.
3. A linear program, which decides whether what is left is separated.

Traced fits, and those on an accelerator, have the second rung alone.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxml._core.arrays import AnyArray, namespace
from jaxml._core.compiling import IN_SEQUENCE, program
from jaxml._core.padding import bucket, padded
from jaxml._core.threads import in_threads
from jaxml.models.glm import streaming
from jaxml.models.glm.objective import Examples, Model, Problem
from jaxml.models.glm.separation import find_separation, separates
from jaxml.models.glm.solvers import Solver, fit_carefully, fit_quickly
from jaxml.models.glm.table import Table
from jaxml.status import NO_FIT, Status

_CHUNK = 2**17  # entries of X
_USUAL_STEPS = 10  # most fits that converge have by then; most others show where they are heading


def _own_axes(problem: Problem) -> Problem:
    """How many axes each field has in a single problem; any before those are batch axes."""
    clusters = None if problem.examples.clusters is None else 1
    return Problem[Any](Examples[Any](2, 1, 1, 1, clusters), l2=0, cost=0, dispersion=0)


def _flattened(problem: Problem, batch: tuple[int, ...]) -> Problem:
    """Give the fields that vary over the batch one batch axis; shared fields keep none."""

    def flat(array: AnyArray, axes: int) -> AnyArray:
        own = array.shape[array.ndim - axes :]
        if array.ndim == axes:
            return array
        return namespace(array).broadcast_to(array, batch + own).reshape(math.prod(batch), *own)

    return jax.tree.map(flat, problem, _own_axes(problem))


def _members(problem: Problem, index: Any) -> Problem:
    return jax.tree.map(
        lambda a, axes: a[index] if a.ndim > axes else a, problem, _own_axes(problem)
    )


def _over_members(fit: Callable[..., Any], problem: Problem, *each: jax.Array) -> Any:
    """With a leading axis on every result, even for one member."""
    axes = jax.tree.map(lambda a, axes: 0 if a.ndim > axes else None, problem, _own_axes(problem))
    if not jax.tree.leaves(axes):
        return jax.tree.map(lambda a: a[None], fit(problem, *(array[0] for array in each)))
    return jax.vmap(fit, (axes, *[0] * len(each)))(problem, *each)


def _has_no_fit(status: jax.Array) -> jax.Array:
    return jnp.isin(status, np.array(NO_FIT))


@program("model", "solver", options=IN_SEQUENCE)
def _quickly(model: Model, solver: Solver, problem: Problem, max_steps: jax.Array) -> jax.Array:
    def fit(member: Problem) -> jax.Array:
        estimate, heading = fit_quickly(model, solver, member, max_steps)
        settled = (estimate.status == int(Status.CONVERGED)) | _has_no_fit(estimate.status)
        return Table.row(estimate, ~settled, heading)

    return _over_members(fit, problem)


@program("model")
def _separated(model: Model, problem: Problem, heading: jax.Array) -> jax.Array:
    def proven(member: Problem, heading: jax.Array) -> jax.Array:
        return (member.l2 == 0) & separates(model, member.examples, heading)

    return _over_members(proven, problem, heading)


@program("model", "solver", "last_rung")
def _carefully(
    model: Model, solver: Solver, last_rung: bool, problem: Problem, resolution: jax.Array
) -> jax.Array:
    """With no linear program to follow, curvature that stays lost counts as separation."""

    def fit(member: Problem) -> jax.Array:
        estimate, last = fit_carefully(model, solver, member, resolution)
        if last_rung and np.isfinite(model.likelihood.distribution.support).any():
            flat = last.status == int(Status.SINGULAR)
            estimate = estimate._replace(status=jnp.where(flat, int(Status.SEPARATED), last.status))
        # Minibatch convergence is measured in standard errors, which separation inflates.
        easy = (last.status == int(Status.CONVERGED)) & (last.number == 1)
        settled = (easy & (solver.method == "newton")) | _has_no_fit(last.status)
        return Table.row(estimate, ~settled & (member.l2 == 0), last.collinear)

    return _over_members(fit, problem)


def fit_in_place(
    model: Model,
    solver: Solver,
    problem: Problem,
    resolution: float,
    batch: tuple[int, ...],
    dtype: np.dtype,
) -> Table[jax.Array]:
    """Fit traced data, or data on an accelerator."""
    cast = jax.tree.map(lambda array: array.astype(dtype), problem)
    cast = cast._replace(examples=cast.examples._replace(clusters=problem.examples.clusters))
    size = problem.examples.X.shape[-1] + model.intercept
    return Table(_carefully(model, solver, True, _flattened(cast, batch), resolution), size)


def _in_buckets(problem: Problem, solver: Solver, count: int) -> Problem:
    """Pad with weightless examples, and with members that have no others."""
    X, y, weights, offset, clusters = problem.examples
    n = y.shape[-1]
    if solver.batch_size:  # stochastic steps would draw the padding too
        rows = n
    elif count == 1:
        rows = bucket(n, 512)
    else:  # a batch pays for its padding in every member
        step = max(2 ** n.bit_length() // 16, 8)
        rows = math.ceil(n / step) * step

    def grow(
        array: AnyArray, own: tuple[int, ...], fill: float = 0, dtype: type = float
    ) -> AnyArray:
        return padded(array, (count,) * (array.ndim - len(own)) + own, fill, dtype)

    examples = Examples(
        grow(X, (rows, X.shape[-1])),
        grow(y, (rows,), y.item(0)),  # zero is not a valid outcome in every family
        grow(weights, (rows,)),
        grow(offset, (rows,)),
        None if clusters is None else grow(clusters, (rows,), dtype=int),
    )
    return Problem(examples, *(grow(array, ()) if array.ndim else array for array in problem[1:]))


def climb(
    model: Model, solver: Solver, problem: Problem, resolution: float, batch: tuple[int, ...]
) -> Table[np.ndarray]:
    """Fit host data."""
    problem = Problem(problem.examples, *(array.astype(float) for array in problem[1:]))
    problem, count = _flattened(problem, batch) if batch else problem, math.prod(batch)
    n, p = problem.examples.X.shape[-2:]
    chunk = min(bucket(count, 64), 2 ** max((_CHUNK // (n * (p + 1))).bit_length() - 1, 0))
    size = p + model.intercept

    def run(fit: Callable[[Problem], AnyArray], chosen: np.ndarray) -> np.ndarray:
        def work(index: np.ndarray) -> np.ndarray:
            some = problem if len(index) == count else _members(problem, index)
            return np.asarray(fit(_in_buckets(some, solver, chunk)))[: len(index)]

        parts = [chosen[start : start + chunk] for start in range(0, len(chosen), chunk)]
        return np.concatenate(in_threads(work, parts, brief=n * p < _CHUNK))

    def quick(max_steps: int, some: Problem) -> np.ndarray:
        table = Table(np.array(_quickly(model, solver, some, max_steps)), size)
        # Only a fit that has left its start is known not to be collinear.
        if table.unsettled.any() and (moved := (table.unsettled > 0) & (table.steps > 0)).any():
            table.mark_separated(moved & np.asarray(_separated(model, some, table.note)))
        return table.rows

    def careful(some: Problem) -> AnyArray:
        return _carefully(model, solver, False, some, resolution)

    def refit(fit: Callable[[Problem], AnyArray], chosen: np.ndarray) -> None:
        if chosen.any():
            table.rows[chosen] = run(fit, np.flatnonzero(chosen))

    if solver.method != "newton":
        table = Table(run(careful, np.arange(count)), size)
    elif count == 1 and streaming.suits(model, problem):
        estimate = streaming.fit(model, solver, problem)
        unsettled = np.isin(estimate.status, [Status.CONVERGED, Status.BOUNDARY], invert=True)
        table = Table(Table.row(estimate, unsettled, np.zeros(size))[None], size)
    else:
        # A chunk takes as many steps as its slowest member, so slow ones are redone together.
        steps = solver.max_steps if chunk == 1 else min(_USUAL_STEPS, solver.max_steps)
        table = Table(run(partial(quick, steps), np.arange(count)), size)
        if steps < solver.max_steps:
            refit(partial(quick, solver.max_steps), table.status == Status.MAX_STEPS)
    if not table.unsettled.any():
        return table
    if solver.method == "newton":
        refit(careful, table.unsettled > 0)
    for index in np.flatnonzero(table.unsettled):
        if find_separation(model, _members(problem, index).examples):
            table.mark_separated(int(index))
    return table
