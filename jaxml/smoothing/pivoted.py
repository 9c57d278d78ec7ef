"""Window sums for the queries where moments cancel: gap edges, near ties, sparse windows.

The basis is Newton's, φₖ = Π (x - node), with each node the point where √(Kw)·|φₖ| is largest.
That is Gaussian elimination with pivoting: the Gram matrix is well conditioned however the weights
fall, and φₖ vanishes exactly when the window has fewer than k + 1 distinct points.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations_with_replacement
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxml.arrays import Array, divide
from jaxml.smoothing.local_fit import Design, Fit, dot, read_out, solve
from jaxml.smoothing.sweep import sweep
from jaxml.smoothing.windows import (
    Curves,
    Points,
    Queries,
    difference,
    end_to_end,
    queries_of,
    step_size,
    window,
)

_TILE = 32


class _Basis(NamedTuple):
    query: Queries
    nodes: Array
    scales: Array  # of each polynomial; zero for those that the window does not support

    def at(self, x: Array, shift: Array = 0) -> list[Array]:
        unit = self.query.unit
        products = [jnp.ones(x.shape, unit.dtype)]
        for node in jnp.unstack(self.nodes, axis=-1)[:-1]:
            products.append(products[-1] * ((difference(x, node, unit.dtype) + shift) / unit))
        return [self.scales[..., k] * product for k, product in enumerate(products)]


@partial(jax.jit, static_argnames="design")
def fit_pivoted(curves: Curves, row: Array, column: Array, design: Design) -> Fit:
    """The fits at the listed queries. Entries with a negative column are padding."""
    queries = jax.tree.map(lambda a: a[row % len(a), column % a.shape[1]], queries_of(curves))
    half_width = design.kernel.support * queries.bandwidth
    lo, hi = window(curves.x, row, queries.x.real - half_width, queries.x.real + half_width)
    bounds, points = (lo, jnp.where(column >= 0, hi, lo)), end_to_end(curves)
    # Any basis gives the same fit, so its choice needs no derivative.
    basis = _choose_basis(design, bounds, *lax.stop_gradient((queries, points)))._replace(
        query=queries
    )
    size = design.degree + 1
    pairs = list(combinations_with_replacement(range(size), 2))

    def products(inside: Array, basis: _Basis, near: Points) -> list[Array]:
        d = difference(near.x, basis.query.x, near.y.dtype)
        k = design.kernel(d, basis.query.bandwidth) * inside
        phi = [jnp.where(k * near.w > 0, values, 0) for values in basis.at(near.x)]
        terms = [k * near.w * values * near.y for values in phi]
        for weight in [k, k**2] if design.variance_moments else [k]:
            terms += [weight * near.w * phi[i] * phi[j] for i, j in pairs]
        return [term.sum() for term in terms]

    def symmetric(entries: Sequence[Array]) -> list[list[Array]]:
        upper = dict(zip(pairs, entries, strict=False))
        return [[upper.get((min(i, j), max(i, j))) for j in range(size)] for i in range(size)]

    sums = sweep(products, bounds, basis, points, _TILE, step_size() // (8 * _TILE))
    probe: Callable[[Array], Array] = partial(basis.at, queries.x)
    for _ in range(design.derivative):
        probe = jax.jacfwd(probe)
    solution = solve(symmetric(sums[size:]), probe(jnp.zeros((), curves.y.dtype)))._replace(
        doubtful=False
    )
    return read_out(design, solution, dot(solution.a, sums), symmetric(sums[size + len(pairs) :]))


def _choose_basis(
    design: Design, bounds: tuple[Array, Array], queries: Queries, points: Points
) -> _Basis:
    shape = len(queries.x), design.degree + 1
    unscaled = jnp.ones(shape, points.y.dtype)

    def highest(inside: Array, wanted: tuple[Array, _Basis], near: Points) -> list[Array]:
        """Of √(Kw)·|φₖ|: its peak, where that is, and whether any data are within reach."""
        k, basis = wanted
        d, h = difference(near.x, basis.query.x, near.y.dtype), basis.query.bandwidth
        weight = design.kernel(d, h) * near.w * inside
        height = jnp.where(weight > 0, jnp.sqrt(weight) * abs(jnp.stack(basis.at(near.x))[k]), 0)
        reached = jnp.any((weight > 0) & (abs(d) <= design.kernel.reach * h))
        return [height.max(), near.x[height.argmax()], reached]

    def higher(old: Sequence[Array], new: Sequence[Array]) -> list[Array]:
        node = jnp.where(new[0] > old[0], new[1], old[1])
        return [jnp.maximum(old[0], new[0]), node, old[2] | new[2]]

    def add_node(nodes: Array, k: Array) -> tuple[Array, Array]:
        wanted = jnp.full(shape[:1], k), _Basis(queries, nodes, unscaled)
        group = step_size() // (8 * _TILE)
        height, node, reached = sweep(highest, bounds, wanted, points, _TILE, group, higher)
        return nodes.at[:, k].set(node), divide(1, height, (height > 0) & reached)

    nodes, scales = lax.scan(add_node, jnp.zeros(shape, queries.x.dtype), jnp.arange(shape[1]))
    return _Basis(queries, nodes, scales.T)
