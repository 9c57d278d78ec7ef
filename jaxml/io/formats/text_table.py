"""Spectra in text tables: one per row under a row of wavelengths, or in named columns."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxml.io import columns, identifiers, wavelength_headers
from jaxml.io.headings import (
    MASKS,
    NOISES,
    Heading,
    angstroms_per,
    heading,
    is_unit,
    require_wavelength,
    says_air,
    stated_unit,
)
from jaxml.io.source import Source
from jaxml.io.spectra import Spectra
from jaxml.io.text import Row, Table, is_number, starts_as_number

DESCRIPTION = "text tables"
_AXES = ("wavelength", "loglam")
_NAME_LAYOUT = "say which with --layout rows or --layout columns (layout= in Python)"


def recognises(source: Source) -> bool:
    """Anything that is not FITS is taken for text."""
    return not source.hdus


def read(source: Source) -> Iterator[Spectra]:
    """A header of names settles the layout. Failing that, wavelengths are what runs in order."""
    table = source.text
    layout = source.hints.layout
    if layout != "columns" and (header := wavelength_headers.find(table, layout == "rows")):
        start = int(header.has_names)
        width = start + len(header.values)
        flux = table.numbers(header.first, width, range(start, width))
        source.has_names = header.has_names
        yield _from_rows(source, header.first, header.values, flux, header.corner, header.has_unit)
        return
    first, width = _find_body(table)
    headings = _header(table, first, width)
    if not headings or layout == "rows":
        numbered = layout != "rows" and _is_numbered_frame(table, first, width)
        first += numbered
        labelled = not numbered and _has_labels(table, first, width)
        start = int(labelled or _has_index(table, first, width))
        values = table.numbers(first, width, range(start, width))
        if (layout or ("rows" if labelled else _guess_layout(values))) == "rows":
            top = table.split(*table.lines[first])
            _require_wavelengths_above_spectra(top, values, start)
            source.has_names = labelled
            yield _from_rows(source, first + 1, values[0], values[1:], top.cells[0] * labelled)
            return
        headings = _headings_by_place(table, first, width, start)
    yield _from_columns(source, first, headings)


def _headings_by_place(table: Table, first: int, width: int, start: int) -> list[Heading]:
    """Take wavelength and then flux from column `start`. Unknown names may still give a unit."""
    names = next(
        (row.cells for row in table.above(first)[:1] if _width(row) == width), [""] * width
    )
    axis = heading(names[start])
    unit = axis.unit or _unit_above(table, first, width, start)
    angstroms_per(unit)  # a unit that is no length makes the plainer message
    require_wavelength(names[start])
    if not 2 <= width - start <= 3:
        named = (
            f"{names[start]!r} and {names[start + 1]!r} are unknown"
            if names[start]
            else "none is named"
        )
        raise ValueError(
            f"there are {width} columns, and {named}; give a header such as 'wavelength,flux,error'"
        )
    in_air = says_air(names[start]) or _is_in_air(table, first)
    headings = [Heading("")] * start + [Heading("wavelength", unit, in_air), Heading("flux")]
    for name in names[start + 2 : width]:
        third = heading(name)
        headings.append(third if third.role in (*NOISES, *MASKS) else third._replace(role=""))
    return headings


def _is_in_air(table: Table, first: int) -> bool:
    """Say whether a title, a comment or a row of units puts the wavelengths in air."""
    pattern = (
        r"(?i)\bair[ _]+wave|(wave\w*|lambda|λ|Å|angstroms?|nm)\W+(\w+\W+){0,3}air\b(?![ _-]?mass)"
    )
    lines = [line for _, line in table.lines_above(first)]
    return any(re.search(pattern, line) and "vac" not in line.lower() for line in lines)


def _width(row: Row) -> int:
    return max((j + 1 for j, cell in enumerate(row.cells) if cell.strip()), default=0)


def _find_body(table: Table) -> tuple[int, int]:
    """Find the first row of numbers, below any title and header, and the table's width."""
    last = table.split(*table.lines[-1])
    for index, row in enumerate(table.rows()):
        numbers = sum(map(is_number, row.cells))
        width = _width(row)
        # A row as wide as the table that holds a number is data, even if another cell is spoilt.
        numeric = all(map(starts_as_number, row.cells[:width]))
        spoilt = numeric or (numbers and table.delimiter != " ")
        if 2 * numbers > width > 1 or (spoilt and width == _width(last) > 1):
            if width < len(row.cells) <= 3:  # there, a blank last cell may be missing data
                width = max(map(_width, table.rows(index)))
            return index, width
        if any(map(starts_as_number, row.cells)) and (headings := _header(table, index, width)):
            axis = [
                cell for cell, own in zip(row.cells, headings, strict=False) if own.role in _AXES
            ]
            if not any(map(is_unit, axis)) and (numbers or any(map(starts_as_number, axis))):
                return index, width
    raise ValueError(
        f"line {last.line}: no row of two or more numbers was found; {last.cells[0][:40]!r} starts"
        " the last"
    )


def _header(table: Table, first: int, width: int) -> list[Heading]:
    """Say what each column holds, by the nearest header above the body; [] if there is none."""
    for row in table.above(first):
        headings = list(map(heading, row.cells[: max(_width(row), width)]))
        if columns.holds_spectra(headings) and len(headings) >= width:
            return [
                own._replace(
                    unit=own.unit or _unit_above(table, first, len(headings), j, own.role),
                    in_air=own.in_air or _is_in_air(table, first),
                )
                for j, own in enumerate(headings)
            ]
    return []


def _unit_above(table: Table, first: int, width: int, column: int, role: str = "wavelength") -> str:
    """Find a column's unit in a row of units or, for the wavelengths, in a title or comment."""
    above = table.above(first)
    if above and len(above[0].cells) >= width >= _width(above[0]) > column:
        cell = above[0].cells[column].strip()
        could_be_header = heading(cell).role or (len(above) == 1 and role != "wavelength")
        if role and not could_be_header and is_unit(cell):
            return cell.strip("()[]")
    stated = (stated_unit(line) for _, line in table.lines_above(first))
    return next(filter(None, stated), "") if role == "wavelength" else ""


def _is_numbered_frame(table: Table, first: int, width: int) -> bool:
    """Say whether the first row is the 0, 1, … that pandas gives unnamed columns."""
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
    """Say whether the first column is a data frame's row numbers, under a blank heading."""
    header = table.above(first)[:1]
    if width < 3 or not header or header[0].cells[0].strip() or _width(header[0]) != width:
        return False
    return all(row.cells[0].strip().isdigit() for row in table.rows(first))


def _has_labels(table: Table, first: int, width: int) -> bool:
    """Say whether the first column names the spectra, as a data frame's index does."""
    corner = table.split(*table.lines[first]).cells[0]
    role = heading(corner).role
    if role == "id":
        return True
    if corner.strip() and role != "wavelength":
        # Any word will do, unless it could be a spoilt wavelength in a table of columns.
        is_named = any(not is_number(row.cells[0]) for row in table.rows(first + 1))
        if starts_as_number(corner) or is_number(corner) or not (is_named or width > 3):
            return False
    return all(
        not is_number(row.cells[0]) or row.cells[0].strip().isdigit()
        for row in table.rows(first + 1)
    )


def _guess_layout(values: np.ndarray) -> str:
    """Find the wavelengths, which run in order along the first row or down the first column."""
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


def _require_wavelengths_above_spectra(top: Row, values: np.ndarray, start: int) -> None:
    if len(values) < 2:
        raise ValueError(f"line {top.line} has wavelengths, but no spectra follow it")
    if np.isnan(values[0]).any():
        column = np.isnan(values[0]).argmax() + 1 + start
        raise ValueError(f"line {top.line}, column {column}: a wavelength is missing")


def _from_rows(
    source: Source,
    first: int,
    wavelength: np.ndarray,
    flux: np.ndarray,
    corner: str,
    is_in_angstroms: bool = False,
) -> Spectra:
    """Make spectra from the rows that start at `first`. `corner` is the cell above their names."""
    table = source.text
    source.has_rows = True
    require_wavelength(corner)
    ids = identifiers.numbered(source.label, len(flux))
    if source.has_names:
        ids = [identifiers.from_cell(row.cells[0]) for row in table.rows(first)]
    if not is_in_angstroms:
        unit = heading(corner).unit if heading(corner).role == "wavelength" else ""
        width = flux.shape[1] + source.has_names
        unit = unit or _unit_above(table, max(first - 1, 0), width, int(source.has_names))
        wavelength = wavelength * angstroms_per(unit)
    return Spectra(wavelength, flux, ids=ids, in_air=_is_in_air(table, first) or None)


def _from_columns(source: Source, first: int, headings: list[Heading]) -> Spectra:
    table = source.text
    width = len(headings)
    headings = columns.settled(headings, source.hints.uncertainty)
    roles = {j: headings[j].role for j in columns.used(headings)}
    numeric = [j for j, role in roles.items() if role not in (*columns.TEXT_ROLES, *MASKS)]
    small = [j for j, role in roles.items() if role == "redshift"]
    values = table.numbers(first, width, numeric, small)
    found: dict[int, Any] = dict(zip(numeric, values.T, strict=True))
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
    return columns.from_columns(headings, found, source.label)
