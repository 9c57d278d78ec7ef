"""The columns of a catalogue in FITS or text, by what they mean."""

import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxml.io import identifiers
from jaxml.io.columns import holds_spectra, in_degrees
from jaxml.io.fits_files import column_names, open_fits
from jaxml.io.headings import heading, simple_name
from jaxml.io.text import Row, Table, is_number
from jaxml.io.unpacking import unpacked

# Each role's names, by preference, without case or punctuation.
_KEYS = {
    "plate": "plate",
    "mjd": "mjd",
    "fiberid": "fiberid fiber fibre",
    "targetid": "targetid",
    "thing_id": "thingid",
    "catalogid": "catalogid",
    "id": "id name object spectrum file filename",
    "plates": "plateduplicate",
    "mjds": "mjdduplicate",
    "fiberids": "fiberidduplicate fiberduplicate",
    "ra": "targetra ra plugra racat",
    "dec": "targetdec dec plugdec deccat",
}
REDSHIFTS = {
    "redshift": "redshift zspec specz zbest z zvi",
    "ebv": "ebv sfdebv",
    "extinction": "extinction galext",
    "zwarn": "zwarnbest zwarn zwarning",
    "class": "spectypebest spectype class",
    "status": "coaddfiberstatus",
    "primary": "zcatprimary mainprimary svprimary specprimary",
    "afterburner": "qsomaskbits zqn zrr",
    "is_quasar": "isqsofinal",
    "last_night": "coaddlastnight lastnight",
}
TROUGHS = {"slowest": "vminciv450 vminciv2000 vmin", "fastest": "vmaxciv450 vmaxciv2000 vmax"}
ABSORBERS = {"z_absorber": "zdla zabs z redshift", "column_density": "nhi nhidla lognhi"}
_NEEDED = {
    "redshift": "a Z column",
    "slowest": "VMIN_CIV_450",
    "fastest": "VMAX_CIV_450",
    "z_absorber": "Z_DLA",
    "column_density": "NHI",
}
_WHOLE = ("plate", "mjd", "fiberid", "targetid", "thing_id", "catalogid")
_AS_THEY_ARE = (*_WHOLE, "id", "class", "plates", "mjds", "fiberids")
_UNDER_A_THOUSAND = ("redshift", "z_absorber", "column_density")  # so a comma marks decimals
_HEADER_LINES = 50  # to search for the names


class CatalogTable(NamedTuple):
    """A catalogue's columns and their simple names, both by their roles."""

    columns: dict[str, np.ndarray]
    names: dict[str, str]


def read_catalog(path: Path, roles: dict[str, str]) -> CatalogTable:
    """Read the keys, and whichever of those roles the catalogue has."""
    with unpacked(path) as plain:
        with plain.open("rb") as file:
            is_fits = file.read(6) == b"SIMPLE"
        found = _fits_columns(plain, roles) if is_fits else _text_columns(plain, roles)
    if found is None:
        needed = " and ".join(_NEEDED[role] for role in roles if role in _NEEDED)
        raise ValueError(
            f"a catalogue needs {needed}, and TARGETID, THING_ID, ID, or PLATE, MJD and FIBERID"
        )
    columns = found.columns
    if not len(columns[next(iter(roles))]):
        raise ValueError("the catalogue has a header but no rows")
    if not {"plate", "mjd", "fiberid"} <= columns.keys():
        columns = {role: a for role, a in columns.items() if role not in ("plate", "fiberid")}
    for role in columns.keys() & _WHOLE:
        if columns[role].dtype.kind not in "iu":
            columns[role] = np.array(list(map(_whole, columns[role].tolist())), np.int64)
    return CatalogTable(columns, found.names)


def is_catalog(table: Table) -> bool:
    """Say whether a text table's header lists objects rather than pixels."""
    headers = [row.cells for row in _first_rows(table)]
    if any(holds_spectra(list(map(heading, cells))) for cells in headers):
        return False
    known = " ".join([*_KEYS.values(), REDSHIFTS["redshift"]]).split()
    lists = [cells for cells in headers if len(cells) > 1 and not any(map(is_number, cells))]
    return any(simple_name(cell) in known for cells in lists for cell in cells)


def _places(names: Sequence[str], roles: dict[str, str]) -> dict[str, int]:
    """Find the column for each role. There are none unless this is such a catalogue."""
    simple = list(map(simple_name, names))
    places = {}
    for role, options in (_KEYS | roles).items():
        if found := [simple.index(name) for name in options.split() if name in simple]:
            places[role] = found[0]
    keyed = {"plate", "mjd", "fiberid"} <= places.keys() or places.keys() & {"id", *_WHOLE[3:]}
    if not keyed or (roles.keys() & _NEEDED.keys()) - places.keys():
        return {}
    if "redshift" in places and simple[places["redshift"]] == "z":
        among_bands = len({"u", "g", "r", "i"} & set(simple)) > 1
        if among_bands or simple.count("z") > 1 or "mag" in names[places["redshift"]].lower():
            raise ValueError("its z column may be a magnitude; name the right column 'redshift'")
    return places


def _whole(value: Any) -> int:
    """Read an identifier, which must never pass through a float. A blank one is -1."""
    pattern = r"\s*(-?\d{1,19}|\d{1,3}(?:[,.\s]\d{3}){1,5})\s*|\s*(-?\d{1,9})[.,]0*\s*"
    if not str(value).strip():
        return -1
    match = re.fullmatch(pattern, str(value))
    if not match or abs(number := int(re.sub(r"[,.\s]", "", match[1] or match[2]))) >= 2**63:
        raise ValueError(
            f"the identifier {value!r} is not a whole number; a spreadsheet may have rounded it"
        )
    return number


def _fits_columns(path: Path, roles: dict[str, str]) -> CatalogTable | None:
    with open_fits(path) as file:
        for hdu in file:
            if places := _places(names := column_names(hdu), roles):
                rows = hdu.read(columns=list({names[j] for j in places.values()}), lower=True)
                header = hdu.read_header()
                columns = {}
                for role, j in places.items():
                    column = rows[names[j]]
                    if role in _AS_THEY_ARE:
                        columns[role] = column
                    elif column.dtype.kind != "U" or role in _NEEDED:
                        columns[role] = _numbers(column, header.get(f"TNULL{j + 1}"))
                    if role in columns.keys() & {"ra", "dec"}:
                        columns[role] = in_degrees(columns[role], header.get(f"TUNIT{j + 1}"))
                return CatalogTable(
                    columns, {role: simple_name(names[j]) for role, j in places.items()}
                )
    return None


def _numbers(column: np.ndarray, null: Any) -> np.ndarray:
    """Return a column as floats, with NaN for its null value and past the end of a short row."""
    if column.dtype == object:
        longest = max(map(len, column))
        column = np.array([[*row, *[np.nan] * (longest - len(row))] for row in column])
    return np.where(column == null, np.nan, column.astype(float))


def _first_rows(table: Table) -> list[Row]:
    lines = sorted(table.lines[:_HEADER_LINES] + table.comments)
    return [table.split(number, line.rstrip(",; \t")) for number, line in lines]


def _text_columns(path: Path, roles: dict[str, str]) -> CatalogTable | None:
    table = Table(path)
    for header in _first_rows(table):
        if places := _places(header.cells, roles):
            first = sum(number <= header.line for number, _ in table.lines)
            width = len(header.cells)
            first += any(_is_units(row.cells, places) for row in islice(table.rows(first), 1))
            rows = [row.cells for row in table.body(first, width)]
            columns = {}
            needed = [j for role, j in places.items() if role in _NEEDED]
            small = [j for role, j in places.items() if role in _UNDER_A_THOUSAND]
            numbers = dict(zip(needed, table.numbers(first, width, needed, small).T, strict=True))
            for role, j in places.items():
                if role in _AS_THEY_ARE:
                    columns[role] = np.array([identifiers.from_cell(row[j]) for row in rows])
                elif role in ("ra", "dec"):
                    # If they are sexagesimal, the spectra's own positions stay.
                    if not any(re.search(r"\d[:hd° ]+\d", row[j]) for row in rows):
                        values = table.flags(first, width, j)
                        columns[role] = in_degrees(values, heading(header.cells[j]).unit)
                else:
                    columns[role] = numbers[j] if j in numbers else table.flags(first, width, j)
            names = {role: simple_name(header.cells[j]) for role, j in places.items()}
            return CatalogTable(columns, names)
    return None


def _is_units(cells: list[str], places: dict[str, int]) -> bool:
    """Tell a row of units or rules: it names no object, or has only brackets or dashes."""

    def is_blank(j: int) -> bool:
        return j >= len(cells) or bool(re.fullmatch(r"[-=_\s]*|\s*[(\[]\D*[)\]]\s*", cells[j]))

    values = [is_blank(j) for role, j in places.items() if role in _NEEDED]
    keys = [is_blank(j) for role, j in places.items() if role in (*_WHOLE, "id")]
    return not any(map(is_number, cells)) and (all(values) or all(keys))
