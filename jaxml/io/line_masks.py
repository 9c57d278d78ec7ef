"""A list of wavelength ranges to mask, as picca takes it: name, start, end, and frame."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxml.io.errors import about
from jaxml.io.text import Table, starts_as_number

_FRAMES = "OBS", "RF", "RF_DLA"
_NO_RANGES = np.empty((0, 2))


class LineMask(NamedTuple):
    """Ranges to mask, each (count, 2) in Å."""

    observed: np.ndarray = _NO_RANGES
    rest: np.ndarray = _NO_RANGES  # in the quasar's frame
    at_absorbers: np.ndarray = _NO_RANGES  # in that of each damped absorber


def read_line_mask(path: Path) -> LineMask:
    """Read the ranges, below any title."""
    with about(path):
        table = Table(path)
        numeric = (any(map(starts_as_number, row.cells[1:3])) for row in table.rows())
        if (first := next((k for k, found in enumerate(numeric) if found), None)) is None:
            raise ValueError("each line needs a name, two wavelengths in Å, and OBS, RF or RF_DLA")
        ranges = table.numbers(first, 4, [1, 2])
        frames = []
        for (line, cells), (start, end) in zip(table.body(first, 4), ranges, strict=True):
            frames.append(cells[3].strip().upper())
            if frames[-1] not in _FRAMES:
                raise ValueError(
                    f"line {line}: the frame must be OBS, RF or RF_DLA, not {cells[3]!r}"
                )
            if not 0 < start <= end:
                raise ValueError(f"line {line}: the range must run from low to high, in Å")
    return LineMask(*(ranges[np.array(frames) == frame] for frame in _FRAMES))
