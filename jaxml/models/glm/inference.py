"""What follows from a GLM's minimum: its covariance, dispersion, deviances and likelihood."""

from typing import Any, Generic, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxml._core.arrays import A, divide, matmul, on_host
from jaxml._core.compiling import program
from jaxml._core.linalg import LEAST_FREEDOM, inverse_root
from jaxml._core.links import slope
from jaxml.models.glm import objective
from jaxml.models.glm.estimate import Estimate
from jaxml.models.glm.objective import Objective
from jaxml.models.glm.problem import Model, Problem, Solver
from jaxml.optimize import newton

_NULL_SOLVER = Solver("newton", max_steps=100, tol=None)


class FitSums(NamedTuple, Generic[A]):
    """FitSums over the examples, at the minimum."""

    loss: A  # Σ w ℓ, with no cost
    pearson: A  # Pearson's χ², Σ w (y - μ)² / V
    # Each of these is a (p, p) matrix Σ a z zᵀ or, before that sum is taken, its factors a, (m,).
    information: A  # Fisher's, the expected Hessian of Σ w c ℓ
    scatter: A | None  # the variance of that sum's gradient, unless it is φ × information


@program("model")
def unsummed(model: Model, eta: Array, problem: Problem[Array]) -> FitSums[Array]:
    """Return the sums, with each example's factor in place of the matrices."""
    likelihood = model.likelihood
    w = problem.weights

    def loss(eta: Array) -> Array:
        return likelihood.loss(eta, problem.y, problem.dispersion)

    first = slope(loss)(eta)
    fisher = likelihood.expected_curvature(eta, problem.dispersion)
    scatter = None
    if model.errors == "robust":
        scatter = objective.weighted(model, problem, first) ** 2
    elif model.has_cost:
        # A cost multiplies the odds that are fitted. Under the true odds, var(w c ℓ′) = w cost ℓ″.
        scatter = jnp.where(w > 0, w * problem.cost * fisher, 0)
    return FitSums(
        loss=_total(problem, w * loss(eta)),
        pearson=_total(problem, w * divide(first**2, fisher, fisher > 0)),
        information=objective.weighted(model, problem, fisher),
        scatter=scatter,
    )


def sums_at(loss: Objective, eta: Any, hessian: Any = None) -> FitSums:
    """Return the sums. Under a canonical link, L's `hessian` saves one pass over the data."""
    model = loss.model
    factors = on_host(unsummed(model, eta, loss.problem))
    if hessian is not None and model.likelihood.is_canonical:
        information = loss.total_weight * (hessian - loss.penalty)
    else:
        information = loss.design.gram(factors.information)
    scatter = None
    if model.errors == "clustered":
        scatter = _clustered_scatter(loss, eta)
    elif factors.scatter is not None:
        scatter = loss.design.gram(factors.scatter)
    return factors._replace(information=information, scatter=scatter)


def _clustered_scatter(loss: Objective, eta: Array) -> Array:
    """Sum the squares of each cluster's share of the gradient, times G / (G - 1) for G clusters."""
    problem = loss.problem
    assert problem.clusters is not None
    scores = objective.example_slopes(loss.model, eta, problem)[:, None] * loss.design.Z
    totals = jax.ops.segment_sum(scores, problem.clusters, len(eta))
    count = jnp.sum(jax.ops.segment_sum(problem.weights, problem.clusters, len(eta)) > 0)
    return matmul(totals.T, totals) * divide(count, count - 1, count > 1, jnp.nan)


class Ending(NamedTuple):
    """Where a solver stopped."""

    theta: Any
    steps: Any
    status: Any


def estimate_from(loss: Objective, ending: Ending, sums: FitSums) -> Estimate:
    """Return all that is reported of a fit, in the basis of X."""
    penalty = loss.total_weight * loss.penalty
    return _estimate(loss.model, loss.problem, loss.basis, penalty, ending, sums)


def estimate_at(loss: Objective, ending: Ending, hessian: Any = None) -> Estimate:
    """Form the sums where a solver stopped, and return `estimate_from` them."""
    return estimate_from(loss, ending, sums_at(loss, loss.eta(ending.theta), hessian))


@program("model")
def _estimate(
    model: Model,
    problem: Problem[Array],
    basis: Array,
    P: Array,
    ending: Ending,
    sums: FitSums[Array],
) -> Estimate[Array]:
    """Form the estimate from the sums.

    With H the information, P the summed penalty's Hessian and J the gradient's variance,

        covariance = (H + P)⁻¹ (J + φP) (H + P)⁻¹,    effective parameters = tr((H + P)⁻¹ H).

    That is the sandwich covariance. P in the middle allows for the bias of shrinking. Under the
    model, and with no cost, J = φH and this is mgcv's φ (H + P)⁻¹.
    """
    distribution = model.likelihood.distribution
    root = inverse_root(sums.information + P)
    inverse = matmul(root.T, root)
    count = jnp.sum(problem.weights > 0, dtype=jnp.int32)
    freedom = (count - len(P)).astype(P.dtype) + jnp.sum(inverse * P)
    dispersion = problem.dispersion
    if model.estimates_scale:
        dispersion = divide(sums.pearson, freedom, freedom > LEAST_FREEDOM, jnp.nan)
    phi = 1.0 if distribution.has_alpha else dispersion

    bread = matmul(basis, inverse)
    if sums.scatter is None:
        covariance = phi * matmul(bread, basis.T)
    else:
        J = sums.scatter * (phi if model.errors == "model" else 1)
        covariance = matmul(matmul(bread, J + phi * P), bread.T)

    saturated = distribution.saturated_loss(problem.y, problem.dispersion)
    least_loss = _total(problem, problem.weights * saturated)
    deviance = jnp.maximum(2 * (sums.loss - least_loss), 0)
    return Estimate(
        params=matmul(basis, ending.theta),
        covariance=covariance,
        dispersion=dispersion,
        log_likelihood=_log_likelihood(model, problem, sums, deviance),
        deviance=deviance,
        null_deviance=2 * (_null_loss(model, problem) - least_loss),
        freedom=freedom,
        count=count,
        steps=jnp.asarray(ending.steps, jnp.int32),
        status=jnp.asarray(ending.status, jnp.int32),
    )


def _total(problem: Problem[Array], terms: Array) -> Array:
    return jnp.where(problem.weights > 0, terms, 0).sum()


def _log_likelihood(
    model: Model, problem: Problem[Array], sums: FitSums[Array], deviance: Array
) -> Array:
    """Return the log-likelihood as R gives it. A quasi-likelihood has none, and gets NaN."""
    distribution = model.likelihood.distribution
    w = problem.weights
    phi = problem.dispersion
    if distribution.has_alpha:
        phi = jnp.ones_like(phi)
    elif distribution.dispersion is not None:
        is_natural = (phi == distribution.dispersion) & (not model.estimates_scale)
        phi = jnp.where(is_natural, phi, jnp.nan)
    elif model.estimates_scale and distribution.likelihood_dispersion == "deviance":
        phi = deviance / w.sum()
    elif model.estimates_scale:
        phi = sums.pearson / jnp.sum(w > 0)
    base = distribution.log_base(problem.y, jnp.where(w > 0, w, 1), phi, problem.dispersion)
    return _total(problem, base) - sums.loss / jnp.where(phi == 0, 1, phi)


def _null_loss(model: Model, problem: Problem[Array]) -> Array:
    """Return Σ w ℓ for the model with no slopes.

    Its derivative in the best intercept is zero, so gradients may hold that fixed.
    """
    model = model._replace(has_cost=False)
    dtype = problem.y.dtype
    eta = problem.offset if model.has_offset else jnp.zeros((), dtype)
    if model.intercept:
        no_columns = jnp.zeros((len(problem.y), 0), dtype)
        fixed = lax.stop_gradient(problem._replace(X=no_columns, l2=0 * problem.l2))
        intercept = objective.null_intercept(model, fixed)
        if model.has_offset:
            loss = objective.in_basis(model, fixed, centre=no_columns[0])
            rule = _NULL_SOLVER.rule(dtype, flatness=0.0)
            [intercept] = newton.solve(loss.derivatives, intercept[None], rule).params
        eta += intercept
    terms = model.likelihood.loss(eta, problem.y, problem.dispersion)
    return _total(problem, problem.weights * terms)
