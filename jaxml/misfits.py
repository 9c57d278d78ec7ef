"""Each example's negative log-likelihood, less its terms in y alone.

`losses` exports the means of these, and `fit_glm` takes its Newton steps on them.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxml._core.arrays import polynomial
from jaxml.links import Link

_SHIFT = 8  # past this, five terms of Stirling's series give thirteen digits
_STIRLING = 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12
_SMALL, _TERMS = 0.05, 12  # a Taylor series with this many terms is exact up to here


def gaussian(link: Link, eta: Array, y: Array) -> Array:
    return (link.mean(eta) - y) ** 2 / 2


def binomial(link: Link, eta: Array, y: Array) -> Array:
    log_mean, log_complement = link.logs(eta)
    return -y * log_mean - (1 - y) * log_complement


def poisson(link: Link, eta: Array, y: Array) -> Array:
    return link.mean(eta) - y * link.logs(eta)[0]


def gamma(link: Link, eta: Array, y: Array) -> Array:
    log_mean = link.logs(eta)[0]
    return log_mean + y * jnp.exp(-log_mean)


def negative_binomial(link: Link, eta: Array, y: Array, alpha: ArrayLike) -> Array:
    """(y + 1/α) log(1 + αμ) - y log μ, for a variance of μ + αμ². At α = 0 it is Poisson's."""
    mean = link.mean(eta)
    return (y * alpha + 1) * mean * _log1p_ratio(alpha * mean) - y * link.logs(eta)[0]


def log_rising(y: Array, alpha: ArrayLike) -> Array:
    """log Γ(y + 1/α) - log Γ(1/α) + y log α: the rest of that likelihood's dependence on α.

    A difference of log-gammas loses every digit as α → 0. So the recurrence shifts both arguments
    into the range of Stirling's series, whose large terms are cancelled by hand.
    """

    def remainder(reciprocal: Any) -> Array:
        return reciprocal * polynomial(_STIRLING, reciprocal**2)

    *ratios, u = (alpha / (1 + k * alpha) for k in range(_SHIFT + 1))
    pairs = zip(ratios[::2], ratios[1::2], strict=True)
    recurrence = sum(jnp.log1p(y * (a + b + y * a * b)) for a, b in pairs)
    stirling = y * ((1 + (y - 0.5) * u) * _log1p_ratio(y * u) - 1 + jnp.log1p(_SHIFT * alpha))
    return stirling + remainder(u / (1 + y * u)) - remainder(u) - recurrence


def _log1p_ratio(x: Any) -> Array:
    """log(1 + x) / x, with accurate derivatives near zero."""
    near, coefficients = abs(x) < _SMALL, [1 / k for k in range(_TERMS, 0, -1)]
    far, series = jnp.where(near, 1, x), polynomial(coefficients, jnp.where(near, -x, 0))
    return jnp.where(near, series, jnp.log1p(far) / far)
