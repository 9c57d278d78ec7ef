"""Between users' arrays and compiled code: results go back as the arguments came."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import jax
import numpy as np

from jaxml.arrays import Array, float_type, is_traced
from jaxml.forks import require_runtime

T = TypeVar("T")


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
