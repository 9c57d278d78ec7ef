"""Checks on a table of examples, and its trip through memory in blocks."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import jax
import numpy as np

from jaxml.arrays import Array, Boundary, as_real, bucket, empty, matmul, namespace, padded, require
from jaxml.labels import in_order_of
from jaxml.models.families import Family
from jaxml.threads import THREADS, in_threads, single_threaded_blas

MAX_COLUMNS = 5000
STREAM_FROM = 2**19  # entries of a host matrix


def as_matrix(X: Any) -> Array:
    data = as_real("X", X)
    if data.ndim == 0:
        raise ValueError("X must have a row per example; got a single number")
    data = data[:, None] if data.ndim == 1 else data
    if data.shape[-1] > MAX_COLUMNS:
        raise ValueError(f"X has {data.shape[-1]:,} columns, past the limit of {MAX_COLUMNS:,}")
    return data


def per_example(name: str, values: Any, X: Array) -> Array:
    array = as_real(name, values)
    if array.ndim == 0 or array.shape[-1] != X.shape[-2]:
        raise ValueError(
            f"{name} has shape {array.shape} but X has shape {X.shape}: the last axis of {name}"
            " must"
            f" have an entry for each of the {X.shape[-2]} rows of X"
        )
    if array.shape[-1] == 0:
        raise ValueError(f"X and {name} hold no examples")
    return array


def batch_shape(**shapes: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes.values()) if any(shapes.values()) else ()
    except ValueError:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items() if shape)
        raise ValueError(f"the leading batch axes do not match: {listed}") from None


def require_finite(name: str, values: Array) -> None:
    require(
        namespace(values).isfinite(values),
        name,
        values,
        "remove or fill in missing and infinite values",
    )


def new_matrix(X: Any, names: Sequence[str], named: bool) -> Array:
    """Examples to predict for, with a data frame's columns put in the order of the fit."""
    data = as_real("X", in_order_of(names, X, "X") if named else X)
    data = data[:, None] if data.ndim == 1 and len(names) == 1 else data
    if data.shape[-1:] != (len(names),):
        raise ValueError(
            f"X has shape {data.shape}, but the model was fitted to {len(names)} columns"
        )
    return data


_mean = jax.jit(Family.mean, static_argnums=0)


def predict_mean(family: Family, params: Array, X: Array, offset: Array = 0) -> Array:
    """a′(θ·x + offset), where θ starts with an intercept if it is longer than x."""
    boundary, extra = Boundary(params, X, offset), params.shape[-1] - X.shape[-1]
    if np.ndim(offset) and np.shape(offset)[-1:] != X.shape[-2:-1]:
        raise ValueError(
            f"offset has shape {np.shape(offset)}; it needs an entry per row of X {X.shape}"
        )
    with boundary.computing():
        xp = namespace(params, X, offset)
        rows = X.astype(np.result_type(boundary.dtype(X), params.dtype), copy=False)
        product = matmul(xp.atleast_2d(rows), params[..., extra:, None])
        eta = (product[..., 0] + params[..., :1] * extra + offset).astype(rows.dtype)
        eta = eta[..., 0] if X.ndim == 1 else eta
        if xp is not np:
            return _mean(family, eta)
        mean = _mean(family, padded(eta.ravel(), (bucket(eta.size, 2**14),)))
        return np.array(np.asarray(mean)[: eta.size]).reshape(eta.shape)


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
