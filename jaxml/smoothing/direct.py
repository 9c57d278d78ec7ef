"""The definition of the smoother: weighted least squares at each query (CS229 problem 5a).

    θ = (XᵀWX)⁻¹ XᵀWy,    W = diag(K((x - query) / τ) w),    value = θ·φ(query)

The rows of X are polynomials φ(x). Every faster method is tested against this one, and leaves to it
the queries that it cannot do accurately.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxml.arrays import divide, matmul
from jaxml.linalg import inverse_root
from jaxml.smoothing.grids import Grid, Positions
from jaxml.smoothing.local_fit import Data, Fit, LocalModel


def fit_at(model: LocalModel, x: Positions, data: Data, query: Positions, tau: Array) -> Fit:
    y, w = data.cleaned()
    K = model.kernel(x - query, tau)
    W = K * w * jnp.any((w > 0) & (abs(x - query) <= model.kernel.reach * tau))
    basis, supported = _polynomials(model.degree, *lax.stop_gradient((x, W)))
    # A point with no weight still has a gradient in that weight, unless its row would overflow.
    X = basis(x, 0)
    X = jnp.where((W[:, None] > 0) | (abs(X) < jnp.finfo(X.dtype).max ** 0.25), X, 0)

    root = inverse_root(matmul(X.T * W, X) + jnp.diag(~supported))  # (XᵀWX)⁻¹ = rootᵀ root
    theta = matmul(matmul(root, matmul(W * y, X)), root)

    phi: Callable[[Array], Array] = partial(basis, query)
    for _ in range(model.derivative):
        phi = jax.jacfwd(phi)
    probe, rank = phi(jnp.zeros_like(tau)), supported.sum().astype(y.dtype)
    a = matmul(matmul(root, probe), root)
    value = jnp.where(rank > model.derivative, jnp.sum(theta * probe), jnp.nan)
    variance = jnp.sum(jnp.where(W > 0, K**2 * data.for_squares(), 0) * matmul(X, a) ** 2)
    return Fit(value, jnp.bool_(False), variance, jnp.sum(a * probe), rank).only(model.extras)


def _polynomials(degree: int, x: Positions, W: Array) -> tuple[Callable[..., Array], Array]:
    """A basis, and which of its polynomials the window supports.

    φₖ₊₁ = φₖ (x - node), with the node where √W |φₖ| peaks. Any basis gives the same fit. This one,
    unlike 1, x, x², keeps XᵀWX well conditioned however the weights fall, and φₖ vanishes exactly
    if the window has fewer than k + 1 distinct points.
    """
    nodes, scales, heights = [], [], jnp.sqrt(W)
    for _ in range(degree + 1):
        peak = heights.max()
        nodes.append(x.take(heights.argmax()))
        scales.append(divide(1, peak, peak >= jnp.finfo(W.dtype).tiny))
        heights = heights * scales[-1] * abs(x - nodes[-1])

    def basis(at: Positions, shift: Array) -> Array:
        columns = [jnp.full(at.high.shape, scales[0])]
        for node, scale in zip(nodes, scales[1:], strict=False):
            columns.append(columns[-1] * ((at - node + shift) * scale))
        return jnp.stack(columns, -1)

    return basis, jnp.stack(scales) > 0


def fit_curves(model: LocalModel, grid: Grid, data: Data) -> Fit:
    """Every query of every curve, from all of that curve's points."""

    def curve(x: Positions, data: Data, queries: Positions, tau: Array) -> Fit:
        one = jax.checkpoint(lambda query: fit_at(model, x, data, *query))
        tau = jnp.broadcast_to(tau, queries.high.shape)
        return lax.map(one, (queries, tau), batch_size=max(2**18 // size, 1))  # to bound memory

    y = data.y
    size, arrays = y.size, (grid.x, data, grid.queries, grid.bandwidth)
    each = jax.tree.map(lambda array: jnp.broadcast_to(array, (len(y), array.shape[1])), arrays)
    return jax.vmap(curve)(*each)
