"""The arithmetic of a fitted GLM's predictions and residuals, from its linear predictor η."""

import jax.numpy as jnp
from jax import Array

from jaxml._core.arrays import AnyArray, matmul, namespace, safe_sqrt
from jaxml._core.compiling import program
from jaxml._core.links import slope
from jaxml.models.glm.likelihood import Likelihood


@program("likelihood")
def mean(likelihood: Likelihood, eta: Array) -> Array:
    """Return μ."""
    return likelihood.link.mean(eta)


@program("likelihood")
def slope_of_mean(likelihood: Likelihood, eta: Array) -> Array:
    """Return dμ/dη."""
    return slope(likelihood.link.mean)(eta)


def std_of_eta(covariance: AnyArray, X: AnyArray, eta: AnyArray) -> AnyArray:
    """Return √(xᵀ covariance x) for each row x of [1, X], or of X, shaped like `eta`."""
    xp = namespace(eta)
    given = xp.atleast_2d(X.astype(eta.dtype))
    intercepts = covariance.shape[-1] - X.shape[-1]
    rows = xp.concatenate([xp.ones_like(eta, shape=(*given.shape[:-1], intercepts)), given], -1)
    variance = (matmul(rows, covariance) * rows).sum(-1)
    return xp.maximum(variance[..., 0] if X.ndim == 1 else variance, 0) ** 0.5


@program("likelihood", "kind")
def residual(
    likelihood: Likelihood, kind: str, eta: Array, y: Array, w: Array, alpha: Array
) -> Array:
    """Return y - μ; or that times √(w / V); or its sign times √(w × unit deviance)."""
    response = y - likelihood.link.mean(eta)
    if kind == "pearson":
        return response * jnp.sqrt(w / jnp.where(response == 0, 1, likelihood.variance(eta, alpha)))
    if kind == "deviance":
        squared = w * likelihood.unit_deviance(eta, y, alpha)
        return jnp.sign(response) * safe_sqrt(jnp.maximum(squared, 0))
    return response
