"""A large host matrix's trip through memory, in blocks that stay in the cache."""

import math
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple, TypeVar

import jax
import numpy as np

from jaxml._core.padding import empty
from jaxml._core.threads import THREADS, in_threads, single_threaded_blas

T = TypeVar("T")

STREAM_FROM = 2**19  # entries of a host matrix
_BLOCK = 2**17  # entries: 1 MB, about a core's own cache
_WORTH_A_THREAD = 2**19  # entries, which take about as long to read as a thread does to start
_LEAST_ROWS = 2048  # wide blocks with fewer make inefficient products


def _slices(start: int, stop: int, size: int) -> list[slice]:
    return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]


def sum_over_blocks(work: Callable[[slice], T], X: np.ndarray, copies: bool = True) -> T:
    """Sum the pytrees `work(rows)` over slices that cover the rows of X.

    Each thread takes an equal share, in one piece unless the work `copies` its rows.
    """
    size = max(_BLOCK // X.shape[1], _LEAST_ROWS) if copies else len(X)

    def add(total: T, term: T) -> T:
        return jax.tree.map(np.add, total, term)

    def of_share(share: slice) -> T:
        return reduce(add, map(work, _slices(share.start, share.stop, size)))

    threads = min(THREADS, math.ceil(X.size / _WORTH_A_THREAD))
    shares = _slices(0, len(X), math.ceil(len(X) / threads))
    with single_threaded_blas():
        return reduce(add, in_threads(of_share, shares, brief=True))


class Centred(NamedTuple):
    """Products with Z = [1, X - centre], or with X - centre, that read X where it lies."""

    X: np.ndarray
    centre: np.ndarray
    intercept: bool
    length: int  # of the vectors that have an entry for each row; the rest is padding

    def _product(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """`dot` lets other threads run, but would copy some rows of a data frame's array."""
        return np.dot(a, b) if self.X.flags.c_contiguous else a @ b

    def _over_rows(self, work: Callable[[slice], T]) -> T:
        return sum_over_blocks(work, self.X, copies=self.X.dtype != float)

    def times(self, theta: np.ndarray) -> np.ndarray:
        """Return Zθ."""
        slopes = theta[int(self.intercept) :]
        bias = theta[0] * self.intercept - self.centre @ slopes
        result = empty((self.length,), float)  # which compiled code can read in place
        result[len(self.X) :] = 0

        def work(rows: slice) -> None:
            np.add(self._product(self.X[rows], slopes), bias, out=result[rows])

        self._over_rows(work)
        return result

    def sum(self, weights: np.ndarray) -> np.ndarray:
        """Return Zᵀw."""
        sums = self._over_rows(lambda rows: self._product(weights[rows], self.X[rows]))
        total = weights[: len(self.X)].sum()
        return np.append([total] * self.intercept, sums - total * self.centre)

    def gram(self, weights: np.ndarray) -> np.ndarray:
        """Return Zᵀ diag(w) Z, for w ≥ 0. It copies, as centring afterwards would lose digits."""

        def work(rows: slice) -> tuple[np.ndarray, np.ndarray]:
            root = np.sqrt(weights[rows])
            scaled = self.X[rows] - self.centre
            scaled *= root[:, None]
            return np.dot(root, scaled), np.dot(scaled.T, scaled)  # BLAS sees the symmetry

        edge, inner = sum_over_blocks(work, self.X)
        if not self.intercept:
            return inner
        return np.vstack([np.append(weights.sum(), edge), np.column_stack([edge, inner])])
