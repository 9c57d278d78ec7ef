"""Any FITS table with named columns: a row for each pixel, or a row of arrays for each spectrum."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from jaxml.io import columns, identifiers, images
from jaxml.io.headings import UNUSED, Heading, heading
from jaxml.io.source import Source
from jaxml.io.spectra import Spectra, stack

DESCRIPTION = "FITS tables with WAVELENGTH and FLUX"
_AIR_UCD = "obs.atmos"  # how the Virtual Observatory marks wavelengths in air


def _holds_spectra(names: list[str], source: Source) -> bool:
    if any(hdu.is_image for hdu in source.hdus):  # beside an image, X and Y are positions
        names = [name for name in names if name not in ("x", "y")]
    return columns.holds_spectra(list(map(heading, names)))


def recognises(source: Source) -> bool:
    """Some table has columns for the wavelength and the flux."""
    return any(_holds_spectra(hdu.columns, source) for hdu in source.hdus)


def read(source: Source) -> Iterator[Spectra]:
    """Several such tables could be arms, objects or exposures, so there must be one."""
    if len(found := tables(source)) > 1:
        raise ValueError(f"it has {len(found)} tables of spectra; save each in a file of its own")
    yield from_tables(source, found, lambda _: {})


def column_names(hdu: Any) -> list[str]:
    """Return the names of an astropy HDU's columns in lower case; an image has none."""
    return [] if hdu.is_image else [name.lower() for name in hdu.columns.names]


def tables(source: Source) -> list[Any]:
    """List astropy's HDUs that are tables of spectra."""
    return [hdu for hdu in source.astropy if _holds_spectra(column_names(hdu), source)]


def from_tables(
    source: Source, hdus: list[Any], roles: Callable[[Any], Mapping[str, str]]
) -> Spectra:
    """Read some tables. `roles` gives those of a table's columns that their names do not settle."""
    labels = [f"{source.label}:{hdu.name}" for hdu in hdus] if len(hdus) > 1 else [source.label]
    parts = [
        _from_table(source, hdu, roles(hdu), label) for hdu, label in zip(hdus, labels, strict=True)
    ]
    return stack([images.with_header(part, source.astropy[0].header) for part in parts])


def _from_table(source: Source, hdu: Any, roles: Mapping[str, str], label: str) -> Spectra:
    if hdu.data is None or not len(hdu.data):
        raise ValueError("the table has no rows")
    headings = []
    for j, column in enumerate(hdu.columns):
        own = heading(column.name, column.unit or "")
        in_air = own.in_air or _AIR_UCD in str(hdu.header.get(f"TUCD{j + 1}"))
        role = roles.get(column.name.lower(), own.role)
        headings.append(own._replace(role=role, in_air=in_air, title=f"column {column.name}"))
    raw = [hdu.data.field(j) for j in range(len(headings))]
    flux = raw[[column.role for column in headings].index("flux")]

    values: list[Any] = [None] * len(raw)
    for j, (column, role) in enumerate(zip(raw, [own.role for own in headings], strict=True)):
        is_text = column.dtype.kind in "SU"
        if role in columns.TEXT_ROLES:
            values[j] = [identifiers.plain(identifiers.from_ascii(str(entry))) for entry in column]
        elif is_text or role == UNUSED or not (role or column.shape == flux.shape):
            headings[j] = Heading(UNUSED)  # such as a sexagesimal position
        else:
            values[j] = _numbers(column, hdu.columns[j])
    headings = columns.settled(headings, source.hints.uncertainty, values)
    spectra = columns.from_columns(headings, {j: values[j] for j in columns.used(headings)}, label)
    return images.with_header(spectra, hdu.header)


def _numbers(column: np.ndarray, definition: Any) -> np.ndarray:
    """Return a column as floats, with NaN for its null value and past the end of a short row."""
    if column.dtype == object:
        numbers = np.full((len(column), max(map(len, column))), np.nan)
        for row, entries in zip(numbers, column, strict=True):
            row[: len(entries)] = entries
    else:
        numbers = np.array(column, float)
        numbers = numbers.reshape(len(column), -1) if column.ndim > 1 else numbers
    if isinstance(definition.null, int):
        scale = definition.bscale or 1
        null = definition.null * scale + (definition.bzero or 0)
        numbers[abs(numbers - null) < abs(scale) / 2] = np.nan
    return numbers
