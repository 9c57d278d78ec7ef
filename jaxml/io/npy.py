"""Arrays in .npy files, a slab of curves at a time."""

import math
from pathlib import Path

import numpy as np

from jaxml.io.reading import about


def open_array(path: Path) -> np.ndarray:
    with about(path):
        try:
            return np.lib.format.open_memmap(path, "r")
        except ValueError as error:
            raise ValueError(f"this is not a whole .npy array of numbers ({error})") from None


def read_curves(path: Path, rows: np.ndarray) -> np.ndarray:
    """Those curves, counting through the leading axes; a lone vector serves for all of them.

    The file is mapped afresh each time, so that pages already read leave this process's memory.
    """
    array = open_array(path)
    return np.array(array) if array.ndim == 1 else array[np.unravel_index(rows, array.shape[:-1])]


def slabs(shape: tuple[int, ...], entries: int = 2**22) -> list[np.ndarray]:
    count, size = math.prod(shape[:-1]), max(entries // shape[-1], 1)
    return np.split(np.arange(count), range(size, count, size))
