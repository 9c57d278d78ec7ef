"""Any optax transformation as a solver.

Small updates prove nothing: the learning rate may be small. They only prompt a check that the
Newton step from here is small too.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.sparse.linalg import cg
from jax.typing import DTypeLike

from jaxml._core.status import Status, first_status
from jaxml.optimize import kinks, newton, stopping
from jaxml.optimize.state import Derivatives, IfIndefinite, Rule

_DENSE_UP_TO = 256  # parameters; past that the Newton step comes from conjugate gradients
_CG_TOL = 1e-3  # only that step's length matters, so three digits are plenty
_CG_STEPS = 200
_SLOW = 10  # times the tolerance: an update so small prompts a check
_BOUNCES = 16  # steps' lengths: a solver that bounces about a kink stays this near to it


class OptaxState(NamedTuple):
    """An iterate, with what the checks so far have found."""

    params: Array
    solver_state: Any
    peak: Array  # as in Newton's state, over the checks so far
    was_definite: Array
    step: Array  # the Newton step at the last check
    is_definite: Array  # whether the Hessian there is known to be positive definite
    next_check: Array
    progress: kinks.Progress
    steps: Array
    status: Array


class Proposal(NamedTuple):
    """Where the solver would go next."""

    params: Any
    solver_state: Any
    value: Array  # the loss before the step


def optax_step(solver: Any, loss: Callable[[Any], Array], params: Any, state: Any) -> Proposal:
    """Ask the solver for its next step, given the gradient from `jax.grad`."""
    import optax

    try:  # a line search has already found both
        value, grad = optax.value_and_grad_from_state(loss)(params, state=state)
    except ValueError:
        value, grad = jax.value_and_grad(loss)(params)
    updates, new = optax.with_extra_args_support(solver).update(
        grad, state, params, value=value, grad=grad, value_fn=loss
    )
    new = jax.tree.map(lambda a, b: jnp.asarray(a, jnp.result_type(b)), new, state)
    return Proposal(optax.apply_updates(params, updates), new, value)


def begin(start: Array, solver_state: Any) -> OptaxState:
    """Return the state before the first step."""
    zeros = jnp.zeros_like(start)
    no = jnp.bool_(False)
    zero = jnp.int32(0)
    return OptaxState(
        params=start,
        solver_state=solver_state,
        peak=zeros,
        was_definite=no,
        step=zeros,
        is_definite=no,
        next_check=zero,
        progress=kinks.no_progress(start.dtype),
        steps=zero,
        status=jnp.int32(Status.RUNNING),
    )


def default_tol(dtype: DTypeLike) -> float:
    """Return more than Newton's √eps, as a line search cannot tell points so close apart."""
    return float(jnp.finfo(dtype).eps) ** 0.4


def _size(params: Array, start: Array) -> Array:
    return jnp.linalg.norm(params) + stopping.NEAR_ZERO * jnp.linalg.norm(params - start)


def advance(
    state: OptaxState,
    proposal: Proposal,
    loss: Callable[[Array], Array],
    start: Array,
    rule: Rule,
) -> OptaxState:
    """Take the solver's proposal, unless the present point turns out to be the minimum."""
    params, solver_state, value = proposal
    slow = ~(jnp.linalg.norm(params - state.params) > _SLOW * rule.tol * _size(state.params, start))
    last = state.steps >= rule.max_steps
    due = (state.steps == 0) | last | (slow & (state.steps >= state.next_check))

    def check() -> tuple[Array, OptaxState]:
        at_minimum, checked = _check(state, loss, start, rule)
        return at_minimum, checked._replace(next_check=state.steps + state.steps // 8 + 1)

    at_minimum, state = lax.cond(due, check, lambda: (jnp.bool_(False), state))
    progress, level = kinks.record(state.progress, value, state.steps, last, rule.tol)
    if _has_schedule(solver_state):  # a lower learning rate may be still to come
        level &= last
    reach = _BOUNCES * jnp.linalg.norm(params - state.params)
    reach += jnp.sqrt(rule.tol) * _size(state.params, start)
    stalled = lax.cond(
        level, lambda: kinks.is_near(loss, state.params, reach), lambda: jnp.bool_(False)
    )
    status = first_status(
        (~jnp.isfinite(value), Status.NOT_FINITE),
        (at_minimum, Status.CONVERGED),
        (~jnp.isfinite(params).all(), Status.NOT_FINITE),
        (stalled, Status.STALLED),
        (last, Status.MAX_STEPS),
        otherwise=Status.RUNNING,
    )
    running = status == int(Status.RUNNING)
    return state._replace(
        params=jnp.where(running, params, state.params),
        solver_state=solver_state,
        progress=progress,
        steps=state.steps + running,
        status=status,
    )


def _has_schedule(solver_state: Any) -> bool:
    import optax

    def is_schedule(node: Any) -> bool:
        kinds = optax.ScaleByScheduleState, optax.InjectStatefulHyperparamsState
        return isinstance(node, kinds)

    return any(map(is_schedule, jax.tree.leaves(solver_state, is_schedule)))


def _check(
    state: OptaxState, loss: Callable[[Array], Array], start: Array, rule: Rule
) -> tuple[Array, OptaxState]:
    """Say whether this is the minimum, and the loss has not merely gone flat towards infinity."""
    params = state.params
    eps = jnp.finfo(params.dtype).eps
    if len(params) > _DENSE_UP_TO:
        (value, grad), linear = jax.linearize(jax.value_and_grad(loss), params)
        step, _ = cg(lambda v: linear(v)[1], -grad, tol=_CG_TOL, maxiter=_CG_STEPS)
        path = params - start
        curved = (state.steps == 0) | (jnp.vdot(path, linear(path)[1]) > eps * abs(value))
        small = jnp.linalg.norm(step) <= rule.tol * _size(params, start)
        return curved & small, state._replace(step=step)
    here = Derivatives.of(loss, params)
    fresh = newton.begin(params)._replace(start=start, peak=state.peak)
    verdict = newton.advance(fresh, here, rule, IfIndefinite.MODIFY)
    curved = jnp.all(abs(jnp.diag(here.hessian)) >= eps**stopping.NEGLIGIBLE * state.peak)
    curved &= verdict.is_definite | ~state.was_definite
    state = state._replace(peak=verdict.peak, step=verdict.step, is_definite=verdict.is_definite)
    state = state._replace(was_definite=state.was_definite | verdict.is_definite)
    return curved & (verdict.status == int(Status.CONVERGED)), state
