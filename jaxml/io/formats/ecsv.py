"""astropy's ECSV tables, whose units and masks are in a header of comments."""

import io
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxml._core.checks import as_real
from jaxml._core.units import unit_of, without_unit
from jaxml.io import columns, identifiers
from jaxml.io.headings import heading, parsed_unit
from jaxml.io.source import Source
from jaxml.io.spectra import Spectra

DESCRIPTION = "ECSV tables"


def recognises(source: Source) -> bool:
    """Its first line names the format."""
    return not source.hdus and any(line.startswith("%ECSV") for _, line in source.text.comments[:1])


def read(source: Source) -> Iterator[Spectra]:
    """A row is a pixel or, in a table of arrays, a spectrum."""
    from astropy.table import Table

    table = Table.read(source.plain, format="ascii.ecsv", encoding="utf-8-sig")
    headings = [heading(name, str(unit_of(table[name]) or "")) for name in table.colnames]
    if not columns.holds_spectra(headings) or not len(table):
        raise ValueError("the ECSV table needs rows, and columns named wavelength and flux")
    headings = columns.settled(headings, source.hints.uncertainty)

    def values(role: str, column: Any) -> Any:
        if role in columns.TEXT_ROLES:
            return [identifiers.from_cell(str(entry)) for entry in column]
        return np.asarray(as_real(role, without_unit(column)), float)

    found = {j: values(headings[j].role, table.columns[j]) for j in columns.used(headings)}
    yield columns.from_columns(headings, found, source.label)


def header(units: Mapping[str, str | None], meta: Mapping[str, Any]) -> str:
    """Return the lines down to the columns' names. Those whose unit is None hold text."""
    from astropy.table import Column, Table

    table = Table(meta=dict(meta))
    for name, unit in units.items():
        table[name] = Column([], dtype=str if unit is None else float, unit=parsed_unit(unit or ""))
    table.write(text := io.StringIO(), format="ascii.ecsv", delimiter=",")
    return text.getvalue()
