"""Newton's method on a vector of parameters: θ ← θ - t H⁻¹g, with t = 1 wherever that descends.

The caller evaluates the loss and its derivatives at `state.trial` and hands them to `advance`, so
one method serves `minimize`, whose loop is compiled, and fits that stream their data.
`stopping.py` says when it is done.
"""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml._core import linalg
from jaxml._core.arrays import A, matmul
from jaxml._core.compiling import compiled
from jaxml.optimize import stopping
from jaxml.optimize.stopping import Rule
from jaxml.status import Status, first_status

_ARMIJO = 1e-4  # the share of its promised gain that a step must deliver
_LOSS_ROUNDING = 0.75  # eps to this power allows for a sum of millions of terms
_HALVINGS = 1e-3  # a step that fails at this share of its length is far off, so cut it faster
_FLAT = 100  # rounding errors; a pivot with fewer shows no curvature
_NUDGE = 1e-3  # off a saddle, as a share of the parameters' size


class Derivatives(NamedTuple, Generic[A]):
    value: A
    grad: A
    hessian: A

    @staticmethod
    def of(loss: Callable[[Array], Array], params: Array) -> "Derivatives[Array]":
        value, grad = jax.value_and_grad(loss)(params)
        return Derivatives(value, grad, jax.hessian(loss)(params))


class State(NamedTuple):
    params: Array
    here: Derivatives[Array]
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
    rounding = jnp.finfo(value.dtype).eps ** _LOSS_ROUNDING * abs(here.value)
    return value <= here.value - _ARMIJO * state.length * stopping.gain(state) + rounding


def shorten(state: State) -> State:
    return state._replace(length=state.length * jnp.where(state.length > _HALVINGS, 0.5, 0.1))


def advance(state: State, trial: Derivatives[Array], rule: Rule) -> State:
    """Move to the trial point and take a new direction, or else try a shorter step."""
    finite = jnp.isfinite(trial.value + trial.grad.sum() + trial.hessian.sum())
    moves = (state.steps < 0) | jnp.any(state.trial != state.params)
    lost_in_rounding = state.plain & stopping.is_slight(state, rule)
    stuck = first_status(
        (state.steps < 0, Status.NOT_FINITE),
        (moves, Status.RUNNING),
        (lost_in_rounding, Status.CONVERGED),
        otherwise=Status.STALLED,
    )
    return lax.cond(
        finite & moves & descends(state, trial.value),
        lambda: _move(state, trial, rule),
        lambda: shorten(state)._replace(status=stuck),
    )


_compiled_begin = compiled(begin)
_compiled_advance = compiled(advance)


def solve(evaluate: Callable[[Array], Derivatives[Array]], start: Array, rule: Rule) -> State:
    """Advance until done."""
    return lax.while_loop(
        lambda s: s.running, lambda s: advance(s, evaluate(s.trial), rule), begin(start)
    )


def solve_on_host(
    evaluate: Callable[[np.ndarray], Derivatives[np.ndarray]], start: np.ndarray, rule: Rule
) -> Any:
    """For a loss that cannot be traced, as one that streams. The `State` holds NumPy's arrays."""
    state = jax.tree.map(np.asarray, _compiled_begin(start))
    while state.running:
        state = jax.tree.map(np.asarray, _compiled_advance(state, evaluate(state.trial), rule))
    return state


def _move(old: State, here: Derivatives[Array], rule: Rule) -> State:
    params, limits = old.trial, jnp.finfo(old.params.dtype)
    curvature = abs(jnp.diag(here.hessian))
    peak = jnp.maximum(old.peak, curvature)
    if rule.flatness is None:
        step, plain = newton_step(here, curvature, _FLAT * limits.eps)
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
    return stopping.judged(old, new, trusted, rule)


def newton_step(
    here: Derivatives[Array], curvature: Array, flatness: Array | float
) -> tuple[Array, Array]:
    """The step to the minimum of L + g·s + ½ sᵀHs, and whether H is safely positive definite.

    That is s = -H⁻¹g. Cholesky's method finds it on H scaled to a unit diagonal, so that each pivot
    is the share of a parameter's curvature that the ones before it leave.
    """
    scale = jnp.sqrt(curvature)
    step, pivots = linalg.solve_positive(here.hessian / jnp.outer(scale, scale), -here.grad / scale)
    return step / scale, jnp.all((pivots > flatness) & jnp.isfinite(step / scale))


def _safeguarded_step(params: Array, here: Derivatives[Array]) -> tuple[Array, Array]:
    """Newton's step with each eigenvalue made safely positive, and whether a small one would
    show a minimum."""
    limits, curvature = jnp.finfo(params.dtype), abs(jnp.diag(here.hessian))
    scale = jnp.sqrt(jnp.where(curvature > limits.tiny**0.5, curvature, 1))
    eigenvalues, axes = linalg.eigh(here.hessian / jnp.outer(scale, scale))
    floor = 8 * limits.eps**0.5 * abs(eigenvalues).max()  # so a step keeps half its digits
    slopes = matmul(here.grad / scale, axes)
    moves = -slopes / jnp.maximum(abs(eigenvalues), floor)

    # At a saddle the slope is no guide: leave along the axis that curves down.
    saddle = eigenvalues[0] < -floor
    reach = jnp.maximum(stopping.norm(scale**2, params), jnp.sqrt(abs(here.value)))
    nudge = jnp.copysign(_NUDGE * jnp.where(reach > 0, reach, 1), moves[0])
    moves = moves.at[0].set(jnp.where(saddle & (abs(moves[0]) < abs(nudge)), nudge, moves[0]))
    step = matmul(axes, moves) / scale

    # With no curvature at all, go downhill and let the line search find the length.
    curved = (floor > limits.tiny**0.5) & jnp.isfinite(step).all()
    slope = jnp.linalg.norm(here.grad)
    distance = jnp.maximum(abs(here.value) / slope, jnp.linalg.norm(params))
    downhill = jnp.where(slope > 0, -here.grad / slope * jnp.where(distance > 0, distance, 1), 0)
    return jnp.where(curved, step, downhill), jnp.where(curved, ~saddle, slope == 0)
