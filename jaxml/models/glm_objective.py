"""The GLM objective and the inference at its minimum.

    L(θ) = Σ w c ℓ(η, y) / Σ w + l2/2 ‖θ‖²,    η = θ·x + offset,    ℓ = a(η) - y η

Autodiff gives ℓ′ and ℓ″ for each example, and the chain rule gives Zᵀ(w ℓ′) and Zᵀ diag(w ℓ″) Z.
Z is X in a well-conditioned basis; Newton's method does not depend on the basis.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve

from jaxml.arrays import Array, einsum, matmul
from jaxml.models.families import Family, slope
from jaxml.optimize.newton import Derivatives


class Model(NamedTuple):
    family: Family
    intercept: bool
    sandwich: bool  # may there be a cost or a penalty?


class Examples(NamedTuple):
    X: Array
    y: Array
    weights: Array
    offset: Array


class Problem(NamedTuple):
    examples: Examples
    l2: Array
    cost: Array


class Residuals(NamedTuple):
    loss: Array  # Σ w ℓ, with no cost
    pearson: Array  # Σ w ℓ′² / ℓ″
    scores: Array  # Σ (w c ℓ′)² z zᵀ


class Estimate(NamedTuple):
    params: Array
    covariance: Array
    dispersion: Array
    log_likelihood: Array
    count: Array  # examples of positive weight
    steps: Array
    status: Array


def _terms(family: Family, rows: Examples, theta: Array) -> list[Array]:
    """ℓ, ℓ′ and ℓ″ for each example; zero where it has no weight."""
    present = rows.weights > 0
    eta = matmul(rows.X, theta) + rows.offset
    loss = partial(family.loss, y=rows.y)
    return [jnp.where(present, f(eta), 0) for f in (loss, slope(loss), slope(slope(loss)))]


def costed_weights(rows: Examples, cost: Array) -> Array:
    return rows.weights * jnp.where(rows.y == 1, cost, 1)


def _gram(Z: Array, weights: Array) -> Array:
    return einsum("ni,nj->ij", Z * weights[:, None], Z)


def loss_sums(family: Family, rows: Examples, cost: Array, theta: Array) -> Derivatives:
    loss, first, second = _terms(family, rows, theta)
    w = costed_weights(rows, cost)
    return Derivatives(jnp.sum(w * loss), matmul(w * first, rows.X), _gram(rows.X, w * second))


def residual_sums(model: Model, rows: Examples, cost: Array, theta: Array) -> Residuals:
    loss, first, second = _terms(model.family, rows, theta)
    pearson = rows.weights * first**2 / jnp.where(second > 0, second, 1)
    scores = _gram(rows.X, (costed_weights(rows, cost) * first) ** 2) if model.sandwich else None
    return Residuals(jnp.sum(rows.weights * loss), pearson.sum(), scores)


def penalised(sums: Derivatives, total_weight: Array, penalty: Array, theta: Array) -> Derivatives:
    """L and its derivatives, where `penalty` is the Hessian of the L2 term in this basis."""
    pull = matmul(penalty, theta)
    value, grad, hessian = jax.tree.map(lambda total: total / total_weight, sums)
    return Derivatives(value + jnp.sum(theta * pull) / 2, grad + pull, hessian + penalty)


def uncentring(centre: Array, intercept: bool) -> Array:
    """The matrix that takes coefficients of [1, X - centre] to those of [1, X]."""
    identity = jnp.eye(len(centre) + intercept, dtype=centre.dtype)
    return identity.at[0, 1:].set(-centre) if intercept else identity


def penalty_matrix(model: Model, l2: Array, basis: Array) -> Array:
    slopes = basis[int(model.intercept) :]
    return l2 * matmul(slopes.T, slopes)


def null_eta(family: Family, rows: Examples, cost: Array) -> Array:
    """The η that fits the mean of y; infinite if all y are at one end of the support."""
    w = costed_weights(rows, cost)
    mean = jnp.sum(w * rows.y) / w.sum()
    ends = [jnp.all((rows.y == end) | (w == 0)) for end in family.support]
    return jnp.where(ends[0] | ends[1], jnp.inf, family.start(mean))


def infer(
    model: Model, problem: Problem, basis: Array, theta: Array, hessian: Array, residuals: Residuals
) -> tuple[Array, ...]:
    """The first five fields of an `Estimate`, in the basis of X."""
    family, (_, y, w, _) = model.family, problem.examples
    count, total, present = jnp.sum(w > 0), w.sum(), w > 0
    if family.dispersion is None:  # R's prior weights: an example's dispersion is φ / w
        freedom = count - len(theta)
        dispersion = jnp.where(freedom > 0, residuals.pearson / jnp.maximum(freedom, 1), jnp.nan)
        fitted = residuals.pearson / count
        base = family.log_base(y, fitted / jnp.where(present, w, 1))
    else:
        dispersion = fitted = jnp.asarray(family.dispersion, theta.dtype)
        base = w * family.log_base(y, fitted)
    log_likelihood = jnp.where(present, base, 0).sum() - residuals.loss / jnp.where(
        fitted > 0, fitted, 1
    )

    factor = jnp.linalg.cholesky(total * hessian)
    bread = cho_solve((factor, True), basis.T).T
    covariance = dispersion * matmul(bread, basis.T)
    if model.sandwich:
        needed = (problem.l2 > 0) | (problem.cost != 1)
        covariance = jnp.where(needed, matmul(matmul(bread, residuals.scores), bread.T), covariance)
    return matmul(basis, theta), covariance, dispersion, log_likelihood, count
