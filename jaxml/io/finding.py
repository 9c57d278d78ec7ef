"""Which files a list of files, folders and patterns stands for."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path

from jaxml.io import fits_files, formats
from jaxml.io.catalog_files import is_catalog
from jaxml.io.errors import PathLike
from jaxml.io.neighbours import DESI_SPECTRA, errors_beside
from jaxml.io.source import Hints, Source

_TEXT = (".csv", ".tsv", ".txt", ".dat", ".ecsv")
_SUFFIXES = (*fits_files.SUFFIXES, *_TEXT, *(f"{end}.gz" for end in _TEXT), ".fz")
_DESI_OTHERS = "redrock|zbest|rrmodel|qso_qn|qso_mgii|emline|zmtl|hpixexp|tile-qa|tilepix"
SURVEY_SPECTRA = re.compile(r"(coadd|spectra|spec)-.+\.fits(\.gz|\.fz)?")


def find_files(paths: Iterable[PathLike], others: Iterable[Path] = ()) -> list[Path]:
    """List each file once, in the order given. Those of a folder or a pattern go by their names.

    `others` are catalogues and the like, which a folder of spectra may also hold.
    """
    files: dict[Path, Path] = {}
    excluded = {path.resolve() for path in others}

    def sifted(found: Iterable[Path]) -> list[Path]:
        candidates = _without_companions(sorted(found))
        return [p for p in candidates if not _is_other(p) and p.resolve() not in excluded]

    for given in map(Path, paths):
        found = [given]
        if given.is_dir():
            found = sifted(p for p in given.iterdir() if p.name.lower().endswith(_SUFFIXES))
            found = found or sifted(_survey_files_below(given))
        elif not given.exists():
            found = sifted(map(Path, glob.glob(os.path.expanduser(given), recursive=True)))
        if not found:
            cause = "the folder holds no spectra" if given.is_dir() else "no such file"
            raise ValueError(f"{given}: {cause}")
        files.update({path.resolve(): path for path in found})
    if not files:
        raise ValueError("paths is empty; name at least one file")
    return _without_companions(list(files.values()))  # the shell may have expanded a pattern


def _survey_files_below(top: Path) -> Iterable[Path]:
    visited = set()
    for folder, inner, names in os.walk(top, followlinks=True):  # releases are full of links
        visited.add(os.path.realpath(folder))
        inner[:] = sorted(
            name
            for name in inner
            if not name.startswith(".") and os.path.realpath(Path(folder, name)) not in visited
        )
        yield from (Path(folder, name) for name in names if SURVEY_SPECTRA.fullmatch(name))


def _without_companions(files: list[Path]) -> list[Path]:
    """Drop the files of errors, and the other products and exposures beside a DESI coadd."""
    errors = set(map(errors_beside, files))
    desi = {path: m.groups() for path in files if (m := DESI_SPECTRA.fullmatch(path.name))}
    folders = {path.parent for path in desi}
    coadds = {(path.parent, group) for path, (kind, group) in desi.items() if kind == "coadd"}

    def is_wanted(path: Path) -> bool:
        if path in desi:
            kind, group = desi[path]
            return kind == "coadd" or (path.parent, group) not in coadds
        return not (re.match(rf"({_DESI_OTHERS})-", path.name) and path.parent in folders)

    return [path for path in files if is_wanted(path) and path not in errors]


def _is_other(path: Path) -> bool:
    """Say whether this is no file of spectra. A name only prompts a look at what the file holds."""
    name = path.name.lower()
    if path.is_dir() or name.startswith((".", "~$")):  # hidden, or a spreadsheet's lock
        return True
    if not re.search(rf"catalog|^({_DESI_OTHERS}|readme|spall|zall|zpix|dr\d+q)", name):
        return False
    try:
        with Source.opened(path, hints=Hints(uncertainty="none")) as source:
            if source.hdus:
                return formats.recognise(source) is None
            if name.startswith("readme"):
                return not list(formats.read(source))
            return name.startswith("hpixexp") or is_catalog(source.text)
    except (ValueError, OSError):  # reading it will say what is wrong
        return name.startswith("readme")
