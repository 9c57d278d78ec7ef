"""Factorisations that are safe under `vmap`.

On a CPU, jaxlib shares a batch of LAPACK calls among XLA's workers, and waits for them on one of
those same workers. Two such calls at once can leave no worker free, and then neither returns. So
LAPACK never sees a batch: this package's factorisations go through here.
"""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.scipy.linalg import cho_solve, solve_triangular

from jaxml._core.arrays import matmul

SINGULAR = 0.8  # a pivot below eps to this power, 1,400 eps in float64, may be rounding alone
INVOLVED = 1e-4  # a column with a lesser share in a collinear set is there by rounding
LEAST_FREEDOM = 0.01  # a fit with fewer residual degrees of freedom interpolates: no noise shows
_SMALL = 6  # rows; such matrices are quicker to factorise in place than in LAPACK


def unbatched(function: Callable[..., Any], small: Any = None) -> Callable[..., Any]:
    """Make `function` take one member at a time under `vmap` on a CPU. It has no derivative.

    `small` gives the same result without LAPACK, for when the first argument is a small matrix.
    """
    guarded = custom_vmap(function)

    @guarded.def_vmap
    def _(size: int, batched: list[bool], *arrays: Array) -> tuple[Any, Any]:
        members = [
            array if varies else jnp.broadcast_to(array, (size, *jnp.shape(array)))
            for array, varies in zip(arrays, batched, strict=True)
        ]

        def on_cpu() -> Any:
            return lax.map(lambda member: guarded(*member), members)

        results = lax.platform_dependent(cpu=on_cpu, default=lambda: jax.vmap(function)(*members))
        return results, jax.tree.map(lambda _: True, results)

    @wraps(function)
    def chosen(*arrays: Array) -> Any:
        method = small if small and len(arrays[0]) <= _SMALL else guarded
        return method(*lax.stop_gradient(arrays))

    return chosen


def _inverse_root_by_hand(A: Array) -> Array:
    """Apply Cholesky's formulae an entry at a time, so that a batch runs on whole vectors."""
    L: dict[tuple[int, int], Array] = {}
    W: list[Array] = []
    for j, unit in enumerate(jnp.eye(len(A), dtype=A.dtype)):
        pivot = A[j, j] - sum(L[j, k] ** 2 for k in range(j))
        scale = jnp.where(pivot > 0, lax.rsqrt(pivot), jnp.nan)  # 1 / L[j, j]
        for i in range(j + 1, len(A)):
            L[i, j] = (A[i, j] - sum(L[i, k] * L[j, k] for k in range(j))) * scale
        W.append((unit - sum(L[j, k] * W[k] for k in range(j))) * scale)
    return jnp.stack(W) if W else A


@partial(unbatched, small=_inverse_root_by_hand)
def _inverse_root(matrix: Array) -> Array:
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    return solve_triangular(jnp.linalg.cholesky(matrix), identity, lower=True)


@jax.custom_jvp
def inverse_root(matrix: Array) -> Array:
    """Return W = L⁻¹ for A = L Lᵀ, so that A⁻¹ = WᵀW and log det A = -2 Σ log Wᵢᵢ.

    It holds NaN unless A is positive definite.
    """
    return _inverse_root(matrix)


@inverse_root.defjvp
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """W A Wᵀ = I stays true, and W stays lower triangular."""
    root = inverse_root(*primals)
    change = (tangents[0] + tangents[0].T) / 2
    whitened = matmul(matmul(root, change), root.T)
    return root, -matmul(jnp.tril(whitened) - jnp.diag(jnp.diag(whitened)) / 2, root)


def _solve_by_hand(matrix: Array, vector: Array) -> tuple[Array, Array]:
    root = _inverse_root_by_hand(matrix)
    return matmul(matmul(root, vector), root), jnp.diag(root) ** -2


@partial(unbatched, small=_solve_by_hand)
def solve_positive(matrix: Array, vector: Array) -> tuple[Array, Array]:
    """Return A⁻¹b for a positive definite A, and the pivots of its elimination."""
    factor = lax.linalg.cholesky(matrix, symmetrize_input=False)
    return cho_solve((factor, True), vector), jnp.diag(factor) ** 2


eigh = unbatched(lambda matrix: tuple(jnp.linalg.eigh(matrix)))


@jax.custom_jvp
def pseudo_inverse(matrix: Array) -> Array:
    """Invert a symmetric matrix, leaving out the directions in which it is zero to rounding.

    It is first scaled to a unit diagonal, so that units do not decide which directions those are.
    """
    diagonal = abs(jnp.diag(matrix))
    scale = jnp.sqrt(jnp.where(diagonal > 0, diagonal, 1))
    eigenvalues, axes = eigh(matrix / jnp.outer(scale, scale))
    is_flat = abs(eigenvalues) <= jnp.finfo(matrix.dtype).eps ** SINGULAR
    axes = axes / scale[:, None]
    return matmul(axes * jnp.where(is_flat, 0, 1 / eigenvalues), axes.T)


pseudo_inverse.defjvps(lambda change, result, _: -matmul(matmul(result, change), result))
