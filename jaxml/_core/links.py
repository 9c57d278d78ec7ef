"""Links: how the mean μ follows from the linear predictor η. Autodiff gives their derivatives."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy import special

from jaxml._core.special import log_normal_tail, log_sigmoids, sigmoids

Elementwise = Callable[[Array], Array]

_CLOGLOG_TAIL = -18  # below this η, the mean is eᶯ (1 - eᶯ/2) to all digits
_LARGEST_EXPONENT = 80  # eᶯ overflows a float32 soon after


class Link(NamedTuple):
    """A link for `fit_glm`.

    Attributes:
        mean: μ from η.
        inverse: η from μ; for a start, so it need not be exact.
        limits: μ as η → -∞ and as η → ∞. Outcomes there can make the coefficients infinite.
        stable_logs: log μ and log(1 - μ) from η, in a form that keeps their digits in the tails.

    Examples:
        >>> root = Link("square root", mean=jnp.square, inverse=jnp.sqrt)
        >>> jaxml.fit_glm([0, 0, 1, 1], [3, 5, 8, 10], "poisson", link=root).params.round(6)
        array([2., 1.])
    """

    name: str
    mean: Elementwise
    inverse: Elementwise
    limits: tuple[float, float] = (-math.inf, math.inf)
    stable_logs: Callable[[Array], tuple[Array, Array]] | None = None

    def logs(self, eta: Array) -> tuple[Array, Array]:
        """Return log μ and log(1 - μ)."""
        if self.stable_logs:
            return self.stable_logs(eta)
        return jnp.log(self.mean(eta)), jnp.log1p(-self.mean(eta))

    def log_mean(self, eta: Array) -> Array:
        """Return log μ."""
        log_mean, _ = self.logs(eta)
        return log_mean


def slope(function: Elementwise) -> Elementwise:
    """Return the derivative of an elementwise function."""

    def derivative(eta: Array) -> Array:
        _, change = jax.jvp(function, [eta], [jnp.ones_like(eta)])
        return change

    return derivative


def _sigmoid(eta: Array) -> Array:
    mean, _ = sigmoids(eta)
    return mean


def _probit_logs(eta: Array) -> tuple[Array, Array]:
    tail = log_normal_tail(jnp.where(eta > 0, eta, -eta))
    bulk = jnp.log1p(-jnp.exp(tail))
    return jnp.where(eta > 0, bulk, tail), jnp.where(eta > 0, tail, bulk)


def _rate(eta: Array) -> Array:
    return jnp.exp(jnp.minimum(eta, _LARGEST_EXPONENT))


def _cloglog_logs(eta: Array) -> tuple[Array, Array]:
    """Return log μ and log(1 - μ) for μ = 1 - exp(-eᶯ), by the form that suits each range."""
    rate = _rate(eta)
    in_tail = eta < _CLOGLOG_TAIL
    small = jnp.where(in_tail | (rate > 1), 1, rate)
    large = jnp.where(rate > 1, rate, 1)
    log_mean = jnp.where(rate > 1, jnp.log1p(-jnp.exp(-large)), jnp.log(-jnp.expm1(-small)))
    return jnp.where(in_tail, eta - rate / 2, log_mean), -rate


IDENTITY = Link("identity", mean=lambda eta: eta, inverse=lambda mean: mean)
LOG = Link(
    "log",
    mean=jnp.exp,
    inverse=jnp.log,
    limits=(0, math.inf),
    stable_logs=lambda eta: (eta, jnp.log(-jnp.expm1(eta))),
)
LOGIT = Link("logit", _sigmoid, special.logit, limits=(0, 1), stable_logs=log_sigmoids)
PROBIT = Link("probit", special.ndtr, special.ndtri, limits=(0, 1), stable_logs=_probit_logs)
CLOGLOG = Link(
    "cloglog",
    mean=lambda eta: -jnp.expm1(-_rate(eta)),
    inverse=lambda mean: jnp.log(-jnp.log1p(-mean)),
    limits=(0, 1),
    stable_logs=_cloglog_logs,
)
INVERSE = Link("inverse", jnp.reciprocal, jnp.reciprocal, limits=(-math.inf, 0))
LINKS = {link.name: link for link in (IDENTITY, LOG, LOGIT, PROBIT, CLOGLOG, INVERSE)}
