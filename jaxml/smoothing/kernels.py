"""Kernels, as functions of the distance u ≥ 0 from the query in bandwidths."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp

from jaxml.arrays import Array


class Kernel(NamedTuple):
    profile: Callable[[Array], Array]
    support: float  # the weight is zero past this distance
    reach: float  # a query with no data within this distance has no answer

    def __call__(self, d: Array, bandwidth: Array) -> Array:
        """The weight at distance d."""
        edge = self.support * bandwidth
        inside = abs(d) < edge if self.reach == self.support else abs(d) <= edge
        return jnp.where(inside, self.profile(jnp.minimum(abs(d), edge) * (1 / bandwidth)), 0)


KERNELS = {
    "gaussian": Kernel(lambda u: jnp.exp(-(u**2) / 2), support=8.0, reach=4.0),
    "tricube": Kernel(lambda u: (1 - u**3) ** 3, support=1.0, reach=1.0),
    "epanechnikov": Kernel(lambda u: 1 - u**2, support=1.0, reach=1.0),
}
