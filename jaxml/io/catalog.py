"""Redshifts from a catalogue, by identifier."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from jaxml.io.fits import column_names, is_fits, open_fits, sdss_id
from jaxml.io.tables import ROLES
from jaxml.io.text import Table, is_number, simple_name

_SDSS_KEYS = ("plate", "mjd", "fiberid")
_NEEDS = "a catalogue needs a Z column, and TARGETID, or PLATE, MJD and FIBERID, or ID"


def plain_id(name: str) -> str:
    """An identifier without the folder and suffix that it has if it is a file's name."""
    return re.sub(r"^.*[/\\]|(\.(fits?|fts|csv|tsv|txt|dat|gz))+$", "", name.strip().lower())


def read_catalog(path: Path) -> dict[str, float]:
    """Entries that disagree about one object give it the redshift inf, an error if it is used."""
    columns = _fits_columns(path) if is_fits(path) else _text_columns(path)
    keys = []
    if set(_SDSS_KEYS) <= set(columns):
        keys.append(
            [sdss_id(*map(_whole, row)) for row in zip(*map(columns.get, _SDSS_KEYS), strict=True)]
        )
    if "targetid" in columns:
        keys.append([str(_whole(value)) for value in columns["targetid"]])
    if "id" in columns:
        keys.append([plain_id(str(value)) for value in columns["id"]])
    if not keys:
        raise ValueError(_NEEDS)
    redshifts: dict[str, float] = {}
    for names in keys:
        for name, z in zip(names, columns["redshift"].tolist(), strict=True):
            if z > -1 and abs(redshifts.setdefault(name, z) - z) > 1e-6:
                redshifts[name] = np.inf
    return redshifts


def _role(name: str) -> str:
    name = {"fiber": "fiberid", "fibre": "fiberid"}.get(simple_name(name), simple_name(name))
    return name if name in (*_SDSS_KEYS, "targetid") else ROLES.get(name, "")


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
            names = {_role(name): name for name in reversed(column_names(hdu)) if _role(name)}
            if "redshift" in names:
                rows = hdu.read(columns=list(names.values()), lower=True)
                return {role: rows[name] for role, name in names.items()}
    raise ValueError(_NEEDS)


def _text_columns(path: Path) -> dict[str, Any]:
    table = Table(path)
    for number, line in sorted(table.lines[:50] + table.comments):
        header = table.split(number, line.rstrip(",; \t"))
        roles = [_role(cell) for cell in header.cells]
        if "redshift" in roles and len(set(roles) - {""}) > 1:
            first = sum(other <= number for other, _ in table.lines)
            first += not any(map(is_number, next(table.rows(first), header).cells))  # units
            rows = [row.cells for row in table.body(first, len(roles))]
            columns: dict[str, Any] = {
                role: [row[roles.index(role)] for row in rows] for role in roles
            }
            return columns | {
                "redshift": table.numbers(first, len(roles), [roles.index("redshift")])[:, 0]
            }
    raise ValueError(_NEEDS)
