"""Which files a list of files, folders and patterns stands for."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path

from jaxml.io import fits, fits_files
from jaxml.io.catalog_files import is_catalog
from jaxml.io.complaints import PathLike
from jaxml.io.tables import read_table

_SUFFIXES = (*fits_files.SUFFIXES, ".csv", ".tsv", ".txt", ".dat", ".ecsv")
_UNREADABLE = (".fz", ".csv.gz", ".tsv.gz", ".txt.gz", ".dat.gz")  # refused, rather than missed
_DESI_SPECTRA = re.compile(r"(coadd|spectra)-(.+)\.fits(?:\.gz|\.fz)?")
_DESI_OTHERS = "redrock|zbest|rrmodel|qso_qn|qso_mgii|emline|zmtl|hpixexp|tile-qa|tilepix"
_SURVEY_SPECTRA = re.compile(r"(coadd|spectra|spec)-.+\.fits(\.gz|\.fz)?")


def find_files(paths: Iterable[PathLike], lists: Iterable[PathLike] = ()) -> list[Path]:
    """Each file once, in the order given; a folder's or a pattern's in the order of their names.

    `lists` are catalogues and the like, which a folder of spectra may also hold.
    """
    files: dict[Path, Path] = {}
    catalogs = {Path(path).resolve() for path in lists}

    def sifted(found: Iterable[Path]) -> list[Path]:
        candidates = _without_desi_others(sorted(found))
        return [p for p in candidates if not _is_other(p) and p.resolve() not in catalogs]

    for given in map(Path, paths):
        found = [given]
        if given.is_dir():
            suffixes = _SUFFIXES + _UNREADABLE
            found = sifted(p for p in given.iterdir() if p.name.lower().endswith(suffixes))
            found = found or sifted(_survey_files_below(given))
        elif not given.exists():
            found = sifted(map(Path, glob.glob(os.path.expanduser(given), recursive=True)))
        if not found:
            raise ValueError(
                f"{given}: {'the folder holds no spectra' if given.is_dir() else 'no such file'}"
            )
        files.update({path.resolve(): path for path in found})
    if not files:
        raise ValueError("paths is empty; name at least one file")
    return _without_desi_others(list(files.values()))  # the shell may have expanded a pattern


def _survey_files_below(top: Path) -> Iterable[Path]:
    visited = set()
    for folder, inner, names in os.walk(top, followlinks=True):  # releases are full of links
        visited.add(os.path.realpath(folder))
        inner[:] = sorted(
            name
            for name in inner
            if not name.startswith(".") and os.path.realpath(Path(folder, name)) not in visited
        )
        yield from (Path(folder, name) for name in names if _SURVEY_SPECTRA.fullmatch(name))


def _without_desi_others(files: list[Path]) -> list[Path]:
    """Beside a coadd lie the pipeline's other results, and the exposures that it was made from."""
    desi = {path: m.groups() for path in files if (m := _DESI_SPECTRA.fullmatch(path.name))}
    folders = {path.parent for path in desi}
    coadds = {(path.parent, group) for path, (kind, group) in desi.items() if kind == "coadd"}

    def is_wanted(path: Path) -> bool:
        if path in desi:
            return desi[path][0] == "coadd" or (path.parent, desi[path][1]) not in coadds
        return not (re.match(rf"({_DESI_OTHERS})-", path.name) and path.parent in folders)

    return list(filter(is_wanted, files))


def _is_other(path: Path) -> bool:
    """Whether this is no file of spectra. A name only prompts a look at what the file holds."""
    name = path.name.lower()
    if path.is_dir() or name.startswith((".", "~$")):  # hidden, or a spreadsheet's lock
        return True
    if not re.search(rf"catalog|^({_DESI_OTHERS}|readme|spall|zall|zpix|dr\d+q)", name):
        return False
    try:
        if fits_files.is_fits(path):
            return not fits.holds_spectra(path)
        if name.startswith("readme"):
            read_table(path, None, "none", "")
            return False
        return name.startswith("hpixexp") or is_catalog(path)
    except (ValueError, OSError):  # reading it will say what is wrong
        return name.startswith("readme")


def redshifts_beside(path: Path) -> Path | None:
    """The file with a DESI coadd's redshifts."""
    if not (match := _DESI_SPECTRA.search(path.name)):
        return None
    names = (
        f"{path.name[: match.start()]}{kind}-{match[2]}.fits{packing}"
        for kind in ("redrock", "zbest")
        for packing in ("", ".gz", ".fz")
    )
    return next((other for other in map(path.with_name, names) if other.exists()), None)
