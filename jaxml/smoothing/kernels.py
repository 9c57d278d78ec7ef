"""Kernels, as functions of the distance u from the query in bandwidths."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp

from jaxml.arrays import Array


class Kernel(NamedTuple):
    profile: Callable[[Array], Array]
    support: float  # the weight is zero past this distance
    reach: float  # a query with no data within this distance has no answer

    def __call__(self, u: Array) -> Array:
        inside = abs(u) <= self.support
        return jnp.where(inside, self.profile(jnp.where(inside, u, 0)), 0)


KERNELS = {
    "gaussian": Kernel(lambda u: jnp.exp(-(u**2) / 2), support=8.0, reach=4.0),
    "tricube": Kernel(lambda u: (1 - abs(u) ** 3) ** 3, support=1.0, reach=1.0),
    "epanechnikov": Kernel(lambda u: 1 - u**2, support=1.0, reach=1.0),
}
