"""Curves that share a grid and weights share one banded hat matrix H: fitted = H y.

JAX forms H. The host's BLAS applies it, as that can read the caller's array and write the result
where they lie; the copies in and out of a compiled program would double the time.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxml.arrays import matmul
from jaxml.padding import bucket
from jaxml.smoothing.local_fit import LocalModel, Sums, dot, fit_from_sums, powers
from jaxml.threads import WIDE_VECTORS, in_threads

_TILE = 32
_FEWEST_CURVES, _WIDEST = 32, 256  # for H to repay its making, and to beat the lattice
_PRODUCTS = 10**6  # in one call; OpenBLAS does so few on the calling thread, without repacking
_PER_THREAD = 2**18  # points


@partial(jax.jit, static_argnums=(0, 1), compiler_options=WIDE_VECTORS)
def _blocks(
    model: LocalModel, width: int, points: jax.Array, origins: jax.Array, h: jax.Array
) -> jax.Array:
    """(tiles, width, queries), with NaN for a fit that its sums cannot settle."""

    def block(origin: jax.Array, queries: jax.Array) -> jax.Array:
        x, w = lax.dynamic_slice_in_dim(points, origin, width, 1)
        d = x - queries[:, None]
        t = jnp.clip(d * (1 / h), -model.kernel.support, model.kernel.support)
        taps = powers(w * model.kernel(d, h, t), t, model.moments)
        moments = [matmul(tap, jnp.ones((width, 1))) for tap in taps]  # XLA's sums are slower
        return fit_from_sums(model, Sums(moments, (), partial(dot, v=taps)), h, 1).value.T

    return jax.vmap(block)(origins, points[0].reshape(-1, _TILE))


def fill(
    result: np.ndarray,
    model: LocalModel,
    x: np.ndarray,
    y: np.ndarray,
    w: np.ndarray | None,
    h: float,
) -> bool:
    """Smooth the rows of `y` on sorted `x`. False if this is not the way, or any value is amiss."""
    (count, n), reach = y.shape, model.kernel.extent(h)
    if count < _FEWEST_CURVES or not (0 < h < x[-1] - x[0] < np.inf and (w is None or w.min() > 0)):
        return False
    points = np.zeros((2, _TILE * bucket(-(-n // _TILE), 16)))
    points[0, :n], points[0, n:], points[1, :n] = x, x[-1], 1 if w is None else w / w.max()
    starts = x.searchsorted(points[0, ::_TILE] - reach)
    stops = x.searchsorted(points[0, _TILE - 1 :: _TILE] + reach, "right")
    width = bucket((stops - starts).max().item(), 128)
    if width > min(_WIDEST, points.shape[1]):
        return False
    origins = np.minimum(starts, points.shape[1] - width)
    H = np.asarray(_blocks(model, width, points, origins, h)).astype(result.dtype, copy=False)
    bands = np.c_[starts, stops, origins][: -(-n // _TILE)].tolist()
    step = _PRODUCTS // (width * _TILE)

    def work(rows: range) -> bool:
        for first in rows[::step]:
            some = slice(first, min(first + step, rows.stop))
            curves, fitted = y[some].astype(result.dtype, copy=False), result[some]
            for tile, (start, stop, origin) in enumerate(bands):
                out = fitted[:, tile * _TILE : (tile + 1) * _TILE]
                block = H[tile, start - origin : stop - origin, : out.shape[1]]
                np.matmul(curves[:, start:stop], block, out=out)
            if not np.isfinite(fitted[:, ::_TILE].sum()):  # even 0 × NaN is NaN
                return False
        return True

    share = max(_PER_THREAD // n, step)
    parts = [range(first, min(first + share, count)) for first in range(0, count, share)]
    return not np.isnan(H[:, 0].ravel()[:n]).any() and all(in_threads(work, parts, brief=True))
