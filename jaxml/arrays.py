"""The boundary between users' arrays and compiled code: checks, precision, NumPy <-> JAX."""

import math
import numbers
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxml.forks import require_runtime
from jaxml.labels import require_aligned, require_numeric, require_same_rows, row_labels
from jaxml.units import unitless

# A NumPy array, a JAX array or a tracer; on the way in, anything that converts to one.
Array: TypeAlias = Any
T = TypeVar("T")


_ALIGNMENT = 64  # JAX reads a host buffer in place only if it is aligned to this many bytes


class FitError(ValueError):
    """The data admit no unique, finite fit."""


def is_traced(*trees: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def namespace(*arrays: Array) -> Any:
    """`jax.numpy` if any argument is a JAX array, else `numpy`."""
    for array in arrays:
        if type(array) is not np.ndarray and isinstance(array, jax.Array):
            return jnp
    return np


def matmul(a: Array, b: Array) -> Array:
    if namespace(a, b) is jnp:  # GPUs round float32 factors to TF32 unless told otherwise
        return jnp.matmul(a, b, precision="highest")
    return np.dot(a, b) if a.ndim + b.ndim == 3 else a @ b  # `dot` lets other threads run


def gram(rows: Array, weights: Array) -> Array:
    """Σ w r rᵀ over the rows of a matrix, for weights that are not negative."""
    if namespace(rows, weights) is jnp:
        return matmul(rows.T * weights, rows)
    scaled = rows * np.sqrt(weights)[:, None]
    return np.dot(scaled.T, scaled)  # BLAS sees the symmetry, and does half the work


def as_real(name: str, value: Array) -> Array:
    """An array of real numbers, not copied if it is one already. Masked entries become NaN."""
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        return value
    if isinstance(value, jax.Array):
        array = value
    else:
        value = unitless(name, value)
        if isinstance(value, (list, tuple)) and value and not isinstance(value[0], numbers.Number):
            require_aligned(**{f"{name}[{i}]": row_labels(row) for i, row in enumerate(value)})
            value = [as_real(name, row) if hasattr(row, "shape") else row for row in value]
        require_numeric(name, value)
        array = _as_array(name, value)
    if array.dtype.kind not in "biuf" and not jnp.issubdtype(array.dtype, jnp.floating):
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}; convert it first")
    return array


def _as_array(name: str, value: Any) -> Array:
    try:
        if hasattr(value, "unmasked"):  # astropy's masked arrays are not NumPy's
            value = np.ma.masked_array(value.unmasked, value.mask)
        if np.ma.isMaskedArray(value):
            return np.asarray(np.ma.filled(value.astype(float_type(value)), np.nan))
        xp = np
        if isinstance(value, (list, tuple)) and value:
            long_and_plain = len(value) > 100 and isinstance(value[0], numbers.Number)
            xp = namespace(*((value[-1],) if long_and_plain else value))
        array = xp.asarray(value)
        if array.dtype != object or value is None:
            return array
        require_numeric(name, array)
        if hasattr(value, "iloc"):
            return value.astype("Float64").to_numpy(dtype=float, na_value=np.nan)
        return array.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None


def float_type(data: Array) -> np.dtype:
    """The precision to compute in: float32 for float32 data, otherwise the widest at hand."""
    if isinstance(data, jax.Array):
        if data.dtype == np.float64:
            return data.dtype
        floating = jnp.issubdtype(data.dtype, jnp.floating)
        return np.dtype(np.float32) if floating else jax.dtypes.canonicalize_dtype(np.float64)
    return np.dtype(np.float32 if data.dtype.type is np.float32 else np.float64)


class Boundary:
    """Remembers how a call's arrays came, so that its results go back the same way.

    Lists of numbers are data, not pytrees: convert them with `as_real` first.
    """

    def __init__(self, *arguments: Any) -> None:
        self.jax_arrays = [a for a in jax.tree.leaves(arguments) if isinstance(a, jax.Array)]
        self.traced = is_traced(self.jax_arrays)
        self.allows_float64 = (
            not self.jax_arrays
            or jax.enable_x64.value
            or any(array.dtype == np.float64 for array in self.jax_arrays)
        )

    def dtype(self, data: Array) -> np.dtype:
        return float_type(data) if self.allows_float64 else np.dtype(np.float32)

    @contextmanager
    def computing(self) -> Iterator[None]:
        """Compute in full precision, and at once unless an argument is traced."""
        if self.traced:  # derivatives are taken later, under the caller's settings
            yield
        else:
            with eager_float64():
                yield

    def result(self, tree: T) -> T:
        if is_traced(tree):
            return tree
        if not self.jax_arrays:
            return jax.tree.map(_writable, tree)
        if all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(tree)):
            return tree
        placed = [array for array in self.jax_arrays if not is_traced(array) and array.committed]
        with jax.enable_x64(self.allows_float64):
            return jax.device_put(tree, min(placed[0].devices(), key=id) if placed else None)


@contextmanager
def eager_float64() -> Iterator[None]:
    """Allow float64 in this thread, and step out of any trace that the caller is in."""
    require_runtime()
    with jax.enable_x64(True), jax.core.eval_context():
        yield


def _writable(array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) and array.flags.writeable else np.array(array)


def in_host_memory(array: Array) -> bool:
    """Whether NumPy can read `array` without a transfer."""
    if not isinstance(array, jax.Array):
        return True
    return not is_traced(array) and [device.platform for device in array.devices()] == ["cpu"]


def require(valid: Array, name: str, values: Array, rule: str) -> None:
    """Raise at the first entry that is not valid. Nothing can be raised about traced values."""
    if isinstance(valid, jax.core.Tracer) or valid.all():
        return
    shape = np.shape(valid)
    place = np.unravel_index(int(namespace(valid).argmin(valid)), shape)
    index = f"[{', '.join(map(str, place))}]" if place else ""
    raise ValueError(
        f"{name}{index} is {namespace(values).broadcast_to(values, shape)[place]}: {rule}"
    )


def whole_number(name: str, value: Any, lowest: int, highest: float = math.inf) -> int:
    if not isinstance(value, numbers.Integral) or not lowest <= int(value) <= highest:
        bounds = f"at least {lowest}" if highest == math.inf else f"from {lowest} to {highest}"
        raise ValueError(f"{name} must be a whole number, {bounds}; got {value!r}")
    return int(value)


def choose(name: str, key: Any, options: Mapping[str, T]) -> T:
    if not isinstance(key, str) or key not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}; got {key!r}")
    return options[key]


def require_memory(what: str, size: float) -> None:
    """Refuse a result that cannot fit in this machine's memory."""
    if size < 2**30:
        return
    import psutil

    if size > (memory := psutil.virtual_memory().total):
        raise ValueError(
            f"{what} would take {size / 1e9:,.0f} GB and this machine has {memory / 1e9:,.0f} GB;"
            " work in pieces"
        )


def bucket(size: int, cheap: int) -> int:
    """Round a size up, so that nearby shapes share one compiled program.

    Up to `cheap`, where padding costs little, buckets are a factor of 4 apart; past it, of 1.5.
    """
    rounded = cheap
    while rounded // 4 >= max(size, 1):
        rounded //= 4
    while rounded < size:
        rounded += (rounded + 1) // 2 if rounded.bit_count() == 1 else rounded // 3
    return rounded


def empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """A host array that JAX can use without copying it."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < 2**14:  # copying so little is quicker than aligning it
        return np.empty(shape, dtype)
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


def padded(array: Array, shape: tuple[int, ...], fill: float = 0, dtype: Any = None) -> Array:
    """`array` in the leading corner of a larger one."""
    if isinstance(array, jax.Array):
        widths = [(0, new - old) for new, old in zip(shape, array.shape, strict=True)]
        return jnp.pad(array.astype(dtype or array.dtype), widths, constant_values=fill)
    result = empty(shape, dtype or array.dtype)
    corner = tuple(map(slice, array.shape))
    result[corner] = array
    for axis, size in enumerate(array.shape):
        result[(*corner[:axis], slice(size, None))] = fill
    return result


def divide(numerator: Array, denominator: Array, valid: Array, otherwise: float = 0.0) -> Array:
    """A quotient where `valid`, whose gradient stays finite elsewhere."""
    xp = namespace(numerator, denominator, valid)
    return xp.where(valid, numerator / xp.where(valid, denominator, 1), otherwise)


def is_list_of_numbers(node: Any) -> bool:
    return isinstance(node, list) and all(
        isinstance(item, numbers.Number) or is_list_of_numbers(item) for item in node
    )


def as_floats(tree: Any, name: str) -> Any:
    """A pytree of floating-point arrays. A list of numbers counts as one array."""

    def convert(leaf: Any) -> Array:
        array = as_real(name, leaf)
        return array.astype(float_type(array), copy=False)

    return jax.tree.map(convert, tree, is_leaf=is_list_of_numbers)


def as_arguments(args: Any) -> tuple[Any, ...]:
    """A loss's further arguments, as pytrees of arrays that keep their types."""
    if not isinstance(args, (tuple, list)):
        raise ValueError("args must be a tuple; for one argument, write args=(data,)")

    def convert(leaf: Any) -> Any:
        return leaf if isinstance(leaf, (numbers.Number, jax.Array)) else as_real("args", leaf)

    require_same_rows(args)
    return jax.tree.map(convert, tuple(args), is_leaf=is_list_of_numbers)
