"""Between users' arrays and compiled code: results go back as the arguments came."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

import jax
import numpy as np

from jaxml._core.arrays import AnyArray, float_type, is_jax, is_traced
from jaxml._core.conversions import remember_each_precision
from jaxml._core.forks import require_runtime

T = TypeVar("T")

remember_each_precision()  # before anything here switches to float64


class Boundary:
    """Remembers how a call's arrays came, so that its results go back the same way.

    Lists of numbers are data, not pytrees: convert them with `as_real` first.
    """

    def __init__(self, *arguments: Any) -> None:
        self.jax_arrays = [a for a in jax.tree.leaves(arguments) if is_jax(a)]
        self.traced = is_traced(self.jax_arrays)
        self.on_host = all(map(in_host_memory, self.jax_arrays))
        self.allows_float64 = (
            not self.jax_arrays
            or jax.enable_x64.value
            or any(array.dtype == np.float64 for array in self.jax_arrays)
        )

    def dtype(self, data: AnyArray) -> np.dtype:
        """Return the precision to compute in, for that main argument."""
        return float_type(data) if self.allows_float64 else np.dtype(np.float32)

    def local(self, tree: T) -> T:
        """Turn JAX arrays into NumPy views, which are quicker, if all are on the host."""
        return jax.tree.map(np.asarray, tree) if self.jax_arrays and self.on_host else tree

    def computing(self) -> AbstractContextManager[None]:
        """Compute in full precision, and at once unless an argument is traced."""
        # Derivatives are taken later, under the caller's settings.
        return nullcontext() if self.traced else eager_float64()

    def result(self, tree: T) -> T:
        """Return results in the kind of array that came, and on its device."""
        leaves = jax.tree.leaves(tree)
        if all(map(is_jax if self.jax_arrays else _is_writable, leaves)) or is_traced(leaves):
            return tree
        if not self.jax_arrays:
            return jax.tree.map(lambda a: a if _is_writable(a) else np.array(a), tree)
        placed = [array for array in self.jax_arrays if not is_traced(array) and array.committed]
        with jax.enable_x64(self.allows_float64):
            return jax.device_put(tree, min(placed[0].devices(), key=id) if placed else None)


@contextmanager
def eager_float64() -> Iterator[None]:
    """Allow float64 in this thread, and step out of any trace that the caller is in."""
    require_runtime()
    with jax.enable_x64(True), jax.core.eval_context():
        yield


def _is_writable(array: object) -> bool:
    return isinstance(array, np.ndarray) and array.flags.writeable


def in_host_memory(array: AnyArray | None) -> bool:
    """Say whether NumPy can read `array` without a transfer."""
    if not is_jax(array):
        return True
    return not is_traced(array) and [device.platform for device in array.devices()] == ["cpu"]
