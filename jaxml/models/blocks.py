"""A large host matrix's trip through memory, in blocks that stay in the cache."""

import math
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple, TypeVar

import jax
import numpy as np

from jaxml.threads import THREADS, in_threads, single_threaded_blas

T = TypeVar("T")

STREAM_FROM = 2**19  # entries of a host matrix
_BLOCK = 2**17  # entries: 1 MB, about a core's own cache
_LEAST_ROWS = 2048  # wide blocks with fewer make inefficient products


def _slices(start: int, stop: int, size: int) -> list[slice]:
    return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]


def _in_shares(work: Callable[[slice], T], X: np.ndarray) -> list[T]:
    """`work` on each thread's share of the rows."""
    with single_threaded_blas():
        return in_threads(work, _slices(0, len(X), math.ceil(len(X) / THREADS)))


def _add(total: T, term: T) -> T:
    return jax.tree.map(np.add, total, term)


def sum_over_blocks(work: Callable[[slice], T], X: np.ndarray) -> T:
    """Σ work(rows) over slices that cover the rows of X, for results that are pytrees."""
    size = max(_BLOCK // X.shape[1], _LEAST_ROWS)

    def of_share(share: slice) -> T:
        return reduce(_add, map(work, _slices(share.start, share.stop, size)))

    return reduce(_add, _in_shares(of_share, X))


class Centred(NamedTuple):
    """Products with Z = [1, X - centre], or with X - centre, that read X where it lies.

    They use `np.dot`, which lets other threads run where `@` does not. Vectors may run on past the
    rows of X.
    """

    X: np.ndarray
    centre: np.ndarray
    intercept: bool

    def add_times(self, theta: np.ndarray, out: np.ndarray) -> None:
        """out += Zθ."""
        slopes = theta[int(self.intercept) :]
        bias = theta[0] * self.intercept - self.centre @ slopes

        def work(rows: slice) -> None:
            out[rows] += np.dot(self.X[rows], slopes) + bias

        _in_shares(work, self.X)

    def sum(self, weights: np.ndarray) -> np.ndarray:
        """Zᵀw."""
        parts = _in_shares(lambda rows: np.dot(weights[rows], self.X[rows]), self.X)
        total = weights[: len(self.X)].sum()
        return np.append([total] * self.intercept, sum(parts) - total * self.centre)

    def gram(self, weights: np.ndarray) -> np.ndarray:
        """Zᵀ diag(w) Z. Centring afterwards would lose twice as many digits here, so it copies."""

        def work(rows: slice) -> tuple[np.ndarray, np.ndarray]:
            root, scaled = np.sqrt(weights[rows]), self.X[rows] - self.centre
            scaled *= root[:, None]
            return np.dot(root, scaled), np.dot(scaled.T, scaled)  # BLAS sees the symmetry

        edge, inner = sum_over_blocks(work, self.X)
        if not self.intercept:
            return inner
        return np.vstack([np.append(weights.sum(), edge), np.column_stack([edge, inner])])
