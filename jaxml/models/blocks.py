"""A large host matrix's trip through memory, in blocks that stay in the cache."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import jax
import numpy as np

from jaxml.padding import empty
from jaxml.threads import THREADS, in_threads, single_threaded_blas

STREAM_FROM = 2**19  # entries of a host matrix


def block_rows(columns: int) -> int:
    """Rows to a block: enough to keep products efficient, few enough to stay in cache."""
    return 16384 if columns < 32 else 8192 if columns < 128 else 2048


def centred_block(X: np.ndarray, rows: slice, centre: np.ndarray, intercept: bool) -> np.ndarray:
    """Those rows of [1, X - centre], padded with zeros past the end of X; stored by columns."""
    block, count = empty((X.shape[1] + intercept, rows.stop - rows.start), float).T, len(X[rows])
    np.subtract(X[rows], centre, out=block[:count, int(intercept) :], order="F")
    block[:, : int(intercept)] = 1
    block[count:] = 0
    return block


def sum_over_blocks(work: Callable[[slice], Any], X: np.ndarray) -> Any:
    """Σ work(rows) over equal slices that cover the rows of X."""
    size = block_rows(X.shape[1])

    def add(total: Any, term: Any) -> Any:
        return jax.tree.map(np.add, total, term)

    def some_blocks(starts: range) -> Any:
        return reduce(add, (work(slice(start, start + size)) for start in starts))

    starts = range(0, len(X), size)
    shares = [starts[i::THREADS] for i in range(min(THREADS, len(starts)))]
    with single_threaded_blas():
        return reduce(add, in_threads(some_blocks, shares))
