"""Arrays padded to a few sizes, so that nearby shapes share a compiled program."""

import math
from typing import cast

import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from jaxml._core.arrays import A, is_jax

_ALIGNMENT = 64  # JAX reads a host buffer in place only if it is aligned to this many bytes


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


def round_up(size: int, cheap: int) -> int:
    """Round a size up as `bucket` does while it is `cheap`, and past that by an eighth at most."""
    if size <= cheap:
        return bucket(size, cheap)
    step = max(2 ** size.bit_length() // 16, 8)
    return math.ceil(size / step) * step


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Allocate a host array that JAX can use without copying it."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < 2**14:  # copying so little is quicker than aligning it
        return np.empty(shape, dtype)
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


def padded(array: A, shape: tuple[int, ...], fill: float = 0, dtype: DTypeLike | None = None) -> A:
    """Put `array` in the leading corner of a larger one, and fill the rest."""
    dtype = np.dtype(array.dtype if dtype is None else dtype)
    if is_jax(array):
        widths = [(0, new - old) for new, old in zip(shape, array.shape, strict=True)]
        return cast(A, jnp.pad(array.astype(dtype), widths, constant_values=fill))
    result = empty(shape, dtype)
    corner = tuple(map(slice, array.shape))
    result[corner] = array
    for axis, size in enumerate(array.shape):
        result[(*corner[:axis], slice(size, None))] = fill
    return cast(A, result)
