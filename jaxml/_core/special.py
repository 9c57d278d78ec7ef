"""Special functions whose values and derivatives keep their digits where the plain formula fails.

All work elementwise. The losses and the links are written in terms of these.
"""

import math
from functools import partial, reduce
from operator import add
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.scipy.special import erfc
from jax.typing import ArrayLike

from jaxml._core.arrays import polynomial

_SHIFT = 8  # past this, five terms of Stirling's series give thirteen digits
_STIRLING = 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12
_TAYLOR_TERMS = 12
_TAYLOR_RANGE = 0.05  # up to here, so many terms of log(1 + x) / x are exact
_ERFC_RANGE = {4: 12, 8: 36}  # by the bytes in a float; erfc(z / √2) underflows soon after


@jax.custom_jvp
def sigmoids(z: Array) -> tuple[Array, Array]:
    """Return σ(z) and σ(-z), for σ(z) = 1 / (1 + e⁻ᶻ), from one exponential."""
    small = jnp.exp(-abs(z))
    return jnp.where(z > 0, 1, small) / (1 + small), jnp.where(z > 0, small, 1) / (1 + small)


@sigmoids.defjvp
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Any, Any]:
    """σ′(z) = σ(z) σ(-z). Autodiff of the formula above would stumble on the kink of |z|."""
    up, down = sigmoids(*primals)
    change = tangents[0] * up * down
    return (up, down), (change, -change)


def _log1p_to_one(x: Array) -> Array:
    """Return log(1 + x) = 2 artanh(x / (2 + x)), whose series is exact in 17 terms for 0 ≤ x ≤ 1.

    A CPU evaluates it on whole vectors, and `log1p` one number at a time.
    """
    s = x / (2 + x)
    return 2 * s * polynomial([1 / k for k in range(33, 0, -2)], s**2)


@jax.custom_jvp
def log_sigmoids(z: Array) -> tuple[Array, Array]:
    """Return log σ(z) and log σ(-z)."""
    shared = _log1p_to_one(jnp.exp(-abs(z)))
    return jnp.minimum(z, 0) - shared, -jnp.maximum(z, 0) - shared


@log_sigmoids.defjvp
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Any, Any]:
    """The slope of log σ(z) is σ(-z)."""
    up, down = sigmoids(*primals)
    return log_sigmoids(*primals), (tangents[0] * down, -tangents[0] * up)


def softplus(z: Array) -> Array:
    """Return log(1 + eᶻ), with derivatives that are exact at zero and far from it."""
    _, log_complement = log_sigmoids(z)
    return -log_complement


def log_normal_tail(z: Array) -> Array:
    """Return log Φ(-z) for z ≥ 0, several times as fast as `log_ndtr` does.

    Before erfc underflows, the series Φ(-z) = φ(z) (1 - 1/z² + 3/z⁴ - ...) / z takes over.
    """
    switch = _ERFC_RANGE.get(z.dtype.itemsize, _ERFC_RANGE[4])
    is_near = z < switch
    near = jnp.where(is_near, z, 0)
    far = jnp.where(is_near, switch, z)
    series = polynomial([105, -15, 3, -1, 1], far**-2) / (far * math.sqrt(2 * math.pi))
    factor = jnp.where(is_near, erfc(near / math.sqrt(2)) / 2, series)
    return jnp.log(factor) - jnp.where(is_near, 0, far**2 / 2)


def _log1p_ratio(x: Any) -> Array:
    """Return log(1 + x) / x, with accurate derivatives near zero."""
    is_near = abs(x) < _TAYLOR_RANGE
    coefficients = [1 / k for k in range(_TAYLOR_TERMS, 0, -1)]
    series = polynomial(coefficients, jnp.where(is_near, -x, 0))
    far = jnp.where(is_near, 1, x)
    return jnp.where(is_near, series, jnp.log1p(far) / far)


@jax.custom_jvp
def log1p_over(x: Array, alpha: Any) -> Array:
    """Return log(1 + αx) / α, which is x at α = 0."""
    return x * _log1p_ratio(alpha * x)


@partial(log1p_over.defjvp, symbolic_zeros=True)
def _(primals: tuple[Array, Any], tangents: tuple[Any, Any]) -> tuple[Array, Array]:
    """The slope in x is 1 / (1 + αx), which costs far less than autodiff of the series does."""
    x, alpha = primals
    in_x, in_alpha = tangents
    value = log1p_over(x, alpha)
    changes = []
    if not isinstance(in_x, SymbolicZero):
        changes.append(in_x / (1 + alpha * x))
    if not isinstance(in_alpha, SymbolicZero):
        _, change = jax.jvp(_log1p_ratio, [alpha * x], [in_alpha * x])
        changes.append(x * change)
    return value, reduce(add, changes)


def _stirling_remainder(reciprocal: Any) -> Array:
    """Return log Γ(z) - (z - ½) log z + z - ½ log 2π, from 1/z, for z ≥ 8."""
    return reciprocal * polynomial(_STIRLING, reciprocal**2)


def log_factorial(y: Array) -> Array:
    """Return log Γ(y + 1) for y ≥ 0, by Stirling's series at z = y + 9 and the recurrence.

    It is twice as fast as `gammaln`, which also allows for negative arguments.
    """
    z = y + _SHIFT + 1
    recurrence = math.prod((y + k) / z for k in range(1, _SHIFT + 1))
    stirling = (y + 0.5) * jnp.log(z) - z + math.log(2 * math.pi) / 2
    return stirling + _stirling_remainder(1 / z) - jnp.log(recurrence)


def log_rising(y: Array, alpha: ArrayLike) -> Array:
    """Return log Γ(y + 1/α) - log Γ(1/α) + y log α. For a count y, that is Σ log(1 + kα), k < y.

    A difference of log-gammas loses every digit as α → 0. So the recurrence shifts both arguments
    into the range of Stirling's series, whose large terms are cancelled by hand.
    """
    *ratios, u = (alpha / (1 + k * alpha) for k in range(_SHIFT + 1))
    pairs = zip(ratios[::2], ratios[1::2], strict=True)
    recurrence = sum(jnp.log1p(y * (a + b + y * a * b)) for a, b in pairs)
    stirling = y * ((1 + (y - 0.5) * u) * _log1p_ratio(y * u) - 1 + jnp.log1p(_SHIFT * alpha))
    return stirling + _stirling_remainder(u / (1 + y * u)) - _stirling_remainder(u) - recurrence
