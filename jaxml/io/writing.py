"""The formats that spectra are written in. `read_spectra` gives back what each was given."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxml.io import ecsv, identifiers, smoothed_fits
from jaxml.io.fits_files import is_fits
from jaxml.io.spool import Spool


def _delimiter(path: Path) -> str:
    return "\t" if path.suffix.lower() == ".tsv" else ","


def append_rows(
    path: Path, wavelength: np.ndarray, rows: np.ndarray, ids: np.ndarray | None = None
) -> None:
    """The wavelengths, then a spectrum per row, to full precision; `ids` make a first column."""
    names = [] if ids is None else ["id", *map(identifiers.to_cell, ids)]
    with path.open("a", newline="", encoding="utf-8") as file:
        for number, row in enumerate((wavelength, *rows)):
            if number or not file.tell():
                cells = [*names[number : number + 1], *map(repr, row.tolist())]
                file.write(_delimiter(path).join(cells) + "\n")


def describes_itself(path: Path) -> bool:
    """Whether its format has room for units and settings."""
    return is_fits(path) or path.suffix.lower() == ".ecsv"


def write_smoothed(path: Path, spool: Spool, settings: Mapping[str, Any]) -> None:
    """As FITS, or as text with a line per pixel, by the file's name."""
    if is_fits(path):
        smoothed_fits.write(path, spool, {key.upper(): value for key, value in settings.items()})
        return
    table = ColumnFile(path)
    ids = np.concatenate([about.ids for about in spool.about])
    table.has_repeats = len(set(ids)) < len(ids)
    if path.suffix.lower() == ".ecsv":
        units = {
            "id": None,
            "wavelength": "Angstrom",
            "flux": spool.flux_unit,
            "error": spool.flux_unit,
        }
        units |= {"redshift": ""} if spool.has("redshift") else {}
        units |= {"repeat": None} if table.has_repeats else {}
        path.write_text(ecsv.header(units, settings), encoding="utf-8", newline="")
    for about, columns in spool:
        keep = np.broadcast_to(np.isfinite(columns["wavelength"]), columns["flux"].shape)
        if spool.has("redshift"):
            columns["redshift"] = about.filled("redshift")[:, None]
        table.add(about.ids, columns, keep)


class ColumnFile:
    """A line for each pixel, under a header, written a batch of spectra at a time.

    If an id recurs, a last column, `repeat`, numbers the spectra that share it.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.join = path, _delimiter(path).join
        self.seen: Counter[str] = Counter()
        self.has_repeats = False

    def add(self, ids: np.ndarray, columns: Mapping[str, np.ndarray], keep: np.ndarray) -> None:
        """Each column broadcasts against `keep`, which marks the pixels to write."""
        repeats = np.zeros((len(ids), 1), int)
        for row, name in enumerate(ids.tolist()):
            self.seen[name] += 1
            repeats[row] = self.seen[name]
        if repeats.max() > 1 and not self.has_repeats:
            self._begin_repeats()
        columns = {"id": ids[:, None], **columns}
        if self.has_repeats:
            columns["repeat"] = repeats
        arrays = [np.atleast_2d(column) for column in columns.values()]
        with self.path.open("a", newline="", encoding="utf-8") as file:
            if not file.tell():
                file.write(self.join(columns) + "\n")
            for row, kept in enumerate(keep):
                cells = [_cells(array[row % len(array)], kept) for array in arrays]
                file.writelines(self.join(pixel) + "\n" for pixel in zip(*cells, strict=True))

    def _begin_repeats(self) -> None:
        self.has_repeats = True
        if self.path.exists():
            before = self.path.rename(self.path.with_suffix(".before"))
            with before.open("rb") as lines, self.path.open("wb") as file:
                for number, line in enumerate(lines):
                    cell = self.join(["", "1" if number else "repeat"])
                    file.write(line[:-1] + cell.encode() + b"\n")
            before.unlink()


def _cells(values: np.ndarray, kept: np.ndarray) -> Iterable[str]:
    if len(values) > 1:
        return map(repr, values[kept].tolist())
    [value] = values.tolist()
    cell = value and identifiers.to_cell(value) if isinstance(value, str) else repr(value)
    return [cell] * kept.sum()
