"""Wavelengths that stand in a table's header rather than in a row of numbers.

NumPy writes `# 1150,1151`, R writes `X1150,X1151`, and people write `flux_1150` or `1150 nm`.
"""

import re
from typing import NamedTuple

import numpy as np

from jaxml.io.headings import LENGTH, angstroms_per
from jaxml.io.text import Table

_CELL = re.compile(
    rf"(?i)([^\d]*?)[\s_.]*(\d+(?:[.,]\d+)?(?:e[-+]?\d+)?)[\s_.(\[]*({LENGTH})?[)\]]?"
)
_LINES_TO_SEARCH = 50
_WIDEST_COLUMNS = 3  # wavelength, flux and error; a comment above so few may be a row put aside


class WavelengthHeader(NamedTuple):
    """A header of wavelengths, and where its spectra are."""

    values: np.ndarray  # in Å, if the cells have a unit
    has_unit: bool
    corner: str  # the cell above the spectra's names
    first: int  # the row of the first spectrum
    has_names: bool


def find(table: Table, says_rows: bool) -> WavelengthHeader | None:
    """Find such a header, if there is one above the first row of numbers."""
    comments = dict(table.comments)
    for number, line in sorted(table.lines[:_LINES_TO_SEARCH] + table.comments):
        first = int(
            np.searchsorted([n for n, _ in table.lines[: _LINES_TO_SEARCH + 1]], number, "right")
        )
        if first >= min(len(table.lines), _LINES_TO_SEARCH):
            return None
        line = re.sub(rf"(?i)(?<=\d) (?=({LENGTH})\b)", "", line).rstrip(",;|\t ")
        cells = table.split(number, line).cells
        if len(cells) == 1:  # a comment need not use the delimiter
            cells = re.split(r"[\s,;]+", line)
        matches = [_CELL.fullmatch(cell.strip()) for cell in cells]
        corner = "" if matches[0] else cells[0]
        parts = [match.groups("") for match in matches[0 if matches[0] else 1 :] if match]
        if len(parts) < max(2, len(cells) - (not matches[0])):
            continue
        prefixes, numbers, units = zip(*parts, strict=True)
        is_bare = not (any(prefixes) or any(units))
        if is_bare and number not in comments:
            return None  # an ordinary row of numbers

        below = table.split(*table.lines[first]).cells
        has_names = not matches[0] or (len(below) == len(parts) + 1 and bool(below[-1].strip()))
        fits_below = len(below) >= len(parts) + has_names and not any(
            map(str.strip, below[len(parts) + has_names :])
        )
        is_narrow = is_bare and len(parts) <= _WIDEST_COLUMNS and not (says_rows or has_names)
        if len(set(prefixes)) > 1 or len(set(units)) > 1 or not fits_below or is_narrow:
            continue
        if all(re.fullmatch(r"\d{1,3},\d{3}", text) for text in numbers):
            raise ValueError(
                f"line {number}: the comma in {numbers[0]!r} could mark decimals or thousands"
            )
        values = np.array([float(text.replace(",", ".")) for text in numbers])
        steps = np.diff(values)
        counts_columns = values[0] in (0, 1) and (steps == 1).all() and not any(units)
        if not counts_columns and ((steps > 0).all() or (steps < 0).all()):
            return WavelengthHeader(
                values * angstroms_per(units[0]), any(units), corner, first, has_names
            )
    return None
