"""The GLM objective, and its derivatives.

    L(θ) = Σ w c ℓ(η, y) / Σ w + l2/2 ‖θ‖²,    η = θ·x + offset

Autodiff gives ℓ′ and ℓ″ for each example, and the chain rule gives Zᵀ(w ℓ′) and Zᵀ diag(w ℓ″) Z.
Z is X in a well-conditioned basis; Newton's method does not depend on the basis.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxml._core.arrays import A, Kind, gram, matmul
from jaxml.links import slope
from jaxml.models.glm.families import Likelihood
from jaxml.optimize.newton import Derivatives

_LEAST_CURVATURE = 0.1  # as a share of E[ℓ″]; the steps near a minimum shrink about this fast


class Model(NamedTuple):
    """What is known before compiling."""

    likelihood: Likelihood
    intercept: bool
    estimates_dispersion: bool = False
    costed: bool = False  # may the cost differ from 1?
    has_offset: bool = False
    errors: str = "model"  # or "robust", or "clustered"

    @property
    def estimates_alpha(self) -> bool:
        return self.estimates_dispersion and self.likelihood.has_alpha

    @property
    def estimates_scale(self) -> bool:
        return self.estimates_dispersion and not self.likelihood.has_alpha


class Examples(NamedTuple, Generic[A]):
    X: A
    y: A
    weights: A
    offset: A
    clusters: A | None = None  # numbered from 0


class Problem(NamedTuple, Generic[A]):
    examples: Examples[A]
    l2: A
    cost: A
    dispersion: A  # φ, or the negative binomial's α; a start, if it is to be estimated


def terms(
    model: Model, orders: tuple[int, ...], eta: Array, problem: Problem[Array]
) -> list[Array]:
    """Return w c times those derivatives of ℓ, for each example; zero where it has no weight.

    Where ℓ need not be convex, ℓ″ is held above a share of E[ℓ″]. E[ℓ″] alone, which is Fisher's
    scoring, can overshoot for ever. It does grow without bound at the edge of the mean's range,
    which keeps the steps from jamming there.
    """
    likelihood, rows = model.likelihood, problem.examples
    loss = partial(likelihood.misfit, y=rows.y, alpha=problem.dispersion)

    def curvature(eta: Array) -> Array:
        observed = slope(slope(loss))(eta)
        if likelihood.is_convex:
            return observed
        expected = likelihood.expected_curvature(eta, problem.dispersion)
        return jnp.maximum(observed, _LEAST_CURVATURE * expected)

    derivatives = loss, slope(loss), curvature
    w = costed_weights(model, problem)
    return [jnp.where(rows.weights > 0, w * derivatives[order](eta), 0) for order in orders]


def costed_weights(model: Model, problem: Problem[Array]) -> Array:
    y, weights = problem.examples[1:3]
    return weights * jnp.where(y == 1, problem.cost, 1) if model.costed else weights


def loss_sums(model: Model, problem: Problem[Array], theta: Array) -> Derivatives[Array]:
    Z, offset = problem.examples.X, problem.examples.offset
    loss, first, second = terms(model, (0, 1, 2), matmul(theta, Z.T) + offset, problem)
    return Derivatives(loss.sum(), matmul(Z.T, first), gram(Z, second))


def penalised(
    sums: Derivatives[Kind], total_weight: Kind, penalty: Kind, theta: Kind
) -> Derivatives[Kind]:
    """L and its derivatives, where `penalty` is the Hessian of the L2 term in this basis."""
    pull = matmul(penalty, theta)
    value, grad, hessian = (total / total_weight for total in sums)
    return Derivatives(value + (theta * pull).sum() / 2, grad + pull, hessian + penalty)


def uncentring(centre: Array, intercept: bool) -> Array:
    """The matrix that takes coefficients of [1, X - centre] to those of [1, X]."""
    identity = jnp.eye(len(centre) + intercept, dtype=centre.dtype)
    return identity.at[0, 1:].set(-centre) if intercept else identity


def penalty_matrix(model: Model, l2: Array, basis: Array) -> Array:
    slopes = basis[int(model.intercept) :]
    return l2 * matmul(slopes.T, slopes)


def null_eta(model: Model, problem: Problem[Array]) -> Array:
    """The η that fits the mean of y; infinite if all y are at one end of the support."""
    w, y = costed_weights(model, problem), problem.examples.y
    low, high = (jnp.all((y == end) | (w == 0)) for end in model.likelihood.distribution.support)
    return jnp.where(low | high, jnp.inf, model.likelihood.link.inverse(jnp.sum(w * y) / w.sum()))


def null_intercept(model: Model, problem: Problem[Array]) -> Array:
    """Exact if there is no offset, and otherwise a start."""
    rows = problem.examples
    return null_eta(model, problem) - jnp.average(rows.offset, weights=rows.weights)


@dataclass(frozen=True)
class Objective:
    """A problem whose design is Z. Its coefficients times `basis` are those of X."""

    model: Model
    problem: Problem[Array]
    basis: Array

    @staticmethod
    def of(
        model: Model, problem: Problem[Array], centre: Array, whitening: Array | None = None
    ) -> "Objective":
        rows, basis = problem.examples, uncentring(centre, model.intercept)
        ones = (int(model.intercept), 0), (0, 0)
        columns = jnp.pad((rows.X - centre).T, ones, constant_values=1)
        if whitening is not None:
            columns, basis = matmul(whitening.T, columns), matmul(basis, whitening)
        Z = lax.optimization_barrier(columns).T  # stored by columns, so that sums run along memory
        return Objective(model, problem._replace(examples=rows._replace(X=Z)), basis)

    def __call__(self, theta: Array, subset: Any = slice(None)) -> Derivatives[Array]:
        rows = self.problem.examples
        some = jax.tree.map(lambda array: array[subset], rows)
        sums = loss_sums(self.model, self.problem._replace(examples=some), theta)
        total = rows.weights.sum() * (len(some.y) / len(rows.y))
        return penalised(
            sums, total, penalty_matrix(self.model, self.problem.l2, self.basis), theta
        )

    def eta(self, theta: Array) -> Array:
        return matmul(theta, self.problem.examples.X.T) + self.problem.examples.offset

    def at(self, dispersion: Array) -> "Objective":
        return replace(self, problem=self.problem._replace(dispersion=dispersion))
