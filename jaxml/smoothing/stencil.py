"""Window sums on an even grid, where every query has the same kernel weights.

The curves lie end to end in one vector. Each sum is unrolled over the taps, so that the compiler
fuses the sums and the solve into one pass over the data.
"""

from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxml.arrays import Array, bucket, empty, matmul
from jaxml.smoothing.local_fit import (
    Design,
    Fit,
    dot,
    hankel,
    powers,
    read_out,
    solve_moments,
)
from jaxml.smoothing.windows import Curves, difference


def fit_by_stencil(curves: Curves, design: Design, radius: int) -> Fit:
    """Equal weights (None) give the value alone."""
    x, y, w = curves.x, curves.y, curves.weights
    rows, n = y.shape
    step, h = difference(x[0, -1], x[0, 0], y.dtype) / (n - 1), curves.bandwidth[0, 0]
    if w is None:
        gap, line = 0, _in_line(y, 0, radius)
        most_rows = bucket(max(rows, min(len(line) // 256, 64)), 256)  # on the host, pad to this
        room = rows if isinstance(y, jax.Array) else most_rows
        fit = _filter(line, n, step, h, design, radius, room)
    else:
        gap = radius  # zero weights keep neighbouring curves apart
        lines = _in_line(w, gap, radius), _in_line(y, gap, radius, times=w)
        # XLA fuses only towards one output, so a pass for each beats a pass for all.
        fields = ("value", *design.extras)
        fit = Fit(**{name: _weighted(*lines, step, h, design, radius, name) for name in fields})
    if isinstance(y, np.ndarray):
        fit = jax.tree.map(np.asarray, fit)
    return jax.tree.map(lambda line: line[: rows * (n + gap)].reshape(rows, -1)[:, :n], fit)


def _in_line(array: Array, gap: int, margin: int, times: Array = 1) -> Array:
    """The rows in one vector, with `gap` zeros after each and at least `margin` at either end."""
    if isinstance(array, jax.Array):
        flat = jnp.pad(jnp.pad(array * times, ((0, 0), (0, gap))).ravel(), margin)
        return lax.optimization_barrier(flat)  # or it would be recomputed at every tap
    rows, n = array.shape
    end = margin + rows * (n + gap)
    line = empty((bucket(max(end - margin, 2**13), 2**17) + 2 * margin,), array.dtype)
    table = line[margin:end].reshape(rows, -1)
    np.multiply(array, times, out=table[:, :n])
    line[:margin] = line[end:] = table[:, n:] = 0
    return line


def _correlate(line: Array, taps: Array, odd: int, chains: int = 1) -> Array:
    """Σ taps[|j|] line[i + j], with the sign of j if `odd`, added up in parallel `chains`."""
    radius = len(taps) - 1

    def shifted(j: int) -> Array:
        return lax.slice_in_dim(line, radius + j, len(line) - radius + j)

    pair = lax.sub if odd else lax.add
    points = [shifted(0)] + [pair(shifted(j), shifted(-j)) for j in range(1, radius + 1)]
    terms = list(map(lax.mul, points, jnp.unstack(taps)))[::-1]  # smallest first
    return reduce(lax.add, [reduce(lax.add, terms[i::chains]) for i in range(chains)])


@partial(jax.jit, static_argnames=("design", "radius", "field"))
def _weighted(
    w: Array, wy: Array, step: Array, h: Array, design: Design, radius: int, field: str
) -> Array:
    d = jnp.arange(radius + 1, dtype=w.dtype) * step
    k = design.kernel(d, h)

    def sums(line: Array, weight: Array, count: int) -> list[Array]:
        taps = powers(weight, jnp.where(k > 0, d / h, 0), count)
        return [_correlate(line, row, power % 2) for power, row in enumerate(taps)]

    solution = solve_moments(design, sums(w, k, design.weight_moments), 0, h, h)
    value = dot(solution.a, sums(wy, k, design.degree + 1))
    squared_gram = hankel(sums(w, k**2, design.variance_moments), design.degree)
    return getattr(read_out(design, solution, value, squared_gram), field)


@partial(jax.jit, static_argnames=("design", "radius", "rows"))
def _filter(
    line: Array, n: int, step: Array, h: Array, design: Design, radius: int, rows: int
) -> Fit:
    """With equal weights, the smoother matrix of one window's width says everything: its middle
    row serves the interior, and the others serve the two ends of each curve."""
    width = 2 * radius + 1
    index = jnp.arange(width, dtype=line.dtype)
    d = (index[:, None] - index) * step
    k = design.kernel(d, h)
    terms = powers(k, jnp.where(k > 0, d / h, 0), design.weight_moments)
    solution = solve_moments(design, list(jnp.stack(terms).sum(1)), 0, h, h)
    matrix = dot(solution.a, terms)
    marks = read_out(design, solution, jnp.zeros_like(index), []).value  # 0, NaN or DOUBTFUL

    middle = matrix[radius:, radius]
    value = _correlate(line, middle, design.derivative % 2, chains=4) + marks[radius]
    starts = (jnp.arange(rows) * n + jnp.array([[0], [1]]) * (n - width)).astype(jnp.int32)
    cut = jax.vmap(jax.vmap(lambda start: lax.dynamic_slice(line, [start + radius], [width])))
    sides = jnp.stack([matrix[:, :radius], matrix[:, -radius:]])
    edges = matmul(cut(starts), sides) + jnp.stack([marks[:radius], marks[-radius:]])[:, None]
    places = starts + jnp.array([[0], [radius + 1]], jnp.int32)
    numbers = lax.ScatterDimensionNumbers((2,), (), (0,))
    return Fit(lax.scatter(value, places[..., None], edges, numbers, mode="drop"))
