"""Losses, as pure functions of `(params, X, y)`: means over the m examples, with no intercept.

`params` is `(p,)`, `X` is `(m, p)` and `y` is `(m,)`. `hand_derived` has their derivatives.
"""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any, Protocol, TypeAlias, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxml import misfits
from jaxml._core.arrays import AnyArray, ArrayLike, matmul
from jaxml._core.boundary import Boundary
from jaxml._core.checks import as_floats, choose, positive_class
from jaxml._core.compiling import Effort, compiling_with, program
from jaxml._core.labels import require_same_rows
from jaxml._core.linalg import inverse_root
from jaxml.links import IDENTITY, LINKS, LOGIT, Link, softplus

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
_SMALL = 2**15  # entries in the data; a loss of so few takes microseconds however it is compiled


_Given: TypeAlias = ArrayLike | str | Link | Callable[[Array], Array]


class Loss(Protocol):
    """A formula that takes host arrays too."""

    __name__: str

    @overload
    def __call__(
        self, params: np.ndarray | list[Any] | float, *data: _Given, **named: _Given
    ) -> np.ndarray: ...
    @overload
    def __call__(self, params: Array, *data: _Given, **named: _Given) -> Array: ...
    @overload
    def __call__(
        self, params: tuple[Any, ...] | dict[Any, Any], *data: _Given, **named: _Given
    ) -> AnyArray: ...


@program("formula", "structure", "names")
def _evaluate(formula: Callable[..., Array], structure: Any, names: Any, arrays: Any) -> Array:
    """Evaluate a formula in one program. Each leaf of its arguments is a name or an array."""
    leaves = (array if name is None else name for name, array in zip(names, arrays, strict=True))
    args, options = structure.unflatten(leaves)
    return formula(*args, **options)


def _loss(formula: Callable[..., Array]) -> Loss:
    def convert(value: Any) -> Any:
        is_setting = callable(value) or isinstance(value, str | Link)
        return value if is_setting else as_floats(value, f"an argument of {formula.__name__}")

    @wraps(formula)
    def loss(*args: Any, **options: Any) -> Any:
        require_same_rows([*args, *options.values()])
        args, options = tuple(map(convert, args)), {k: convert(v) for k, v in options.items()}
        boundary = Boundary(args, options)
        with boundary.computing():
            # A function of the user's may read anything, so no program is kept for it.
            leaves, structure = jax.tree.flatten((args, options))
            if not boundary.traced and not any(map(callable, leaves)):
                names = tuple(leaf if isinstance(leaf, str) else None for leaf in leaves)
                arrays = [None if isinstance(leaf, str) else leaf for leaf in leaves]
                is_small = sum(map(np.size, leaves)) < _SMALL
                with compiling_with(Effort.LEAST if is_small else Effort.LESS):
                    value = boundary.result(_evaluate(formula, structure, names, arrays))
                if not np.isnan(value):
                    return value
            # Step by step, a bad label raises its error rather than giving NaN.
            return boundary.result(formula(*args, **options))

    return loss


def _check_shapes(p: tuple[int, ...], X: Array, **per_example: Array) -> None:
    if X.ndim != 2 or X.shape[1:] != p:
        raise ValueError(f"X has shape {X.shape} and params {p}; they must be (m, p) and (p,)")
    for name, array in per_example.items():
        if array.shape != X.shape[:1]:
            raise ValueError(
                f"{name} has shape {array.shape}; it must be {X.shape[:1]}, to match X"
            )


def _linear(params: Array, X: Array, **per_example: Array) -> Array:
    _check_shapes(jnp.asarray(params).shape, X, **per_example)
    return matmul(X, jnp.asarray(params))


def _link(link: str | Link) -> Link:
    return link if isinstance(link, Link) else choose("link", link, LINKS)


@_loss
def squared(params: Array, X: Array, y: Array) -> Array:
    """½ mean (θ·x - y)².

    Example:
        >>> round(float(squared([1], [[2]], [5])), 4)
        4.5
    """
    return jnp.mean(misfits.gaussian(IDENTITY, _linear(params, X, y=y), y))


@_loss
def weighted_squared(params: Array, X: Array, y: Array, weights: Array) -> Array:
    """½ Σ w (θ·x - y)² / Σ w.

    Example:
        >>> round(float(weighted_squared([0], [[1], [1]], [2, 4], [3, 1])), 4)
        3.5
    """
    eta = _linear(params, X, y=y, weights=weights)
    return jnp.average(misfits.gaussian(IDENTITY, eta, y), weights=weights)


@_loss
def absolute(params: Array, X: Array, y: Array) -> Array:
    """mean |θ·x - y|. A residual of zero has slope zero.

    Example:
        >>> round(float(absolute([1], [[2]], [5])), 4)
        3.0
    """
    residual = _linear(params, X, y=y) - y
    return jnp.mean(jnp.sign(residual) * residual)


@_loss
def logistic(params: Array, X: Array, y: Array) -> Array:
    """mean log(1 + exp(-s θ·x)), with s = ±1 the class. Labels are {-1, 1}, {0, 1} or booleans.

    Example:
        >>> round(float(logistic([0], [[1]], [1])), 4)
        0.6931
    """
    return jnp.mean(misfits.binomial(LOGIT, _linear(params, X, y=y), positive_class(y)))


@_loss
def cost_sensitive_logistic(params: Array, X: Array, y: Array, cost: Array) -> Array:
    """The logistic loss with each positive example's term, its false negative, times `cost`.

    Example:
        >>> round(float(cost_sensitive_logistic([0], [[1]], [1], 2)), 4)
        1.3863
    """
    z, y = _linear(params, X, y=y), positive_class(y)
    return jnp.mean(jnp.where(y == 1, cost, 1) * misfits.binomial(LOGIT, z, y))


@_loss
def exponential_family(
    params: Array, X: Array, y: Array, log_partition: Callable[[Array], Array]
) -> Array:
    """mean a(η) - y η with η = θ·x: the negative log-likelihood, less its base measure.

    Example:
        >>> round(float(exponential_family([0], [[1]], [3], jnp.exp)), 4)
        1.0
    """
    eta = _linear(params, X, y=y)
    return jnp.mean(log_partition(eta) - y * eta)


@_loss
def poisson(params: Array, X: Array, y: Array, link: str | Link = "log") -> Array:
    """mean μ - y log μ: the Poisson negative log-likelihood, less the constant log y!.

    Example:
        >>> round(float(poisson([0], [[1]], [3])), 4)
        1.0
    """
    return jnp.mean(misfits.poisson(_link(link), _linear(params, X, y=y), y))


@_loss
def binomial(params: Array, X: Array, y: Array, link: str | Link = "logit") -> Array:
    """-mean y log μ + (1 - y) log(1 - μ), for shares y. "probit" and "cloglog" are links too.

    Example:
        >>> round(float(binomial([0], [[1]], [0.25], "probit")), 4)
        0.6931
    """
    return jnp.mean(misfits.binomial(_link(link), _linear(params, X, y=y), y))


@_loss
def gamma(params: Array, X: Array, y: Array, link: str | Link = "log") -> Array:
    """mean log μ + y / μ.

    Example:
        >>> round(float(gamma([0], [[1]], [3])), 4)
        3.0
    """
    return jnp.mean(misfits.gamma(_link(link), _linear(params, X, y=y), y))


@_loss
def negative_binomial(
    params: Array, X: Array, y: Array, dispersion: Array, link: str | Link = "log"
) -> Array:
    """-mean log p(y) less log y!, for counts with the variance μ + dispersion μ².

    Example:
        >>> round(float(negative_binomial([0], [[1]], [0], 1)), 4)
        0.6931
    """
    misfit = misfits.negative_binomial(_link(link), _linear(params, X, y=y), y, dispersion)
    return jnp.mean(misfit - misfits.log_rising(y, dispersion))


@_loss
def gda(params: tuple[Array, Array, Array], X: Array, y: Array) -> Array:
    """-mean log p(x, y) for two Gaussian classes.

    `params` is `(prior, means, covariance)`: the positive class's probability, the `(2, p)` means
    with the negative class first, and the shared covariance, whose symmetric part is used.

    Example:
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
    """M = I + FᵀWF and b = FᵀWr for each curve: its factors' posterior is N(M⁻¹b, M⁻¹)."""
    n, k = factors.shape
    outer = (factors[:, :, None] * factors[:, None, :]).reshape(n, k * k)
    identity = jnp.eye(k, dtype=factors.dtype)
    return identity + matmul(weights, outer).reshape(-1, k, k), matmul(weights * residuals, factors)


@_loss
def factor_model(params: tuple[Array, Array], values: Array, weights: Array) -> Array:
    """-mean log N(values; mean, F Fᵀ + diag(1 / weights)), over each curve's weighted points.

    `params` is `(mean, F)`, shaped `(n,)` and `(n, k)`; `values` and `weights` are `(m, n)`.

    Example:
        >>> round(float(factor_model(([0], [[0]]), [[0]], [[1]])), 4)
        0.9189
    """
    mean, factors = params
    _check_shapes(mean.shape, values)
    seen = weights > 0
    residuals = jnp.where(seen, values - mean, 0)
    M, b = _factor_posterior(factors, residuals, weights)
    root = jax.vmap(inverse_root)(jnp.asarray(M))
    explained = matmul(root, b[..., None])
    of_noise = -jnp.log(jnp.where(seen, weights / (2 * jnp.pi), 1)).sum()
    log_determinant = of_noise - 2 * jnp.log(root.diagonal(0, 1, 2)).sum()
    chi2 = jnp.sum(weights * residuals**2) - jnp.sum(explained**2)
    return (chi2 + log_determinant) / (2 * len(values))


def absorption_misfit(
    log_continuum: Array, flux: Array, noise: Array, mixture: tuple[Array, Array, Array]
) -> Array:
    """Each pixel's term of `absorbed_flux`."""
    continuum, (shares, levels, widths) = jnp.exp(log_continuum), mixture
    precision = jax.lax.rsqrt(noise + (continuum * widths) ** 2)
    density = shares * precision * jnp.exp(-(((flux - continuum * levels) * precision) ** 2) / 2)
    # XLA fuses Python's sum with its terms, which is ten times as fast as an array's.
    return -jnp.log(sum(density) / math.sqrt(2 * math.pi) + OUTLIER_DENSITY)


@_loss
def absorbed_flux(
    params: Array, X: Array, flux: Array, noise: Array, mixture: tuple[Array, Array, Array]
) -> Array:
    """-mean log p(flux), for flux = C T + noise under the continuum C = exp(θ·x).

    `noise` is each pixel's variance. The transmission T is a mixture of Gaussians: `mixture` is
    their `(shares, levels, widths)`, each `(components, m)` or `(components, 1)`. The density has
    a floor of 1e-6, so that a wild pixel pulls on nothing; scale the flux to about 1.

    Example:
        >>> round(float(absorbed_flux([0], [[1]], [1], [1], ([[1]], [[1]], [[0]]))), 4)
        0.9189
    """
    log_continuum = _linear(params, X, flux=flux, noise=noise)
    return jnp.mean(absorption_misfit(log_continuum, flux, noise, mixture))


@_loss
def l2_penalty(params: Any, strength: Array | float = 1.0) -> Array:
    """½ strength ‖θ‖², over every leaf of `params`.

    Example:
        >>> round(float(l2_penalty([3, 4], 2)), 4)
        25.0
    """
    return strength * jnp.sum(ravel_pytree(params)[0] ** 2) / 2
