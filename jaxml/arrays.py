"""Arithmetic that works alike on NumPy and JAX arrays."""

from collections.abc import Sequence
from datetime import timedelta
from functools import reduce
from typing import Any, Protocol, TypeAlias, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

# A NumPy array, a JAX array or a tracer; on the way in, anything that converts to one.
Array: TypeAlias = Any


class Labelled(Protocol):
    """A series, a data frame or the like."""

    def to_numpy(self) -> Any: ...


# What users pass. A result's declared type follows that of the data, y.
Host: TypeAlias = (
    np.ndarray | np.generic | float | timedelta | list[Any] | tuple[Any, ...] | range | Labelled
)
ArrayLike: TypeAlias = Host | jax.Array


def is_jax(value: object) -> TypeGuard[jax.Array]:
    return type(value) is not np.ndarray and isinstance(value, jax.Array)  # the first is quicker


def is_traced(*trees: Any) -> bool:
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(trees))


def namespace(*arrays: Array) -> Any:
    """`jax.numpy` if any argument is a JAX array, else `numpy`."""
    return jnp if any(map(is_jax, arrays)) else np


def float_type(data: Array) -> np.dtype:
    """The precision to compute in: float32 for float32 data, otherwise the widest at hand."""
    if is_jax(data):
        if data.dtype == np.float64:
            return data.dtype
        floating = jnp.issubdtype(data.dtype, jnp.floating)
        return np.dtype(np.float32) if floating else jax.dtypes.canonicalize_dtype(np.float64)
    return np.dtype(np.float32 if data.dtype.type is np.float32 else np.float64)


def matmul(a: Array, b: Array) -> Array:
    if namespace(a, b) is jnp:  # GPUs round float32 factors to TF32 unless told otherwise
        return jnp.matmul(a, b, precision="highest")
    return a @ b


def gram(rows: Array, weights: Array) -> Array:
    """Σ w r rᵀ over the rows of a matrix."""
    return matmul(rows.T * weights, rows)


def polynomial(coefficients: Sequence[float], x: jax.Array) -> jax.Array:
    """By Horner's rule, highest power first. Unlike `jnp.polyval`, it fuses with its neighbours."""
    return reduce(
        lambda total, coefficient: total * x + coefficient, coefficients, jnp.zeros_like(x)
    )


def divide(numerator: Array, denominator: Array, valid: Array, otherwise: float = 0.0) -> Array:
    """A quotient where `valid`, whose gradient stays finite elsewhere."""
    xp = namespace(numerator, denominator, valid)
    return xp.where(valid, numerator / xp.where(valid, denominator, 1), otherwise)
