"""Redshifts from a catalogue, by identifier."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from jaxml.io import identifiers
from jaxml.io.columns import holds_spectra
from jaxml.io.fits import column_names, read_numbers, sdss_id
from jaxml.io.fits_files import is_fits, open_fits
from jaxml.io.headings import ROLES, heading, simple_name
from jaxml.io.text import Row, Table, is_number

_SDSS_KEYS = ("plate", "mjd", "fiberid")
_KEYS = (*_SDSS_KEYS, "targetid", "id")
_NEEDS = "a catalogue needs a Z column, and TARGETID, or PLATE, MJD and FIBERID, or ID"
_HIGHEST = 15  # past any measured redshift, and brighter than a survey's magnitudes


@dataclass
class Catalog:
    """An id may be a file's name, with as much or as little of its folder as tells it apart."""

    by_name: dict[str, float] = field(default_factory=dict)
    by_ending: dict[str, float] = field(default_factory=dict)  # of names that have a folder

    def add(self, name: str, z: float) -> None:
        """Entries that disagree about one object give it inf, an error if it is used."""
        whole, *shorter = _endings(name)
        for known, key in ((self.by_name, whole), *((self.by_ending, key) for key in shorter)):
            if z > -1 and abs(known.setdefault(key, z) - z) > 1e-6:
                known[key] = np.inf

    def redshifts(self, ids: Sequence[str]) -> np.ndarray:
        """NaN for those that it does not list."""

        def find(name: str) -> float:
            whole, *shorter = _endings(name)
            found = [self.by_name.get(whole), self.by_ending.get(whole)]
            z = next(
                (z for z in [*found, *map(self.by_name.get, shorter)] if z is not None), np.nan
            )
            if z == np.inf:
                raise ValueError(f"it gives {name} more than one redshift")
            if z > _HIGHEST:
                raise ValueError(
                    f"it gives {name} a redshift of {z:g}; is that column a magnitude?"
                )
            return z

        return np.array(list(map(find, ids)))


def _endings(name: str) -> list[str]:
    """An identifier without a file's suffix, and then without each of its folders in turn."""
    plain = re.sub(r"(\.(fits?|fts|e?csv|tsv|txt|dat|gz))+$", "", name.strip().lower())
    parts = re.split(r"[/\\]", plain)
    return ["/".join(parts[start:]) for start in range(len(parts))]


def read_catalog(path: Path) -> Catalog:
    columns = _fits_columns(path) if is_fits(path) else _text_columns(path)
    keys = []
    if set(_SDSS_KEYS) <= set(columns):
        keys.append(
            [sdss_id(*map(_whole, row)) for row in zip(*map(columns.get, _SDSS_KEYS), strict=True)]
        )
    if "targetid" in columns:
        keys.append([str(_whole(value)) for value in columns["targetid"]])
    if "id" in columns:
        keys.append([identifiers.from_cell(str(value)) for value in columns["id"]])
    if not keys:
        raise ValueError(_NEEDS)
    if not len(columns["redshift"]):
        raise ValueError("the catalogue has a header but no rows")
    catalog = Catalog()
    for names in keys:
        for name, z in zip(names, columns["redshift"].tolist(), strict=True):
            catalog.add(name, z)
    return catalog


def is_catalog(path: Path) -> bool:
    """Whether a text table's header lists objects rather than pixels."""
    headers = [row.cells for row in _first_rows(Table(path))]
    if any(holds_spectra(list(map(heading, cells))) for cells in headers):
        return False
    lists = [cells for cells in headers if len(cells) > 1 and not any(map(is_number, cells))]
    return any(_role(cell) or simple_name(cell) == "ra" for cells in lists for cell in cells)


def _places(names: Sequence[str]) -> dict[str, int]:
    """The column for each role. Among magnitudes, z is one of them."""
    places = {role: j for j, name in reversed(list(enumerate(names))) if (role := _role(name))}
    simple = list(map(simple_name, names))
    if "redshift" in simple:
        places["redshift"] = simple.index("redshift")
    elif "redshift" in places and len(places) > 1:
        among_bands = len({"u", "g", "r", "i"} & set(simple)) > 1
        if among_bands or simple.count("z") > 1 or "mag" in names[places["redshift"]].lower():
            raise ValueError("its z column may be a magnitude; name the right column 'redshift'")
    return places


def _role(name: str) -> str:
    name = {"fiber": "fiberid", "fibre": "fiberid"}.get(simple_name(name), simple_name(name))
    role = name if name in _KEYS else ROLES.get(name, "")
    return role if role in (*_KEYS, "redshift") else ""


def _whole(value: Any) -> int:
    match = re.fullmatch(r"\s*(-?\d+|\d{1,3}(?:[,.\s]\d{3})+)\s*|\s*(\d{1,9})[.,]0*\s*", str(value))
    if not match:
        raise ValueError(
            f"the identifier {value!r} is not a whole number; a spreadsheet may have rounded it"
        )
    return int(re.sub(r"[,.\s]", "", match[1] or match[2]))


def _fits_columns(path: Path) -> dict[str, Any]:
    with open_fits(path) as file:
        for hdu in file:
            names = column_names(hdu)
            if "redshift" in (places := _places(names)):
                rows = hdu.read(columns=[names[j] for j in places.values()], lower=True)
                columns = {role: rows[names[j]] for role, j in places.items()}
                redshift = read_numbers(hdu, places["redshift"], columns["redshift"])
                return columns | {"redshift": redshift}
    raise ValueError(_NEEDS)


def _first_rows(table: Table) -> list[Row]:
    lines = sorted(table.lines[:50] + table.comments)
    return [table.split(number, line.rstrip(",; \t")) for number, line in lines]


def _text_columns(path: Path) -> dict[str, Any]:
    table = Table(path)
    for header in _first_rows(table):
        places, width = _places(header.cells), len(header.cells)
        if "redshift" in places and len(places) > 1:
            first = sum(number <= header.line for number, _ in table.lines)
            first += any(_is_units(row.cells, places) for row in islice(table.rows(first), 1))
            rows = [row.cells for row in table.body(first, width)]
            columns: dict[str, Any] = {role: [row[j] for row in rows] for role, j in places.items()}
            return columns | {"redshift": table.numbers(first, width, [places["redshift"]])[:, 0]}
    raise ValueError(_NEEDS)


def _is_units(cells: list[str], places: dict[str, int]) -> bool:
    """A row of units or rules names no object, or has no redshift but a bracket or dashes."""
    empty = {
        role: j >= len(cells) or bool(re.fullmatch(r"[-=_\s]*|\s*[(\[]\D*[)\]]\s*", cells[j]))
        for role, j in places.items()
    }
    return not any(map(is_number, cells)) and (empty.pop("redshift") or all(empty.values()))
