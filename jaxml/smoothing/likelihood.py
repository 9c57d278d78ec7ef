"""The definition of local regression on several predictors, for any family of the GLM.

At a query q, with t = (x - q) / τ for each example and the monomials φ(t) up to some degree,

    θ minimises  Σ K(‖t‖) w ℓ(θ·φ(t), y) / Σ K w  +  l2/2 ‖slopes‖²,

and the fit is the mean at η = θ·φ(0). For the Gaussian family that is θ = (XᵀWX)⁻¹XᵀWy, as in
`direct.py`. For the others, the GLM's objective and Newton's method find it.
"""

from functools import partial, reduce
from itertools import combinations_with_replacement
from operator import mul
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxml._core import linalg
from jaxml._core.arrays import divide, gram, matmul
from jaxml._core.compiling import program
from jaxml._core.links import slope
from jaxml.models.glm.families import GAUSSIAN
from jaxml.models.glm.likelihood import Likelihood
from jaxml.models.glm.objective import Dense, Objective
from jaxml.models.glm.problem import Model, Problem, Solver
from jaxml.optimize import newton
from jaxml.optimize.implicit import differentiable_minimum
from jaxml.smoothing.kernels import Kernel
from jaxml.smoothing.local_fit import Fit

_DEPENDENT = 0.6  # a monomial that the earlier ones give to within eps to this power is left out
_SOLVER = Solver("newton", max_steps=50, tol=None)  # a separated mean is at its limit by then
_POINTS_AT_ONCE = 2**17  # in the windows that are fitted side by side


class LocalDesign(NamedTuple):
    """What to fit at each query."""

    kernel: Kernel
    degree: int
    likelihood: Likelihood
    extras: tuple[str, ...] = ()  # the fields of `Fit` to fill beside the value

    @property
    def is_least_squares(self) -> bool:
        """Whether one linear solve gives the fit."""
        return self.likelihood.distribution is GAUSSIAN


class Sample(NamedTuple):
    """The n examples, all finite. A weight of zero marks missing data."""

    X: Array  # (n, predictors)
    y: Array  # (responses, n)
    w: Array  # (responses or 1, n)
    bandwidth: Array  # (predictors,)
    l2: Array


def monomials(t: Array, degree: int) -> Array:
    """Return 1, each t, and their products up to a degree: from (predictors, ...) to (p, ...)."""
    factors = (combinations_with_replacement(list(t), k) for k in range(degree + 1))
    ones = jnp.ones_like(t[0])
    return jnp.stack([reduce(mul, some, ones) for of_degree in factors for some in of_degree])


def penalties(design: LocalDesign, sample: Sample) -> Array:
    """Return the penalty on each coefficient of φ(t), (p,). On those of φ(x - q) it is l2."""
    return (sample.l2 * monomials(sample.bandwidth**-2, design.degree)).at[0].set(0)


def queries_at_once(sample: Sample) -> int:
    """Say how many queries to fit side by side."""
    return max(_POINTS_AT_ONCE // sample.y.size, 1)


@program("design")
def fit_queries(design: LocalDesign, sample: Sample, queries: Array) -> Fit:
    """Fit each response at each of the queries, (m, predictors). The fields are (m, responses)."""
    shares_weights = len(sample.w) == 1
    w = sample.w[0] if shares_weights else sample.w

    def at(query: Array) -> Fit:
        each = jax.vmap(partial(_fit_at, design, sample, query), (0, None if shares_weights else 0))
        return each(sample.y, w)

    return jax.vmap(at)(queries)


def _fit_at(design: LocalDesign, sample: Sample, query: Array, y: Array, w: Array) -> Fit:
    t = (sample.X - query) / sample.bandwidth
    squared = (t**2).sum(1)
    K = design.kernel.of_squared(squared)
    total = (K * w).sum()
    has_data = (total > 0) & jnp.any((w > 0) & (squared <= design.kernel.reach**2))
    K = divide(K, total, has_data)  # so that the weights K w sum to 1

    X = monomials(jnp.where(K > 0, t.T, 0), design.degree).T
    penalty = penalties(design, sample)
    basis = _orthonormal_basis(*lax.stop_gradient((X, K * w, penalty)))
    Z = matmul(X, basis)
    P = matmul(basis.T * penalty, basis) + jnp.diag(~basis.any(0))  # what is left out stays at zero
    probe = basis[0]  # φ(0), in this basis

    likelihood = design.likelihood
    if design.is_least_squares:
        root = linalg.inverse_root(gram(Z, K * w) + P)
        theta = matmul(matmul(root, matmul(K * w * y, Z)), root)
        value = jnp.sum(theta * probe)
        is_certain = jnp.bool_(False)
    else:
        theta, is_certain = _local_likelihood(likelihood, Z, y, K * w, P)
        limit = jnp.where(K * w > 0, y, -jnp.inf).max()
        value = jnp.where(is_certain, limit, likelihood.link.mean(jnp.sum(theta * probe)))
    value = jnp.where(has_data, value, jnp.nan)
    if not design.extras:
        return Fit(value)

    # The sandwich covariance, carried from η to the mean by the delta method.
    eta = jnp.sum(theta * probe)
    fisher = likelihood.expected_curvature(jnp.where(K * w > 0, matmul(Z, theta), eta), 0)
    a = matmul(linalg.pseudo_inverse(gram(Z, K * w * fisher) + P), probe)
    variance = (
        jnp.sum(K**2 * w * fisher * matmul(Z, a) ** 2) * slope(likelihood.link.mean)(eta) ** 2
    )
    own_weight = divide(design.kernel.at_zero(total.dtype), total, has_data)
    leverage = own_weight * likelihood.expected_curvature(eta, 0) * jnp.sum(a * probe)
    return Fit(value, jnp.where(is_certain, 0, variance), leverage).only(design.extras)


def _orthonormal_basis(X: Array, W: Array, penalty: Array) -> Array:
    """Return B, (p, p), that makes Bᵀ(XᵀWX + penalty)B the identity, by Gram-Schmidt.

    Any basis gives the same fit, and this one keeps its digits however the weights fall. A column
    is zero if the window cannot tell its monomial from the ones before it.
    """
    p = X.shape[1]
    columns = jnp.concatenate([X.T * jnp.sqrt(W), jnp.diag(jnp.sqrt(penalty))], axis=1)

    def add_column(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        done, recipes = state
        column = columns[k]
        recipe = (jnp.arange(p) == k).astype(X.dtype)
        for _ in range(2):  # once leaves rounding errors that grow
            overlaps = matmul(done, column)
            column -= matmul(overlaps, done)
            recipe -= matmul(overlaps, recipes)
        norm = jnp.linalg.norm(column)
        is_new = norm > jnp.finfo(X.dtype).eps ** _DEPENDENT * jnp.linalg.norm(columns[k])
        scale = divide(1, norm, is_new)
        return done.at[k].set(scale * column), recipes.at[k].set(scale * recipe)

    nothing = jnp.zeros_like(columns), jnp.zeros((p, p), X.dtype)
    return lax.fori_loop(0, p, add_column, nothing)[1].T


def _local_likelihood(
    likelihood: Likelihood, Z: Array, y: Array, W: Array, P: Array
) -> tuple[Array, Array]:
    """Return the best θ, and whether all outcomes are at one end of the range, when none is best.

    Where the classes are separated θ grows without end, and the last step stands for its limit.
    """
    low, high = likelihood.distribution.support
    is_certain = jnp.all((y == low) | (W == 0)) | jnp.all((y == high) | (W == 0))
    interior = likelihood.distribution.interior
    y = jnp.where(is_certain | (W == 0), interior, y)
    zero = jnp.zeros((), y.dtype)
    problem = Problem(Z, y, W, offset=zero, clusters=None, l2=zero, cost=zero + 1, dispersion=zero)

    def objective(problem: Problem, P: Array) -> Objective:
        model = Model(likelihood, intercept=True)
        return Objective(model, problem, Dense(problem.X), basis=None, penalty=P, total_weight=1)

    mean = jnp.where(is_certain, interior, jnp.sum(W * y))
    start = jnp.zeros_like(P[0]).at[0].set(likelihood.link.inverse(mean))
    rule = _SOLVER.rule(y.dtype, flatness=jnp.finfo(y.dtype).eps ** linalg.SINGULAR)
    fixed = objective(*lax.stop_gradient((problem, P)))
    fit = newton.solve(fixed.derivatives, lax.stop_gradient(start), rule)
    theta = differentiable_minimum(objective(problem, P).gradient, fit.params, jnp.bool_(True))
    return theta, is_certain
