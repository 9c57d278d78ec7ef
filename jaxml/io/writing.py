"""The formats that spectra are written in. `read_spectra` gives back what each was given."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxml.io import identifiers
from jaxml.io.fits_files import is_fits, write_table
from jaxml.io.spectra import Spectra


def _delimiter(path: Path) -> str:
    return "\t" if path.suffix.lower() == ".tsv" else ","


def write_rows(
    path: Path, wavelength: np.ndarray, rows: np.ndarray, ids: np.ndarray | None = None
) -> None:
    """The wavelengths, then a spectrum per row, to full precision; `ids` make a first column."""
    names = [] if ids is None else ["id", *map(identifiers.to_cell, ids)]
    with path.open("w", newline="", encoding="utf-8") as file:
        for number, row in enumerate((wavelength, *rows)):
            cells = [*names[number : number + 1], *map(repr, row.tolist())]
            file.write(_delimiter(path).join(cells) + "\n")


def write_smoothed(path: Path, spectra: Spectra, flux: np.ndarray, error: np.ndarray) -> None:
    """As FITS with a row per spectrum, or as text with a line per pixel, by the file's name."""
    columns = {
        "wavelength": np.broadcast_to(spectra.wavelength, flux.shape),
        "flux": flux,
        "error": error,
    }
    if spectra.redshift is not None:
        columns["redshift"] = spectra.redshift if is_fits(path) else spectra.redshift[:, None]
    if is_fits(path):
        ids = np.array(list(map(identifiers.to_ascii, spectra.ids)))
        arrays = {name.upper(): np.ascontiguousarray(array) for name, array in columns.items()}
        write_table(path, "SPECTRA", {"ID": ids, **arrays})
    else:
        write_columns(path, spectra.ids, columns, np.isfinite(columns["wavelength"]))


def write_columns(
    path: Path, ids: np.ndarray, columns: Mapping[str, Any], keep: np.ndarray
) -> None:
    """A line for each pixel that is kept, under a header. Each column broadcasts against `keep`.

    If an id recurs, a last column, `repeat`, numbers the spectra that share it.
    """
    seen: Counter[str] = Counter()
    repeats = []
    for name in ids:
        seen[name] += 1
        repeats.append(seen[name])
    if len(seen) < len(ids):
        columns = {**columns, "repeat": np.array(repeats)[:, None]}
    arrays = [np.broadcast_to(column, keep.shape) for column in columns.values()]
    join = _delimiter(path).join
    with path.open("w", newline="", encoding="utf-8") as file:
        file.write(join(["id", *columns]) + "\n")
        for row, name in enumerate(map(identifiers.to_cell, ids)):
            cells = [map(repr, array[row, keep[row]].tolist()) for array in arrays]
            file.writelines(join((name, *pixel)) + "\n" for pixel in zip(*cells, strict=True))
