"""Apply one function to a large batch, a chunk of rows at a time: in threads, loops and devices.

In each function here, `rows` is a pytree of arrays. Each has a row for every member of the batch,
or a single row that all members share. `work` takes such a pytree for a chunk, and returns a pytree
of arrays with a row for each of the chunk's members.
"""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from jaxml._core.arrays import is_traced
from jaxml._core.threads import in_threads

Work = Callable[[Any], Any]


class ChunkSize(NamedTuple):
    """The points in one chunk. A CPU's must fit its cache; an accelerator's must fill it."""

    cpu: int
    accelerator: int

    def rows(self, row_length: int, on_cpu: bool) -> int:
        """Return the largest power of two of such rows that fits, or else 1."""
        points = self.cpu if on_cpu else self.accelerator
        return 2 ** max((points // row_length).bit_length() - 1, 0)


def default_devices() -> list[Any]:
    """Return the devices for work on host arrays: `jax.default_device`, or all the local ones."""
    chosen = jax.default_device.value
    return jax.local_devices(backend=chosen) if isinstance(chosen, str | None) else [chosen]


def map_from_host(
    work: Work, rows: Any, size: int, devices: Sequence[Any] = (), brief: bool = False
) -> Any:
    """Work on NumPy's arrays from several threads, and gather the results as NumPy's.

    Args:
        work: It always gets `size` rows, so one program serves. The last row fills the last chunk.
        rows: As in this module's docstring.
        size: The rows in a chunk.
        devices: They take the chunks in turn. By default, they are the `default_devices`.
        brief: Whether a chunk takes only a moment.
    """
    count = max(map(len, jax.tree.leaves(rows)))
    devices = devices or default_devices()
    gathered: list[Any] = []
    lock = threading.Lock()

    def one_chunk(start: int) -> None:
        index: Any = slice(start, start + size)
        if start + size > count:
            index = np.minimum(start + np.arange(size), count - 1)
        chunk = jax.tree.map(lambda array: array if len(array) < count else array[index], rows)
        with jax.default_device(devices[start // size % len(devices)]):
            found = jax.tree.map(np.asarray, work(chunk))
        with lock:
            if not gathered:
                gathered.append(jax.tree.map(partial(_room_for, count), found))
        for whole, part in zip(*map(jax.tree.leaves, (gathered, found)), strict=True):
            whole[start : start + size] = part[: count - start]

    in_threads(one_chunk, range(0, count, size), brief)
    return gathered[0]


def _room_for(count: int, part: np.ndarray) -> np.ndarray:
    return np.empty((count, *part.shape[1:]), part.dtype)


def map_in_trace(work: Work, rows: Any, size: int) -> Any:
    """Work on traced arrays in one compiled loop, with at most `size` rows to a chunk.

    A derivative recomputes each chunk, so that its memory too is that of one chunk.
    """
    leaves, structure = jax.tree.flatten(rows)
    count = max(map(len, leaves))
    if count <= size:
        return work(rows)
    # Chunks that divide the batch exactly need no copy of it.
    fewest = -(-count // size)
    chunks = next((k for k in range(fewest, fewest * 3 // 2 + 1) if count % k == 0), fewest)
    size = -(-count // chunks)

    def in_chunks(array: Array) -> Array:
        filler = [(0, chunks * size - count)] + [(0, 0)] * (array.ndim - 1)
        return jnp.pad(array, filler, "edge").reshape(chunks, size, *array.shape[1:])

    def one_chunk(own: dict[int, Array]) -> Any:
        return work(
            jax.tree.unflatten(structure, [own.get(i, leaf) for i, leaf in enumerate(leaves)])
        )

    stacked = {i: in_chunks(leaf) for i, leaf in enumerate(leaves) if len(leaf) > 1}
    found = lax.map(jax.checkpoint(one_chunk), stacked)
    return jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:])[:count], found)


class Shards(NamedTuple):
    """How the batch axes of an array are shared among devices."""

    mesh: Any
    spec: PartitionSpec

    @staticmethod
    def of(array: Any) -> "Shards | None":
        """Return None unless the array, `(*batch, n)`, lies on several devices."""
        traced = is_traced(array)
        sharding = jax.typeof(array).sharding if traced else getattr(array, "sharding", None)
        if not isinstance(sharding, NamedSharding):
            return None
        mesh = sharding.mesh
        if mesh.size <= 1 or mesh.manual_axes:
            return None
        batch_axes = tuple(sharding.spec)[: array.ndim - 1]
        if traced and mesh.are_all_axes_auto and array.ndim > 1 and len(array) % mesh.size == 0:
            batch_axes = (mesh.axis_names,)  # a trace does not show how automatic axes are used
        return Shards(mesh, PartitionSpec(*batch_axes))

    def map(self, work: Callable[[Any, Any], Any], batched: Any, shared: Any) -> Any:
        """Let each device call `work(batched, shared)` on the members that it holds.

        Arrays in `batched` are `(*batch, n)`, or vectors that all members share.
        """
        whole = PartitionSpec()
        specs = jax.tree.map(lambda array: self.spec if array.ndim > 1 else whole, batched)
        if AxisType.Explicit in self.mesh.axis_types:
            shardings = jax.tree.map(partial(NamedSharding, self.mesh), specs)
            batched = jax.sharding.reshard(batched, shardings)
        layout: dict[str, Any] = {"in_specs": (specs, whole), "out_specs": self.spec}
        return jax.shard_map(work, mesh=self.mesh, **layout, check_vma=False)(batched, shared)
