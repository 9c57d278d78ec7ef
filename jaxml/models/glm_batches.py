"""Send each GLM of a batch to the solver that suits it, and say why any has no fit."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxml.arrays import Array, FitError, bucket, empty, namespace, require
from jaxml.models.data import STREAM_FROM, require_finite
from jaxml.models.glm_objective import Estimate, Examples, Model, Problem
from jaxml.models.glm_solvers import Solver, fit_carefully, fit_quickly
from jaxml.models.glm_streaming import fit_streaming
from jaxml.models.separation import find_separation, separates
from jaxml.status import MESSAGES, Status
from jaxml.threads import in_threads

# How many axes each field has in a single problem; any before those are batch axes.
AXES = Problem(Examples(X=2, y=1, weights=1, offset=1), l2=0, cost=0)
_NO_FIT = Status.COLLINEAR, Status.ONE_CLASS, Status.SEPARATED, Status.INVALID_DATA
_CHUNK = 2**17  # entries of X
_USUAL_STEPS = (
    10  # most fits that converge have by then, and most others show where they are heading
)


def flatten_batch(problem: Problem, batch: tuple[int, ...]) -> Problem:
    """Give the fields that vary over the batch one batch axis; shared fields keep none."""

    def flat(array: Array, axes: int) -> Array:
        own = array.shape[array.ndim - axes :]
        if array.ndim == axes:
            return array
        return namespace(array).broadcast_to(array, batch + own).reshape(math.prod(batch), *own)

    return jax.tree.map(flat, problem, AXES)


def _members(problem: Problem, index: Any) -> Problem:
    return jax.tree.map(
        lambda array, axes: array[index] if array.ndim > axes else array, problem, AXES
    )


def _over_members(fit: Callable[..., Any], problem: Problem, *each: Array) -> Any:
    axes = jax.tree.map(lambda array, axes: 0 if array.ndim > axes else None, problem, AXES)
    if not jax.tree.leaves(axes):
        return fit(problem, *each)
    return jax.vmap(fit, (axes, *[0] * len(each)))(problem, *each)


@partial(jax.jit, static_argnums=(0, 1))
def _quickly(model: Model, solver: Solver, problem: Problem, max_steps: Array) -> Any:
    return _over_members(partial(fit_quickly, model, solver, max_steps=max_steps), problem)


@partial(jax.jit, static_argnums=0)
def _separated(model: Model, problem: Problem, heading: Array) -> Array:
    def proven(member: Problem, heading: Array) -> Array:
        return (member.l2 == 0) & separates(model, member.examples, heading)

    return _over_members(proven, problem, heading)


@partial(jax.jit, static_argnums=(0, 1))
def _one_quickly(model: Model, solver: Solver, problem: Problem) -> Array:
    """As one vector: for a small fit, fetching eight arrays would add much of its time."""
    return ravel_pytree(fit_quickly(model, solver, problem, solver.max_steps)[0])[0]


def _unpacked(vector: Array, p: int) -> Estimate:
    v = np.array(vector)
    counters = v[-3:].astype(np.int32)
    numbers = v[:p], v[p:-6].reshape(p, p), v[-6, ...], v[-5, ...], v[-4, ...]
    return Estimate(*numbers, counters[0, ...], counters[1, ...], counters[2, ...])


@partial(jax.jit, static_argnums=(0, 1))
def _carefully(
    model: Model, solver: Solver, problem: Problem, resolution: Array
) -> tuple[Estimate, Array, Array]:
    """The estimate, whether separation is still an open question, and any collinear columns."""

    def fit(member: Problem) -> tuple[Estimate, Array, Array]:
        estimate, last = fit_carefully(model, solver, member, resolution)
        # Minibatch convergence is measured in standard errors, which separation inflates.
        easy = (last.status == int(Status.CONVERGED)) & (last.number == 1)
        settled = (easy & (solver.method == "newton")) | jnp.isin(last.status, np.array(_NO_FIT))
        return estimate, ~settled & (member.l2 == 0), last.collinear

    return _over_members(fit, problem)


@partial(jax.jit, static_argnums=(0, 1))
def fit_on_device(model: Model, solver: Solver, problem: Problem, resolution: Array) -> Estimate:
    """With no way to run a linear program, curvature that stays lost counts as separation."""
    estimate, *_ = _carefully(model, solver, problem, resolution)
    flat = (estimate.status == int(Status.SINGULAR)) & np.isfinite(model.family.support).any()
    return _blanked(
        estimate._replace(status=jnp.where(flat, int(Status.SEPARATED), estimate.status)), jnp
    )


def _blanked(estimate: Estimate, xp: Any) -> Estimate:
    """NaN in place of a failed fit. One that only ran out of steps keeps its last iterate."""
    failed = estimate.status > int(Status.MAX_STEPS)

    def blank(array: Array) -> Array:
        return xp.where(
            failed.reshape(failed.shape + (1,) * (array.ndim - failed.ndim)), np.nan, array
        )

    return estimate.with_numbers(blank)


def _in_buckets(problem: Problem, solver: Solver, members: int = 0) -> Problem:
    """Pad with weightless copies of an example, and with copies of a member."""
    n = problem.examples.y.shape[-1]
    rows = n if solver.batch_size else bucket(n, 64 if members else 512)

    def grow(array: np.ndarray, axes: int, weights: bool) -> np.ndarray:
        if array.ndim > axes and len(array) < members:
            array = array[np.minimum(np.arange(members), len(array) - 1)]
        if axes == 0:
            return array
        lead = (slice(None),) * (array.ndim - axes)
        result = empty((*array.shape[: len(lead)], rows, *array.shape[len(lead) + 1 :]), float)
        result[(*lead, slice(n))] = array
        result[(*lead, slice(n, None))] = 0 if weights else array[(*lead, slice(1))]
        return result

    X, y, w, offset = problem.examples
    examples = Examples(
        grow(X, 2, False), grow(y, 1, False), grow(w, 1, True), grow(offset, 1, False)
    )
    return Problem(examples, grow(problem.l2, 0, False), grow(problem.cost, 0, False))


def fit_one(
    model: Model, solver: Solver, problem: Problem, resolution: float, names: tuple[str, ...]
) -> Estimate:
    """Fit host data, or raise the reason why not."""
    if solver.method == "newton":
        if problem.examples.X.size >= STREAM_FROM:
            estimate = Estimate(*map(np.array, fit_streaming(model, solver, problem)))
        else:
            estimate = _unpacked(
                _one_quickly(model, solver, _in_buckets(problem, solver)), len(names)
            )
        if estimate.status == Status.CONVERGED:
            return estimate
    require_finite("X", problem.examples.X)
    largest = abs(problem.examples.X).max(0).astype(float)
    in_range = (largest == 0) | ((largest > 1e-140) & (largest < 1e140))
    require(
        in_range, "the largest value in column ", largest, "its square is out of range; rescale X"
    )
    estimate, unsure, collinear = jax.tree.map(
        np.array, _carefully(model, solver, _in_buckets(problem, solver), resolution)
    )
    if estimate.status == Status.COLLINEAR:
        raise FitError(_collinear_message(np.array(names)[collinear], estimate.size, len(names)))
    if estimate.status == Status.ONE_CLASS:
        raise FitError(
            "y holds one class only (every value is at the same end of its range), so the intercept"
            " is infinite; add examples with other outcomes"
        )
    if (unsure or estimate.status == Status.SEPARATED) and (
        found := find_separation(model, problem.examples)
    ):
        columns = ", ".join(np.array(names[int(model.intercept) :])[found.columns])
        kind, share = ("complete", "all") if found.complete else ("quasi-complete", "some")
        raise FitError(
            f"{kind} separation: {share} outcomes are predicted with certainty by {columns}, so the"
            " coefficients are infinite; set l2 > 0, or drop or merge those columns"
        )
    if estimate.status > Status.MAX_STEPS:
        remedy = (
            "check the data's scale and the offset"
            if solver.method == "newton"
            else "lower the learning rate"
        )
        raise FitError(f"the fit failed: {MESSAGES[Status(estimate.status)]}; {remedy}")
    return estimate


def _collinear_message(columns: np.ndarray, count: int, size: int) -> str:
    if count < size:
        cause = f"there are {count} examples for {size} coefficients, so the columns are collinear"
    elif len(columns) == 1:
        cause = f"column {columns[0]} is all zero or constant, and so collinear"
    else:
        cause = f"columns {', '.join(columns)} are collinear"
    return f"{cause}: the fit is not unique; drop a column, or set l2 > 0"


def fit_many(
    model: Model, solver: Solver, problem: Problem, resolution: float, count: int
) -> Estimate:
    """Fit a batch of host data; a member with no fit is NaN."""
    n, p = problem.examples.X.shape[-2:]
    size = min(bucket(count, 64), 2 ** max((_CHUNK // (n * (p + 1))).bit_length() - 1, 0))

    def in_chunks(fit: Callable[[Problem], Any], members: np.ndarray) -> Any:
        def work(index: np.ndarray) -> Any:
            results = fit(_in_buckets(_members(problem, index), solver, size))
            return jax.tree.map(lambda array: np.asarray(array)[: len(index)], results)

        parts = in_threads(work, np.split(members, range(size, len(members), size)))
        return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)

    def quick(max_steps: int, chunk: Problem) -> tuple[Estimate, np.ndarray]:
        estimate, heading = _quickly(model, solver, chunk, min(max_steps, solver.max_steps))
        status = np.array(estimate.status)
        unsettled = ~np.isin(status, (Status.CONVERGED, *_NO_FIT))
        # Only a fit that has left its start is known not to be collinear.
        if (moved := unsettled & (np.asarray(estimate.steps) > 0)).any():
            proven = moved & np.asarray(_separated(model, chunk, heading))
            status[proven], unsettled[proven] = Status.SEPARATED, False
        return estimate._replace(status=status), unsettled

    def careful(chunk: Problem) -> tuple[Estimate, Array]:
        return _carefully(model, solver, chunk, resolution)[:2]

    def refit(fit: Callable[[Problem], Any], chosen: np.ndarray) -> None:
        if len(members := np.flatnonzero(chosen)):
            new, unsettled[members] = in_chunks(fit, members)
            for field, values in zip(estimate, new, strict=True):
                field[members] = values

    # A chunk takes as many steps as its slowest member, so the slow ones are gathered and redone.
    if solver.method == "newton":
        estimate, unsettled = in_chunks(partial(quick, _USUAL_STEPS), np.arange(count))
        refit(partial(quick, solver.max_steps), estimate.status == Status.MAX_STEPS)
        refit(careful, unsettled)
    else:
        estimate, unsettled = in_chunks(careful, np.arange(count))
    for index in np.flatnonzero(unsettled):
        if find_separation(model, _members(problem, index).examples):
            estimate.status[index] = Status.SEPARATED
    return _blanked(estimate, np)
