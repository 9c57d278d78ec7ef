"""The compiled loop of `minimize`, for Newton's method and for optax's solvers."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxml._core import linalg
from jaxml._core.compiling import program
from jaxml._core.status import Status, first_status
from jaxml.optimize import first_order, newton, saddles, stopping
from jaxml.optimize.implicit import differentiable_minimum
from jaxml.optimize.leaves import Skeleton
from jaxml.optimize.state import Derivatives, IfIndefinite, Rule, State


class BoundLoss(NamedTuple):
    """The user's loss as a function of the free leaves. Equal ones share a compiled loop."""

    function: Callable[..., Any]
    skeleton: Skeleton
    has_aux: bool

    def with_aux(self, free: Any, held: Any, args: Any) -> tuple[Array, Any]:
        """Return the loss's value, and whatever else it returns."""
        result = self.function(self.skeleton.filled(free, held), *args)
        if self.has_aux != isinstance(result, tuple) or (self.has_aux and len(result) != 2):
            raise ValueError("the loss must return one number or, with has_aux, a pair")
        return result if self.has_aux else (result, None)


class LoopKey(NamedTuple):
    """All that the compiled loop depends on, beside the shapes of its arrays."""

    loss: BoundLoss
    version: Hashable  # of whatever the loss reads beside its arguments
    solver: Any
    kept_iterates: int
    # A plain loop leaves out what few losses need, and compiles in a third of the time. It cannot
    # be differentiated, and ends with SINGULAR or SADDLE wherever the whole loop might do more.
    is_plain: bool


class Descent(NamedTuple):
    """Where the loop ended. `params` and `history` are lists of the free leaves."""

    params: Any
    value: Array
    steps: Array
    status: Array
    history: Any
    aux: Any


@program("task")
def descend(task: LoopKey, start: Any, args: Any, max_steps: Array, tol: float | None) -> Descent:
    """Minimise from the free leaves `start`. `args` holds the held leaves and the loss's data."""
    point, unravel = ravel_pytree(start)

    def loss(point: Array) -> Array:
        value, _ = task.loss.with_aux(unravel(point), *args)
        if jnp.shape(value) != ():
            raise ValueError(f"the loss must return one number, not shape {jnp.shape(value)}")
        return jnp.asarray(value, point.dtype)

    def as_tree(point: Array) -> Any:
        return task.loss.skeleton.bare(unravel(point))

    first: Any
    step: Callable[[Any], Any]
    if task.solver == "newton":
        first = newton.begin(point)
        step = _newton_stepper(loss, point, max_steps, tol, task.is_plain)
    else:
        first = first_order.begin(point, task.solver.init(as_tree(point)))
        step = _optax_stepper(loss, point, max_steps, tol, task.solver, as_tree)
    last, iterates = lax.stop_gradient(_iterate(step, first, task.kept_iterates))

    converged = last.status == int(Status.CONVERGED)
    is_saddle = converged & saddles.may_be_saddle(loss, last.params, last.step, last.is_definite)
    if not task.is_plain:
        ending = lax.stop_gradient(point), last.params, last.step
        is_saddle = lax.cond(is_saddle, lambda: saddles.is_saddle(loss, *ending), lambda: False)
    status = first_status((is_saddle, Status.SADDLE), otherwise=last.status)
    params = last.params
    if not task.is_plain:
        params = differentiable_minimum(jax.grad(loss), params, converged & ~is_saddle)
    value, aux = task.loss.with_aux(unravel(params), *args)
    return Descent(
        params=unravel(params),
        value=jnp.asarray(value, point.dtype),
        steps=jnp.maximum(last.steps, 0),
        status=status,
        history=None if iterates is None else jax.vmap(unravel)(iterates),
        aux=aux,
    )


def _iterate(step: Callable[[Any], Any], first: Any, rows: int) -> tuple[Any, Array | None]:
    """Step until the solver stops. Return its last state, and the iterates if there are `rows`."""

    def is_running(carry: tuple[Any, Any]) -> Array:
        state, _ = carry
        return state.status == int(Status.RUNNING)

    def step_and_record(carry: tuple[Any, Any]) -> tuple[Any, Any]:
        state, iterates = carry
        state = step(state)
        if rows:
            iterates = iterates.at[jnp.maximum(state.steps, 0)].set(state.params)
        return state, iterates

    iterates = None
    if rows:
        iterates = jnp.full((rows, len(first.params)), jnp.nan, first.params.dtype)
        iterates = iterates.at[0].set(first.params)
    return lax.while_loop(is_running, step_and_record, (first, iterates))


def _newton_stepper(
    loss: Callable[[Array], Array],
    start: Array,
    max_steps: Array,
    tol: float | None,
    is_plain: bool,
) -> Callable[[State], State]:
    """Return the function that takes one Newton step, with `jax.grad` and `jax.hessian`."""
    rounding = jnp.finfo(start.dtype).eps ** linalg.SINGULAR
    tol = stopping.default_tol(start.dtype) if tol is None else tol
    rule = Rule(max_steps, tol, shared_tol=rounding)
    if_indefinite = IfIndefinite.STOP if is_plain else IfIndefinite.MODIFY

    def is_too_long(state: State) -> Array:
        moves = jnp.any(state.trial != state.params) & (state.length > 0)
        return moves & ~newton.descends(state, loss(state.trial))

    def step(state: State) -> State:
        state = lax.while_loop(is_too_long, newton.backtrack, state)  # with no Hessians
        return newton.advance(state, Derivatives.of(loss, state.trial), rule, if_indefinite)

    return step


def _optax_stepper(
    loss: Callable[[Array], Array],
    start: Array,
    max_steps: Array,
    tol: float | None,
    solver: Any,
    as_tree: Callable[[Array], Any],
) -> Callable[[first_order.OptaxState], first_order.OptaxState]:
    """Return the function that takes one step of an optax solver.

    The solver sees the parameters in their own shapes, as some treat each leaf apart.
    """
    tol = first_order.default_tol(start.dtype) if tol is None else tol
    rule = Rule(max_steps, tol, shared_tol=tol)

    def as_vector(tree: Any) -> Array:
        vector, _ = ravel_pytree(tree)
        return vector

    def step(state: first_order.OptaxState) -> first_order.OptaxState:
        proposal = first_order.optax_step(
            solver, lambda tree: loss(as_vector(tree)), as_tree(state.params), state.solver_state
        )
        proposal = proposal._replace(params=as_vector(proposal.params))
        return first_order.advance(state, proposal, loss, start, rule)

    return step
