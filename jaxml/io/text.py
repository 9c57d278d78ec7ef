"""Cells and numbers from a text table, however it was saved."""

import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from charset_normalizer import from_bytes

MAX_BYTES = 2**30
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_MISSING = {"", "-", "--", "na", "n/a", "#n/a", "null", "none"}
_NUMBER = re.compile(
    r"[-+−]?([.,]?\d[\d.,' \u00a0\u202f]*([eEdD][-+−]?\d+)?|nan|inf)", re.IGNORECASE
)
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d?\d?([{group}' \u00a0\u202f]\d\d\d)+([{mark}]\d*)?")
    for mark, group in ((".", ","), (",", "."))
}


class Row(NamedTuple):
    line: int
    cells: list[str]


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def simple_name(cell: str) -> str:
    """A column's name without case, units or punctuation."""
    return re.sub(r"[(\[].*|[\W_]", "", cell.lower())


class Table:
    """The lines of a file that hold something. They are split into cells only on demand."""

    def __init__(self, path: Path) -> None:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError("a text table may be at most 1 GiB; save the array as .npy or FITS")
        decoded = from_bytes(path.read_bytes(), threshold=1, cp_isolation=_ENCODINGS).best()
        if decoded is None:
            raise ValueError("this is not a text table; save it as CSV")
        lines = enumerate(re.split(r"\r\n|\r|\n", str(decoded)), 1)
        filled = [(n, line) for n, line in lines if line.strip(' \t,;|"\u00a0\x1a')]
        self.comments = [(n, line.lstrip("# ")) for n, line in filled if _is_comment(line)]
        self.lines = [(n, line) for n, line in filled if not _is_comment(line)]
        if not self.lines:
            raise ValueError("the file is empty")
        self.delimiter = _delimiter([line for _, line in self.lines[len(self.lines) // 2 :][:5]])

    def split(self, number: int, line: str) -> Row:
        if self.delimiter == " ":
            line = re.sub(r"\s+[(\[].*?[)\]]", "", line.replace("\t", " ").strip())  # drop units
        if '"' not in line:
            return Row(number, line.split(self.delimiter.strip(" ") or None))
        try:
            return Row(
                number, next(csv.reader([line], delimiter=self.delimiter, skipinitialspace=True))
            )
        except csv.Error as error:
            raise ValueError(f"line {number}: {error}") from None

    def rows(self, first: int = 0) -> Iterator[Row]:
        return (self.split(*line) for line in self.lines[first:])

    def body(self, first: int, width: int) -> Iterator[Row]:
        """The rows from `first` on, which must all be `width` cells long."""
        for line, cells in self.rows(first):
            if len(cells) < width or any(cell.strip() for cell in cells[width:]):
                raise ValueError(f"line {line} has {len(cells)} values where {width} are expected")
            yield Row(line, cells[:width])

    def numbers(self, first: int, width: int, columns: Sequence[int]) -> np.ndarray:
        """Those columns of the body, with NaN for missing cells."""
        mark = self._decimal_mark(first, width, columns)
        values = np.empty((len(self.lines) - first, len(columns)))
        for row, (line, cells) in zip(values, self.body(first, width), strict=True):
            picked = cells if columns == range(width) else [cells[j] for j in columns]
            try:
                row[:] = picked if mark == "." else [_number(cell, mark) for cell in picked]
            except ValueError:
                row[:] = [_number(cells[j], mark, f"line {line}, column {j + 1}") for j in columns]
        if np.isinf(values).any():
            i, j = np.argwhere(np.isinf(values))[0]
            raise ValueError(
                f"line {self.lines[first + i][0]}, column {columns[j] + 1} is infinite; leave"
                " missing values blank"
            )
        return values

    def _decimal_mark(self, first: int, width: int, columns: Sequence[int]) -> str:
        """A point, unless some number can only be read with a decimal comma."""
        clue = '"' if self.delimiter == "," else ","
        if not any(clue in line for _, line in self.lines[first:]):
            return "."
        unclear, points = None, False
        for line, cells in self.body(first, width):
            for cell in (cells[j].strip() for j in columns):
                if "," in cell and is_number(cell):
                    if not _GROUPED["."].fullmatch(cell):
                        return ","
                    unclear = unclear or (line, cell)
                points |= "." in cell
        if unclear and not points:
            raise ValueError(
                f"line {unclear[0]}: the comma in {unclear[1]!r} could mark decimals or thousands;"
                " save the file with decimal points"
            )
        return "."


def _is_comment(line: str) -> bool:
    """A spreadsheet's #N/A or #DIV/0! is a cell, not a comment."""
    return bool(re.match(r"\s*#(?!N/A|[A-Z/0]+[!?])", line))


def _delimiter(sample: list[str]) -> str:
    """From lines in the body of the table, where a title cannot mislead."""
    sample = [re.sub(r'"[^"]*"', "0", line).strip(" ") for line in sample]
    decimal_commas = all(
        re.fullmatch(r"\s*(\S*\w\s+)+\S*\w\s*", line)
        and not re.search(r"\s,|,\S*,|\.\d*,\d*\.", line)
        for line in sample
    )
    for candidate in ";|" + "," * (not decimal_commas) + "\t":
        if 2 * sum(candidate in line for line in sample) > len(sample):
            aligned = candidate == "\t" and any(re.search(r"\d +[-\d]", line) for line in sample)
            return " " if aligned else candidate
    return " "


def _number(cell: str, mark: str, place: str = "") -> float:
    text = cell.strip().replace("−", "-")
    if text.lower() in _MISSING:
        return np.nan
    if _GROUPED[mark].fullmatch(text):
        text = re.sub(rf"[^-\d{mark}]", "", text)
    if mark == "," and "." in text:
        raise ValueError(
            f"{place}: {cell!r} has a decimal point, but other numbers have decimal commas"
        )
    try:
        return float(re.sub("[dD]", "e", text.replace(mark, ".")))
    except ValueError:
        raise ValueError(f"{place}: {cell[:40]!r} is not a number") from None
