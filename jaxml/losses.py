"""Losses, as pure functions of `(params, X, y)`: means over the m examples, with no intercept.

`params` is `(p,)`, `X` is `(m, p)` and `y` is `(m,)`. `hand_derived` has their derivatives.

Where a loss takes a link, μ is the link's mean at η = θ·x. Its term for each example is then a
function of its own, right below it, since `fit_glm` weighs those same terms.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from jaxml._core.arrays import matmul
from jaxml._core.checks import choose, positive_class
from jaxml._core.formulas import Loss, as_loss
from jaxml._core.linalg import inverse_root
from jaxml._core.links import LINKS, Link
from jaxml._core.special import log1p_over, log_rising, softplus

__all__ = [
    "absolute",
    "absorbed_flux",
    "binomial",
    "cost_sensitive_logistic",
    "exponential_family",
    "factor_model",
    "gamma",
    "gda",
    "l2_penalty",
    "logistic",
    "negative_binomial",
    "poisson",
    "softplus",
    "squared",
    "weighted_squared",
]
OUTLIER_DENSITY = 1e-6  # about that of a Gaussian 5σ out


def _loss(formula: Callable[..., Array]) -> Loss:
    return as_loss(formula, settings=(str, Link))


def _check_shapes(p: tuple[int, ...], X: Array, **per_example: Array) -> None:
    if X.ndim != 2 or X.shape[1:] != p:
        raise ValueError(f"X has shape {X.shape} and params {p}; they must be (m, p) and (p,)")
    for name, array in per_example.items():
        if array.shape != X.shape[:1]:
            raise ValueError(
                f"{name} has shape {array.shape}; it must be {X.shape[:1]}, to match X"
            )


def _linear(params: Array, X: Array, **per_example: Array) -> Array:
    """Return θ·x for each example, (m,), once the named arrays are seen to have that shape too."""
    _check_shapes(jnp.asarray(params).shape, X, **per_example)
    return matmul(X, jnp.asarray(params))


def _link(link: str | Link) -> Link:
    return link if isinstance(link, Link) else choose("link", link, LINKS)


@_loss
def squared(params: Array, X: Array, y: Array, link: str | Link = "identity") -> Array:
    """Return the least-squares loss, ½ mean (μ - y)². By default μ = θ·x.

    Examples:
        >>> round(float(squared([1], [[2]], [5])), 4)
        4.5
    """
    return jnp.mean(squared_terms(_linear(params, X, y=y), y, _link(link)))


def squared_terms(eta: Array, y: Array, link: Link) -> Array:
    """Return ½ (μ - y)² for each example."""
    return (link.mean(eta) - y) ** 2 / 2


@_loss
def weighted_squared(params: Array, X: Array, y: Array, weights: Array) -> Array:
    """Return the weighted least-squares loss, ½ Σ w (θ·x - y)² / Σ w.

    Examples:
        >>> round(float(weighted_squared([0], [[1], [1]], [2, 4], [3, 1])), 4)
        3.5
    """
    residual = _linear(params, X, y=y, weights=weights) - y
    return jnp.average(residual**2, weights=weights) / 2


@_loss
def absolute(params: Array, X: Array, y: Array) -> Array:
    """Return the absolute loss, mean |θ·x - y|. A residual of zero has slope zero.

    Examples:
        >>> round(float(absolute([1], [[2]], [5])), 4)
        3.0
    """
    residual = _linear(params, X, y=y) - y
    return jnp.mean(jnp.sign(residual) * residual)


@_loss
def logistic(params: Array, X: Array, y: Array) -> Array:
    """Return the logistic loss, mean log(1 + exp(-s θ·x)), where s = ±1 is the class.

    Labels are {-1, 1}, {0, 1} or booleans.

    Examples:
        >>> round(float(logistic([0], [[1]], [1])), 4)
        0.6931
    """
    z = _linear(params, X, y=y)
    s = 2 * positive_class(y) - 1
    return jnp.mean(softplus(-s * z))


@_loss
def cost_sensitive_logistic(params: Array, X: Array, y: Array, cost: Array) -> Array:
    """Return the logistic loss with each positive example's term, its false negative, times `cost`.

    Examples:
        >>> round(float(cost_sensitive_logistic([0], [[1]], [1], 2)), 4)
        1.3863
    """
    z = _linear(params, X, y=y)
    s = 2 * positive_class(y) - 1
    return jnp.mean(jnp.where(s == 1, cost, 1) * softplus(-s * z))


@_loss
def exponential_family(
    params: Array, X: Array, y: Array, log_partition: Callable[[Array], Array]
) -> Array:
    """Return mean a(η) - y η with η = θ·x: the negative log-likelihood, less its base measure.

    Examples:
        >>> round(float(exponential_family([0], [[1]], [3], jnp.exp)), 4)
        1.0
    """
    eta = _linear(params, X, y=y)
    return jnp.mean(log_partition(eta) - y * eta)


@_loss
def poisson(params: Array, X: Array, y: Array, link: str | Link = "log") -> Array:
    """Return mean μ - y log μ: the Poisson negative log-likelihood, less the constant log y!.

    Examples:
        >>> round(float(poisson([0], [[1]], [3])), 4)
        1.0
    """
    return jnp.mean(poisson_terms(_linear(params, X, y=y), y, _link(link)))


def poisson_terms(eta: Array, y: Array, link: Link) -> Array:
    """Return μ - y log μ for each example."""
    return link.mean(eta) - y * link.log_mean(eta)


@_loss
def binomial(params: Array, X: Array, y: Array, link: str | Link = "logit") -> Array:
    """Return the cross-entropy, -mean y log μ + (1 - y) log(1 - μ), for shares y.

    "probit" and "cloglog" are links too.

    Examples:
        >>> round(float(binomial([0], [[1]], [0.25], "probit")), 4)
        0.6931
    """
    return jnp.mean(binomial_terms(_linear(params, X, y=y), y, _link(link)))


def binomial_terms(eta: Array, y: Array, link: Link) -> Array:
    """Return -y log μ - (1 - y) log(1 - μ) for each example."""
    log_mean, log_complement = link.logs(eta)
    return -y * log_mean - (1 - y) * log_complement


@_loss
def gamma(params: Array, X: Array, y: Array, link: str | Link = "log") -> Array:
    """Return mean log μ + y / μ: the Gamma negative log-likelihood at a shape of 1.

    Examples:
        >>> round(float(gamma([0], [[1]], [3])), 4)
        3.0
    """
    return jnp.mean(gamma_terms(_linear(params, X, y=y), y, _link(link)))


def gamma_terms(eta: Array, y: Array, link: Link) -> Array:
    """Return log μ + y / μ for each example."""
    log_mean = link.log_mean(eta)
    return log_mean + y * jnp.exp(-log_mean)


@_loss
def negative_binomial(
    params: Array, X: Array, y: Array, dispersion: Array, link: str | Link = "log"
) -> Array:
    """Return -mean log p(y) less log y!, for counts with the variance μ + dispersion μ².

    Examples:
        >>> round(float(negative_binomial([0], [[1]], [0], 1)), 4)
        0.6931
    """
    terms = negative_binomial_terms(_linear(params, X, y=y), y, _link(link), dispersion)
    return jnp.mean(terms - log_rising(y, dispersion))


def negative_binomial_terms(eta: Array, y: Array, link: Link, alpha: ArrayLike) -> Array:
    """Return (y + 1/α) log(1 + αμ) - y log μ for each example. At α = 0 that is Poisson's term."""
    return (y * alpha + 1) * log1p_over(link.mean(eta), alpha) - y * link.log_mean(eta)


@_loss
def gda(params: tuple[Array, Array, Array], X: Array, y: Array) -> Array:
    """Return -mean log p(x, y) for two Gaussian classes.

    `params` is `(prior, means, covariance)`: the positive class's probability, the `(2, p)` means
    with the negative class first, and the shared covariance, whose symmetric part is used.

    Examples:
        >>> round(float(gda((0.5, [[0], [1]], [[1]]), [[0]], [0])), 4)
        1.6121
    """
    prior, means, covariance = params
    _check_shapes(means.shape[1:], X, y=y)
    y = positive_class(y)
    mean = jnp.where(y[:, None] == 1, means[1], means[0])
    root = inverse_root(jnp.asarray(covariance + covariance.T) / 2)
    z = matmul(X - mean, root.T)
    log_density = jnp.sum(jnp.log(jnp.diag(root)) - (z**2 + jnp.log(2 * jnp.pi)) / 2, -1)
    return -jnp.mean(log_density + y * jnp.log(prior) + (1 - y) * jnp.log1p(-prior))


def _factor_posterior(factors: Array, residuals: Array, weights: Array) -> tuple[Array, Array]:
    """Return M = I + FᵀWF and b = FᵀWr for each curve: its factors' posterior is N(M⁻¹b, M⁻¹)."""
    n, k = factors.shape
    outer = (factors[:, :, None] * factors[:, None, :]).reshape(n, k * k)
    M = jnp.eye(k, dtype=factors.dtype) + matmul(weights, outer).reshape(len(weights), k, k)
    return M, matmul(weights * residuals, factors)


@_loss
def factor_model(params: tuple[Array, Array], values: Array, weights: Array) -> Array:
    """Return -mean log N(values; mean, F Fᵀ + diag(1 / weights)), over the weighted points.

    `params` is `(mean, F)`, shaped `(n,)` and `(n, k)`; `values` and `weights` are `(m, n)`.
    With k = 0 the points are independent.

    Examples:
        >>> round(float(factor_model(([0], [[0]]), [[0]], [[1]])), 4)
        0.9189
    """
    mean, factors = params
    _check_shapes(mean.shape, values)
    if factors.ndim != 2 or len(factors) != len(mean):
        raise ValueError(f"F has shape {factors.shape}; it must be ({len(mean)}, factors)")
    seen = weights > 0
    residuals = jnp.where(seen, values - mean, 0)
    M, b = _factor_posterior(factors, residuals, weights)
    root = jax.vmap(inverse_root)(jnp.asarray(M))
    explained = matmul(root, b[..., None])
    of_noise = -jnp.log(jnp.where(seen, weights / (2 * jnp.pi), 1)).sum()
    log_determinant = of_noise - 2 * jnp.log(root.diagonal(0, 1, 2)).sum()
    chi2 = jnp.sum(weights * residuals**2) - jnp.sum(explained**2)
    return (chi2 + log_determinant) / (2 * len(values))


def absorbed_flux_terms(
    log_continuum: Array, flux: Array, noise: Array, mixture: tuple[Array, Array, Array]
) -> Array:
    """Return each pixel's term of `absorbed_flux`."""
    continuum = jnp.exp(log_continuum)
    shares, levels, widths = mixture
    precision = jax.lax.rsqrt(noise + (continuum * widths) ** 2)
    density = shares * precision * jnp.exp(-(((flux - continuum * levels) * precision) ** 2) / 2)
    # XLA fuses Python's sum with its terms, which is ten times as fast as an array's.
    return -jnp.log(sum(density) / math.sqrt(2 * math.pi) + OUTLIER_DENSITY)


@_loss
def absorbed_flux(
    params: Array, X: Array, flux: Array, noise: Array, mixture: tuple[Array, Array, Array]
) -> Array:
    """Return -mean log p(flux), for flux = C T + noise under the continuum C = exp(θ·x).

    `noise` is each pixel's variance. The transmission T is a mixture of Gaussians: `mixture` is
    their `(shares, levels, widths)`, each `(components, m)` or `(components, 1)`. The density has
    a floor of 1e-6, so that a wild pixel pulls on nothing; scale the flux to about 1.

    Examples:
        >>> round(float(absorbed_flux([0], [[1]], [1], [1], ([[1]], [[1]], [[0]]))), 4)
        0.9189
    """
    log_continuum = _linear(params, X, flux=flux, noise=noise)
    return jnp.mean(absorbed_flux_terms(log_continuum, flux, noise, mixture))


@_loss
def l2_penalty(params: Any, strength: Array | float = 1.0) -> Array:
    """Return ½ strength ‖θ‖², over every leaf of `params`.

    Examples:
        >>> round(float(l2_penalty([3, 4], 2)), 4)
        25.0
    """
    return strength * jnp.sum(ravel_pytree(params)[0] ** 2) / 2
