"""Kernels: the weight K(u) of a point that lies u ≥ 0 bandwidths from the query."""

import math
import numbers
from collections.abc import Callable, Hashable
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml._core.arrays import polynomial, safe_sqrt
from jaxml._core.boundary import eager_float64
from jaxml._core.checks import choose
from jaxml._core.compiling import Effort, compiled, compiling_with
from jaxml._core.fingerprints import fingerprint, trace

_MARGIN = 1e-5  # relative; float32 may round a distance by this much
_SAMPLES = 256  # distances at which a profile of the user's own is checked


@dataclass(frozen=True)
class Kernel:
    """A kernel of your own, for any `kernel=`.

    Attributes:
        profile: The weight at u bandwidths from the query, for 0 ≤ u < `support`. It is an
            elementwise JAX function that is never negative. Its scale does not matter.
        support: The weight is zero from this distance on. It may be infinite.

    Examples:
        >>> triangle = Kernel(lambda u: 1 - u, support=1)
        >>> jaxml.smooth([0, 1, 2], [0, 6, 0], 2, kernel=triangle, degree=0).round(6)
        array([2., 3., 2.])
    """

    profile: Callable[[Array], Array]
    support: float
    _: KW_ONLY
    # A query with no data within this distance has no answer. None: within the support.
    _reach: float | None = field(default=None, repr=False)
    # The profile's coefficients in powers of u, if it is a polynomial.
    _coefficients: tuple[float, ...] = field(default=(), repr=False)
    # It changes with any data that the profile reads, so that no compiled program goes stale.
    _version: Hashable = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not callable(self.profile):
            raise ValueError(f"profile must be a function of the distance; got {self.profile!r}")
        if not isinstance(self.support, numbers.Real) or not float(self.support) > 0:
            raise ValueError(f"support must be a positive number; got {self.support!r}")

    @property
    def reach(self) -> float:
        """The distance within which a query needs some data, in bandwidths."""
        return self._reach or self.support

    @property
    def coefficients(self) -> tuple[float, ...]:
        """The profile's coefficients in powers of u; empty unless it is a polynomial."""
        return self._coefficients

    @property
    def is_compact(self) -> bool:
        """Whether the kernel ends by itself, rather than being cut off where it is negligible."""
        return self._reach is None

    def at_zero(self, dtype: np.dtype) -> Array:
        """Return K(0), the weight of a point at the query."""
        return self(jnp.zeros((), dtype), jnp.ones((), dtype))

    def of_squared(self, squared: Array) -> Array:
        """Return the weight at a squared distance in bandwidths, as several predictors give it."""
        if self == GAUSSIAN:  # it needs no root
            inside = squared <= self.support**2
            return jnp.where(inside, _gaussian_of_squared(jnp.minimum(squared, 128)), 0)
        return self(safe_sqrt(squared), jnp.ones((), squared.dtype))

    def __call__(self, distance: Array, bandwidth: Array, t: Array | None = None) -> Array:
        """Return the weight at a signed distance. Give t = distance / bandwidth if you have it."""
        edge = self.support * bandwidth
        inside = abs(distance) < edge if self.is_compact else abs(distance) <= edge
        if t is None:
            t = jnp.where(inside, distance, 0) / bandwidth
        # A profile may be NaN past its support, and so would its gradient be.
        u = abs(t if self._version is None else jnp.where(inside, t, 0))
        return jnp.where(inside, self.profile(u), 0).astype(u.dtype)


GAUSSIAN = Kernel(lambda u: jnp.exp(-(u**2) / 2), support=8.0, _reach=4.0)
TRICUBE = Kernel(lambda u: (1 - u**3) ** 3, 1.0, _coefficients=(1, 0, 0, -3, 0, 0, 3, 0, 0, -1))
EPANECHNIKOV = Kernel(lambda u: 1 - u**2, 1.0, _coefficients=(1, 0, -1))
KERNELS = {"gaussian": GAUSSIAN, "tricube": TRICUBE, "epanechnikov": EPANECHNIKOV}


def _gaussian_of_squared(squared: Array) -> Array:
    """Return exp(-squared / 2) up to 8 bandwidths, to 12 digits, more quickly than `jnp.exp`.

    It is the 64th power of exp(-squared / 128), whose Taylor series about -1/4 is short.
    """
    taylor = [math.exp(-1 / 4) / math.factorial(k) for k in range(10, -1, -1)]
    r = 1 / 4 - squared / 128
    # The even and odd terms are summed side by side, which halves the wait for the processor.
    return (polynomial(taylor[::2], r**2) + r * polynomial(taylor[1::2], r**2)) ** 64


def with_margin(distance: Any) -> Any:
    """Return a little more than `distance`, to take in every point that may round into it."""
    return distance * (1 + _MARGIN)


def as_kernel(kernel: str | Kernel) -> Kernel:
    """Look up a kernel by name, or check one of the user's own."""
    if not isinstance(kernel, Kernel):
        return choose("kernel, unless it is a Kernel,", kernel, KERNELS)
    support = float(kernel.support)
    distances = np.arange(_SAMPLES) / _SAMPLES * min(support, 100)
    with eager_float64(), compiling_with(Effort.LEAST):
        try:
            version = fingerprint(trace(kernel.profile, distances))
            weights = np.asarray(_profile_at(kernel.profile, version, distances))
        except (jax.errors.JAXTypeError, jax.errors.UnexpectedTracerError) as error:
            raise ValueError(
                "the kernel's profile must be written with jax.numpy, with jnp.where for any"
                " branch, and read no traced value but its argument"
            ) from error
    weights = np.broadcast_to(weights, distances.shape)
    if not (valid := (weights >= 0) & (weights < math.inf)).all():
        raise ValueError(
            f"the kernel's profile is {weights[~valid][0]} at u = {distances[~valid][0]:.3g}; it"
            " must be finite and not negative inside its support"
        )
    if not weights.any():
        raise ValueError("the kernel's profile is zero everywhere inside its support")
    return replace(kernel, support=support, _version=version)


def _evaluate(profile: Callable[[Array], Array], version: Hashable, distances: Array) -> Array:
    return jnp.asarray(profile(distances), float)


_profile_at = compiled(_evaluate, static=("profile", "version"))
