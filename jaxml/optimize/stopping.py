"""When Newton's method is done, or should give up.

Near a minimum θ*, the gradient is g ≈ H (θ - θ*), so the Newton step s = -H⁻¹g ≈ θ* - θ is itself
the error that is left. The tests therefore look at the step, and not at the gradient, whose size
depends on units. Where they need a length, it is the norm ‖v‖ = √(Σ Hⱼⱼ vⱼ²). That has the units of
√L whatever those of the parameters, so every test compares like with like.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxml._core.status import Status, first_status
from jaxml.optimize.state import Rule, State

NEAR_ZERO = 1e-4  # a parameter that ends at zero is measured by this share of how far it came
NEGLIGIBLE = 0.6  # eps to this power is well over rounding, and well under any tolerance
_ROUNDINGS = 100  # of the loss, which a sum of many terms may gather
_LAST_BITS = 8  # rounding errors of the loss; a smaller gain could not be seen
_STEADY = 0.9  # near a minimum each step is far shorter than the last; these are not
_FADING = 0.7  # on a tail like e⁻ᶿ, each step gains 1/e of what the last one did
_PATIENCE = 3  # steps that drift, before that counts
_CUT_SHORT = 0.03  # Newton's step on a smooth loss is seldom cut to this share, time after time
_FUTILE = 1e-8  # a share of the loss that is not worth the steps that are left


def default_tol(dtype: DTypeLike) -> float:
    """Return √eps. Convergence is quadratic, so a step that small leaves an error of about eps."""
    return float(jnp.finfo(dtype).eps) ** 0.5


def norm(curvature: Array | float, vector: Array) -> Array:
    """Return √(Σ curvature × vector²)."""
    return jnp.sqrt(jnp.sum(curvature * vector**2))


def is_slight(state: State, rule: Rule) -> Array:
    """Say whether ‖s‖ ≤ √tol ‖θ‖.

    A step gains ‖s‖²/2, so one this short changes the loss by a share of about tol. If it fails to
    lower the loss, rounding is to blame, and the point is as good a minimum as can be had.
    """
    return norm(state.peak, state.step) <= jnp.sqrt(rule.tol) * norm(state.peak, state.params)


def _is_small(state: State, rule: Rule) -> Array:
    """Say whether each parameter's step is small, by either of two measures.

    The usual one is relative: |sⱼ| ≤ tol |θⱼ|. A parameter whose best value is zero never passes
    that. So its step may instead be small beside all the parameters, √Hⱼⱼ |sⱼ| ≤ shared_tol ‖θ‖, or
    be no more than rounding errors in the gradient would cause.
    """
    eps = jnp.finfo(state.params.dtype).eps
    step = abs(state.step)
    own = rule.tol * (abs(state.params) + NEAR_ZERO * abs(state.params - state.start))
    rounding = _ROUNDINGS * eps * jnp.sqrt(abs(state.here.value))
    shared = rule.shared_tol * norm(abs(state.here.hessian.diagonal()), state.params) + rounding
    is_small_beside_all = (jnp.sqrt(state.peak) * step <= shared) & (state.peak > 0)
    return jnp.all((step <= own) | is_small_beside_all)


def _is_steady(old: State, new: State) -> Array:
    """Say whether the steps have stopped shrinking, as they would not near a minimum."""
    return (old.steps >= 0) & (norm(new.peak, new.step) >= _STEADY * norm(new.peak, old.step))


def _is_only_noise(new: State, rule: Rule) -> Array:
    """Say whether a step is slight, and promises only the last few bits of the loss.

    In an ill-conditioned problem H⁻¹ magnifies the gradient's rounding errors, and the steps level
    off above the tolerance.
    """
    last_bits = _LAST_BITS * jnp.finfo(new.params.dtype).eps * abs(new.here.value)
    return (new.decrement <= last_bits) & is_slight(new, rule)


def _scale_of_loss(state: State) -> Array:
    """Return the loss's size, or its fall from the start if that is less, as under an offset."""
    return jnp.minimum(abs(state.here.value), state.start_value - state.here.value)


class _Drift(NamedTuple):
    steps: Array  # in a row that have moved the parameters to no effect
    is_outwards: Array


def _drift(old: State, new: State, rule: Rule, is_steady: Array) -> _Drift:
    """Count the steps that are of no use, for one of two reasons.

    The infimum may be at infinity. On L = e⁻ᶿ every Newton step is 1, and the decrement falls by e
    each time: the steps are steady, and gain nothing. Slow progress along a valley looks like
    that too, so it counts only if it leads outwards or is dying away.

    Or the loss may have a kink, where the quadratic model fails and backtracking cuts every step
    short. That counts once all the steps that are left would, at this rate, gain next to nothing.
    """
    limits = jnp.finfo(new.params.dtype)
    underflow = limits.tiny**0.5
    negligible = limits.eps**NEGLIGIBLE * _scale_of_loss(new)
    is_idle = is_steady & (new.decrement <= negligible + underflow)
    is_growing = norm(1, new.params) > jnp.maximum(norm(1, old.params), norm(1, old.start))
    is_fading = new.decrement <= _FADING * old.decrement + underflow

    steps_left = jnp.maximum(rule.max_steps - new.steps - _PATIENCE, 0)
    to_come = (old.here.value - new.here.value) * steps_left
    is_jammed = (old.length < _CUT_SHORT) & (to_come <= _FUTILE * _scale_of_loss(new))

    is_useless = (is_idle & (is_growing | is_fading)) | is_jammed
    return _Drift(jnp.where(is_useless, old.drifting + 1, 0), is_growing & ~is_jammed)


def judged(old: State, new: State, has_step: Array, shows_minimum: Array, rule: Rule) -> State:
    """Give the new iterate its status. If it has converged, its last small step is taken too.

    Args:
        old: The iterate before.
        new: The iterate to judge.
        has_step: Whether a step from it could be found.
        shows_minimum: Whether a small step would show a minimum, as no direction curves down.
        rule: The tolerances.
    """
    is_steady = _is_steady(old, new)
    converged = shows_minimum & (_is_small(new, rule) | (is_steady & _is_only_noise(new, rule)))
    cases = [(converged, Status.CONVERGED), (~has_step, Status.SINGULAR)]
    if rule.flatness is None:  # a convex loss that drifts loses its curvature, and stops on that
        drift = _drift(old, new, rule, is_steady)
        is_lost = drift.steps >= _PATIENCE
        cases += [(is_lost & drift.is_outwards, Status.DIVERGED), (is_lost, Status.STALLED)]
        new = new._replace(drifting=drift.steps)
    cases.append((new.steps >= rule.max_steps, Status.MAX_STEPS))
    return new._replace(
        params=jnp.where(converged, new.params + new.step, new.params),
        status=first_status(*cases, otherwise=Status.RUNNING),
    )
