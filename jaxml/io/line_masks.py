"""A list of wavelength ranges to mask, as picca takes it: name, start, end, and OBS or RF."""

from pathlib import Path

import numpy as np

from jaxml.io.complaints import about
from jaxml.io.text import Table, starts_as_number


def read_line_mask(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The observed ranges and the rest-frame ones, each `(count, 2)` in Å."""
    with about(path):
        table = Table(path)
        numeric = (any(map(starts_as_number, row.cells[1:3])) for row in table.rows())
        if (first := next((k for k, found in enumerate(numeric) if found), None)) is None:
            raise ValueError("each line needs a name, two wavelengths in Å, and OBS or RF")
        ranges, frames = table.numbers(first, 4, [1, 2]), []
        for (line, cells), (start, end) in zip(table.body(first, 4), ranges, strict=True):
            frames.append(cells[3].strip().upper())
            if frames[-1] not in ("OBS", "RF"):
                raise ValueError(f"line {line}: the frame must be OBS or RF, not {cells[3]!r}")
            if not 0 < start <= end:
                raise ValueError(f"line {line}: the range must run from low to high, in Å")
    observed = np.array(frames) == "OBS"
    return ranges[observed], ranges[~observed]
