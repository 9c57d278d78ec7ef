"""`minimize`: from its arguments to the compiled loop in `descent.py`, and back."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

import jax

from jaxml import losses
from jaxml._core.arrays import AnyArray, is_traced
from jaxml._core.boundary import Boundary
from jaxml._core.checks import as_arguments, require_memory, whole_number
from jaxml._core.compiling import Effort, compiling_with, is_outside_traces
from jaxml._core.fingerprints import entries_touched, fingerprint, trace
from jaxml._core.forks import require_runtime
from jaxml._core.status import Outcome, Status
from jaxml.optimize.descent import BoundLoss, LoopKey, descend
from jaxml.optimize.leaves import split

MAX_NEWTON_PARAMETERS = 10_000
_SMALL_STEP = 2**20  # entries touched for a Hessian; so few take a millisecond unoptimised
_PASSES = 20  # that one of our losses and its gradient make over the data, about


class Transformation(Protocol):
    """A gradient transformation, as optax makes them."""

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

    Examples:
        >>> best = minimize(lambda p, target: ((p - target) ** 2).sum(), [0, 0], args=([3, 4],))
        >>> bool(best.converged), best.params.round(6)
        (True, array([3., 4.]))
    """
    start, held, skeleton = split(start)
    args = held, as_arguments(args)
    size = sum(leaf.size for leaf in start)
    max_steps = check_solver(solver, max_steps, tol)
    if size == 0:
        raise ValueError("start holds no parameters")
    if solver == "newton" and size > MAX_NEWTON_PARAMETERS:
        raise ValueError(
            f"start has {size:,} parameters, past Newton's limit of {MAX_NEWTON_PARAMETERS:,};"
            " use solver=optax.lbfgs()"
        )
    kept_iterates = max_steps + 1 if history else 0
    require_memory("the history", 8 * kept_iterates * size)
    require_runtime()
    boundary = Boundary(start, args)
    bound = BoundLoss(loss, skeleton, has_aux)
    # The loss may close over traced values, so stay inside any trace that the caller is in.
    with jax.enable_x64((boundary.allows_float64 and not boundary.traced) or jax.enable_x64.value):
        known = _inspect(bound, start, args)
        is_plain = solver == "newton" and is_outside_traces()
        task = LoopKey(bound, known.version, solver, kept_iterates, is_plain)
        is_small = solver == "newton" and known.work * size < _SMALL_STEP
        with compiling_with(Effort.LEAST if is_small else Effort.MOST):
            found = descend(task, start, args, max_steps, tol)
            if is_plain and int(found.status) in (Status.SINGULAR, Status.SADDLE):
                found = descend(task._replace(is_plain=False), start, args, max_steps, tol)
        found = boundary.result(found)
    iterates = found.history
    if history and not is_traced(found):
        iterates = [leaf[: int(found.steps) + 1] for leaf in iterates]
    return Minimum(
        params=skeleton.filled(found.params, held),
        value=found.value,
        steps=found.steps,
        status=found.status,
        history=skeleton.filled(iterates, held) if history else None,
        aux=found.aux,
    )


class _Known(NamedTuple):
    """What can be told of a loss without running it."""

    version: Hashable  # changes with whatever else it reads, so that no stale loop is reused
    work: float  # the entries that it and its gradient touch


def _inspect(loss: BoundLoss, start: Any, args: Any) -> _Known:
    """Trace a loss, unless it is one of ours, which read nothing but their arguments."""
    if any(loss.function is getattr(losses, name) for name in losses.__all__):
        entries = sum(getattr(leaf, "size", 1) for leaf in jax.tree.leaves((start, args)))
        return _Known(version=None, work=_PASSES * entries)

    def value_and_pullback(params: Any, args: Any) -> Any:
        value, pull_back, aux = jax.vjp(lambda p: loss.with_aux(p, *args), params, has_aux=True)
        return value, pull_back(value), aux

    traced = trace(value_and_pullback, start, args)
    return _Known(fingerprint(traced), entries_touched(traced))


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
