"""The two kinds of array, and arithmetic that works alike on both.

Kernels take `jax.Array`, which covers tracers. Drivers take `AnyArray`, and users pass `ArrayLike`.
"""

from collections.abc import Sequence
from datetime import timedelta
from functools import reduce
from types import ModuleType
from typing import Any, Protocol, TypeAlias, TypeGuard, TypeVar, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

AnyArray: TypeAlias = np.ndarray | jax.Array
A = TypeVar("A", bound=AnyArray)
T = TypeVar("T")
Kind = TypeVar("Kind", np.ndarray, jax.Array)  # of all the arrays in a result


class Labelled(Protocol):
    """A series, a data frame or the like."""

    def to_numpy(self) -> Any: ...


# A JAX array in any argument gives a JAX result. Declared types follow the main argument alone, as
# mypy gives up on overloads that overlap.
Host: TypeAlias = (
    np.ndarray | np.generic | float | timedelta | list[Any] | tuple[Any, ...] | range | Labelled
)
ArrayLike: TypeAlias = Host | jax.Array


def is_jax(value: object) -> TypeGuard[jax.Array]:
    """Say whether a value is a JAX array, concrete or traced."""
    return type(value) is not np.ndarray and isinstance(value, jax.Array)  # the first is quicker


def is_traced(*trees: object) -> bool:
    """Say whether any leaf is being traced by a JAX transformation."""
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(trees))


def namespace(*arrays: object) -> ModuleType:
    """Return `jax.numpy` if any argument is a JAX array, or else `numpy`."""
    return jnp if any(map(is_jax, arrays)) else np


def float_type(data: AnyArray) -> np.dtype:
    """Return the precision to compute in: float32 for float32 data, else the widest at hand."""
    if is_jax(data):
        if data.dtype == np.float64:
            return data.dtype
        floating = jnp.issubdtype(data.dtype, jnp.floating)
        return np.dtype(np.float32) if floating else jax.dtypes.canonicalize_dtype(np.float64)
    return np.dtype(np.float32 if data.dtype.type is np.float32 else np.float64)


@overload
def matmul(a: jax.Array, b: AnyArray) -> jax.Array: ...
@overload
def matmul(a: AnyArray, b: A) -> A: ...
def matmul(a: AnyArray, b: AnyArray) -> AnyArray:
    """Multiply matrices in full precision."""
    if namespace(a, b) is jnp:  # GPUs round float32 factors to TF32 unless told otherwise
        return jnp.matmul(a, b, precision="highest")
    return a @ b


def gram(rows: jax.Array, weights: jax.Array) -> jax.Array:
    """Return Σ w r rᵀ, (p, p), over the rows of a matrix, (m, p)."""
    return matmul(rows.T * weights, rows)


def polynomial(coefficients: Sequence[float], x: jax.Array) -> jax.Array:
    """Evaluate by Horner's rule, highest power first. Unlike `jnp.polyval`, XLA can fuse it."""
    highest = jnp.full_like(x, coefficients[0])
    return reduce(lambda total, next_one: total * x + next_one, coefficients[1:], highest)


def divide(
    numerator: AnyArray | float, denominator: A, valid: AnyArray, otherwise: float = 0.0
) -> A:
    """Divide where `valid`, and give `otherwise` and a finite gradient elsewhere."""
    xp = namespace(numerator, denominator, valid)
    return xp.where(valid, numerator / xp.where(valid, denominator, 1), otherwise)


def pick(array: Any, index: Any) -> Any:
    """Take entries by an index that counts through all the rows, and is clipped to the array."""
    if namespace(array, index) is np:
        return array.take(index, mode="clip")
    return jnp.ravel(array).at[index].get(mode="clip", wrap_negative_indices=False)


def without_gradient(array: Any) -> Any:
    """Stop the gradient of a JAX array. One of NumPy's stays as it is."""
    return jax.lax.stop_gradient(array) if is_jax(array) else array


def safe_sqrt(value: Any) -> Any:
    """Take a square root whose gradient is finite at zero."""
    if not is_jax(value):
        return np.sqrt(value)
    return jnp.where(value > 0, jnp.sqrt(jnp.where(value > 0, value, 1)), value)


def on_host(tree: T) -> T:
    """Return a program's results as NumPy's arrays, unless they are traced.

    Small steps between programs then run in NumPy, rather than each being compiled.
    """
    return tree if is_traced(tree) else jax.tree.map(np.asarray, tree)
