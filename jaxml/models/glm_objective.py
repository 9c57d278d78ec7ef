"""The GLM objective and the inference at its minimum.

    L(θ) = Σ w c ℓ(η, y) / Σ w + l2/2 ‖θ‖²,    η = θ·x + offset,    ℓ = a(η) - y η

Autodiff gives ℓ′ and ℓ″ for each example, and the chain rule gives Zᵀ(w ℓ′) and Zᵀ diag(w ℓ″) Z.
Z is X in a well-conditioned basis; Newton's method does not depend on the basis.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve

from jaxml.arrays import Array, divide, gram, matmul, namespace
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
    size: Array  # examples of positive weight
    steps: Array = None
    status: Array = None

    def with_numbers(self, change: Callable[[Array], Array]) -> "Estimate":
        """Apply `change` to the fields that are real numbers."""
        return Estimate._make((*map(change, self[:4]), *self[4:]))


@partial(jax.jit, static_argnums=(0, 1))
def terms(
    family: Family, orders: tuple[int, ...], eta: Array, y: Array, weights: Array, cost: Array
) -> list[Array]:
    """w c times those derivatives of ℓ, for each example; zero where it has no weight."""
    loss, w = partial(family.loss, y=y), costed_weights(y, weights, cost)
    derivatives = loss, slope(loss), slope(slope(loss))
    return [jnp.where(weights > 0, w * derivatives[order](eta), 0) for order in orders]


def _terms_at(family: Family, rows: Examples, cost: Array, theta: Array) -> list[Array]:
    found = terms(
        family, (0, 1, 2), matmul(rows.X, theta) + rows.offset, rows.y, rows.weights, cost
    )
    return list(map(namespace(rows.X, theta).asarray, found))


def costed_weights(y: Array, weights: Array, cost: Array) -> Array:
    return weights * jnp.where(y == 1, cost, 1)


def loss_sums(family: Family, rows: Examples, cost: Array, theta: Array) -> Derivatives:
    loss, first, second = _terms_at(family, rows, cost, theta)
    return Derivatives(loss.sum(), matmul(first, rows.X), gram(rows.X, second))


def residual_sums(model: Model, rows: Examples, cost: Array, theta: Array) -> Residuals:
    loss, first, second = _terms_at(model.family, rows, cost, theta)
    pearson = divide(first**2, second, second > 0).sum()
    scores = gram(rows.X, first**2) if model.sandwich else None
    return Residuals((loss / namespace(loss).where(rows.y == 1, cost, 1)).sum(), pearson, scores)


def penalised(sums: Derivatives, total_weight: Array, penalty: Array, theta: Array) -> Derivatives:
    """L and its derivatives, where `penalty` is the Hessian of the L2 term in this basis."""
    pull = matmul(penalty, theta)
    value, grad, hessian = jax.tree.map(lambda total: total / total_weight, sums)
    return Derivatives(value + (theta * pull).sum() / 2, grad + pull, hessian + penalty)


def uncentring(centre: Array, intercept: bool) -> Array:
    """The matrix that takes coefficients of [1, X - centre] to those of [1, X]."""
    identity = jnp.eye(len(centre) + intercept, dtype=centre.dtype)
    return identity.at[0, 1:].set(-centre) if intercept else identity


def penalty_matrix(model: Model, l2: Array, basis: Array) -> Array:
    slopes = basis[int(model.intercept) :]
    return l2 * matmul(slopes.T, slopes)


def null_eta(family: Family, rows: Examples, cost: Array) -> Array:
    """The η that fits the mean of y; infinite if all y are at one end of the support."""
    w = costed_weights(rows.y, rows.weights, cost)
    mean = jnp.sum(w * rows.y) / w.sum()
    ends = [jnp.all((rows.y == end) | (w == 0)) for end in family.support]
    return jnp.where(ends[0] | ends[1], jnp.inf, family.start(mean))


def infer(
    model: Model, problem: Problem, basis: Array, theta: Array, hessian: Array, residuals: Residuals
) -> Estimate:
    """In the basis of X. The solver fills in `steps` and `status`."""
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
    return Estimate(matmul(basis, theta), covariance, dispersion, log_likelihood, count)
