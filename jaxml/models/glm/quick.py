"""The usual fit of one GLM: Newton's method on centred columns, in one small program."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml._core.arrays import matmul
from jaxml._core.status import Status, first_status, is_final
from jaxml.models.glm import objective, overdispersion
from jaxml.models.glm.edge import solve_in_range
from jaxml.models.glm.estimate import Finding
from jaxml.models.glm.inference import Ending, estimate_at
from jaxml.models.glm.objective import Objective
from jaxml.models.glm.problem import Model, Problem, Solver
from jaxml.models.glm.rules import is_valid
from jaxml.optimize.state import Rule, State

FLATNESS = 1e-7  # past this, standard errors from the plain Hessian lose their sixth digit
LOOK_AHEAD = 10  # Newton steps, to see where a fit is going
_USUAL_STEPS = 10  # most fits that converge have by then; most others show where they are going


def fit_quickly(model: Model, solver: Solver, problem: Problem[Array], hurry: Array) -> Finding:
    """Fit one member. Any status but convergence, bad data or one class leaves it unsettled.

    In a `hurry`, a member that needs more work than most stops with `MAX_STEPS`.
    """
    loss = objective.in_basis(model, problem, centre_of(model, problem.X, problem.weights))
    start = jnp.zeros(problem.X.shape[1], problem.X.dtype)
    has_one_class = jnp.bool_(False)
    if model.intercept:
        intercept = objective.null_intercept(model, problem)
        has_one_class = jnp.isinf(intercept)
        start = jnp.append(intercept, start)

    valid = is_valid(model, problem)
    max_steps = jnp.where(hurry, min(_USUAL_STEPS, solver.max_steps), solver.max_steps)
    rule = solver.rule(start.dtype, FLATNESS)._replace(max_steps=max_steps * valid)
    fit, loss = by_newton(loss, start, rule, hurry)
    status = first_status(
        (~valid, Status.INVALID_DATA), (has_one_class, Status.ONE_CLASS), otherwise=fit.status
    )
    return Finding(
        estimate=estimate_at(loss, Ending(fit.params, fit.steps, status), fit.here.hessian),
        is_settled=is_final(status),
        ahead=extrapolated(loss, fit),
        collinear=np.zeros(len(start), bool),
    )


def by_newton(
    loss: Objective, start: Array, rule: Rule, hurry: Array | bool = False
) -> tuple[State, Objective]:
    """Return the fit by Newton's method, and the objective at the dispersion that it ended with."""
    if not loss.model.estimates_alpha:
        return solve_in_range(loss, start, rule), loss
    fit, alpha = overdispersion.solve(loss, start, rule, hurry)
    return fit, loss.at(alpha)


def centre_of(model: Model, X: Array, weights: Array) -> Array:
    """Return the columns' weighted means, or zeros if there is no intercept to make up for them."""
    return matmul(weights / weights.sum(), X) * model.intercept


def extrapolated(loss: Objective, fit: State) -> Array:
    """Return the coefficients of [1, X] after more steps like the last."""
    step = jnp.where(jnp.isfinite(fit.step).all(), fit.step, 0)
    return matmul(loss.basis, fit.params + LOOK_AHEAD * step)
