"""Newton's method with a backtracking line search, on a vector of parameters θ.

Around θ the loss is nearly the quadratic L + g·s + ½ sᵀHs, for the gradient g and the Hessian H.
That is least at the Newton step s = -H⁻¹g. So the update is

    θ ← θ + t s,

with t = 1 if that lowers the loss enough, and otherwise ½, ¼ and so on.

The caller evaluates the loss and its derivatives at `state.trial` and hands them to `advance`. So
one method serves `minimize`, the GLMs, and fits that stream their data through the host.
`stopping.py` says when it is done.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml._core import linalg
from jaxml._core.arrays import matmul, on_host
from jaxml._core.compiling import compiled
from jaxml._core.status import Status, first_status
from jaxml.optimize import stopping
from jaxml.optimize.state import Derivatives, IfIndefinite, Rule, State

_ARMIJO = 1e-4  # the share of its promised gain that a step must deliver
_LOSS_ROUNDING = 0.75  # eps to this power allows for a sum of millions of terms
_FAR_OFF = 1e-3  # a step that fails at this share of its length is cut faster from there on
_FLAT = 100  # rounding errors; a pivot with fewer shows no curvature
_LEAST_EIGENVALUE = 8  # times √eps, as a share of the largest, so that a step keeps half its digits
_NUDGE = 1e-3  # off a saddle, as a share of the parameters' size


def newton_step(
    here: Derivatives[Array], curvature: Array, flatness: Array | float
) -> tuple[Array, Array]:
    """Return s = -H⁻¹g, and whether H is safely positive definite.

    The quadratic model has the gradient g + Hs, which is zero at that s. It is found by Cholesky's
    factorisation, which is also the cheapest test of definiteness. H is first scaled by the
    `curvature` of each parameter, (p,), to about a unit diagonal. Each pivot is then the share of a
    parameter's curvature that the ones before it leave, and must be over `flatness`.
    """
    scale = jnp.sqrt(curvature)
    scaled_hessian = here.hessian / (scale[:, None] * scale)
    scaled_step, pivots = linalg.solve_positive(scaled_hessian, -here.grad / scale)
    step = scaled_step / scale
    return step, jnp.all((pivots > flatness) & jnp.isfinite(step))


def modified_step(params: Array, here: Derivatives[Array]) -> tuple[Array, Array]:
    """Return a step that descends whatever H is, and whether a small one would show a minimum.

    With H = Q Λ Qᵀ, the Newton step is -Q Λ⁻¹ Qᵀg. Along an eigenvector with λ < 0 it goes uphill,
    to the model's maximum, and where λ = 0 it is infinite. So each λ is replaced by |λ|, with a
    floor. Then g·s < 0, and the line search can succeed. This is the modified Newton method.
    """
    limits = jnp.finfo(params.dtype)
    underflow = limits.tiny**0.5
    curvature = abs(here.hessian.diagonal())
    scale = jnp.sqrt(jnp.where(curvature > underflow, curvature, 1))
    eigenvalues, axes = linalg.eigh(here.hessian / jnp.outer(scale, scale))
    floor = _LEAST_EIGENVALUE * limits.eps**0.5 * abs(eigenvalues).max()
    moves = -matmul(here.grad / scale, axes) / jnp.maximum(abs(eigenvalues), floor)

    # At a saddle the gradient is zero and no guide: leave along the axis that curves down most.
    curves_down = eigenvalues[0] < -floor
    reach = jnp.maximum(stopping.norm(scale**2, params), jnp.sqrt(abs(here.value)))
    nudge = jnp.copysign(_NUDGE * jnp.where(reach > 0, reach, 1), moves[0])
    needs_nudge = curves_down & (abs(moves[0]) < abs(nudge))
    moves = moves.at[0].set(jnp.where(needs_nudge, nudge, moves[0]))
    step = matmul(axes, moves) / scale

    # With no curvature at all, take the steepest descent and let the line search find its length.
    is_curved = (floor > underflow) & jnp.isfinite(step).all()
    slope = jnp.linalg.norm(here.grad)
    distance = jnp.maximum(abs(here.value) / slope, jnp.linalg.norm(params))
    downhill = jnp.where(slope > 0, -here.grad / slope * jnp.where(distance > 0, distance, 1), 0)
    return jnp.where(is_curved, step, downhill), jnp.where(is_curved, ~curves_down, slope == 0)


def descends(state: State, value: Array) -> Array:
    """Say whether the `value` at the trial point passes Armijo's test of sufficient decrease.

    Along s the loss starts to fall at the rate -g·s, so the test is L(θ + t s) ≤ L(θ) + c t g·s for
    a small c. Some t > 0 always passes, and near a minimum t = 1 does. The last steps gain less
    than the loss's rounding, so there is room for that.
    """
    rounding = jnp.finfo(value.dtype).eps ** _LOSS_ROUNDING * abs(state.here.value)
    return value <= state.here.value - _ARMIJO * state.length * state.decrement + rounding


def backtrack(state: State) -> State:
    """Halve the share t of the step to try, or cut it to a tenth if it has proved far too long."""
    return state._replace(length=state.length * jnp.where(state.length > _FAR_OFF, 0.5, 0.1))


def begin(start: Array) -> State:
    """Return a state whose first trial is `start`, and which any finite loss improves on."""
    zeros = np.zeros(start.shape, start.dtype)
    number = start.dtype.type
    record: Any = State  # its fields are NumPy's at first, which costs no compiling
    state = record(
        params=start,
        here=Derivatives[Any](number(np.inf), zeros, jnp.zeros(start.shape * 2, start.dtype)),
        step=zeros,
        length=number(1),
        start=start,
        start_value=number(0),
        peak=zeros,
        is_definite=np.True_,
        drifting=np.int32(0),
        steps=np.int32(-1),
        status=np.int32(Status.RUNNING),
    )
    return jax.tree.map(jnp.asarray, state)


def advance(
    state: State,
    trial: Derivatives[Array],
    rule: Rule,
    if_indefinite: IfIndefinite = IfIndefinite.STOP,
) -> State:
    """Move to the trial point if it descends, and find the step from there; or else backtrack.

    Backtracking ends when the step is too short to change the parameters. If the whole step was
    slight too, that is convergence. Otherwise the loss is not smooth here.
    """
    is_finite = jnp.isfinite(trial.value + trial.grad.sum() + trial.hessian.sum())
    moves = (state.steps < 0) | jnp.any(state.trial != state.params)
    status_if_rejected = first_status(
        (state.steps < 0, Status.NOT_FINITE),
        (moves, Status.RUNNING),
        (state.is_definite & stopping.is_slight(state, rule), Status.CONVERGED),
        otherwise=Status.STALLED,
    )
    return lax.cond(
        is_finite & moves & descends(state, trial.value),
        lambda: _accept(state, trial, rule, if_indefinite),
        lambda: backtrack(state)._replace(status=status_if_rejected),
    )


def _accept(old: State, here: Derivatives[Array], rule: Rule, if_indefinite: IfIndefinite) -> State:
    """Make the trial point the iterate, find the step from it, and apply the stopping tests."""
    params = old.trial
    curvature = abs(here.hessian.diagonal())
    peak = jnp.maximum(old.peak, curvature)
    if rule.flatness is None:
        step, is_definite = newton_step(here, curvature, _FLAT * jnp.finfo(params.dtype).eps)
    else:
        step, is_definite = newton_step(here, peak, rule.flatness)
    has_step = shows_minimum = is_definite
    if if_indefinite is IfIndefinite.MODIFY:
        has_step = jnp.bool_(True)
        step, shows_minimum = lax.cond(
            is_definite, lambda: (step, is_definite), lambda: modified_step(params, here)
        )
    new = old._replace(
        params=params,
        here=here,
        step=step,
        length=jnp.ones_like(old.length),
        start_value=jnp.where(old.steps < 0, here.value, old.start_value),
        peak=peak,
        is_definite=is_definite,
        steps=old.steps + 1,
    )
    return stopping.judged(old, new, has_step, shows_minimum, rule)


def solve(evaluate: Callable[[Array], Derivatives[Array]], start: Array, rule: Rule) -> State:
    """Minimise a convex loss, whose derivatives `evaluate` gives, in one compiled loop."""

    def step(state: State) -> State:
        return advance(state, evaluate(state.trial), rule)

    return lax.while_loop(lambda state: state.running, step, begin(start))


_compiled_begin = compiled(begin)
_compiled_advance = compiled(advance)


def solve_on_host(evaluate: Callable[[Any], Derivatives], start: np.ndarray, rule: Rule) -> Any:
    """Do as `solve` does, for a loss that cannot be traced. The `State` holds NumPy's arrays."""
    state = on_host(_compiled_begin(start))
    while state.running:
        state = on_host(_compiled_advance(state, evaluate(state.trial), rule))
    return state
