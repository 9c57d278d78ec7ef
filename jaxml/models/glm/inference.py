"""What follows from a GLM's minimum: its covariance, dispersion, deviances and likelihood."""

from collections.abc import Callable
from functools import partial
from typing import Generic, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxml._core.arrays import A, divide, gram, matmul
from jaxml._core.linalg import LEAST_FREEDOM, inverse_root
from jaxml.links import slope
from jaxml.models.glm import objective
from jaxml.models.glm.objective import Model, Objective, Problem
from jaxml.optimize import newton, stopping
from jaxml.status import Status


class Estimate(NamedTuple, Generic[A]):
    params: A
    covariance: A
    dispersion: A
    log_likelihood: A
    deviance: A
    null_deviance: A
    freedom: A  # examples less effective parameters
    size: A  # examples of positive weight
    steps: A
    status: A


class Sums(NamedTuple, Generic[A]):
    """Over the examples, at the minimum."""

    loss: A  # Σ w ℓ, with no cost
    pearson: A  # Σ w (y - μ)² / V
    information: A | None = None  # E[H], if that is not H
    scatter: A | None = None  # the variance of the gradient, if that is not φ E[H]


class Terms(NamedTuple, Generic[A]):
    """Each example's share of those sums. Of a matrix, that is a multiple of its z zᵀ."""

    loss: A
    pearson: A
    information: A | None
    scatter: A | None

    def summed(self, gram: Callable[[A], A]) -> Sums[A]:
        matrices = jax.tree.map(gram, (self.information, self.scatter))
        return Sums(*jax.tree.map(lambda term: term.sum(), self[:2]), *matrices)


def terms(model: Model, eta: Array, problem: Problem[Array]) -> Terms[Array]:
    likelihood, (_, y, w, *_), alpha = model.likelihood, problem.examples, problem.dispersion
    loss = partial(likelihood.misfit, y=y, alpha=alpha)
    fisher, first = likelihood.expected_curvature(eta, alpha), slope(loss)(eta)
    costed, scatter = objective.costed_weights(model, problem), None
    if model.errors == "robust":
        scatter = (costed * first) ** 2
    elif model.costed:
        # A cost multiplies the odds that are fitted. Under the true odds, var(w c ℓ′) = w cost ℓ″.
        scatter = w * problem.cost * fisher
    information = None if likelihood.is_canonical else costed * fisher
    found = Terms(w * loss(eta), w * divide(first**2, fisher, fisher > 0), information, scatter)
    return jax.tree.map(lambda term: jnp.where(w > 0, term, 0), found)


def _clustered_scatter(model: Model, eta: Array, problem: Problem[Array]) -> Array:
    """From each cluster's share of the gradient, times G / (G - 1) for G clusters."""
    Z, _, w, _, clusters = problem.examples
    assert clusters is not None
    (score,) = objective.terms(model, (1,), eta, problem)
    totals = jax.ops.segment_sum(score[:, None] * Z, clusters, len(Z))
    count = jnp.sum(jax.ops.segment_sum(w, clusters, len(Z)) > 0)
    return matmul(totals.T, totals) * divide(count, count - 1, count > 1, jnp.nan)


def infer(
    model: Model,
    problem: Problem[Array],
    basis: Array,
    theta: Array,
    hessian: Array,
    sums: Sums[Array],
) -> Estimate[Array]:
    """In the basis of X. The solver fills in `steps` and `status`.

    With H the expected Hessian of the summed loss, P the penalty's and J the gradient's variance,

        covariance = (H + P)⁻¹ (J + φP) (H + P)⁻¹,    effective parameters = tr((H + P)⁻¹ H).

    P in the middle allows for the bias of shrinking. Under the model, and with no cost, J = φH and
    this is mgcv's φ (H + P)⁻¹.
    """
    w, given = problem.examples.weights, problem.dispersion
    count, total = jnp.sum(w > 0), w.sum()
    penalty = total * objective.penalty_matrix(model, problem.l2, basis)
    root = inverse_root(total * hessian if sums.information is None else sums.information + penalty)
    inverse = matmul(root.T, root)
    freedom = (count - len(theta)).astype(theta.dtype) + jnp.sum(inverse * penalty)
    if model.estimates_scale:
        given = divide(sums.pearson, freedom, freedom > LEAST_FREEDOM, jnp.nan)
    scale = 1.0 if model.likelihood.has_alpha else given

    bread = matmul(basis, inverse)
    if sums.scatter is None:
        covariance = scale * matmul(bread, basis.T)
    else:
        scatter = sums.scatter * (scale if model.errors == "model" else 1)
        covariance = matmul(matmul(bread, scatter + scale * penalty), bread.T)
    least = _total(problem, w * model.likelihood.distribution.least(problem.examples.y, given))
    deviance = jnp.maximum(2 * (sums.loss - least), 0)
    return Estimate(
        matmul(basis, theta),
        covariance,
        given,
        _log_likelihood(model, problem, sums, deviance),
        deviance,
        2 * (_null_loss(model, problem) - least),
        freedom,
        count,
        steps=jnp.int32(0),
        status=jnp.int32(Status.RUNNING),
    )


def _total(problem: Problem[Array], terms: Array) -> Array:
    return jnp.where(problem.examples.weights > 0, terms, 0).sum()


def _log_likelihood(
    model: Model, problem: Problem[Array], sums: Sums[Array], deviance: Array
) -> Array:
    """As R gives it. A quasi-likelihood has none."""
    distribution, (_, y, w, *_) = model.likelihood.distribution, problem.examples
    phi, is_free = problem.dispersion, distribution.dispersion is None
    if model.likelihood.has_alpha:
        phi = jnp.ones_like(phi)
    elif not is_free:
        is_natural = (phi == distribution.dispersion) & (not model.estimates_scale)
        phi = jnp.where(is_natural, phi, jnp.nan)
    elif model.estimates_scale and model.likelihood.family == "gamma":
        phi = deviance / w.sum()
    elif model.estimates_scale:
        phi = sums.pearson / jnp.sum(w > 0)
    base = distribution.log_base(y, jnp.where(w > 0, w, 1), phi, problem.dispersion)
    return _total(problem, base) - sums.loss / jnp.where(phi == 0, 1, phi)


def _null_loss(model: Model, problem: Problem[Array]) -> Array:
    """Σ w ℓ with no slopes. Its derivative in the best intercept is zero, so that is held fixed."""
    model, rows = model._replace(costed=False), problem.examples
    eta = rows.offset if model.has_offset else jnp.zeros((), rows.y.dtype)
    if model.intercept:
        fixed = lax.stop_gradient(problem._replace(l2=0 * problem.l2))
        intercept = objective.null_intercept(model, fixed)
        if model.has_offset:
            nothing = jnp.zeros((len(rows.y), 0), rows.y.dtype)
            fixed = fixed._replace(examples=fixed.examples._replace(X=nothing))
            tol = stopping.default_tol(rows.y.dtype)
            loss, rule = Objective.of(model, fixed, nothing[0]), newton.Rule(100, tol, tol, 0.0)
            intercept = newton.solve(loss, intercept[None], rule).params[0]
        eta += intercept
    return _total(problem, rows.weights * model.likelihood.misfit(eta, rows.y, problem.dispersion))


def infer_at(loss: Objective, theta: Array, hessian: Array) -> Estimate[Array]:
    model, problem, eta = loss.model, loss.problem, loss.eta(theta)
    sums = terms(model, eta, problem).summed(partial(gram, problem.examples.X))
    if model.errors == "clustered":
        sums = sums._replace(scatter=_clustered_scatter(model, eta, problem))
    return infer(model, problem, loss.basis, theta, hessian, sums)
