"""Cells and numbers from a text table, however it was saved."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import chardet
import numpy as np

MAX_BYTES = 2**30
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
_MISSING = {"", "-", "--", "na", "n/a", "#n/a", "null", "none"}
_TRUTHS = dict.fromkeys(["true", "t", "yes", "y"], 1.0)
_TRUTHS |= dict.fromkeys(["false", "f", "no", "n"], 0.0)
_OUR_HEADER = re.compile(r"id,wavelength,flux,error(,redshift)?|id(,\d+\.\d+)+")
_NUMBER = re.compile(
    r"[-+−]?([.,]?\d[\d.,' \u00a0\u202f]*([eEdD][-+−]?\d+)?|nan|inf)", re.IGNORECASE
)
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d?\d?([{group}' \u00a0\u202f]\d\d\d)+([{mark}]\d*)?")
    for mark, group in ((".", ","), (",", "."))
}


class Row(NamedTuple):
    """The cells of one line, with its number in the file."""

    line: int
    cells: list[str]


def is_number(cell: str) -> bool:
    """Say whether a cell is a number, in any country's spelling."""
    return bool(_NUMBER.fullmatch(cell.strip()))


def starts_as_number(cell: str) -> bool:
    """Say whether a cell begins with a digit, after any sign or decimal mark."""
    return bool(re.match(r"\s*[-+−]?[.,]?\d", cell))


def words(line: str) -> list[str]:
    """Split at spaces, but keep a unit in brackets with the name before it."""
    bracketed = r"[(\[].*?[)\]]+"
    return re.findall(rf"{bracketed}|[^\s(\[]+(?:\s*{bracketed})?|\S+", line)


class Table:
    """The lines of a file that hold something. They are split into cells only on demand."""

    def __init__(self, path: Path) -> None:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError("a text table may be at most 1 GiB; save the array as .npy or FITS")
        data = path.read_bytes().removesuffix(b"\x1a")
        guess = chardet.detect(data, max_bytes=MAX_BYTES, include_encodings=_ENCODINGS)
        encoding = guess["encoding"]
        if encoding is None:
            raise ValueError("this is not a text table; save it as CSV")
        lines = enumerate(re.split(r"\r\n|\r|\n", data.decode(encoding)), 1)
        filled = [(n, line) for n, line in lines if line.strip(' \t,;|"\u00a0\x1a')]
        # Version 1 of our own output did not quote ids such as #1 or a;b.
        commas = filled[0][1].count(",") if filled and _OUR_HEADER.fullmatch(filled[0][1]) else 0
        remarks = {
            n
            for n, line in filled
            if _is_comment(line) and not (line.count(",") == commas > 0 and line[1] != " ")
        }
        self.comments = [(n, line.lstrip("# ")) for n, line in filled if n in remarks]
        self.lines = [(n, line) for n, line in filled if n not in remarks]
        if not self.lines:
            raise ValueError("the file is empty")
        for number, line in self.lines:
            if line.count('"') % 2 and re.search(r'(^|[,;|\t])"[^"]*$', line):
                raise ValueError(f"line {number}: a quoted cell runs past the end of the line")
        middle = [line for _, line in self.lines[len(self.lines) // 2 :][:5]]
        self.delimiter = "," if commas else _delimiter(middle)

    def lines_above(self, first: int) -> list[tuple[int, str]]:
        """Return the titles, headers and comments before a row, nearest first."""
        comments = [line for line in self.comments if line[0] < self.lines[first][0]]
        return sorted(self.lines[:first] + comments, reverse=True)

    def above(self, first: int) -> list[Row]:
        """Return those lines as cells. A comment need not use the delimiter."""
        rows = [(self.split(number, text), text) for number, text in self.lines_above(first)]
        return [Row(row.line, words(text)) if len(row.cells) == 1 else row for row, text in rows]

    def split(self, number: int, line: str) -> Row:
        """Split one line at the table's delimiter."""
        if self.delimiter == " ":
            line = line.replace("\t", " ").strip()
            if '"' not in line and ("(" in line or "[" in line):
                return Row(number, words(line))
        if '"' not in line:
            return Row(number, line.split(self.delimiter.strip(" ") or None))
        try:
            return Row(
                number, next(csv.reader([line], delimiter=self.delimiter, skipinitialspace=True))
            )
        except csv.Error as error:
            raise ValueError(f"line {number}: {error}") from None

    def rows(self, first: int = 0) -> Iterator[Row]:
        """Yield the rows from `first` on."""
        return (self.split(*line) for line in self.lines[first:])

    def body(self, first: int, width: int) -> Iterator[Row]:
        """Yield the rows from `first` on, which must all be `width` cells long."""
        for line, cells in self.rows(first):
            if len(cells) < width or any(cell.strip() for cell in cells[width:]):
                raise self._uneven(first, width, Row(line, cells))
            yield Row(line, cells[:width])

    def _uneven(self, first: int, width: int, row: Row) -> ValueError:
        """Blame a row of another width, or the first row if most of the rest agree against it."""
        top = self.split(*self.lines[first])
        widths = Counter(len(other.cells) for other in self.rows(first))
        if len(top.cells) == width and widths[len(row.cells)] > widths[width]:
            width = len(row.cells)
            row = top
        return ValueError(f"line {row.line} has {len(row.cells)} values where {width} are expected")

    def flags(self, first: int, width: int, column: int) -> np.ndarray:
        """Return a column of the body that holds numbers, or words for true and false."""

        def flag(line: int, cell: str) -> float:
            truth = _TRUTHS.get(cell.strip().lower())
            place = f"line {line}, column {column + 1}"
            return _number(cell.replace(",", "."), ".", place) if truth is None else truth

        return np.array([flag(line, cells[column]) for line, cells in self.body(first, width)])

    def numbers(
        self, first: int, width: int, columns: Sequence[int], small: Collection[int] = ()
    ) -> np.ndarray:
        """Return those columns of the body, with NaN for missing cells.

        `small` lists any that cannot reach a thousand, so that a comma in them marks decimals.
        """
        mark = self._decimal_mark(first, width, columns, small)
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

    def _decimal_mark(
        self, first: int, width: int, columns: Sequence[int], small: Collection[int]
    ) -> str:
        """Return a point, unless some number can only be read with a decimal comma."""
        clue = '"' if self.delimiter == "," else ","
        if not any(clue in line for _, line in self.lines[first:]):
            return "."
        unclear = None
        points = False
        for line, cells in self.body(first, width):
            for j in columns:
                cell = cells[j].strip()
                if "," in cell and is_number(cell):
                    if j in small or not _GROUPED["."].fullmatch(cell):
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
    """Find the delimiter from lines in the body of the table, where a title cannot mislead."""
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
