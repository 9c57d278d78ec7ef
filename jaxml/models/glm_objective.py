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

from jaxml.arrays import Array, divide, gram, matmul, namespace
from jaxml.linalg import inverse_root
from jaxml.models.families import Family, slope
from jaxml.optimize.newton import Derivatives

LEAST_FREEDOM = (
    0.01  # a fit with fewer residual degrees of freedom interpolates, and shows no noise
)


class Model(NamedTuple):
    family: Family
    intercept: bool
    costed: bool  # may the cost differ from 1?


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
    information: Array  # the variance of the gradient, if a cost makes it differ from the Hessian


class Estimate(NamedTuple):
    params: Array
    covariance: Array
    dispersion: Array
    log_likelihood: Array
    freedom: Array  # examples less effective parameters
    size: Array  # examples of positive weight
    steps: Array = None
    status: Array = None

    def with_numbers(self, change: Callable[[Array], Array]) -> "Estimate":
        """Apply `change` to the fields that are real numbers."""
        return Estimate._make((*map(change, self[:5]), *self[5:]))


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
    costs = namespace(loss).where(rows.y == 1, cost, 1)
    # A cost multiplies the odds that are fitted. Under the true odds, var(w c ℓ′) = w cost ℓ″.
    information = gram(rows.X, cost * second / costs) if model.costed else None
    return Residuals((loss / costs).sum(), pearson, information)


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
    """In the basis of X. The solver fills in `steps` and `status`.

    With H the Hessian of the summed loss, P the penalty's and J the variance of its gradient,

        covariance = φ (H + P)⁻¹ (J + P) (H + P)⁻¹,    effective parameters = tr((H + P)⁻¹ H).

    P in the middle allows for the bias of shrinking. Without a cost J = H, and this is mgcv's
    φ (H + P)⁻¹.
    """
    family, (_, y, w, _) = model.family, problem.examples
    count, total, present = jnp.sum(w > 0), w.sum(), w > 0
    penalty, root = total * penalty_matrix(model, problem.l2, basis), inverse_root(total * hessian)
    inverse = matmul(root.T, root)
    freedom = (count - len(theta)).astype(theta.dtype) + jnp.sum(inverse * penalty)
    if family.dispersion is None:  # R's prior weights: an example's dispersion is φ / w
        dispersion = divide(residuals.pearson, freedom, freedom > LEAST_FREEDOM, jnp.nan)
        fitted = residuals.pearson / count
        base = family.log_base(y, fitted / jnp.where(present, w, 1))
    else:
        dispersion = fitted = jnp.asarray(family.dispersion, theta.dtype)
        base = w * family.log_base(y, fitted)
    log_likelihood = jnp.where(present, base, 0).sum() - residuals.loss / jnp.where(
        fitted > 0, fitted, 1
    )

    bread = matmul(basis, inverse)
    if model.costed:
        covariance = matmul(matmul(bread, residuals.information + penalty), bread.T)
    else:
        covariance = matmul(bread, basis.T)
    params = matmul(basis, theta)
    return Estimate(params, dispersion * covariance, dispersion, log_likelihood, freedom, count)
