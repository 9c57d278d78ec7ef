"""The exact leave-one-out error of the smoother, from the diagonal of its matrix."""

from collections.abc import Callable
from functools import partial
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxml.arrays import Array, divide, is_traced
from jaxml.smoothing.batches import chunks, rows_of
from jaxml.smoothing.engine import fit_curves, in_buckets
from jaxml.smoothing.local_fit import DOUBTFUL, Design
from jaxml.smoothing.tiles import fit_by_tiles
from jaxml.smoothing.windows import Curves, Plan
from jaxml.threads import in_threads

_PLAN = Plan(block=16, tile=112, reweights=True)  # small chunks keep every thread busy


@partial(jax.jit, static_argnames=("design", "with_slope", "careful"))
def _score(
    curves: Curves,
    held: tuple[Array, Array],
    log_bandwidth: Array,
    design: Design,
    with_slope: bool,
    careful: bool = True,
) -> Array:
    """Each curve's Σ w (y - fit without that point)² over the held-out (y, w), or its slope."""
    y, w = held

    def score(log_bandwidth: Array) -> Array:
        sized = curves._replace(bandwidth=jnp.exp(log_bandwidth).astype(y.dtype))
        fit = (fit_curves if careful else fit_by_tiles)(sized, design, _PLAN)
        others = 1 - w * fit.leverage
        # A point that its neighbours cannot predict is predicted by the overall polynomial, zero.
        predictable = (w > 0) & (others > jnp.finfo(y.dtype).eps ** 0.4)
        residual = jnp.where(predictable, y - fit.value, y) * divide(1, others, predictable, 1)
        spoilt = jnp.where((w > 0) & (fit.value == DOUBTFUL), jnp.nan, 1)
        return (w * residual**2 * spoilt).sum(-1, keepdims=True)

    if with_slope:
        return jax.jvp(score, [log_bandwidth], [jnp.ones_like(log_bandwidth)])[1]
    return score(log_bandwidth)


def scorer(
    curves: Curves, every: int, design: Design, per_curve: bool, with_slope: bool
) -> Callable[[Array], Array]:
    """The score or its slope at each of some log bandwidths, holding out `every`-th point."""

    def held_out(curves: Curves) -> tuple[Curves, Curves]:
        held = jax.tree.map(lambda array: array[:, ::every], curves)
        return curves._replace(at=held.x if every > 1 else None), held

    def total(scores: Array) -> Array:
        return scores if per_curve else scores.sum(1, keepdims=True)

    if is_traced(curves):
        curves, held = held_out(curves)
        score = partial(_score, curves, held[1:3], design=design, with_slope=with_slope)
        return lambda ladder: total(lax.map(score, ladder))

    slices = chunks(curves, _PLAN)
    parts = [(rows, *map(in_buckets, held_out(rows_of(curves, rows)))) for rows in slices]

    def one_part(job: tuple[np.ndarray, tuple[slice, Curves, Curves]]) -> np.ndarray:
        t, (rows, padded, held) = job
        t = t if len(t) == 1 else np.resize(t[rows], (len(padded.y), 1))
        for careful in (False, True):  # the careful program is compiled only if it is needed
            scores = np.asarray(_score(padded, held[1:3], t, design, with_slope, careful))
            if not np.isnan(scores).any():
                break
        return scores[: len(curves.y[rows])]

    def all_parts(ladder: np.ndarray) -> np.ndarray:
        scores = in_threads(one_part, list(product(ladder, parts)))
        return total(np.concatenate(scores).reshape(len(ladder), -1, 1))

    return all_parts
