"""When Newton's method is done, or should give up.

Every test compares like with like, so none depends on the units of the loss or the parameters.
"""

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxml.status import Status, first_status

if TYPE_CHECKING:
    from jaxml.optimize.newton import State

NEAR_ZERO = 1e-4  # a parameter that ends at zero is measured by this share of how far it came
_ROUNDINGS = 100  # of the loss, which a sum of many terms may gather
_STEADY = 0.9  # near a minimum each step is far shorter than the last; these are not
_FADING = 0.7  # on a tail like e⁻ᶿ, each step gains 1/e of what the last one did
NEGLIGIBLE = 0.6  # eps to this power is well over rounding, and well under any tolerance
_PATIENCE = 3  # steps that drift, before that counts
_CUT_SHORT = 0.03  # Newton's step on a smooth loss is seldom cut to this share, time after time
_FUTILE = 1e-8  # a share of the loss that is not worth the steps that are left


class Rule(NamedTuple):
    max_steps: Array | int
    tol: float  # on each parameter's step, relative to that parameter
    shared_tol: float  # or relative to all the parameters, measured by their curvature
    # For convex losses: give up when the curvature in some direction falls to this share of its
    # peak. None: carry on, with a safeguarded step.
    flatness: Array | float | None = None


def default_tol(dtype: DTypeLike) -> float:
    """Near a minimum each Newton step squares the error, so after one of √eps none is left."""
    return float(jnp.finfo(dtype).eps) ** 0.5


def norm(curvature: Array | float, vector: Array) -> Array:
    return jnp.sqrt(jnp.sum(curvature * vector**2))


def gain(state: "State") -> Array:
    """Newton's decrement: twice what the step should take off the loss."""
    return -jnp.sum(state.here.grad * state.step)


def is_slight(state: "State", rule: Rule) -> Array:
    """The step is small enough to blame on rounding, if it cannot lower the loss."""
    return norm(state.peak, state.step) <= jnp.sqrt(rule.tol) * norm(state.peak, state.params)


def _is_small(new: "State", rule: Rule) -> Array:
    """Each parameter's step is small beside that parameter, or beside all of them."""
    eps, curvature = jnp.finfo(new.params.dtype).eps, abs(jnp.diag(new.here.hessian))
    own = rule.tol * (abs(new.params) + NEAR_ZERO * abs(new.params - new.start))
    rounding = _ROUNDINGS * eps * jnp.sqrt(abs(new.here.value))
    shared = rule.shared_tol * norm(curvature, new.params) + rounding
    step = abs(new.step)
    return jnp.all((step <= own) | ((jnp.sqrt(new.peak) * step <= shared) & (new.peak > 0)))


def _drift(old: "State", new: "State", steady: Array) -> tuple[Array, Array]:
    """For how many steps the parameters have moved to no effect, and whether they are growing.

    Slow progress along a valley is no drift, unless it leads outwards or is dying away.
    """
    limits, value = jnp.finfo(new.params.dtype), new.here.value
    negligible = limits.eps**NEGLIGIBLE * jnp.minimum(abs(value), new.start_value - value)
    idle = steady & (gain(new) <= negligible + limits.tiny**0.5)
    growing = norm(1, new.params) > jnp.maximum(norm(1, old.params), norm(1, old.start))
    fading = gain(new) <= _FADING * gain(old) + limits.tiny**0.5
    return jnp.where(idle & (growing | fading), old.drifting + 1, 0), growing


def _is_jammed(old: "State", new: "State", rule: Rule) -> Array:
    """Say whether a kink cut the step so short that the steps left would gain next to nothing."""
    value = new.here.value
    to_come = (old.here.value - value) * jnp.maximum(rule.max_steps - new.steps - _PATIENCE, 0)
    futile = to_come <= _FUTILE * jnp.minimum(abs(value), new.start_value - value)
    return (old.length < _CUT_SHORT) & futile


def judged(old: "State", new: "State", trusted: Array, rule: Rule) -> "State":
    """`new`, with its status. `trusted` says that a small step from it would show a minimum."""
    steady = (old.steps >= 0) & (norm(new.peak, new.step) >= _STEADY * norm(new.peak, old.step))
    # Steps that have stopped shrinking, and promise only the loss's last few bits, are noise.
    last_bits = 8 * jnp.finfo(new.params.dtype).eps * abs(new.here.value)
    only_noise = steady & (gain(new) <= last_bits) & is_slight(new, rule)
    converged = trusted & (_is_small(new, rule) | only_noise)
    if rule.flatness is None:
        drifting, growing = _drift(old, new, steady)
        jammed = _is_jammed(old, new, rule)
        drifting = jnp.where(jammed, old.drifting + 1, drifting)
        lost = drifting >= _PATIENCE
        cases = [(lost & growing & ~jammed, Status.DIVERGED), (lost, Status.STALLED)]
    else:
        drifting, cases = old.drifting, [(~new.plain, Status.SINGULAR)]
    status = first_status(
        (converged, Status.CONVERGED),
        *cases,
        (new.steps >= rule.max_steps, Status.MAX_STEPS),
        otherwise=Status.RUNNING,
    )
    params = jnp.where(converged, new.params + new.step, new.params)
    return new._replace(params=params, drifting=drifting, status=status)
