"""The GLM's objective, with the gradient and the Hessian that Newton's method steps on.

    L(θ) = Σ w c ℓ(η, y) / Σ w + ½ θᵀPθ,    η = Zθ + offset

Here ℓ is the family's term from `losses.py`, w the weights, c the cost of a positive example, and
P the L2 penalty. Autodiff gives ℓ′ and ℓ″ for each example, and the chain rule does the rest:

    ∇L = Zᵀ(w c ℓ′) / Σ w + Pθ,    H = Zᵀ diag(w c ℓ″) Z / Σ w + P.

These equal `jax.grad` and `jax.hessian` of the public loss, and the formulae in `hand_derived`.
`tests/models/test_objective.py` holds all three equal for every family and link, with weights, an
offset, a cost and a penalty. This form is only faster: it makes one pass over Z for H, not one for
each parameter.

Z is [1, X] in a well-conditioned basis. Newton's iterates do not depend on the basis.
"""

from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array, lax

from jaxml._core.arrays import A, gram, matmul, on_host
from jaxml._core.compiling import program
from jaxml._core.links import slope
from jaxml.models.glm.problem import Model, Problem
from jaxml.optimize.state import Derivatives

_LEAST_CURVATURE = 0.1  # as a share of E[ℓ″]; the steps near a minimum shrink about this fast


class Design(Protocol):
    """The products with Z, (m, p), that a fit needs."""

    def times(self, theta: Any) -> Any:
        """Return Zθ, (m,)."""

    def sum(self, weights: Any) -> Any:
        """Return Zᵀw, (p,)."""

    def gram(self, weights: Any) -> Any:
        """Return Zᵀ diag(w) Z, (p, p)."""


class Dense(NamedTuple):
    """A `Design` that compiled code holds whole."""

    Z: Array

    def times(self, theta: Array) -> Array:
        return matmul(theta, self.Z.T)

    def sum(self, weights: Array) -> Array:
        return matmul(self.Z.T, weights)

    def gram(self, weights: Array) -> Array:
        return gram(self.Z, weights)


class Terms(NamedTuple, Generic[A]):
    """The loss Σ w c ℓ, and for each example w c ℓ′ and w c ℓ″, (m,)."""

    loss: A
    first: A
    second: A


@dataclass(frozen=True)
class Objective:
    """L for one problem, in compiled code or on the host. It reads X through `design` alone."""

    model: Model
    problem: Problem
    design: Any  # a `Design`
    basis: Any  # (p, p); it takes θ to the coefficients of [1, X]
    penalty: Any  # P, (p, p)
    total_weight: Any

    def eta(self, theta: Any) -> Any:
        """Return the linear predictor, (m,)."""
        eta = self.design.times(theta)
        return eta + self.problem.offset if self.model.has_offset else eta

    def derivatives(self, theta: Any, exact: bool = False) -> Derivatives:
        """Return L, ∇L and H. Unless it must be `exact`, H is kept positive definite."""
        terms = on_host(example_terms(self.model, exact, self.eta(theta), self.problem))
        return self.chain_rule(theta, terms, self.design.gram(terms.second))

    def chain_rule(self, theta: Any, terms: Terms, curvature: Any) -> Derivatives:
        """Return L, ∇L and H from the examples' terms, and their `curvature` Zᵀ diag(w c ℓ″) Z."""
        return Derivatives(
            value=terms.loss / self.total_weight + (theta * matmul(self.penalty, theta)).sum() / 2,
            grad=self._gradient(theta, terms.first),
            hessian=curvature / self.total_weight + self.penalty,
        )

    def gradient(self, theta: Any) -> Any:
        """Return ∇L alone."""
        first = on_host(example_slopes(self.model, self.eta(theta), self.problem))
        return self._gradient(theta, first)

    def _gradient(self, theta: Any, first: Any) -> Any:
        return self.design.sum(first) / self.total_weight + matmul(self.penalty, theta)

    def at(self, dispersion: Array) -> "Objective":
        """Return the objective at another α."""
        return replace(self, problem=self.problem._replace(dispersion=dispersion))


@program("model", "exact")
def example_terms(model: Model, exact: bool, eta: Array, problem: Problem[Array]) -> Terms[Array]:
    """Differentiate each example's loss in its η, by autodiff.

    Under some links ℓ″ can be negative. Unless it must be `exact`, it is then held above a share of
    E[ℓ″]. E[ℓ″] alone, which is Fisher's scoring, can overshoot for ever. It does grow without
    bound at the edge of the mean's range, which keeps the steps from jamming there.
    """
    likelihood = model.likelihood

    def loss(eta: Array) -> Array:
        return likelihood.loss(eta, problem.y, problem.dispersion)

    second = slope(slope(loss))(eta)
    if not (exact or likelihood.is_convex):
        expected = likelihood.expected_curvature(eta, problem.dispersion)
        second = jnp.maximum(second, _LEAST_CURVATURE * expected)
    return Terms(
        loss=weighted(model, problem, loss(eta)).sum(),
        first=weighted(model, problem, slope(loss)(eta)),
        second=weighted(model, problem, second),
    )


@program("model")
def example_slopes(model: Model, eta: Array, problem: Problem[Array]) -> Array:
    """Return w c ℓ′ alone, (m,)."""
    return example_terms(model, True, eta, problem).first


def costed_weights(model: Model, problem: Problem[Array]) -> Array:
    """Return w c for each example."""
    if not model.has_cost:
        return problem.weights
    return problem.weights * jnp.where(problem.y == 1, problem.cost, 1)


def weighted(model: Model, problem: Problem[Array], terms: Array) -> Array:
    """Multiply each example's term by w c. With no weight it is zero, even if it is not finite."""
    return jnp.where(problem.weights > 0, costed_weights(model, problem) * terms, 0)


def in_basis(
    model: Model, problem: Problem[Array], centre: Array, whitening: Array | None = None
) -> Objective:
    """Return the objective for Z = [1, X - centre] × whitening, in compiled code."""
    basis = uncentring(centre, model.intercept)
    columns = (problem.X - centre).T
    if model.intercept:
        columns = jnp.pad(columns, ((1, 0), (0, 0)), constant_values=1)
    if whitening is not None:
        columns = matmul(whitening.T, columns)
        basis = matmul(basis, whitening)
    Z = lax.optimization_barrier(columns).T  # stored by columns, so that sums run along memory
    slopes = basis[int(model.intercept) :]
    penalty = problem.l2 * matmul(slopes.T, slopes)
    return Objective(model, problem, Dense(Z), basis, penalty, problem.weights.sum())


def uncentring(centre: Array, intercept: bool) -> Array:
    """Return the matrix that takes coefficients of [1, X - centre] to those of [1, X]."""
    identity = jnp.eye(len(centre) + intercept, dtype=centre.dtype)
    if not intercept:
        return identity
    return jnp.concatenate([jnp.append(1, -centre)[None], identity[1:]])


def null_eta(model: Model, problem: Problem[Array]) -> Array:
    """Return the η that fits the mean of y; infinite if all y are at one end of the support."""
    w = costed_weights(model, problem)
    low, high = model.likelihood.distribution.support
    all_low = jnp.all((problem.y == low) | (w == 0))
    all_high = jnp.all((problem.y == high) | (w == 0))
    mean = jnp.sum(w * problem.y) / w.sum()
    return jnp.where(all_low | all_high, jnp.inf, model.likelihood.link.inverse(mean))


def null_intercept(model: Model, problem: Problem[Array]) -> Array:
    """Return the best intercept with no slopes. With an offset it is only a start."""
    if not model.has_offset:
        return null_eta(model, problem)
    return null_eta(model, problem) - jnp.average(problem.offset, weights=problem.weights)
