"""Output that appears whole or not at all, and the formats that it comes in."""

import csv
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from jaxml.io.fits import is_fits, plain_path
from jaxml.io.spectra import Spectra


def require_not_input(outputs: Iterable[Path], inputs: Sequence[Path]) -> None:
    for output in outputs:
        if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
            raise ValueError(f"{output}: the output would replace an input; choose another name")


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """A path to write a file or folder at. It becomes `target` only if all goes well.

    Files already in a target folder stay, unless new ones have their names.
    """
    final = target.resolve()
    if final.exists() and not (final.is_file() or final.is_dir()):
        raise ValueError(f"{target}: the output must be an ordinary file or folder")
    home = next(folder for folder in (final, *final.parents) if folder.is_dir())
    try:
        with tempfile.TemporaryDirectory(prefix=".jaxml-", dir=home) as scratch:
            draft = Path(scratch) / (final.name or "output")
            yield draft
            merging = draft.is_dir() and final.is_dir()
            moves = (
                [(new, final / new.name) for new in draft.iterdir()]
                if merging
                else [(draft, final)]
            )
            for new, old in moves:
                if old.exists() and old.is_dir() != new.is_dir():
                    raise ValueError(
                        f"{old}: a {'folder' if old.is_dir() else 'file'} of this name is in the"
                        " way"
                    )
            final.parent.mkdir(parents=True, exist_ok=True)
            for new, old in moves:
                if old.is_file():
                    shutil.copymode(old, new)
                os.replace(new, old)
    except OSError as error:
        raise ValueError(f"{target}: cannot write the output: {error.strerror or error}") from None


def write_rows(
    path: Path, wavelength: np.ndarray, rows: np.ndarray, ids: np.ndarray | None = None
) -> None:
    """The wavelengths, then a spectrum per row, to full precision; `ids` make a first column."""
    labels = (
        [[]] * (len(rows) + 1) if ids is None else [["id"], *([_as_text(name)] for name in ids)]
    )
    with path.open("w", newline="", encoding="utf-8") as file:
        lines = (
            label + row.tolist() for label, row in zip(labels, (wavelength, *rows), strict=True)
        )
        csv.writer(file, lineterminator="\n").writerows(lines)


def write_smoothed(path: Path, spectra: Spectra, flux: np.ndarray, error: np.ndarray) -> None:
    """As FITS with a row per spectrum, or as CSV with a line per pixel, by the file's name."""
    columns = {
        "wavelength": np.broadcast_to(spectra.wavelength, flux.shape),
        "flux": flux,
        "error": error,
    }
    if spectra.redshift is not None:
        columns["redshift"] = spectra.redshift if is_fits(path) else spectra.redshift[:, None]
    if is_fits(path):
        _write_fits(path, spectra.ids, columns)
    else:
        write_columns(path, spectra.ids, columns, np.isfinite(columns["wavelength"]))


def write_columns(
    path: Path, ids: np.ndarray, columns: Mapping[str, Any], keep: np.ndarray
) -> None:
    """A line for each pixel that is kept, under a header. Each column broadcasts against `keep`."""
    arrays = [np.broadcast_to(column, keep.shape) for column in columns.values()]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["id", *columns])
        for row, name in enumerate(ids):
            cells = [array[row, keep[row]].tolist() for array in arrays]
            writer.writerows(zip([_as_text(name)] * len(cells[0]), *cells, strict=True))


def _as_text(name: str) -> str:
    """Keep a spreadsheet from running an identifier as a formula."""
    return "'" + name if re.match(r"[=+@\t\r]|-(?!\d+$)", name) else name


def _write_fits(path: Path, ids: np.ndarray, columns: Mapping[str, np.ndarray]) -> None:
    """One table with a row per spectrum. FITS text is ASCII, so other letters are escaped."""
    import fitsio

    names = np.char.encode(ids, "ascii", "backslashreplace")
    arrays = [names, *map(np.ascontiguousarray, columns.values())]
    with plain_path() as plain:
        fitsio.write(str(plain), arrays, names=["ID", *map(str.upper, columns)], extname="SPECTRA")
        shutil.copyfile(plain, path)
