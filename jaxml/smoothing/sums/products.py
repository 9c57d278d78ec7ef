"""Local least squares on several predictors, with every window's sums in one matrix product.

With u = x / τ measured from the middle of the data, the entries of XᵀWX and XᵀWy in the basis φ(u)
are sums of K times columns that do not depend on the query:

    XᵀWX = Σ K (w φφᵀ),    XᵀWy = Σ K (w y φ),    value = φ(query)ᵀ (XᵀWX)⁻¹ XᵀWy.

A narrow window far from the middle loses digits in that basis. Its value is `DOUBTFUL`, and is left
to the definition in `likelihood.py`.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml._core.arrays import matmul
from jaxml._core.compiling import program
from jaxml._core.linalg import inverse_root
from jaxml.smoothing.likelihood import Design, Sample, monomials, penalties
from jaxml.smoothing.local_fit import Fit
from jaxml.smoothing.sums.normal_equations import DOUBTFUL, ROUNDING, TOLERANCE, total

_MOST_MONOMIALS = 28  # with more, the columns of products would take too much memory
_SURELY = 0.99  # of the kernel's reach, to allow for rounding


def suits(design: Design, predictors: int, is_penalised: bool) -> bool:
    """Say whether these sums can do a fit. A penalty on squares depends on their centre."""
    size = math.comb(predictors + max(design.degree, 1), predictors)
    is_plain = design.is_least_squares and not (is_penalised and design.degree > 1)
    return is_plain and size <= _MOST_MONOMIALS


class Columns(NamedTuple):
    """What the kernel's weights are multiplied by. The last axis counts the examples."""

    u: Array  # (predictors, n)
    moments: Array  # w φᵢφⱼ for i ≤ j, (rows of weights, pairs, n); up to degree 1 at least
    of_data: Array  # w y φ, (responses, p, n)


@program("design")
def columns_of(design: Design, sample: Sample) -> Columns:
    """Form the columns, once for all the queries."""
    u = (sample.X / sample.bandwidth).T
    phi = monomials(u, max(design.degree, 1))
    first, second = np.triu_indices(len(phi))
    of_data = (sample.w * sample.y)[:, None] * monomials(u, design.degree)
    return Columns(u, sample.w[:, None] * (phi[first] * phi[second]), of_data)


@program("design", "block")
def fit_queries(
    design: Design, block: int, sample: Sample, columns: Columns, queries: Array
) -> Fit:
    """Fit at the queries, (m, predictors), `block` at a time. The fields are (m, responses)."""
    q = queries / sample.bandwidth

    def sums(q: Array) -> list[Array]:
        K = design.kernel.of_squared(
            total((a[:, None] - b) ** 2 for a, b in zip(q.T, columns.u, strict=True))
        )
        pairs = [(K, columns.moments), (K, columns.of_data)]
        pairs += [(K**2, columns.moments)] if design.extras else []
        return [jnp.einsum("qn,rcn->qrc", k, c, precision="highest") for k, c in pairs]

    blocks = jnp.pad(q, ((0, -len(q) % block), (0, 0))).reshape(-1, block, q.shape[1])
    found = [a.reshape(-1, *a.shape[2:])[: len(q)] for a in lax.map(jax.checkpoint(sums), blocks)]
    return jax.vmap(lambda *own: _solve(design, penalties(design, sample), *own))(q, *found)


def _solve(
    design: Design,
    penalty: Array,
    q: Array,
    moments: Array,
    of_data: Array,
    squares: Array | None = None,
) -> Fit:
    """Solve at one query, from sums that have a row for each response or row of weights."""
    probe = monomials(q, design.degree)
    p = len(probe)
    linear = slice(1, len(q) + 1)

    def as_matrices(pairs: Array) -> Array:
        size = max(p, len(q) + 1)
        places = np.zeros((size, size), int)
        places[np.triu_indices(size)] = np.arange(pairs.shape[1])
        return pairs[:, np.maximum(places, places.T)]

    A = as_matrices(moments)
    weight = A[:, 0, 0]
    # A small mean square distance proves that data are in reach.
    spread = jnp.trace(A[:, linear, linear], axis1=1, axis2=2) - 2 * matmul(A[:, 0, linear], q)
    sound = spread + weight * jnp.sum(q**2) < weight * (_SURELY * design.kernel.reach) ** 2
    A = A[:, :p, :p] + weight[:, None, None] * jnp.diag(penalty)
    # The variance inflation factors say how much the solve magnifies rounding.
    inflation = (jax.vmap(inverse_root)(lax.stop_gradient(A)) ** 2).sum(1) * jnp.diagonal(
        A, 0, 1, 2
    )
    sound &= inflation.max(1) * ROUNDING[q.dtype.itemsize] < TOLERANCE[q.dtype.itemsize]

    root = jax.vmap(inverse_root)(jnp.where(sound[:, None, None], A, jnp.eye(p, dtype=q.dtype)))
    a = ((root * probe).sum(2, keepdims=True) * root).sum(1)  # (XᵀWX)⁻¹ φ(query)
    value = jnp.where(sound, (a * of_data).sum(1), jnp.where(weight == 0, jnp.nan, DOUBTFUL))
    if squares is None:
        return Fit(value)
    variance = (a[:, :, None] * as_matrices(squares)[:, :p, :p] * a[:, None]).sum((1, 2))
    leverage = design.kernel.at_zero(q.dtype) * (a * probe).sum(1)
    return Fit(value, *(jnp.broadcast_to(e, value.shape) for e in (variance, leverage))).only(
        design.extras
    )
