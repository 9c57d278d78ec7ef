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
from jaxml.smoothing.likelihood import LocalDesign, Sample, monomials, penalties
from jaxml.smoothing.local_fit import Fit
from jaxml.smoothing.sums.normal_equations import DOUBTFUL, ROUNDING, TOLERANCE, total

_MOST_MONOMIALS = 28  # with more, the columns of products would take too much memory
_FEWEST_QUERIES = 64  # in a block; XLA vectorises along them
_SURELY = 0.99  # of the kernel's reach, to allow for rounding


def suits(design: LocalDesign, predictors: int, is_penalised: bool) -> bool:
    """Say whether these sums can do a fit. A penalty on squares depends on their centre."""
    size = math.comb(predictors + max(design.degree, 1), predictors)
    is_plain = design.is_least_squares and not (is_penalised and design.degree > 1)
    return is_plain and size <= _MOST_MONOMIALS


class SampleProducts(NamedTuple):
    """What the kernel's weights are multiplied by. The last axis counts the examples."""

    u: Array  # (predictors, n)
    # First w φᵢφⱼ for each row of weights, with i ≤ j and up to degree 1 at least. Then w y φ for
    # each response. One product with them all reads the kernel once.
    terms: Array


@program("design")
def columns_of(design: LocalDesign, sample: Sample) -> SampleProducts:
    """Form the columns, once for all the queries."""
    u = (sample.X / sample.bandwidth).T
    phi = monomials(u, max(design.degree, 1))
    first, second = np.triu_indices(len(phi))
    moments = sample.w[:, None] * (phi[first] * phi[second])
    of_data = (sample.w * sample.y)[:, None] * monomials(u, design.degree)
    return SampleProducts(
        u, jnp.concatenate([part.reshape(-1, u.shape[1]) for part in (moments, of_data)])
    )


@program("design", "pairs")
def fit_queries(
    design: LocalDesign, pairs: int, sample: Sample, columns: SampleProducts, queries: Array
) -> Fit:
    """Fit at the queries, (m, predictors). The fields are (m, responses).

    A block of queries meets a tile of examples at a time, in about that many `pairs`.
    """
    block = min(max(pairs // len(sample.X), _FEWEST_QUERIES), len(queries))
    q = queries / sample.bandwidth

    n = len(sample.X)
    moment_count = len(columns.terms) - len(sample.y) * len(penalties(design, sample))
    tile = min(max(pairs // block, 1), n)

    def in_tiles(rows: Array) -> Array:
        """Cut the last axis into tiles along a new first one. The padding has no weight."""
        return jnp.pad(rows, ((0, 0), (0, -n % tile))).reshape(len(rows), -1, tile).swapaxes(0, 1)

    tiles = jax.tree.map(in_tiles, columns)

    def sums(q: Array) -> list[Array]:
        """Sum for one block of queries. Each result is (columns, queries)."""

        def add(totals: list[Array], some: SampleProducts) -> tuple[list[Array], None]:
            K = design.kernel.of_squared(
                total((u[:, None] - own) ** 2 for u, own in zip(some.u, q, strict=True))
            )
            new = [matmul(some.terms, K)]
            if design.extras:
                new.append(matmul(some.terms[:moment_count], K**2))
            return list(map(jnp.add, totals, new)), None

        counts = [len(columns.terms), moment_count][: 1 + bool(design.extras)]
        zeros = [jnp.zeros((count, block), q.dtype) for count in counts]
        return lax.scan(jax.checkpoint(add), zeros, tiles)[0]

    blocks = jnp.pad(q, ((0, -len(q) % block), (0, 0))).reshape(-1, block, q.shape[1]).mT
    plain, *squares = (
        a.mT.reshape(-1, a.shape[1])[: len(q)] for a in lax.map(jax.checkpoint(sums), blocks)
    )
    moments, of_data = jnp.split(plain, [moment_count], axis=1)
    found = [moments.reshape(len(q), len(sample.w), -1), of_data.reshape(len(q), len(sample.y), -1)]
    found += [square.reshape(found[0].shape) for square in squares]
    return jax.vmap(lambda *own: _solve(design, penalties(design, sample), *own))(q, *found)


def _solve(
    design: LocalDesign,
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
