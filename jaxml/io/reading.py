"""Read many files as one run: all at once, or a batch at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from jaxml.io import formats, quality
from jaxml.io.catalog import Catalog
from jaxml.io.errors import CatalogError, about
from jaxml.io.identifiers import file_labels
from jaxml.io.neighbours import redshifts_beside
from jaxml.io.source import Hints, Source
from jaxml.io.spectra import Spectra, stack

_BATCH_PIXELS = 2**21  # 16 MB of flux


@dataclass
class Reader:
    """It remembers what it has read, so as to hold all of one run's files to the same rules."""

    catalog: Catalog | None = None
    redshift: float | None = None
    hints: Hints = field(default_factory=Hints)
    skip_bad: bool = False
    vetoes: bool = True
    progress: Callable[[Any], Iterable[Any]] = iter
    wanted: Callable[[Spectra], np.ndarray] | None = None  # others' pixels need not be read

    def __post_init__(self) -> None:
        self.skipped: list[str] = []
        self.count = 0
        self.matched = 0  # by the catalogue
        self.all_rows = True  # every file was text with a spectrum in each row
        self.labelled = False  # some such file had a column of names
        self._first_id = ""
        self._by_noise: dict[bool, Any] = {}  # a file with errors, and one without
        self._first_rows: tuple[Path, np.ndarray] | None = None

    def afresh(self, **changes: Any) -> "Reader":
        """Return a reader with these settings, and no memory of what this one has read."""
        return replace(self, **changes)

    def read(self, files: list[Path]) -> Spectra:
        """Read all the files into one batch."""
        return replace(stack(list(self._all_parts(files))), skipped=tuple(self.skipped))

    def batches(self, files: list[Path]) -> Iterator[Spectra]:
        """Yield batches of a bounded size, however large the files are and however many."""
        return in_batches(self._all_parts(files))

    def _all_parts(self, files: list[Path]) -> Iterator[Spectra]:
        before = self.count
        self._by_noise = {}
        yield from self.parts(dict(zip(files, file_labels(files), strict=True)))
        if self.count == before:
            cause = f"the first is {self.skipped[0]}" if self.skipped else "they hold no targets"
            raise ValueError(f"no file could be read; {cause}")

    def parts(self, labels: Mapping[Path, str]) -> Iterator[Spectra]:
        """Yield the spectra of each file. Its label serves if they have no ids."""
        for path in self.progress(labels):
            for spectra, source in self._unless_bad(path, labels[path]):
                self.all_rows &= source.has_rows
                self.labelled |= source.has_names
                if source.has_rows:
                    self._require_one_grid(path, spectra.wavelength)
                yield self.accepted(path, spectra)

    def _unless_bad(self, path: Path, label: str) -> Iterator[tuple[Spectra, Source]]:
        describe = partial(self.described, pipeline=redshifts_beside(path))
        try:
            with (
                about(path),
                Source.opened(path, label, self.hints, describe, self.wanted) as source,
            ):
                for spectra in formats.read(source):
                    yield spectra if source.is_described else describe(spectra), source
        except ValueError as error:
            if not self.skip_bad or isinstance(error, CatalogError):
                raise
            self.skipped.append(str(error))

    def described(self, spectra: Spectra, pipeline: Path | None = None) -> Spectra:
        """Add what the pipeline's file of redshifts says, and then what the user does."""
        if pipeline is not None:
            spectra = Catalog(pipeline).applied(spectra, vouches=False)
            if not spectra.in_catalog.any():
                raise ValueError(f"{pipeline} has a redshift for none of its targets")
            spectra = replace(spectra, in_catalog=None)
        if self.catalog:
            spectra = self.catalog.applied(spectra)
        if self.redshift is not None:
            vetoes = list(map(quality.despite_vouching, spectra.filled("veto")))
            spectra = replace(spectra, redshift=self.redshift, veto=vetoes)
        return spectra if self.vetoes else replace(spectra, veto=None)

    def accepted(self, source: Any, spectra: Spectra) -> Spectra:
        """Count some spectra, if they can join those that were read before."""
        if self.hints.uncertainty == "none" and spectra.weights is not None:
            flux = np.where(spectra.present, spectra.flux, np.nan)  # bad pixels stay masked
            spectra = replace(spectra, flux=flux, weights=None)
        self._by_noise.setdefault(spectra.weights is None, source)
        if len(self._by_noise) > 1:
            raise ValueError(
                f"{self._by_noise[True]}: it has no errors, but {self._by_noise[False]} has; read"
                " them separately"
            )
        self.count += len(spectra)
        if self.redshift is not None and self.count > 1:
            raise ValueError("a redshift is for one spectrum; give several theirs in a catalogue")
        self.matched += int(spectra.filled("in_catalog").sum())
        self._first_id = self._first_id or spectra.ids[0]
        return spectra

    def _require_one_grid(self, path: Path, ours: np.ndarray) -> None:
        """Tables with a spectrum per row come from one pipeline, so two grids are a mistake."""
        self._first_rows = self._first_rows or (path, ours)
        first, theirs = self._first_rows
        if len(ours) != len(theirs):
            cause = f"it has {len(ours)} wavelengths, not {len(theirs)}"
        elif (differs := ours != theirs).any():
            cause = f"column {differs.argmax() + 1} is {ours[differs][0]}, not {theirs[differs][0]}"
        else:
            return
        raise ValueError(f"{path}: its wavelength grid does not match that of {first}: {cause}")

    def require_matches(self) -> None:
        """Raise if there is a catalogue, and it lists none of the spectra."""
        if self.catalog and self.count and not self.matched:
            keys = ("id", "targetid", "thing_id", "catalogid", "plate")
            key = next(key for key in keys if key in self.catalog.columns)
            raise ValueError(
                f"{self.catalog.path}: it has a redshift for none of the spectra, such as"
                f" {self._first_id}; its own first {key} is {self.catalog.columns[key][0]}"
            )

    def remarks(self) -> list[str]:
        """Say how many spectra the catalogue has matched."""
        if not self.catalog:
            return []
        return [f"{self.catalog.path} matched {self.matched} of {self.count} spectra"]


def in_batches(parts: Iterable[Spectra]) -> Iterator[Spectra]:
    """Join small parts and split large ones, to batches of a bounded number of pixels."""
    waiting: list[Spectra] = []
    count = longest = 0
    for piece in (piece for part in parts for piece in _pieces(part)):
        length = piece.flux.shape[1]
        if waiting and (count + len(piece)) * max(longest, length) > _BATCH_PIXELS:
            yield stack(waiting)
            waiting = []
            count = longest = 0
        waiting.append(piece)
        count += len(piece)
        longest = max(longest, length)
    if waiting:
        yield stack(waiting)


def _pieces(part: Spectra) -> Iterable[Spectra]:
    rows = max(_BATCH_PIXELS // part.flux.shape[1], 1)
    if len(part) <= rows:
        return [part]
    return (part[start : start + rows] for start in range(0, len(part), rows))
