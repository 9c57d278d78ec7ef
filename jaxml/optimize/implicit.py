"""Differentiate a minimum in the data, by the implicit function theorem.

At a minimum θ(d) the gradient g(θ, d) is zero for all data d. So H dθ + (∂g/∂d) dd = 0, and
dθ = -H⁻¹ (∂g/∂d) dd. That needs none of the steps by which the minimum was found.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxml._core import linalg
from jaxml._core.arrays import matmul


def differentiable_minimum(
    gradient: Callable[[Array], Array], params: Array, found: Array
) -> Array:
    """Return `params`, with the derivative that keeps `gradient` zero; NaN if it was not `found`.

    Along a flat direction the minimum is not unique, and the derivative holds it still.
    """

    def solve(hessian_times: Callable[[Array], Array], b: Array) -> Array:
        hessian = jnp.where(found, jax.jacfwd(hessian_times)(b), jnp.nan)
        return matmul(linalg.pseudo_inverse(hessian), b)

    return lax.custom_root(gradient, lax.stop_gradient(params), lambda _, params: params, solve)
