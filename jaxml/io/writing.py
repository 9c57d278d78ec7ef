"""The formats that spectra are written in. `read_spectra` gives back what each was given."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxml.io import identifiers
from jaxml.io.fits_files import is_fits
from jaxml.io.formats import ecsv, smoothed_fits
from jaxml.io.spool import Spool


def _delimiter(path: Path) -> str:
    return "\t" if path.suffix.lower() == ".tsv" else ","


def append_rows(
    path: Path,
    wavelength: np.ndarray,
    rows: np.ndarray,
    ids: np.ndarray | None = None,
    in_air: bool = False,
) -> None:
    """Write the wavelengths and then a spectrum per row, in full. `ids` make a first column."""
    names = [] if ids is None else ["id", *map(identifiers.to_cell, ids)]
    with path.open("a", newline="", encoding="utf-8") as file:
        is_new = not file.tell()
        if is_new and in_air:
            file.write("# wavelengths in air\n")
        for number, row in enumerate((wavelength, *rows)):
            if number or is_new:
                cells = [*names[number : number + 1], *map(repr, row.tolist())]
                file.write(_delimiter(path).join(cells) + "\n")


def describes_itself(path: Path) -> bool:
    """Say whether its format has room for units and settings."""
    return is_fits(path) or path.suffix.lower() == ".ecsv"


def write_smoothed(path: Path, spool: Spool, settings: Mapping[str, Any]) -> None:
    """Write FITS, or text with a line per pixel, by the file's name."""
    if is_fits(path):
        smoothed_fits.write(path, spool, {key.upper(): value for key, value in settings.items()})
        return
    table = ColumnFile(path)
    ids = np.concatenate([about.ids for about in spool.about])
    has_air = any(about.filled("in_air").any() for about in spool.about)
    table.has_repeats = len(set(ids)) < len(ids)
    if path.suffix.lower() == ".ecsv":
        units = {
            "id": None,
            "wavelength": "Angstrom",
            "flux": spool.flux_unit,
            "error": spool.flux_unit,
        }
        units |= {"redshift": ""} if spool.has("redshift") else {}
        units |= {"in_air": ""} if has_air else {}
        units |= {"repeat": None} if table.has_repeats else {}
        path.write_text(ecsv.header(units, settings), encoding="utf-8", newline="")
    for about, columns in spool:
        keep = np.broadcast_to(np.isfinite(columns["wavelength"]), columns["flux"].shape)
        if spool.has("redshift"):
            columns["redshift"] = about.filled("redshift")[:, None]
        if has_air:
            columns["in_air"] = about.filled("in_air")[:, None].astype(int)
        table.add(about.ids, columns, keep)


class ColumnFile:
    """A line for each pixel, under a header, written a batch of spectra at a time.

    If an id recurs, a last column, `repeat`, numbers the spectra that share it.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.join = _delimiter(path).join
        self.seen: Counter[str] = Counter()
        self.has_repeats = False

    def add(self, ids: np.ndarray, columns: Mapping[str, np.ndarray], keep: np.ndarray) -> None:
        """Write the pixels that `keep` marks, (count, n). Each column broadcasts against it."""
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
        # Spelling the numbers is nearly all of the work, so a grid that rows share is spelt once.
        arrays = [_spelt(a) if len(a) == 1 < min(len(keep), a.shape[1]) else a for a in arrays]
        with self.path.open("a", newline="", encoding="utf-8") as file:
            if not file.tell():
                file.write(self.join(columns) + "\n")
            for row, kept in enumerate(keep):
                if kept.any():
                    cells = [_cells(array[row % len(array)], kept) for array in arrays]
                    file.write("\n".join(map(self.join, zip(*cells, strict=True))) + "\n")

    def _begin_repeats(self) -> None:
        """Add the column of repeats to the lines that are written already."""
        self.has_repeats = True
        if self.path.exists():
            before = self.path.rename(self.path.with_suffix(".before"))
            with before.open("rb") as lines, self.path.open("wb") as file:
                for number, line in enumerate(lines):
                    cell = self.join(["", "1" if number else "repeat"])
                    file.write(line[:-1] + cell.encode() + b"\n")
            before.unlink()


def _spelt(row: np.ndarray) -> np.ndarray:
    return np.array([list(map(repr, row[0].tolist()))], object)


def _cells(values: np.ndarray, kept: np.ndarray) -> Iterable[str]:
    """Spell one spectrum's cells in a column, which has a value for each pixel or one for all."""
    if len(values) > 1:
        entries = values[kept].tolist()
        return entries if values.dtype == object else map(repr, entries)
    [value] = values.tolist()
    cell = value and identifiers.to_cell(value) if isinstance(value, str) else repr(value)
    return [cell] * kept.sum()
