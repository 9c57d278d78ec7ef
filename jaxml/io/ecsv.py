"""astropy's ECSV tables, whose units and masks are in a header of comments."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxml._core.checks import as_real
from jaxml._core.units import unit_of, without_unit
from jaxml.io import columns, identifiers
from jaxml.io.headings import heading, parsed_unit
from jaxml.io.spectra import Spectra
from jaxml.io.text import Table


def is_ecsv(table: Table) -> bool:
    return any(line.startswith("%ECSV") for _, line in table.comments[:1])


def read_ecsv(path: Path, uncertainty: str | None, label: str) -> Spectra:
    from astropy.table import Table

    table = Table.read(path, format="ascii.ecsv", encoding="utf-8-sig")
    headings = [heading(name, str(unit_of(table[name]) or "")) for name in table.colnames]
    if not columns.holds_spectra(headings) or not len(table):
        raise ValueError("the ECSV table needs rows, and columns named wavelength and flux")
    headings = columns.settled(headings, uncertainty)

    def values(role: str, column: Any) -> Any:
        if role in columns.TEXT_ROLES:
            return [identifiers.from_cell(str(entry)) for entry in column]
        return np.asarray(as_real(role, without_unit(column)), float)

    found = {j: values(headings[j].role, table.columns[j]) for j in columns.used(headings)}
    return columns.from_columns(headings, found, label)


def header(units: Mapping[str, str | None], meta: Mapping[str, Any]) -> str:
    """Down to the names of the columns. Those whose unit is None hold text."""
    from astropy.table import Column, Table

    table = Table(meta=dict(meta))
    for name, unit in units.items():
        table[name] = Column([], dtype=str if unit is None else float, unit=parsed_unit(unit or ""))
    table.write(text := io.StringIO(), format="ascii.ecsv", delimiter=",")
    return text.getvalue()
