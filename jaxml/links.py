"""Links: how the mean μ follows from the linear predictor η. Autodiff gives their derivatives."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy import special

from jaxml._core.arrays import polynomial

Elementwise = Callable[[Array], Array]


class Link(NamedTuple):
    """A link for `fit_glm`.

    Attributes:
        mean: μ from η.
        inverse: η from μ; for a start, so it need not be exact.
        limits: μ as η → -∞ and as η → ∞. Outcomes there can make the coefficients infinite.
        stable_logs: log μ and log(1 - μ) from η, in a form that keeps their digits in the tails.

    Example:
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
        if self.stable_logs:
            return self.stable_logs(eta)
        return jnp.log(self.mean(eta)), jnp.log1p(-self.mean(eta))


def slope(function: Elementwise) -> Elementwise:
    """The derivative of an elementwise function."""
    return lambda eta: jax.jvp(function, [eta], [jnp.ones_like(eta)])[1]


@jax.custom_jvp
def _sigmoids(z: Array) -> tuple[Array, Array]:
    """σ(z) and σ(-z) from one exponential, with derivatives exact at zero and far from it."""
    small = jnp.exp(-abs(z))
    return jnp.where(z > 0, 1, small) / (1 + small), jnp.where(z > 0, small, 1) / (1 + small)


@_sigmoids.defjvp
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Any, Any]:
    up, down = _sigmoids(*primals)
    return (up, down), (tangents[0] * up * down, -tangents[0] * up * down)


def _log1p_to_one(x: Array) -> Array:
    """log(1 + x) = 2 artanh(x / (2 + x)), whose series is exact in 17 terms for 0 ≤ x ≤ 1.

    A CPU evaluates it on whole vectors, and `log1p` one number at a time.
    """
    s = x / (2 + x)
    return 2 * s * polynomial([1 / k for k in range(33, 0, -2)], s**2)


@jax.custom_jvp
def _logit_logs(z: Array) -> tuple[Array, Array]:
    shared = _log1p_to_one(jnp.exp(-abs(z)))
    return jnp.minimum(z, 0) - shared, -jnp.maximum(z, 0) - shared


@_logit_logs.defjvp
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Any, Any]:
    up, down = _sigmoids(*primals)
    return _logit_logs(*primals), (tangents[0] * down, -tangents[0] * up)


def softplus(z: Array) -> Array:
    """log(1 + eᶻ), with derivatives that are exact at zero and far from it."""
    return -_logit_logs(z)[1]


def _log_normal_tail(z: Array) -> Array:
    """log Φ(-z) for z ≥ 0; several times as fast as `log_ndtr`.

    Before erfc underflows, the series Φ(-z) = φ(z) (1 - 1/z² + 3/z⁴ - ...) / z takes over.
    """
    switch = 36 if z.dtype == jnp.float64 else 12
    near, far = jnp.where(z < switch, z, 0), jnp.where(z < switch, switch, z)
    u = far**-2
    series = polynomial([105, -15, 3, -1, 1], u) / (far * math.sqrt(2 * math.pi))
    factor = jnp.where(z < switch, special.erfc(near / math.sqrt(2)) / 2, series)
    return jnp.log(factor) - jnp.where(z < switch, 0, far**2 / 2)


def _probit_logs(eta: Array) -> tuple[Array, Array]:
    tail = _log_normal_tail(jnp.where(eta > 0, eta, -eta))
    bulk = jnp.log1p(-jnp.exp(tail))
    return jnp.where(eta > 0, bulk, tail), jnp.where(eta > 0, tail, bulk)


def _cloglog_logs(eta: Array) -> tuple[Array, Array]:
    """Below η = -18, μ is eᶯ (1 - eᶯ/2) to all digits. Past 80, eᶯ would overflow a float32."""
    rate, tail = jnp.exp(jnp.minimum(eta, 80)), eta < -18
    small, large = jnp.where(tail | (rate > 1), 1, rate), jnp.where(rate > 1, rate, 1)
    log_mean = jnp.where(rate > 1, jnp.log1p(-jnp.exp(-large)), jnp.log(-jnp.expm1(-small)))
    return jnp.where(tail, eta - rate / 2, log_mean), -rate


IDENTITY = Link("identity", lambda eta: eta, lambda mean: mean)
LOG = Link("log", jnp.exp, jnp.log, (0, math.inf), lambda eta: (eta, jnp.log(-jnp.expm1(eta))))
LOGIT = Link("logit", lambda eta: _sigmoids(eta)[0], special.logit, (0, 1), _logit_logs)
PROBIT = Link("probit", special.ndtr, special.ndtri, (0, 1), _probit_logs)
CLOGLOG = Link(
    "cloglog",
    lambda eta: -jnp.expm1(_cloglog_logs(eta)[1]),
    lambda mean: jnp.log(-jnp.log1p(-mean)),
    (0, 1),
    _cloglog_logs,
)
INVERSE = Link("inverse", jnp.reciprocal, jnp.reciprocal, (-math.inf, 0))
LINKS = {link.name: link for link in (IDENTITY, LOG, LOGIT, PROBIT, CLOGLOG, INVERSE)}
