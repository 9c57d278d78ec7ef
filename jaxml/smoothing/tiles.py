"""Window sums on any sorted grid, as matrix products over tiles of queries and points."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from jaxml.arrays import Array, einsum
from jaxml.smoothing.local_fit import Design, Fit, dot, hankel, powers, read_out, solve_moments
from jaxml.smoothing.sweep import sweep
from jaxml.smoothing.windows import (
    Curves,
    Plan,
    basis_unit,
    blocks_of,
    difference,
    filled,
    step_size,
    window,
)

_SHARING_PAYS_FROM = 4  # curves
_FAR = 30.0  # in units; moments about a centre this far from the query are not to be trusted


@partial(jax.jit, static_argnames=("design", "plan"))
def fit_by_tiles(curves: Curves, design: Design, plan: Plan) -> Fit:
    shared = curves.share_windows and len(curves.y) >= _SHARING_PAYS_FROM
    grids, m = 1 if shared else len(curves.y), curves.queries.shape[-1]
    x = jnp.broadcast_to(curves.x, (grids, curves.x.shape[-1]))
    asked = ~jnp.isnan(curves.queries)
    block = (
        plan.block * 2 if shared and len(curves.weights) == 1 and plan.block < 64 else plan.block
    )
    queries, h, unit, real = (
        blocks_of(jnp.broadcast_to(array, (grids, m)), block)
        for array in (filled(curves.queries), curves.bandwidth, basis_unit(curves), asked)
    )  # fmt: skip
    row = jnp.arange(len(queries)) // (len(queries) // grids)
    half_width = design.kernel.support * h
    lo, hi = window(
        x, row, (queries.real - half_width).min(-1), (queries.real + half_width).max(-1)
    )
    bounds = lo, jnp.where(real[:, 0], hi, lo)
    on_grid = _on_shared_grid if shared else _on_own_grids
    fit = on_grid(design, plan.tile, bounds, queries, h, unit, curves._replace(x=filled(x)))

    def as_rows(blocks: Array) -> Array:
        rows = jnp.moveaxis(blocks, 0, 1) if shared else blocks
        return rows.reshape(len(rows) if shared else grids, -1)[:, :m]

    fit = jax.tree.map(as_rows, fit)
    return fit._replace(value=jnp.where(asked, fit.value, jnp.nan))


def _on_shared_grid(
    design: Design,
    tile: int,
    bounds: tuple[Array, Array],
    queries: Array,
    h: Array,
    unit: Array,
    curves: Curves,
) -> Fit:
    """All curves meet the same matrices K tᵏ, with t measured from each query."""
    x, w, wy = curves.x[0], curves.weights, curves.weights * curves.y
    same_weights = len(w) == 1
    counts = design.weight_moments, design.variance_moments
    group = max(step_size() // (tile * max(len(wy), queries.shape[-1])) // 4, 1)

    def kernel(inside: Array, q: Array, h: Array, unit: Array, x: Array) -> tuple[Array, Array]:
        d = difference(x[:, None], q, h.dtype)
        k = design.kernel(d, h) * inside[:, None]
        return k, jnp.where(k > 0, d * (1 / unit), 0)

    def moments(
        inside: Array, q: Array, h: Array, unit: Array, x: Array, w: Array, *wy: Array
    ) -> list[Array]:
        k, t = kernel(inside, q, h, unit, x)
        pairs = [(w, term) for term in powers(k, t, counts[0]) + powers(k**2, t, counts[1])]
        pairs += [(v, term) for v in wy for term in powers(k, t, design.degree + 1)]
        return [einsum("cp,pq->cq", *pair) for pair in pairs]

    def smoothed(
        inside: Array, a: Array, q: Array, h: Array, unit: Array, x: Array, wy: Array
    ) -> list[Array]:
        k, t = kernel(inside, q, h, unit, x)
        return [einsum("cp,pq->cq", wy, dot(a, powers(k, t, len(a))))]

    points = [x, w] if same_weights else [x, w, wy]
    sums = sweep(moments, bounds, [queries, h, unit], points, tile, group)
    solution = solve_moments(design, sums[: counts[0]], 0, unit[:, None], h[:, None])
    if same_weights:  # a is the same for all curves, so a·b takes one product
        a = jnp.concatenate(solution.a, axis=1)
        [value] = sweep(smoothed, bounds, [a, queries, h, unit], [x, wy], tile, group)
    else:
        value = dot(solution.a, sums[sum(counts) :])
    return read_out(design, solution, value, hankel(sums[counts[0] :], design.degree))


def _on_own_grids(
    design: Design,
    tile: int,
    bounds: tuple[Array, Array],
    queries: Array,
    h: Array,
    unit: Array,
    curves: Curves,
) -> Fit:
    """The queries of a block meet the same vectors w tᵏ, with t measured from its middle."""
    block = queries.shape[-1]
    centre, unit = lax.stop_gradient(queries[:, block // 2, None]), unit.max(-1, keepdims=True)
    points = [
        jnp.broadcast_to(v, curves.y.shape).ravel() for v in (curves.x, curves.weights, curves.y)
    ]
    count = design.weight_moments

    def position(x: Array, centre: Array, unit: Array) -> Array:
        return jnp.clip(difference(x, centre, h.dtype) / unit, -2 * _FAR, 2 * _FAR)

    def moments(
        inside: Array, q: Array, h: Array, centre: Array, unit: Array, x: Array, w: Array, y: Array
    ) -> list[Array]:
        k = design.kernel(difference(x[:, None], q, h.dtype), h)
        t, w = position(x, centre, unit), jnp.where(inside, w, 0)
        pairs = [(powers(w, t, count) + powers(w * y, t, design.degree + 1), k)]
        if design.variance_moments:
            pairs.append((powers(w, t, design.variance_moments), k**2))
        return [einsum("mp,pq->mq", jnp.stack(vectors), matrix) for vectors, matrix in pairs]

    group = max(step_size() // (tile * block), 1)
    totals = sweep(moments, bounds, [queries, h, centre, unit], points, tile, group)
    sums = [total[:, k] for total in totals for k in range(total.shape[1])]
    t = position(queries, centre, unit)
    solution = solve_moments(design, sums[:count], t, unit, h)
    solution = solution._replace(doubtful=solution.doubtful | (abs(t) > _FAR))
    squared_gram = hankel(sums[count + design.degree + 1 :], design.degree)
    return read_out(design, solution, dot(solution.a, sums[count:]), squared_gram)
