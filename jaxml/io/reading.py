"""`read_spectra`: files, folders and patterns to one batch."""

import errno
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxml.arrays import choose
from jaxml.io.catalog import read_catalog
from jaxml.io.columns import UNCERTAINTIES
from jaxml.io.finding import PathLike, find_files, redrock_beside
from jaxml.io.fits import read_fits
from jaxml.io.fits_files import is_fits
from jaxml.io.identifiers import file_labels
from jaxml.io.scratch import ScratchError
from jaxml.io.spectra import Spectra, stack
from jaxml.io.tables import LAYOUTS, read_table

_MACHINE_FAULTS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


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
    sources, skipped = read_sources(find_files(paths, catalog), layout, uncertainty, skip_bad)
    return with_catalog([combine(sources, skipped)], catalog)[0]


@contextmanager
def about(path: PathLike) -> Iterator[None]:
    """Put the file's name in front of any complaint that is about the file, not the machine."""
    try:
        yield
    except (OSError, ValueError) as error:
        if isinstance(error, ScratchError) or getattr(error, "errno", None) in _MACHINE_FAULTS:
            raise
        raise ValueError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def read_sources(
    files: list[Path],
    layout: str | None,
    uncertainty: str | None,
    skip_bad: bool,
    progress: Callable[[Any], Iterable[Any]] = iter,
) -> tuple[list[Source], list[str]]:
    """What each file holds, and the complaints about those that were skipped."""
    for name, value, options in (
        ("layout", layout, LAYOUTS),
        ("uncertainty", uncertainty, UNCERTAINTIES),
    ):
        if value is not None:
            choose(name, value, dict.fromkeys(options))
    sources, skipped = [], []
    for path, label in progress(list(zip(files, file_labels(files), strict=True))):
        try:
            sources.append(_read_file(path, layout, uncertainty, label))
        except ValueError as error:
            if not skip_bad:
                raise
            skipped.append(str(error))
    if not sources:
        raise ValueError(f"no file could be read; the first is {skipped[0]}")
    return sources, skipped


def _read_file(path: Path, layout: str | None, uncertainty: str | None, label: str) -> Source:
    with about(path):
        if not is_fits(path):
            return Source(path, *read_table(path, layout, uncertainty, label))
        spectra = read_fits(path, uncertainty, label)
    return Source(path, with_catalog([spectra], redrock_beside(path))[0], "fits")


def combine(sources: list[Source], skipped: list[str]) -> Spectra:
    require_one_grid(sources)
    by_noise = {source.spectra.weights is None: source.path for source in sources}
    if len(by_noise) > 1:
        raise ValueError(
            f"{by_noise[True]}: it has no errors, but {by_noise[False]} has; read them separately"
        )
    spectra = stack([source.spectra for source in sources])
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


def with_catalog(batches: Sequence[Spectra], path: PathLike | None) -> list[Spectra]:
    """With a catalogue's redshifts. A batch that has its own may go unlisted, but not all may."""
    if path is None:
        return list(batches)
    with about(path):
        catalog = read_catalog(Path(path))
        listed = [catalog.redshifts(spectra.ids) for spectra in batches]
        merged = [
            z if spectra.redshift is None else np.where(np.isnan(z), spectra.redshift, z)
            for spectra, z in zip(batches, listed, strict=True)
        ]
        for spectra, z in zip(batches, merged, strict=True):
            if np.isnan(z).all() or np.isnan(np.concatenate(listed)).all():
                example = next(iter(catalog.by_name), "missing")
                raise ValueError(
                    f"it has a redshift for none of the spectra, such as {spectra.ids[0]}; its own"
                    f" first id is {example}"
                )
    return [replace(spectra, redshift=z) for spectra, z in zip(batches, merged, strict=True)]
