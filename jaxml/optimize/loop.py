"""`minimize`: one compiled loop for every solver."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxml import losses
from jaxml._core import linalg
from jaxml._core.arrays import AnyArray, is_traced, matmul
from jaxml._core.boundary import Boundary
from jaxml._core.checks import as_arguments, require_memory, whole_number
from jaxml._core.compiling import program
from jaxml._core.fingerprints import fingerprint
from jaxml._core.forks import require_runtime
from jaxml.optimize import first_order, newton, stopping
from jaxml.optimize.leaves import Skeleton, split
from jaxml.optimize.saddles import is_saddle
from jaxml.status import Outcome, Status, first_status

MAX_NEWTON_PARAMETERS = 10_000


class Transformation(Protocol):
    """As optax makes them."""

    @property
    def init(self) -> Callable[..., Any]: ...
    @property
    def update(self) -> Callable[..., Any]: ...


Method: TypeAlias = str | Transformation  # the one string is "newton"


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Minimum(Outcome[Any]):
    """Where `minimize` stopped. Look at `converged`, or `message`, before using `params`."""

    params: Any
    value: AnyArray
    steps: AnyArray
    status: AnyArray
    history: Any = None  # the iterates from the start on, along a new first axis of each leaf
    aux: Any = None  # with `has_aux`, what else the loss returns at `params`


def minimize(
    loss: Callable[..., AnyArray | tuple[AnyArray, Any]],
    start: Any,
    solver: Method = "newton",
    *,
    args: tuple[Any, ...] = (),
    max_steps: int | None = None,
    tol: float | None = None,
    history: bool = False,
    has_aux: bool = False,
) -> Minimum:
    """Minimise `loss(params, *args)`.

    The loop is compiled once for each loss, solver and shape, so pass data through `args` rather
    than in a new closure. The minimum is differentiable in `args`.

    Args:
        loss: A JAX function with a scalar value.
        start: Any pytree of parameters. Leaves that are not numbers stay as they are, and so
            does all of an Equinox module but its floating-point arrays.
        solver: "newton", or an optax transformation such as `optax.lbfgs()`.
        args: Arrays, or pytrees of them.
        max_steps: By default 200 for Newton's method and 10,000 for the others.
        tol: Converged means that the Newton step is under this share of the parameters.
        history: Keep the iterates. Under `jit` there are `max_steps + 1`, NaN past the last.
        has_aux: The loss returns a pair, of its value and any arrays to keep as `.aux`.

    Example:
        >>> best = minimize(lambda p, target: ((p - target) ** 2).sum(), [0, 0], args=([3, 4],))
        >>> bool(best.converged), best.params.round(6)
        (True, array([3., 4.]))
    """
    start, held, skeleton = split(start)
    args, bound = (held, as_arguments(args)), _Loss(loss, skeleton, has_aux)
    size = sum(leaf.size for leaf in jax.tree.leaves(start))
    max_steps = check_solver(solver, max_steps, tol)
    if size == 0:
        raise ValueError("start holds no parameters")
    if solver == "newton" and size > MAX_NEWTON_PARAMETERS:
        raise ValueError(
            f"start has {size:,} parameters, past Newton's limit of {MAX_NEWTON_PARAMETERS:,};"
            " use solver=optax.lbfgs()"
        )
    rows = max_steps + 1 if history else 0
    require_memory("the history", 8 * rows * size)
    require_runtime()
    boundary = Boundary(start, args)
    # The loss may close over traced values, so stay inside any trace that the caller is in.
    with jax.enable_x64((boundary.allows_float64 and not boundary.traced) or jax.enable_x64.value):
        version = _version(bound, start, args)
        result = _minimize(bound, solver, start, args, max_steps, tol, rows, version)
        result = boundary.result(result)
    iterates = result.history
    if history and not is_traced(result):
        iterates = [leaf[: int(result.steps) + 1] for leaf in iterates]
    iterates = skeleton.filled(iterates, held) if history else None
    return replace(result, params=skeleton.filled(result.params, held), history=iterates)


class _Loss(NamedTuple):
    """The user's loss as a function of the free leaves. Equal ones share a compiled loop."""

    function: Callable[..., Any]
    skeleton: Skeleton
    has_aux: bool

    def with_aux(self, free: Any, held: Any, args: Any) -> tuple[Array, Any]:
        result = self.function(self.skeleton.filled(free, held), *args)
        if self.has_aux != isinstance(result, tuple) or (self.has_aux and len(result) != 2):
            raise ValueError("the loss must return one number or, with has_aux, a pair")
        return result if self.has_aux else (result, None)


def _version(loss: _Loss, start: Any, args: Any) -> Hashable:
    """Changes with whatever `loss` reads beside its arguments, so that no stale loop is reused."""
    if any(loss.function is getattr(losses, name) for name in losses.__all__):
        return None

    def value_and_pullback(params: Any, args: Any) -> Any:
        value, pull_back, aux = jax.vjp(lambda p: loss.with_aux(p, *args), params, has_aux=True)
        return value, pull_back(value), aux

    return fingerprint(value_and_pullback, start, args)


def check_solver(solver: Any, max_steps: int | None, tol: float | None) -> int:
    """Check a solver and its options, and return how many steps it may take."""
    if solver != "newton" and not (hasattr(solver, "init") and hasattr(solver, "update")):
        raise ValueError(
            'solver must be "newton" or an optax transformation such as optax.adam(0.1); got'
            f" {solver!r}"
        )
    if tol is not None and not 0 <= tol < 1:
        raise ValueError(f"tol must be at least 0 and below 1; got {tol!r}")
    if max_steps is None:
        return 200 if solver == "newton" else 10_000
    return whole_number("max_steps", max_steps, 0, 2**31 - 2)


def _newton_steps(
    loss: Callable[[Array], Array], start: Array, max_steps: Array, tol: float | None
) -> tuple[newton.State, Callable[[newton.State], newton.State]]:
    """The first state, and how to get the next."""
    rounding = jnp.finfo(start.dtype).eps ** linalg.SINGULAR
    tol = stopping.default_tol(start.dtype) if tol is None else tol
    rule = newton.Rule(max_steps, tol, shared_tol=rounding)

    def is_too_long(state: newton.State) -> Array:
        moves = jnp.any(state.trial != state.params) & (state.length > 0)
        return moves & ~newton.descends(state, loss(state.trial))

    def step(state: newton.State) -> newton.State:
        state = lax.while_loop(is_too_long, newton.shorten, state)  # with no Hessians
        return newton.advance(state, newton.Derivatives.of(loss, state.trial), rule)

    return newton.begin(start), step


def _optax_steps(
    loss: Callable[[Array], Array],
    start: Array,
    max_steps: Array,
    tol: float | None,
    solver: Any,
    as_tree: Callable[[Array], Any],
) -> tuple[first_order.State, Callable[[first_order.State], first_order.State]]:
    """The solver sees the parameters in their own shapes, as some treat each leaf apart."""
    tol = first_order.default_tol(start.dtype) if tol is None else tol
    rule = newton.Rule(max_steps, tol, shared_tol=tol)

    def of_tree(tree: Any) -> Array:
        return loss(ravel_pytree(tree)[0])

    def step(state: first_order.State) -> first_order.State:
        tree = as_tree(state.params)
        tree, memory, value = first_order.optax_step(solver, of_tree, tree, state.solver_state)
        return first_order.advance(state, (ravel_pytree(tree)[0], memory, value), loss, start, rule)

    return first_order.begin(start, solver.init(as_tree(start))), step


@program("loss", "solver", "rows", "version")
def _minimize(
    loss: _Loss,
    solver: Any,
    start: Any,
    args: Any,
    max_steps: Array,
    tol: float | None,
    rows: int,
    version: Hashable,
) -> Minimum:
    point, unravel = ravel_pytree(start)

    def flat_loss(point: Array) -> Array:
        value = jnp.asarray(loss.with_aux(unravel(point), *args)[0])
        if value.shape != ():
            raise ValueError(f"the loss must return one number, not shape {value.shape}")
        return value.astype(point.dtype)

    def as_tree(point: Array) -> Any:
        return loss.skeleton.bare(unravel(point))

    state: Any
    step: Callable[[Any], Any]
    if solver == "newton":
        state, step = _newton_steps(flat_loss, point, max_steps, tol)
    else:
        state, step = _optax_steps(flat_loss, point, max_steps, tol, solver, as_tree)

    def running(carry: tuple[Any, Array]) -> Array:
        return carry[0].status == int(Status.RUNNING)

    def recorded(carry: tuple[Any, Array]) -> tuple[Any, Array]:
        state = step(carry[0])
        if not rows:
            return state, carry[1]
        return state, carry[1].at[jnp.maximum(state.steps, 0)].set(state.params)

    iterates = jnp.full((rows, len(point)), jnp.nan, point.dtype).at[:1].set(point)
    state, iterates = lax.stop_gradient(lax.while_loop(running, recorded, (state, iterates)))
    ending = lax.stop_gradient(point), state.params, state.step, state.plain
    saddle = lax.cond(
        state.status == int(Status.CONVERGED),
        lambda: is_saddle(flat_loss, *ending),
        lambda: jnp.bool_(False),
    )
    status = first_status((saddle, Status.SADDLE), otherwise=state.status)
    found = status == int(Status.CONVERGED)
    params = differentiable_minimum(jax.grad(flat_loss), state.params, found)
    history = jax.vmap(unravel)(iterates) if rows else None
    aux, steps = loss.with_aux(unravel(params), *args)[1], jnp.maximum(state.steps, 0)
    return Minimum(unravel(params), flat_loss(params), steps, status, history, aux)


def differentiable_minimum(
    gradient: Callable[[Array], Array], params: Array, found: Array
) -> Array:
    """`params`, with the derivative that keeps `gradient` zero; NaN if it was not `found`.

    Along a flat direction the minimum is not unique, and the derivative holds it still.
    """

    def solve(hessian_times: Callable[[Array], Array], b: Array) -> Array:
        hessian = jnp.where(found, jax.jacfwd(hessian_times)(b), np.nan)
        return matmul(linalg.pseudo_inverse(hessian), b)

    return lax.custom_root(gradient, lax.stop_gradient(params), lambda _, params: params, solve)
