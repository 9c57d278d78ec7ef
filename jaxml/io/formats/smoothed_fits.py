"""Smoothed spectra in FITS, version 2. `docs/files.md` describes it.

Version 1 is a plain table with a row of arrays for each spectrum, which `fits_table.py` reads.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxml.io import identifiers
from jaxml.io.fits_files import fits_unit, writing_fits
from jaxml.io.source import Source
from jaxml.io.spectra import PER_SPECTRUM, Spectra, inverse_variance, stack
from jaxml.io.spool import Spool

DESCRIPTION = "the output of jaxml smooth"
FORMAT = "jaxml smoothed spectra"
VERSION = 2
_COLUMNS = {name: "ID" if name == "ids" else name.upper() for name in PER_SPECTRUM}
_UNITS = {"RA": "deg", "DEC": "deg", "EBV": "mag"}
_BLOCK = 2**22  # values of one column in hand at once


def recognises(source: Source) -> bool:
    """Its primary header names the format."""
    return source.card("CONTENT") == FORMAT


def write(path: Path, spool: Spool, settings: Mapping[str, Any]) -> None:
    """Write a row for each pixel, with an entry for each spectrum, and then the spectra's table."""
    about = stack(spool.about)
    shared = spool.lattice is not None
    length = spool.longest if spool.lattice is None else len(spool.lattice)
    each = (len(about),) * (len(about) > 1)
    kinds = [
        ("WAVELENGTH", float, () if shared else each),
        ("FLUX", float, each),
        ("ERROR", float, each),
    ]
    unit = fits_unit(spool.flux_unit) or "adu"  # specutils finds the flux by its unit
    table = {column: getattr(about, name) for name, column in _COLUMNS.items()}
    table = {column: _storable(values) for column, values in table.items() if values is not None}
    with writing_fits(path, {"CONTENT": FORMAT, "VERSION": VERSION, **settings}) as file:
        file.create_table_hdu(dtype=kinds, units=["Angstrom", unit, unit], extname="PIXELS")
        for start in range(0, length, step := max(_BLOCK // len(about), 1)):
            rows = np.empty(min(step, length - start), kinds)
            for name in ("wavelength", "flux", "error"):
                rows[name.upper()] = _block(spool, name, start, len(rows)).reshape(
                    rows[name.upper()].shape
                )
            file[-1].append(rows)
        file.write(table, units=[_UNITS.get(name, "") for name in table], extname="SPECTRA")


def _storable(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind != "U":
        return values
    return np.array(list(map(identifiers.to_ascii, values.tolist())))


def _block(spool: Spool, name: str, start: int, count: int) -> np.ndarray:
    """Return some pixels of every spectrum, with a column for each."""
    if spool.lattice is not None and name == "wavelength":
        return spool.lattice[start : start + count]
    parts = []
    for number, about in enumerate(spool.about):
        values = spool.pixels(number, name)
        part = np.full((len(about), count), np.nan)
        places = np.arange(values.shape[-1]) - start
        if spool.lattice is not None:
            places = spool.lattice.searchsorted(spool.pixels(number, "wavelength")) - start
        inside = slice(*places.searchsorted([0, count]))
        part[:, places[inside]] = values[..., inside]
        parts.append(part)
    return np.concatenate(parts).T


def read(source: Source) -> Iterator[Spectra]:
    """Spectra are stored across the rows, so each batch takes a pass through all of them."""
    file = source.fitsio
    if (version := file[0].read_header().get("VERSION")) != VERSION:
        raise ValueError(f"its format is version {version}; upgrade jaxml")
    if "SPECTRA" not in file:
        raise ValueError("the file is truncated: its SPECTRA table is missing")
    rows = file["SPECTRA"].read()
    pixels = file["PIXELS"]
    about = {name: rows[column] for name, column in _COLUMNS.items() if column in rows.dtype.names}
    for name, values in about.items():
        if values.dtype.kind == "U":
            about[name] = np.array([identifiers.from_ascii(value.strip()) for value in values])
    length = pixels.get_nrows()
    step = max(_BLOCK // len(rows), 1)
    for first in range(0, len(rows), count := max(2 * _BLOCK // length, 1)):
        some = slice(first, first + count)
        pieces = []
        for start in range(0, length, step):
            block = pixels[start : start + step]
            columns = (block[name].reshape(len(block), -1) for name in block.dtype.names)
            pieces.append([(a[:, some] if a.shape[1] > 1 else a).astype(float) for a in columns])
        wavelength, flux, error = (np.concatenate(each).T for each in zip(*pieces, strict=True))
        weights = None if np.isnan(error).all() else inverse_variance(error)
        own = {name: values[some] for name, values in about.items()}
        yield Spectra(wavelength[0] if len(wavelength) == 1 else wavelength, flux, weights, **own)
