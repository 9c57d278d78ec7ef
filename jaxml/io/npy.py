"""Curves in .npy files, a slab at a time."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from jaxml._core.arrays import float_type
from jaxml.io.errors import about

_SLAB = 2**23  # entries; enough for the smoother to apply one hat matrix, where it can


def _mapped(path: Path) -> np.ndarray:
    with about(path):
        try:
            return npy_format.open_memmap(path, "r")
        except ValueError as error:
            raise ValueError(f"this is not a whole .npy array of numbers ({error})") from None


class CurveFiles:
    """The files of a grid, of values shaped (..., n), and perhaps of weights."""

    def __init__(self, x: Path, y: Path, weights: Path | None) -> None:
        values = _mapped(y)
        self.paths = x, y, weights
        self.shape = values.shape
        self.dtype = float_type(values)
        self.count = math.prod(values.shape[:-1])
        if values.ndim == 0 or values.size == 0:
            raise ValueError(f"{y}: the array has shape {self.shape}, so it holds no curves")
        for path in filter(None, (x, weights)):
            if (shape := _mapped(path).shape) not in (self.shape, self.shape[-1:]):
                raise ValueError(
                    f"{path}: the array has shape {shape}; to match {y} it must be"
                    f" {self.shape[-1:]} or {self.shape}"
                )

    def slabs(self) -> list[range]:
        """Divide the curves into runs that fit in memory."""
        size = max(_SLAB // self.shape[-1], 1)
        return [range(self.count)[start : start + size] for start in range(0, self.count, size)]

    def read(self, rows: range) -> list[Any]:
        """Read x, y and the weights of those curves, counting through the leading axes.

        Each file is mapped afresh, so that the pages already read leave this process's memory.
        """

        def part(array: np.ndarray) -> np.ndarray:
            if array.ndim == 1:
                return array
            if array.flags.c_contiguous:
                return array.reshape(self.count, -1)[rows.start : rows.stop : rows.step]
            return array[np.unravel_index(rows, self.shape[:-1])]

        return [None if path is None else part(_mapped(path)) for path in self.paths]


@contextmanager
def writer(
    path: Path, shape: tuple[int, ...], dtype: np.dtype
) -> Iterator[Callable[[np.ndarray], Any]]:
    """Append slabs to a new file. Unlike a memory map, a plain write reports a full disk."""
    with path.open("wb") as file:
        npy_format.write_array_header_1_0(
            file, {"descr": dtype.str, "fortran_order": False, "shape": shape}
        )
        yield lambda slab: file.write(slab.data)
