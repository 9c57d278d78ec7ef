"""Find a basis in which a GLM's Hessian is the identity, or else the columns that are collinear.

If RᵀR is the Hessian, the columns of Z R⁻¹ are orthonormal under the examples' curvatures. Newton's
method then keeps all its digits, and one learning rate suits every direction.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from jaxml._core import linalg
from jaxml._core.arrays import gram
from jaxml._core.loops import branch

_CANCELLED = 0.85  # eps to this power is about the rounding of a QR of many rows
_BELOW_ROUNDING = 1e-3  # as a share of it: a pivot that can be inverted, and then found


class Whitening(NamedTuple):
    """R⁻¹, (p, p), and marks on the columns of the first collinear set, (p,)."""

    matrix: Array
    collinear: Array


def whiten(Z: Array, X: Array, curvature: Array, l2: Array, resolution: Array) -> Whitening:
    """Whiten the columns, in compiled code. The result has no derivative.

    Args:
        Z: The centred columns, after any for the intercept, (m, p).
        X: The columns as they were given.
        curvature: Each example's share of the Hessian, (m,).
        l2: The penalty's strength.
        resolution: The relative rounding error of X. Columns are collinear if they cancel to within
            that, or nearly to within the rounding of the factorisation.
    """
    eps = jnp.finfo(Z.dtype).eps
    size = Z.shape[1]
    intercepts = size - X.shape[1]
    ridge = jnp.diag(l2 * (jnp.arange(size) >= intercepts))
    rounding = jnp.maximum(eps**_CANCELLED, 2 * resolution)
    norms = jnp.sqrt(jnp.sum(curvature[:, None] * X**2, 0))
    norms = jnp.pad(norms, (intercepts, 0), constant_values=jnp.sqrt(curvature.sum()))
    norms = jnp.where(norms > 0, norms, 1)

    # Cholesky's method is several times as fast as QR, but squares the condition number. It serves
    # while the variance inflation factors show that half the digits are left.
    hessian = gram(Z, curvature) + ridge
    by_cholesky = linalg.inverse_root(hessian).T
    inflation = (by_cholesky**2).sum(1) * hessian.diagonal()

    def by_qr() -> Array:
        rows = jnp.concatenate([jnp.sqrt(curvature)[:, None] * Z, jnp.sqrt(ridge)])
        return _inverse_factor(rows, _BELOW_ROUNDING * rounding * norms)

    inverse = branch(~jnp.all(inflation < eps**-0.5), by_qr, lambda: by_cholesky)

    # Column j of this is the combination of unit columns that gives the j-th orthonormal one.
    recipe = abs(norms[:, None] * jnp.triu(inverse))
    is_lost = ~(recipe.max(0) < 1 / rounding) & (l2 == 0)
    first = recipe[:, is_lost.argmax()]
    return Whitening(inverse, is_lost.any() & ~(first < linalg.INVOLVED * first.max()))


@linalg.unbatched
def _inverse_factor(rows: Array, least_pivots: Array) -> Array:
    """Return R⁻¹ for the QR factorisation of `rows`. A pivot of zero becomes a tiny one."""
    identity = jnp.eye(rows.shape[1], dtype=rows.dtype)
    R = jnp.linalg.qr(rows, mode="r")
    return solve_triangular(jnp.where((identity == 1) & (R == 0), least_pivots, R), identity)
