"""Spectra in text tables: one per row under a row of wavelengths, or in named columns."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxml.io import columns, identifiers
from jaxml.io.ecsv import is_ecsv, read_ecsv
from jaxml.io.headings import MASKS, NOISES, Heading, angstroms_per, heading, is_unit, stated_unit
from jaxml.io.spectra import Spectra
from jaxml.io.text import Row, Table, is_number, starts_as_number

_AXES = ("wavelength", "loglam")
LAYOUTS = ("rows", "columns")
_NAME_LAYOUT = "say which with --layout rows or --layout columns (layout= in Python)"


class Contents(NamedTuple):
    spectra: Spectra
    layout: str
    labelled: bool = False  # whether a table of rows had a column of names


def read_table(path: Path, layout: str | None, uncertainty: str | None, label: str) -> Contents:
    table = Table(path)
    if is_ecsv(table):
        return Contents(read_ecsv(path, uncertainty, label), "columns")
    first, width = _find_body(table)
    headings = _header(table, first, width)
    if not headings or layout == "rows":
        numbered = layout != "rows" and _is_numbered_frame(table, first, width)
        first += numbered
        labelled = not numbered and _has_labels(table, first)
        start = int(labelled or _has_index(table, first, width))
        values = table.numbers(first, width, range(start, width))
        if (layout or ("rows" if labelled else _guess_layout(values))) == "rows":
            return Contents(_from_rows(table, first, values, labelled, label), "rows", labelled)
        if not 2 <= width - start <= 3:
            raise ValueError(
                f"there are {width} unnamed columns; add a header such as 'wavelength,flux,error'"
            )
        headings = _headings_by_place(table, first, width, start)
    return Contents(_from_columns(table, first, headings, uncertainty, label), "columns")


def _headings_by_place(table: Table, first: int, width: int, start: int) -> list[Heading]:
    """Wavelength, then flux, from column `start`. Unknown names may still give a unit."""
    names = [row.cells[start] for row in table.above(first)[:1] if _width(row) == width]
    unit = (names and heading(names[0]).unit) or _unit_above(table, first, width, start)
    known = [Heading("wavelength", unit), Heading("flux")]
    return [Heading("")] * start + known + [Heading("")] * (width - start - 2)


def _width(row: Row) -> int:
    return max((j + 1 for j, cell in enumerate(row.cells) if cell.strip()), default=0)


def _find_body(table: Table) -> tuple[int, int]:
    """The first row of numbers, below any title and header, and the table's width."""
    last = table.split(*table.lines[-1])
    for index, row in enumerate(table.rows()):
        numbers, width = sum(map(is_number, row.cells)), _width(row)
        # A row as wide as the table that holds a number is data, even if another cell is spoilt.
        numeric = all(map(starts_as_number, row.cells[:width]))
        spoilt = numeric or (numbers and table.delimiter != " ")
        if 2 * numbers > width > 1 or (spoilt and width == _width(last) > 1):
            if width < len(row.cells) <= 3:  # there, a blank last cell may be missing data
                width = max(map(_width, table.rows(index)))
            return index, width
        if any(map(starts_as_number, row.cells)) and (headings := _header(table, index, width)):
            axis = [cell for cell, (role, _) in zip(row.cells, headings) if role in _AXES]  # noqa: B905
            if not any(map(is_unit, axis)) and (numbers or any(map(starts_as_number, axis))):
                return index, width
    raise ValueError(
        f"line {last.line}: no row of two or more numbers was found; {last.cells[0][:40]!r} starts"
        " the last"
    )


def _header(table: Table, first: int, width: int) -> list[Heading]:
    """What each column holds, going by the nearest header above the body; [] if there is none."""
    for row in table.above(first):
        headings = list(map(heading, row.cells[: max(_width(row), width)]))
        if columns.holds_spectra(headings) and len(headings) >= width:
            return [
                Heading(role, unit or _unit_above(table, first, len(headings), j, role))
                for j, (role, unit) in enumerate(headings)
            ]
    return []


def _unit_above(table: Table, first: int, width: int, column: int, role: str = "wavelength") -> str:
    """A column's unit, from a row of units or, for the wavelengths, from a title or comment."""
    above = table.above(first)
    if above and len(above[0].cells) >= width >= _width(above[0]) > column:
        cell = above[0].cells[column].strip()
        could_be_header = heading(cell).role or (len(above) == 1 and role != "wavelength")
        if role and not could_be_header and is_unit(cell):
            return cell.strip("()[]")
    stated = (stated_unit(line) for _, line in table.lines_above(first))
    return next(filter(None, stated), "") if role == "wavelength" else ""


def _is_numbered_frame(table: Table, first: int, width: int) -> bool:
    """Whether the first row is the 0, 1, … that pandas gives unnamed columns, above wavelengths."""
    cells = [cell.strip() for cell in table.split(*table.lines[first]).cells[:width]]
    names = cells[not cells[0] :]
    if names != list(map(str, range(len(names)))):
        return False
    are_numbered = (is_number(row.cells[0]) for row in table.rows(first + 1))
    if len(table.lines) - first < 3 or not all(are_numbered):
        return False
    values = table.numbers(first + 1, width, range(_has_index(table, first + 1, width), width))
    if values.shape[1] <= 3 and (_in_order(values[:, 0]) or (not cells[0] and len(values) > 3)):
        return True
    if _in_order(values[0]) or (len(values) > 5 and _in_order(values[:, 0])):
        raise ValueError(
            f"line {table.lines[first][0]} could be pandas' column numbers or wavelengths; save the"
            " table with header=False and index=False, or pass --layout rows for wavelengths"
        )
    return False


def _in_order(values: np.ndarray) -> bool:
    steps = np.diff(values[~np.isnan(values)])
    return bool(steps.any() and ((steps >= 0).all() or (steps <= 0).all()))


def _has_index(table: Table, first: int, width: int) -> bool:
    """Whether the first column is a data frame's row numbers, which its header leaves blank."""
    header = table.above(first)[:1]
    if width < 3 or not header or header[0].cells[0].strip() or _width(header[0]) != width:
        return False
    return all(row.cells[0].strip().isdigit() for row in table.rows(first))


def _has_labels(table: Table, first: int) -> bool:
    """Whether the first column names the spectra, as a data frame's index does."""
    corner = table.split(*table.lines[first]).cells[0]
    if heading(corner).role == "id":
        return True
    if corner.strip() and heading(corner).role != "wavelength":
        return False
    return all(
        not is_number(row.cells[0]) or row.cells[0].strip().isdigit()
        for row in table.rows(first + 1)
    )


def _guess_layout(values: np.ndarray) -> str:
    """Wavelengths run in order, along the first row or down the first column."""
    across, down = (np.diff(line[~np.isnan(line)]) for line in (values[0], values[:, 0]))
    width = values.shape[1]
    rows = across.any() and ((across >= 0).all() or (width > 3 and (across <= 0).all()))
    downward = _in_order(values[:, 0])
    # The first fluxes of a few spectra may be in order by chance.
    if rows and downward and width > 3:
        one_drop = down[0] < 3 * down[1:].sum() <= 0
        downward = not one_drop and (len(down) >= 3 or width < 10)
    if rows != downward and (rows or width <= 3 or len(down) >= 3):
        return "rows" if rows else "columns"
    words = ("both", "and") if rows else ("neither", "nor")
    cause = "{} the first row {} the first column".format(*words)
    raise ValueError(
        f"the layout is ambiguous, as {cause} could be wavelengths in order; {_NAME_LAYOUT}"
    )


def _from_rows(table: Table, first: int, values: np.ndarray, labelled: bool, label: str) -> Spectra:
    top = table.split(*table.lines[first])
    if len(values) < 2:
        raise ValueError(f"line {top.line} has wavelengths, but no spectra follow it")
    if np.isnan(values[0]).any():
        column = np.isnan(values[0]).argmax() + 1 + labelled
        raise ValueError(f"line {top.line}, column {column}: a wavelength is missing")
    ids, unit = identifiers.numbered(label, len(values) - 1), ""
    if labelled:
        ids = [identifiers.from_cell(row.cells[0]) for row in table.rows(first + 1)]
        unit = heading(top.cells[0]).unit if heading(top.cells[0]).role == "wavelength" else ""
    scale = angstroms_per(unit or _unit_above(table, first, len(top.cells), int(labelled)))
    return Spectra(values[0] * scale, values[1:], ids=ids)


def _from_columns(
    table: Table, first: int, headings: list[Heading], uncertainty: str | None, label: str
) -> Spectra:
    headings, width = columns.settled(headings, uncertainty), len(headings)
    roles = {j: headings[j].role for j in columns.used(headings)}
    numeric = [j for j, role in roles.items() if role not in (*columns.TEXT_ROLES, *MASKS)]
    found: dict[int, Any] = dict(zip(numeric, table.numbers(first, width, numeric).T, strict=True))
    for j, role in roles.items():
        if role in MASKS:
            found[j] = table.flags(first, width, j)
        elif role in columns.TEXT_ROLES:
            cells = [row.cells[j] for row in table.rows(first)]
            names = {cell: identifiers.from_cell(cell) for cell in set(cells)}
            found[j] = [names[cell] for cell in cells]
        elif role in NOISES and (negative := found[j] < 0).any():
            raise ValueError(
                f"line {table.lines[first + negative.argmax()][0]}, column {j + 1}: the {role} is"
                " negative; mark a bad pixel with 0 or a blank"
            )
    return columns.from_columns(headings, found, label)
