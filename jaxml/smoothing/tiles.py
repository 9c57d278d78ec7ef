"""Window sums on any sorted grid, as matrix products over tiles of queries and points."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from jaxml.arrays import Array, matmul
from jaxml.smoothing.local_fit import Design, Fit, dot, hankel, powers, read_out, solve_moments
from jaxml.smoothing.sweep import sweep
from jaxml.smoothing.windows import (
    Curves,
    Plan,
    Points,
    Queries,
    blocks_of,
    difference,
    end_to_end,
    filled,
    queries_of,
    step_size,
    window,
)

_SHARING_PAYS_FROM = 4  # curves
_FAR = 30.0  # in units; moments about a centre this far from the query are not to be trusted


@partial(jax.jit, static_argnames=("design", "plan"))
def fit_by_tiles(curves: Curves, design: Design, plan: Plan) -> Fit:
    shared = curves.share_windows and len(curves.y) >= _SHARING_PAYS_FROM
    grids, m = 1 if shared else len(curves.y), curves.queries.shape[-1]
    asked = ~jnp.isnan(curves.queries)
    size = 2 * plan.block if shared and len(curves.weights) == 1 else plan.block
    tile = plan.tile + (size - plan.block) * (plan.tile < 256)
    blocks, real = jax.tree.map(
        lambda array: blocks_of(jnp.broadcast_to(array, (grids, m)), size),
        (queries_of(curves), asked),
    )
    row = jnp.arange(len(real)) // (len(real) // grids)
    half_width = design.kernel.support * blocks.bandwidth
    ends = (blocks.x.real - half_width).min(-1), (blocks.x.real + half_width).max(-1)
    lo, hi = window(curves.x, row, *ends)
    on_grid = _on_shared_grid if shared else _on_own_grids
    fit = on_grid(curves, design, blocks, (lo, jnp.where(real[:, 0], hi, lo)), tile)

    def as_rows(blocks: Array) -> Array:
        rows = jnp.moveaxis(blocks, 0, 1) if shared else blocks
        return rows.reshape(len(rows) if shared else grids, -1)[:, :m]

    fit = jax.tree.map(as_rows, fit)
    return fit._replace(value=jnp.where(asked, fit.value, jnp.nan))


def _on_shared_grid(
    curves: Curves, design: Design, blocks: Queries, bounds: Array, tile: int
) -> Fit:
    """All curves meet the same matrices K tᵏ, with t measured from each query."""
    points = Points(filled(curves.x)[0], curves.weights, curves.weights * curves.y)
    same_weights = len(curves.weights) == 1
    counts = design.weight_moments, design.variance_moments
    group = max(step_size() // (4 * tile * max(len(curves.y), blocks.x.shape[-1])), 1)

    def kernel(inside: Array, block: Queries, x: Array) -> tuple[Array, Array]:
        d = difference(x[:, None], block.x, block.unit.dtype)
        k = design.kernel(d, block.bandwidth) * inside[:, None]
        return k, jnp.where(k > 0, d * (1 / block.unit), 0)

    def moments(inside: Array, block: Queries, near: Points) -> list[Array]:
        x, w, wy = near
        k, t = kernel(inside, block, x)
        sums = [matmul(w, term) for term in powers(k, t, counts[0]) + powers(k**2, t, counts[1])]
        return (
            sums
            if same_weights
            else sums + [matmul(wy, term) for term in powers(k, t, design.degree + 1)]
        )

    def smoothed(inside: Array, solved: tuple[Queries, Array], near: Points) -> list[Array]:
        (block, a), (x, _, wy) = solved, near
        return [matmul(wy, dot(a, powers(*kernel(inside, block, x), len(a))))]

    sums = sweep(moments, bounds, blocks, points, tile, group)
    solution = solve_moments(
        design, sums[: counts[0]], 0, blocks.unit[:, None], blocks.bandwidth[:, None]
    )
    if same_weights:  # a is the same for all curves, so a·b takes one product
        [value] = sweep(smoothed, bounds, (blocks, solution.a), points, tile, group)
    else:
        value = dot(solution.a, sums[sum(counts) :])
    return read_out(design, solution, value, hankel(sums[counts[0] :], design.degree))


def _on_own_grids(curves: Curves, design: Design, blocks: Queries, bounds: Array, tile: int) -> Fit:
    """The queries of a block meet the same vectors w tᵏ, with t measured from its middle."""
    size, count, dtype = blocks.x.shape[-1], design.weight_moments, curves.y.dtype
    blocks = blocks._replace(unit=blocks.unit.max(-1, keepdims=True))

    def position(x: Array, block: Queries) -> Array:
        middle = lax.stop_gradient(block.x[..., size // 2, None])
        return jnp.clip(difference(x, middle, dtype) / block.unit, -2 * _FAR, 2 * _FAR)

    def moments(inside: Array, block: Queries, near: Points) -> list[Array]:
        k = design.kernel(difference(near.x[:, None], block.x, dtype), block.bandwidth)
        t, w = position(near.x, block), jnp.where(inside, near.w, 0)
        sums = [
            matmul(jnp.stack(powers(w, t, count) + powers(w * near.y, t, design.degree + 1)), k)
        ]
        if design.variance_moments:
            sums.append(matmul(jnp.stack(powers(w, t, design.variance_moments)), k**2))
        return sums

    group = max(step_size() // (tile * size), 1)
    totals = sweep(moments, bounds, blocks, end_to_end(curves), tile, group)
    sums = [moment for total in totals for moment in jnp.unstack(total, axis=1)]
    t = position(blocks.x, blocks)
    solution = solve_moments(design, sums[:count], t, blocks.unit, blocks.bandwidth)
    solution = solution._replace(doubtful=solution.doubtful | (abs(t) > _FAR))
    squared_gram = hankel(sums[count + design.degree + 1 :], design.degree)
    return read_out(design, solution, dot(solution.a, sums[count:]), squared_gram)
