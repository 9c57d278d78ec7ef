"""Kernels, as functions of the distance u ≥ 0 from the query in bandwidths."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array


class Kernel(NamedTuple):
    profile: Callable[[Array], Array]
    support: float  # the weight is zero past this distance
    reach: float  # a query with no data within this distance has no answer
    coefficients: tuple[float, ...] = ()  # of the profile in powers of u, if it is a polynomial

    @property
    def is_compact(self) -> bool:
        return self.reach == self.support

    def extent(self, bandwidth: float | np.ndarray) -> float | np.ndarray:
        """A little past the support, to hold every point that float32 might round into it."""
        return self.support * bandwidth * (1 + 1e-5)

    def __call__(self, d: Array, bandwidth: Array, t: Array | None = None) -> Array:
        """The weight at distance d. Give t = d / bandwidth if it is at hand."""
        edge = self.support * bandwidth
        inside = abs(d) < edge if self.is_compact else abs(d) <= edge
        u = abs(jnp.where(inside, d, 0) / bandwidth if t is None else t)
        return jnp.where(inside, self.profile(u), 0)


KERNELS = {
    "gaussian": Kernel(lambda u: jnp.exp(-(u**2) / 2), 8.0, 4.0),
    "tricube": Kernel(lambda u: (1 - u**3) ** 3, 1.0, 1.0, (1, 0, 0, -3, 0, 0, 3, 0, 0, -1)),
    "epanechnikov": Kernel(lambda u: 1 - u**2, 1.0, 1.0, (1, 0, -1)),
}
