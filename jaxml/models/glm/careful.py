"""A fit of one GLM on whitened columns, which can tell why it fails and can be differentiated.

If the curvature collapses on the way with no proof of separation, as when one example lies far out,
the fit goes on in a new basis that suits the place where it stopped.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxml._core import linalg
from jaxml._core.loops import branch
from jaxml._core.status import Status, first_status, is_final
from jaxml.models.glm import objective, overdispersion
from jaxml.models.glm.estimate import Finding
from jaxml.models.glm.inference import Ending, estimate_at
from jaxml.models.glm.objective import Objective
from jaxml.models.glm.optax_solvers import by_optax
from jaxml.models.glm.problem import Model, Problem, Solver
from jaxml.models.glm.quick import LOOK_AHEAD, by_newton, centre_of, extrapolated
from jaxml.models.glm.rules import is_valid
from jaxml.models.glm.separation import separates
from jaxml.models.glm.whitening import Whitening, whiten
from jaxml.optimize.implicit import differentiable_minimum

_MOST_ATTEMPTS = 6
_CREEP = 0.01  # a last step that moves some η by this share shows that the fit is still moving


class _Attempt(NamedTuple):
    """A fit in one basis. While its status is SINGULAR, another may do better."""

    number: Array  # from 1; 0 before the first
    centre: Array
    whitening: Whitening
    ending: Ending
    eta: Array  # where it ended
    dispersion: Array

    @property
    def wants_another(self) -> Array:
        return (self.ending.status == int(Status.SINGULAR)) & (self.number < _MOST_ATTEMPTS)


def fit_carefully(
    model: Model, solver: Solver, problem: Problem[Array], resolution: Array
) -> Finding:
    """Fit one member. `resolution` is the relative rounding error of X.

    It is left unsettled if it has no penalty and might yet be separated.
    """
    fixed = lax.stop_gradient(problem)
    last = lax.while_loop(
        lambda last: last.wants_another,
        lambda last: _attempt(model, solver, fixed, resolution, last),
        _before_any_attempt(model, fixed),
    )
    loss = objective.in_basis(model, problem, last.centre, last.whitening.matrix)
    loss, theta = _differentiable(loss, last)

    status = last.ending.status
    converged = status == int(Status.CONVERGED)
    # An optax solver's convergence proves less: separation inflates the errors that measure it.
    is_beyond_doubt = (last.number == 1) & (solver.method == "newton")
    return Finding(
        estimate=estimate_at(loss, last.ending._replace(theta=theta)),
        is_settled=jnp.where(converged, is_beyond_doubt, is_final(status)) | (problem.l2 > 0),
        ahead=jnp.zeros_like(theta),
        collinear=last.whitening.collinear,
    )


def _before_any_attempt(model: Model, problem: Problem[Array]) -> _Attempt:
    """Start from the fit with no slopes, unless the data rule out any fit."""
    null_eta = objective.null_eta(model, problem)
    status = first_status(
        (~is_valid(model, problem), Status.INVALID_DATA),
        (model.intercept & jnp.isinf(null_eta), Status.ONE_CLASS),
        otherwise=Status.SINGULAR,
    )
    X = problem.X
    size = X.shape[1] + model.intercept
    return _Attempt(
        number=jnp.int32(0),
        centre=jnp.zeros(X.shape[1], X.dtype),
        whitening=Whitening(jnp.eye(size, dtype=X.dtype), jnp.zeros(size, bool)),
        ending=Ending(jnp.zeros(size, X.dtype), jnp.int32(0), status),
        eta=jnp.full_like(problem.y, jnp.where(jnp.isfinite(null_eta), null_eta, 0)),
        dispersion=problem.dispersion,
    )


def _attempt(
    model: Model, solver: Solver, problem: Problem[Array], resolution: Array, last: _Attempt
) -> _Attempt:
    """Whiten the columns where the last attempt ended, and go on from there."""
    fisher = model.likelihood.expected_curvature(last.eta, last.dispersion)
    curvature = objective.weighted(model, problem, fisher) / problem.weights.sum()
    centre = centre_of(model, problem.X, curvature)
    centred = objective.in_basis(model, problem, centre).design.Z
    whitening = whiten(centred, problem.X, curvature, problem.l2, resolution)
    is_collinear = whitening.collinear.any()

    loss = objective.in_basis(model, problem, centre, whitening.matrix)
    start = loss.design.sum(curvature * (last.eta - problem.offset))  # the columns are orthonormal
    if solver.method == "newton":
        # Under `vmap`, members that want no other attempt run too. They take no steps.
        allowed = (last.wants_another & ~is_collinear) * (solver.max_steps - last.ending.steps)
        ending, loss = _newton_attempt(loss, solver, start, allowed, last)
    else:
        ending = by_optax(loss, solver, start)
    status = first_status(
        (is_collinear & (last.number == 0), Status.COLLINEAR),
        (ending.status == int(Status.SEPARATED), Status.SEPARATED),
        (is_collinear, Status.SINGULAR),  # the examples that keep any curvature are too few
        otherwise=ending.status,
    )
    return _Attempt(
        number=last.number + 1,
        centre=centre,
        whitening=whitening,
        ending=ending._replace(status=status),
        eta=loss.eta(ending.theta),
        dispersion=loss.problem.dispersion,
    )


def _newton_attempt(
    loss: Objective, solver: Solver, start: Array, allowed_steps: Array, last: _Attempt
) -> tuple[Ending, Objective]:
    """Run Newton's method, and unless that plainly converged, look into where it was going."""
    problem = loss.problem
    flatness = jnp.where(problem.l2 > 0, 0, jnp.finfo(start.dtype).eps ** linalg.SINGULAR)
    rule = solver.rule(start.dtype, flatness)._replace(max_steps=allowed_steps)
    fit, loss = by_newton(loss, start, rule)
    ending = Ending(fit.params, last.ending.steps + fit.steps, fit.status)
    converged = fit.status == int(Status.CONVERGED)
    is_doubtful = ~converged | (last.number > 0)

    def examined() -> Ending:
        is_proven = separates(loss.model, problem, extrapolated(loss, fit))
        # An example with almost no curvature left may still be moving, unseen by the stopping rule.
        moves = abs(loss.design.times(fit.step))
        size = 1 + abs(loss.design.times(fit.params))
        is_moving = jnp.any((problem.weights > 0) & (moves > _CREEP * size))
        creeps = is_doubtful & converged & is_moving
        status = first_status(
            (is_doubtful & is_proven & (problem.l2 == 0), Status.SEPARATED),
            (creeps, Status.SINGULAR),
            otherwise=fit.status,
        )
        theta = jnp.where(creeps, fit.params + LOOK_AHEAD * fit.step, fit.params)
        return ending._replace(theta=theta, status=status)

    return branch(is_doubtful, examined, lambda: ending), loss


def _differentiable(loss: Objective, last: _Attempt) -> tuple[Objective, Any]:
    """Give the minimum the derivatives that keep its gradient zero. An α of zero stays there."""
    found = last.ending.status == int(Status.CONVERGED)
    if not loss.model.estimates_alpha:
        return loss, differentiable_minimum(loss.gradient, last.ending.theta, found)

    def gradient(both: Array) -> Array:
        theta = both[:-1]
        alpha = both[-1]
        in_alpha = overdispersion.alpha_derivatives(loss.at(alpha), theta).first
        in_alpha = jnp.where(last.dispersion > 0, in_alpha, alpha)
        return jnp.append(loss.at(alpha).gradient(theta), in_alpha)

    both = differentiable_minimum(gradient, jnp.append(last.ending.theta, last.dispersion), found)
    return loss.at(both[-1]), both[:-1]
