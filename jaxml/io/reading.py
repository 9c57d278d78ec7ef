"""`read_spectra`: files, folders and patterns to one batch."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxml.arrays import choose
from jaxml.io import fits
from jaxml.io.catalog import plain_id, read_catalog
from jaxml.io.spectra import Spectra, stack
from jaxml.io.tables import LAYOUTS, UNCERTAINTIES, read_table

PathLike = str | os.PathLike[str]
_SUFFIXES = (*fits.SUFFIXES, ".csv", ".tsv", ".txt", ".dat")
_NOT_SPECTRA = re.compile(r"^[.~]|catalog|^(redrock|zbest|readme)", re.IGNORECASE)


class Source(NamedTuple):
    path: Path
    spectra: Spectra
    layout: str  # "rows", "columns" or "fits"
    labelled: bool = False  # whether a table of rows had a column of names


def read_spectra(
    paths: PathLike | Iterable[PathLike],
    *,
    catalog: PathLike | None = None,
    layout: str | None = None,
    uncertainty: str | None = None,
    skip_bad: bool = False,
) -> Spectra:
    """Read SDSS, BOSS and DESI FITS files and text tables into one batch, without resampling.

    Args:
        paths: Files, folders or glob patterns.
        catalog: A FITS or CSV table whose redshifts replace the files' own.
        layout: "rows" (wavelengths first, then a spectrum per row) or "columns", for text tables
            that could be either.
        uncertainty: "error", "ivar" or "none": what a text table's unnamed third column holds.
        skip_bad: Pass over unreadable files, and list them in `.skipped`.

    Raises:
        ValueError: Naming the file, the place and the cause.
    """
    return combine(
        *read_sources(find_files(paths, catalog), layout, uncertainty, skip_bad), catalog
    )


@contextmanager
def about(path: PathLike) -> Iterator[None]:
    """Put the file's name in front of any complaint."""
    try:
        yield
    except (OSError, ValueError) as error:
        raise ValueError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def find_files(paths: PathLike | Iterable[PathLike], catalog: PathLike | None = None) -> list[Path]:
    """Each file once, in the order given; a folder's or a pattern's in the order of their names."""
    files: dict[Path, Path] = {}
    for given in map(Path, [paths] if isinstance(paths, (str, os.PathLike)) else paths):
        found = [given]
        if given.is_dir():
            found = [path for path in given.iterdir() if path.name.lower().endswith(_SUFFIXES)]
        elif not given.exists():
            found = [Path(match) for match in glob.glob(os.path.expanduser(given), recursive=True)]
        if found != [given]:
            skipped = Path(catalog).resolve() if catalog else None
            found = [
                p
                for p in sorted(found)
                if not (p.is_dir() or _NOT_SPECTRA.search(p.name) or p.resolve() == skipped)
            ]
        if not found:
            raise ValueError(
                f"{given}: {'the folder holds no spectra' if given.is_dir() else 'no such file'}"
            )
        files.update({path.resolve(): path for path in found})
    if not files:
        raise ValueError("paths is empty; name at least one file")
    return list(files.values())


def read_sources(
    files: Iterable[Path], layout: str | None, uncertainty: str | None, skip_bad: bool
) -> tuple[list[Source], list[str]]:
    """What each file holds, and the complaints about those that were skipped."""
    for name, value, options in (
        ("layout", layout, LAYOUTS),
        ("uncertainty", uncertainty, UNCERTAINTIES),
    ):
        if value is not None:
            choose(name, value, dict.fromkeys(options))
    sources, skipped = [], []
    for path in files:
        try:
            sources.append(_read_file(path, layout, uncertainty))
        except ValueError as error:
            if not skip_bad:
                raise
            skipped.append(str(error))
    if not sources:
        raise ValueError(f"no file could be read; the first is {skipped[0]}")
    return sources, skipped


def _read_file(path: Path, layout: str | None, uncertainty: str | None) -> Source:
    with about(path):
        if not fits.is_fits(path):
            return Source(path, *read_table(path, layout, uncertainty))
        spectra = fits.read_fits(path)
    redrock = path.with_name(path.name.replace("coadd-", "redrock-", 1))
    if redrock != path and redrock.exists():
        spectra = _with_redshifts(spectra, redrock)
    return Source(path, spectra, "fits")


def combine(sources: list[Source], skipped: list[str], catalog: PathLike | None) -> Spectra:
    require_one_grid(sources)
    by_noise = {source.spectra.weights is None: source.path for source in sources}
    if len(by_noise) > 1:
        raise ValueError(
            f"{by_noise[True]}: it has no errors, but {by_noise[False]} has; read them separately"
        )
    spectra = stack([source.spectra for source in sources])
    spectra = spectra if catalog is None else _with_redshifts(spectra, Path(catalog))
    return replace(spectra, skipped=tuple(skipped)) if skipped else spectra


def require_one_grid(sources: list[Source]) -> None:
    """Tables with a spectrum per row come from one pipeline, so differing grids are a mistake."""
    tables = [source for source in sources if source.layout == "rows"]
    for table in tables[1:]:
        ours, theirs = table.spectra.wavelength, tables[0].spectra.wavelength
        if len(ours) != len(theirs):
            cause = f"it has {len(ours)} wavelengths, not {len(theirs)}"
        elif (differs := ours != theirs).any():
            cause = f"column {differs.argmax() + 1} is {ours[differs][0]}, not {theirs[differs][0]}"
        else:
            continue
        raise ValueError(
            f"{table.path}: its wavelength grid does not match that of {tables[0].path}: {cause}"
        )


def _with_redshifts(spectra: Spectra, catalog: Path) -> Spectra:
    with about(catalog):
        known = read_catalog(catalog)
        redshift = np.array([known.get(plain_id(name), np.nan) for name in spectra.ids])
        if np.isinf(redshift).any():
            raise ValueError(
                f"it gives {spectra.ids[np.isinf(redshift)][0]} more than one redshift"
            )
        if np.isnan(redshift).all() and (
            spectra.redshift is None or np.isnan(spectra.redshift).all()
        ):
            raise ValueError(f"it has a redshift for none of the spectra, such as {spectra.ids[0]}")
    if spectra.redshift is not None:
        redshift = np.where(np.isnan(redshift), spectra.redshift, redshift)
    return replace(spectra, redshift=redshift)
