"""Which files a list of files, folders and patterns stands for."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path

from jaxml.io import fits, fits_files
from jaxml.io.catalog import is_catalog
from jaxml.io.tables import read_table

PathLike = str | os.PathLike[str]
_SUFFIXES = (*fits_files.SUFFIXES, ".csv", ".tsv", ".txt", ".dat", ".ecsv")
_UNREADABLE = (".fz", ".csv.gz", ".tsv.gz", ".txt.gz", ".dat.gz")  # refused, rather than missed


def find_files(paths: PathLike | Iterable[PathLike], catalog: PathLike | None = None) -> list[Path]:
    """Each file once, in the order given; a folder's or a pattern's in the order of their names."""
    files: dict[Path, Path] = {}
    named_catalog = Path(catalog).resolve() if catalog else None
    for given in map(Path, [paths] if isinstance(paths, (str, os.PathLike)) else paths):
        found = [given]
        if given.is_dir():
            suffixes = _SUFFIXES + _UNREADABLE
            found = [path for path in given.iterdir() if path.name.lower().endswith(suffixes)]
        elif not given.exists():
            found = [Path(match) for match in glob.glob(os.path.expanduser(given), recursive=True)]
        if found != [given]:
            found = [p for p in sorted(found) if p.resolve() != named_catalog and not _is_other(p)]
        if not found:
            raise ValueError(
                f"{given}: {'the folder holds no spectra' if given.is_dir() else 'no such file'}"
            )
        files.update({path.resolve(): path for path in found})
    if not files:
        raise ValueError("paths is empty; name at least one file")
    return list(files.values())


def _is_other(path: Path) -> bool:
    """Whether this is no file of spectra. A name only prompts a look at what the file holds."""
    name = path.name.lower()
    if path.is_dir() or name.startswith((".", "~$")):  # hidden, or a spreadsheet's lock
        return True
    if not re.search(r"catalog|^(redrock|zbest|readme)", name):
        return False
    try:
        if fits_files.is_fits(path):
            return not fits.holds_spectra(path)
        if name.startswith("readme"):
            read_table(path, None, "none", "")
            return False
        return is_catalog(path)
    except (ValueError, OSError):  # reading it will say what is wrong
        return name.startswith("readme")


def redrock_beside(path: Path) -> Path | None:
    """The file with a DESI coadd's redshifts."""
    redrock = path.with_name(path.name.replace("coadd-", "redrock-", 1))
    return redrock if fits_files.is_fits(path) and redrock != path and redrock.exists() else None


def everything_read(files: list[Path], catalog: Path | None) -> list[Path]:
    return [*files, *filter(None, [catalog, *map(redrock_beside, files)])]
