"""Checks on a table of examples."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxml._core.arrays import AnyArray, namespace
from jaxml._core.checks import as_real, require

MAX_COLUMNS = 5000


def as_matrix(X: Any) -> AnyArray:
    """Return X as (..., m, p). A vector is one column."""
    data = as_real("X", X)
    if data.ndim == 0:
        raise ValueError("X must have a row per example; got a single number")
    data = data[:, None] if data.ndim == 1 else data
    if data.shape[-1] > MAX_COLUMNS:
        raise ValueError(f"X has {data.shape[-1]:,} columns, past the limit of {MAX_COLUMNS:,}")
    return data


def per_example(name: str, values: Any, X: AnyArray) -> AnyArray:
    """Return an argument that must have an entry for each row of X, (..., m)."""
    array = as_real(name, values)
    if array.ndim == 0 or array.shape[-1] != X.shape[-2]:
        raise ValueError(
            f"{name} has shape {array.shape} but X has shape {X.shape}: the last axis of {name}"
            f" must have an entry for each of the {X.shape[-2]} rows of X"
        )
    if array.shape[-1] == 0:
        raise ValueError(f"X and {name} hold no examples")
    return array


def as_vector(y: Any, m: int) -> Any:
    """Return a single column of m outcomes as a vector, or a series. Leave anything else alone."""
    if shape_of(y) != (m, 1) or m == 1:
        return y
    if hasattr(y, "iloc"):
        return y.iloc[:, 0]
    return y[:, 0] if hasattr(y, "shape") else [entry for (entry,) in y]


def shape_of(values: Any) -> tuple[int, ...]:
    """Return the shape of an array, a frame or nested lists."""
    return values.shape if hasattr(values, "shape") else np.shape(values)


def batch_shape(**shapes: tuple[int, ...]) -> tuple[int, ...]:
    """Broadcast the arguments' leading axes, or raise and name them."""
    try:
        return np.broadcast_shapes(*shapes.values()) if any(shapes.values()) else ()
    except ValueError:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items() if shape)
        raise ValueError(f"the leading batch axes do not match: {listed}") from None


def require_finite(name: str, values: AnyArray) -> None:
    """Raise at the first entry that is NaN or infinite."""
    finite = namespace(values).isfinite(values)
    require(finite, name, values, "remove or fill in missing and infinite values")


def require_finite_columns(X: AnyArray, names: Sequence[str]) -> None:
    """Do as `require_finite` does, and name the column."""
    try:
        require_finite("X", X)
    except ValueError as error:
        column = int(np.argwhere(~np.isfinite(np.asarray(X)))[0, -1])
        raise ValueError(f"in column {names[column]}, {error}") from None
