"""Newton's method on a vector of parameters: θ ← θ - t H⁻¹g, with t = 1 wherever that descends.

The caller evaluates the loss and its derivatives at `state.trial` and hands them to `advance`, so
one method serves `minimize`, whose loop is compiled, and fits that stream their data.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxml import linalg
from jaxml.arrays import Array, matmul
from jaxml.status import Status, first_status


class Derivatives(NamedTuple):
    value: Array
    grad: Array
    hessian: Array


class Rule(NamedTuple):
    """When to stop. Each test compares like with like, so none depends on units."""

    max_steps: Array
    tol: Array  # on each parameter's step, relative to that parameter
    shared_tol: Array  # or relative to all the parameters, measured by their curvature
    # For convex losses: give up when the curvature in some direction falls to this share of its
    # peak. None: carry on, with a safeguarded step.
    flatness: Array = None


class State(NamedTuple):
    params: Array
    here: Derivatives
    step: Array  # the whole Newton step from here
    length: Array  # the share of it to try next
    start: Array
    start_value: Array
    peak: Array  # the largest curvature that each parameter has had
    plain: Array  # whether the step needed no safeguard
    drifting: Array  # for how many steps the parameters have moved to no effect
    steps: Array
    status: Array

    @property
    def trial(self) -> Array:
        return self.params + self.length * self.step

    @property
    def running(self) -> Array:
        return self.status == int(Status.RUNNING)


def begin(start: Array) -> State:
    """A state whose first trial is `start`."""
    zeros, zero = jnp.zeros_like(start), jnp.zeros((), start.dtype)
    unknown = Derivatives(zero + jnp.inf, zeros, jnp.diag(zeros))
    counters = jnp.int32(0), jnp.int32(-1), jnp.int32(Status.RUNNING)
    return State(start, unknown, zeros, zero + 1, start, zero, zeros, jnp.bool_(True), *counters)


def descends(state: State, value: Array) -> Array:
    """Armijo's test of the trial point, with room for rounding in the loss."""
    here = state.here
    rounding = jnp.finfo(value.dtype).eps ** 0.75 * abs(here.value)
    return value <= here.value + 1e-4 * state.length * _dot(here.grad, state.step) + rounding


def shorten(state: State) -> State:
    return state._replace(length=state.length * jnp.where(state.length > 1e-3, 0.5, 0.1))


def advance(state: State, trial: Derivatives, rule: Rule) -> State:
    """Move to the trial point and take a new direction, or else try a shorter step."""
    finite = jnp.isfinite(trial.value + trial.grad.sum() + trial.hessian.sum())
    moves = (state.steps < 0) | jnp.any(state.trial != state.params)
    stuck = first_status(
        (state.steps < 0, Status.NOT_FINITE),
        (moves, Status.RUNNING),
        (state.plain & _is_slight(state, rule), Status.CONVERGED),  # rounding hides the descent
        otherwise=Status.STALLED,
    )
    return lax.cond(
        finite & moves & descends(state, trial.value),
        lambda: _move(state, trial, rule),
        lambda: shorten(state)._replace(status=stuck),
    )


def _move(old: State, here: Derivatives, rule: Rule) -> State:
    params, limits = old.trial, jnp.finfo(old.params.dtype)
    curvature = abs(jnp.diag(here.hessian))
    peak = jnp.maximum(old.peak, curvature)
    if rule.flatness is None:
        step, plain = newton_step(here, curvature, 100 * limits.eps)
        step, trusted = lax.cond(
            plain, lambda: (step, plain), lambda: _safeguarded_step(params, here)
        )
    else:
        step, plain = newton_step(here, peak, rule.flatness)
        trusted = plain
    start_value = jnp.where(old.steps < 0, here.value, old.start_value)
    new = old._replace(
        params=params,
        here=here,
        step=step,
        length=jnp.ones_like(old.length),
        start_value=start_value,
        peak=peak,
        plain=plain,
        steps=old.steps + 1,
    )

    rounding = 100 * limits.eps * jnp.sqrt(abs(here.value))
    shared = rule.shared_tol * _norm(curvature, params) + rounding
    own = rule.tol * (abs(params) + 1e-4 * abs(params - old.start))
    small = jnp.all((abs(step) <= own) | ((jnp.sqrt(peak) * abs(step) <= shared) & (peak > 0)))
    gain = -_dot(here.grad, step)
    steady = (old.steps >= 0) & (_norm(peak, step) >= 0.9 * _norm(peak, old.step))
    only_noise = steady & (gain <= 8 * limits.eps * abs(here.value)) & _is_slight(new, rule)
    negligible = limits.eps**0.6 * jnp.minimum(abs(here.value), start_value - here.value)
    idle = steady & (gain <= negligible + limits.tiny**0.5)
    # Slow progress along a valley is no drift, unless it leads outwards or is dying away.
    growing = jnp.sum(params**2) > jnp.maximum(jnp.sum(old.params**2), jnp.sum(old.start**2))
    fading = gain <= -0.7 * _dot(old.here.grad, old.step) + limits.tiny**0.5
    drifting = jnp.where(idle & (growing | fading) & (rule.flatness is None), old.drifting + 1, 0)

    converged = trusted & (small | only_noise)
    status = first_status(
        (converged, Status.CONVERGED),
        (~plain & (rule.flatness is not None), Status.SINGULAR),
        ((drifting >= 3) & growing, Status.DIVERGED),
        (drifting >= 3, Status.STALLED),
        (new.steps >= rule.max_steps, Status.MAX_STEPS),
        otherwise=Status.RUNNING,
    )
    return new._replace(
        params=jnp.where(converged, params + step, params), drifting=drifting, status=status
    )


def newton_step(here: Derivatives, curvature: Array, flatness: Array) -> tuple[Array, Array]:
    """-H⁻¹g by Cholesky's method, and whether H is safely positive definite."""
    scale = jnp.sqrt(curvature)
    step, pivots = linalg.solve_positive(here.hessian / jnp.outer(scale, scale), -here.grad / scale)
    return step / scale, jnp.all((pivots > flatness) & jnp.isfinite(step / scale))


def _safeguarded_step(params: Array, here: Derivatives) -> tuple[Array, Array]:
    """Newton's step with each eigenvalue made safely positive, and whether a small one would
    show a minimum."""
    limits, curvature = jnp.finfo(params.dtype), abs(jnp.diag(here.hessian))
    scale = jnp.sqrt(jnp.where(curvature > limits.tiny**0.5, curvature, 1))
    eigenvalues, axes = linalg.eigh(here.hessian / jnp.outer(scale, scale))
    floor = 8 * limits.eps**0.5 * abs(eigenvalues).max()
    slopes = matmul(here.grad / scale, axes)
    moves = -slopes / jnp.maximum(abs(eigenvalues), floor)

    # At a saddle the slope is no guide: leave along the axis that curves down.
    saddle = eigenvalues[0] < -floor
    reach = jnp.maximum(_norm(scale**2, params), jnp.sqrt(abs(here.value)))
    nudge = jnp.copysign(1e-3 * jnp.where(reach > 0, reach, 1), moves[0])
    moves = moves.at[0].set(jnp.where(saddle & (abs(moves[0]) < abs(nudge)), nudge, moves[0]))
    step = matmul(axes, moves) / scale

    # With no curvature at all, go downhill and let the line search find the length.
    curved = (floor > limits.tiny**0.5) & jnp.isfinite(step).all()
    slope = jnp.linalg.norm(here.grad)
    distance = jnp.maximum(abs(here.value) / slope, jnp.linalg.norm(params))
    downhill = jnp.where(slope > 0, -here.grad / slope * jnp.where(distance > 0, distance, 1), 0)
    return jnp.where(curved, step, downhill), jnp.where(curved, ~saddle, slope == 0)


def _is_slight(state: State, rule: Rule) -> Array:
    return _norm(state.peak, state.step) <= jnp.sqrt(rule.tol) * _norm(state.peak, state.params)


def _dot(u: Array, v: Array) -> Array:
    return jnp.sum(u * v)


def _norm(curvature: Array, vector: Array) -> Array:
    return jnp.sqrt(_dot(curvature, vector**2))
