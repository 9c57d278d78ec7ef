"""`read_spectra`, and the reader beneath it, which can also go a batch at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from jaxml._core.checks import choose
from jaxml.io.catalog import Catalog
from jaxml.io.columns import UNCERTAINTIES
from jaxml.io.complaints import CatalogError, PathLike, about
from jaxml.io.finding import find_files, redshifts_beside
from jaxml.io.fits import read_fits
from jaxml.io.fits_files import is_fits
from jaxml.io.from_specutils import HasFlux, from_specutils, is_spectrum
from jaxml.io.identifiers import file_labels
from jaxml.io.spectra import Spectra, stack
from jaxml.io.tables import LAYOUTS, read_table

_BATCH_PIXELS = 2**21


def read_spectra(
    paths: PathLike | HasFlux | Iterable[PathLike | HasFlux],
    *,
    catalog: PathLike | None = None,
    layout: str | None = None,
    uncertainty: str | None = None,
    skip_bad: bool = False,
) -> Spectra:
    """Read the surveys' files, FITS tables and images, and text into one batch, without resampling.

    Args:
        paths: Files, folders or glob patterns; or specutils `Spectrum` objects.
        catalog: A FITS or CSV table whose redshifts replace the files' own.
        layout: "rows" (wavelengths first, then a spectrum per row) or "columns", for text tables
            that could be either.
        uncertainty: "error", "ivar" or "none": what a table's unnamed third column holds. "none"
            also drops the errors that any file names.
        skip_bad: Pass over unreadable files, and list them in `.skipped`.

    Raises:
        ValueError: Naming the file, the place and the cause.

    Example:
        >>> _ = Path("quasar.csv").write_text("wavelength (nm),flux\\n400,1.5\\n401,2.5")
        >>> read_spectra("quasar.csv").wavelength
        array([4000., 4010.])
    """
    if isinstance(paths, str) or is_spectrum(paths) or not isinstance(paths, Iterable):
        given: list[Any] = [paths]
    else:
        given = list(paths)
    reader = Reader(Catalog(Path(catalog)) if catalog else None, layout, uncertainty, skip_bad)
    if given and all(map(is_spectrum, given)):
        parts = [from_specutils(one, str(number)) for number, one in enumerate(given, 1)]
        spectra = stack(
            [reader.accepted(f"spectrum {p.ids[0]}", reader.described(p)) for p in parts]
        )
    else:
        spectra = reader.read(find_files(given, [catalog] if catalog else []))
    reader.require_matches()
    return spectra


@dataclass
class Reader:
    """It remembers what it has read, so as to hold all of one run's files to the same rules."""

    catalog: Catalog | None = None
    layout: str | None = None
    uncertainty: str | None = None
    skip_bad: bool = False
    vetoes: bool = True
    progress: Callable[[Any], Iterable[Any]] = iter
    wanted: Callable[[Spectra], np.ndarray] | None = None  # others' pixels need not be read

    skipped: list[str] = field(default_factory=list)
    count: int = 0
    matched: int = 0  # by the catalogue
    all_rows: bool = True  # every file had a spectrum in each row
    labelled: bool = False  # some such file had a column of names
    _first_id: str = ""
    _by_noise: dict[bool, Any] = field(default_factory=dict)  # a file with errors, and one without
    _first_rows: tuple[Path, np.ndarray] | None = None

    def __post_init__(self) -> None:
        for name, options in (("layout", LAYOUTS), ("uncertainty", UNCERTAINTIES)):
            if (value := getattr(self, name)) is not None:
                choose(name, value, dict.fromkeys(options))

    def read(self, files: list[Path]) -> Spectra:
        return replace(stack(list(self._parts(files))), skipped=tuple(self.skipped))

    def batches(self, files: list[Path]) -> Iterator[Spectra]:
        """Each of a bounded size, however large the files are and however many."""
        return in_batches(self._parts(files))

    def _parts(self, files: list[Path]) -> Iterator[Spectra]:
        before, self._by_noise = self.count, {}
        yield from self.parts(dict(zip(files, file_labels(files), strict=True)))
        if self.count == before:
            cause = f"the first is {self.skipped[0]}" if self.skipped else "they hold no targets"
            raise ValueError(f"no file could be read; {cause}")

    def parts(self, labels: Mapping[Path, str]) -> Iterator[Spectra]:
        """From each file, whose label serves if its spectra have no ids."""
        for path in self.progress(labels):
            for spectra in self._unless_bad(path, labels[path]):
                yield self.accepted(path, spectra)

    def _unless_bad(self, path: Path, label: str) -> Iterator[Spectra]:
        try:
            with about(path):
                if is_fits(path):
                    describe = partial(self.described, beside=redshifts_beside(path))
                    yield from read_fits(path, self.uncertainty, label, describe, self.wanted)
                    self.all_rows = False
                    return
                spectra, layout, labelled = read_table(path, self.layout, self.uncertainty, label)
        except ValueError as error:
            if not self.skip_bad or isinstance(error, CatalogError):
                raise
            self.skipped.append(str(error))
            return
        self.all_rows, self.labelled = self.all_rows and layout == "rows", self.labelled or labelled
        if layout == "rows":
            self._require_one_grid(path, spectra.wavelength)
        yield self.described(spectra)

    def described(self, spectra: Spectra, beside: Path | None = None) -> Spectra:
        """By the pipeline's file beside them, and then by the catalogue."""
        if beside is not None:
            spectra = Catalog(beside).applied(spectra, vouches=False)
            if not spectra.in_catalog.any():
                raise ValueError(f"{beside} has a redshift for none of its targets")
            spectra = replace(spectra, in_catalog=None)
        spectra = self.catalog.applied(spectra) if self.catalog else spectra
        return spectra if self.vetoes else replace(spectra, veto=None)

    def accepted(self, source: Any, spectra: Spectra) -> Spectra:
        if self.uncertainty == "none" and spectra.weights is not None:
            flux = np.where(spectra.present, spectra.flux, np.nan)  # bad pixels stay masked
            spectra = replace(spectra, flux=flux, weights=None)
        self._by_noise.setdefault(spectra.weights is None, source)
        if len(self._by_noise) > 1:
            raise ValueError(
                f"{self._by_noise[True]}: it has no errors, but {self._by_noise[False]} has; read"
                " them separately"
            )
        self.count += len(spectra)
        self.matched += int(spectra.filled("in_catalog").sum())
        self._first_id = self._first_id or spectra.ids[0]
        return spectra

    def _require_one_grid(self, path: Path, ours: np.ndarray) -> None:
        """Tables with a spectrum per row come from one pipeline, so two grids are a mistake."""
        first, theirs = self._first_rows = self._first_rows or (path, ours)
        if len(ours) != len(theirs):
            cause = f"it has {len(ours)} wavelengths, not {len(theirs)}"
        elif (differs := ours != theirs).any():
            cause = f"column {differs.argmax() + 1} is {ours[differs][0]}, not {theirs[differs][0]}"
        else:
            return
        raise ValueError(f"{path}: its wavelength grid does not match that of {first}: {cause}")

    def require_matches(self) -> None:
        if self.catalog and self.count and not self.matched:
            keys = ("id", "targetid", "thing_id", "catalogid", "plate")
            key = next(key for key in keys if key in self.catalog.columns)
            raise ValueError(
                f"{self.catalog.path}: it has a redshift for none of the spectra, such as"
                f" {self._first_id}; its own first {key} is {self.catalog.columns[key][0]}"
            )


def in_batches(parts: Iterable[Spectra]) -> Iterator[Spectra]:
    waiting: list[Spectra] = []
    count = longest = 0
    for part in parts:
        step = max(_BATCH_PIXELS // part.flux.shape[1], 1)
        for piece in (
            [part] if len(part) <= step else (part[k : k + step] for k in range(0, len(part), step))
        ):
            longest = max(longest, piece.flux.shape[1])
            if waiting and (count + len(piece)) * longest > _BATCH_PIXELS:
                yield stack(waiting)
                waiting, count, longest = [], 0, piece.flux.shape[1]
            waiting.append(piece)
            count += len(piece)
    if waiting:
        yield stack(waiting)
