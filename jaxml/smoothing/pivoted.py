"""Window sums for the queries where moments cancel: gap edges, near ties, sparse windows.

The basis is Newton's, φₖ = Π (x - node), with each node the point where √(Kw)·|φₖ| is largest.
That is Gaussian elimination with pivoting: the Gram matrix is well conditioned however the weights
fall, and φₖ vanishes exactly when the window has fewer than k + 1 distinct points.
"""

from collections.abc import Sequence
from functools import partial
from itertools import combinations_with_replacement

import jax
import jax.numpy as jnp
from jax import lax

from jaxml.arrays import Array, divide
from jaxml.smoothing.local_fit import Design, Fit, dot, read_out, solve
from jaxml.smoothing.sweep import sweep
from jaxml.smoothing.windows import Curves, basis_unit, difference, filled, step_size, window

_TILE = 32


@partial(jax.jit, static_argnames="design")
def fit_pivoted(curves: Curves, row: Array, column: Array, design: Design) -> Fit:
    """The fits at the listed queries. Entries with a negative column are padding."""
    dtype, size, kernel = curves.y.dtype, design.degree + 1, design.kernel
    x = filled(curves.x)

    def listed(array: Array) -> Array:
        return array[row % len(array), column % array.shape[1]]

    q, h = listed(filled(curves.queries)), listed(curves.bandwidth)
    unit = listed(basis_unit(curves))
    half_width = kernel.support * h
    lo, hi = window(curves.x, row % len(x), q.real - half_width, q.real + half_width)
    shift = ((row - row % len(x)) * x.shape[1]).astype(lo.dtype)
    bounds = lo + shift, jnp.where(column >= 0, hi, lo) + shift
    points = [jnp.broadcast_to(v, curves.y.shape).ravel() for v in (x, curves.weights, curves.y)]
    walk = partial(sweep, tile=_TILE, group=step_size() // (8 * _TILE))

    def newton_basis(x: Array, shift: Array, nodes: Array, unit: Array) -> list[Array]:
        basis = [jnp.ones(x.shape, dtype)]
        for node in nodes[:-1]:
            basis.append(basis[-1] * ((difference(x, node, dtype) + shift) / unit))
        return basis

    def pivot(
        inside: Array,
        k: Array,
        nodes: Array,
        q: Array,
        h: Array,
        unit: Array,
        x: Array,
        w: Array,
        y: Array,
    ) -> list[Array]:
        d = difference(x, q, dtype)
        weight = kernel(d, h) * w * inside
        height = jnp.sqrt(weight) * abs(jnp.stack(newton_basis(x, 0, nodes, unit))[k])
        height = jnp.where(weight > 0, height, 0)
        return [
            height.max(),
            x[height.argmax()],
            jnp.any((weight > 0) & (abs(d) <= kernel.reach * h)),
        ]

    def higher(old: Sequence[Array], new: Sequence[Array]) -> list[Array]:
        return [
            jnp.maximum(old[0], new[0]),
            jnp.where(new[0] > old[0], new[1], old[1]),
            old[2] | new[2],
        ]

    fixed, fixed_points = lax.stop_gradient(([q, h, unit], points))  # any basis gives the same fit

    def add_node(nodes: Array, k: Array) -> tuple[Array, tuple[Array, Array]]:
        per_query = [jnp.full(q.shape, k), nodes, *fixed]
        height, node, near = walk(pivot, bounds, per_query, fixed_points, merge=higher)
        return nodes.at[:, k].set(node), (height, near)

    nodes, (heights, near) = lax.scan(
        add_node, jnp.zeros((len(q), size), q.dtype), jnp.arange(size)
    )
    scales = divide(1, heights, (heights > 0) & near).T
    pairs = list(combinations_with_replacement(range(size), 2))

    def products(
        inside: Array,
        nodes: Array,
        scales: Array,
        q: Array,
        h: Array,
        unit: Array,
        x: Array,
        w: Array,
        y: Array,
    ) -> list[Array]:
        k = kernel(difference(x, q, dtype), h) * inside
        basis = [
            jnp.where(k * w > 0, phi, 0) * scale
            for phi, scale in zip(newton_basis(x, 0, nodes, unit), scales, strict=True)
        ]
        terms = [k * w * phi * y for phi in basis]
        for weight in [k * w, k**2 * w] if design.variance_moments else [k * w]:
            terms += [weight * basis[i] * basis[j] for i, j in pairs]
        return [term.sum() for term in terms]

    sums = walk(products, bounds, [nodes, scales, q, h, unit], points)

    def symmetric(entries: Sequence[Array]) -> list[list[Array]]:
        upper = dict(zip(pairs, entries, strict=False))
        return [[upper.get((min(i, j), max(i, j))) for j in range(size)] for i in range(size)]

    def probe(shift: Array) -> Array:
        return jnp.stack(newton_basis(q, shift, nodes.T, unit)) * scales.T

    for _ in range(design.derivative):
        probe = jax.jacfwd(probe)
    solution = solve(symmetric(sums[size:]), list(probe(jnp.zeros((), dtype))))
    solution = solution._replace(doubtful=False)
    return read_out(design, solution, dot(solution.a, sums), symmetric(sums[size + len(pairs) :]))
