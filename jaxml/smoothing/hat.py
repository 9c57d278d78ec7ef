"""Very many whole curves that share their grid and weights share one banded matrix: fitted = H y.

The smoother itself gives H, from a few combs. The host's BLAS then applies it where the caller's
array lies. With one product for each point, the copies into and out of a compiled program would
take longer than the arithmetic.
"""

from collections.abc import Callable

import numpy as np

from jaxml._core.threads import in_threads

_TILE = 32  # queries that share a block of H
_WIDEST = 256  # points in a tile's band; past this, the lattice is quicker
_FEWEST_POINTS = 2**22  # in the batch; the compiled program does fewer in under 50 ms
_CURVES_TO_A_COMB = 8  # at least, for H to repay its making
_PRODUCTS = 10**6  # in one call; OpenBLAS does so few on the calling thread, without repacking


def by_hat_matrix(
    smoothed: Callable[[np.ndarray], np.ndarray], x: np.ndarray, y: np.ndarray, reach: float
) -> np.ndarray | None:
    """Smooth the rows of `y`; or return None if this is not the way, or some result is not finite.

    Args:
        smoothed: A linear smoother of rows, whose results have the precision that is wanted.
        x: The sorted grid, (n,).
        y: (curves, n).
        reach: No point further than this from a query affects its fit.
    """
    count, n = y.shape
    firsts = np.arange(0, n, _TILE)
    starts = x.searchsorted(x[firsts] - reach)
    stops = x.searchsorted(x[np.minimum(firsts + _TILE, n) - 1] + reach, "right")
    period = int((stops - starts).max())
    if y.size < _FEWEST_POINTS or period > min(_WIDEST, count / _CURVES_TO_A_COMB):
        return None

    # A band holds one tooth of each comb at most, so a smoothed comb holds entries of H.
    responses = smoothed(np.arange(n) % period == np.arange(period)[:, None])
    blocks = [
        responses[np.arange(start, stop) % period, first : first + _TILE]
        for first, start, stop in zip(firsts, starts, stops, strict=True)
    ]
    tiles = list(zip(firsts.tolist(), starts.tolist(), stops.tolist(), blocks, strict=True))
    result = np.empty(y.shape, responses.dtype)
    step = _PRODUCTS // (period * _TILE)

    def apply(row: int) -> bool:
        curves = y[row : row + step].astype(result.dtype, copy=False)
        fitted = result[row : row + step]
        for first, start, stop, block in tiles:
            np.matmul(curves[:, start:stop], block, out=fitted[:, first : first + _TILE])
        return bool(np.isfinite(fitted[:, ::_TILE].sum()))  # even 0 × NaN is NaN

    is_finite = np.isfinite(responses).all() and all(in_threads(apply, range(0, count, step)))
    return result if is_finite else None
