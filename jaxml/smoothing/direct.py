"""The definition of the smoother: locally weighted regression at each query (CS229 problem 5a).

    θ = (XᵀWX)⁻¹ XᵀWy,    W = diag(K((x - query) / τ) w),    value = θ·φ(query)

The rows of X are polynomials φ(x). Every faster method is tested against this one, and leaves to it
the queries that it cannot do accurately.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxml._core.arrays import divide, matmul
from jaxml._core.compiling import program
from jaxml._core.linalg import inverse_root
from jaxml.smoothing.grids import Grid, Positions
from jaxml.smoothing.local_fit import Data, Fit, LocalModel

MAX_PAIRS = 2e10  # of a query and a point, taken one by one in one curve: a few minutes of work
_PAIRS_AT_ONCE = 2**20  # which bounds the memory


def fit_at(model: LocalModel, x: Positions, data: Data, query: Positions, tau: Array) -> Fit:
    """Fit at one query. `x` and the data are vectors, and hold at least its whole window."""
    y, w = data.cleaned()
    K = model.kernel(x - query, tau)
    has_data_in_reach = jnp.any((w > 0) & (abs(x - query) <= model.kernel.reach * tau))
    W = K * w * has_data_in_reach

    basis, supported = _polynomials(model.degree, *lax.stop_gradient((x, W)))
    X = basis(x, 0)
    # A point with no weight still has a gradient in that weight, unless its row would overflow.
    X = jnp.where((W[:, None] > 0) | (abs(X) < jnp.finfo(X.dtype).max ** 0.25), X, 0)

    root = inverse_root(matmul(X.T * W, X) + jnp.diag(~supported))  # (XᵀWX)⁻¹ = rootᵀ root
    theta = matmul(matmul(root, matmul(W * y, X)), root)

    phi: Callable[[Array], Array] = partial(basis, query)
    for _ in range(model.derivative):
        phi = jax.jacfwd(phi)
    probe = phi(jnp.zeros_like(tau))
    rank = supported.sum().astype(y.dtype)
    value = jnp.where(rank > model.derivative, jnp.sum(theta * probe), jnp.nan)

    a = matmul(matmul(root, probe), root)  # so the value is Σ W (a·φ) y
    variance = jnp.sum(jnp.where(W > 0, K**2 * data.for_squares(), 0) * matmul(X, a) ** 2)
    leverage = model.kernel.at_zero(y.dtype) * jnp.sum(a * probe)
    return Fit(value, variance, leverage, rank).only(model.extras)


def _polynomials(degree: int, x: Positions, W: Array) -> tuple[Callable[..., Array], Array]:
    """Return a basis φ(at + shift), and which of its polynomials the window supports.

    φₖ₊₁ = φₖ (x - node), with the node where √W |φₖ| peaks. Any basis gives the same fit. This one,
    unlike 1, x, x², keeps XᵀWX well conditioned however the weights fall, and φₖ vanishes exactly
    if the window has fewer than k + 1 distinct points.
    """
    nodes = []
    scales = []
    heights = jnp.sqrt(W)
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


@program("model")
def fit_windows(model: LocalModel, x: Positions, data: Data, queries: Positions, tau: Array) -> Fit:
    """Fit each of some queries from a window of its own. The windows are (queries, points)."""
    return jax.vmap(partial(fit_at, model))(x, data, queries, tau)


@program("model")
def fit_curves(model: LocalModel, grid: Grid, data: Data) -> Fit:
    """Fit every query of every curve, from all of that curve's points."""

    def curve(x: Positions, own: Data, queries: Positions, tau: Array) -> Fit:
        one = partial(fit_at, model, x, own)
        tau = jnp.broadcast_to(tau, queries.high.shape)
        batch = max(_PAIRS_AT_ONCE // data.y.size, 1)
        if batch >= len(tau):
            return jax.vmap(one)(queries, tau)
        return lax.map(jax.checkpoint(lambda query: one(*query)), (queries, tau), batch_size=batch)

    def for_each_curve(array: Array) -> Array:
        return jnp.broadcast_to(array, (len(data.y), array.shape[1]))

    arrays = jax.tree.map(for_each_curve, (grid.x, data, grid.queries, grid.bandwidth))
    fit = jax.vmap(curve)(*arrays)
    return fit._replace(value=jnp.where(grid.asked, fit.value, jnp.nan))
