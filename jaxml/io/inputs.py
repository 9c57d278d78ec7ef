"""`read_spectra`, and the options for reading that it shares with every command."""

import math
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from jaxml._core.checks import choose
from jaxml.io import finding, neighbours
from jaxml.io.catalog import Catalog
from jaxml.io.columns import UNCERTAINTIES
from jaxml.io.errors import PathLike
from jaxml.io.from_specutils import HasFlux, from_specutils, is_spectrum
from jaxml.io.reading import Reader
from jaxml.io.source import LAYOUTS, Hints
from jaxml.io.spectra import Spectra, stack

Paths = PathLike | Iterable[PathLike]
Progress = Callable[[Iterable[Any]], Iterable[Any]]


class Receipt(NamedTuple):
    """What a function that writes files has done.

    Attributes:
        spectra: How many it wrote.
        lines: What the command would print.
        skipped: Why `skip_bad` passed over each file that it did.
    """

    spectra: int
    lines: list[str]
    skipped: list[str]


@dataclass(frozen=True)
class Inputs:
    """How to read files, for the functions that stream them. `read_spectra` explains the fields.

    With `no_veto`, what the survey's quality flags rule out is kept.

    Examples:
        >>> Inputs(catalog="lists/quasars.fits", skip_bad=True).settings
        {'catalog': 'quasars.fits', 'skip_bad': True}
    """

    catalog: PathLike | None = None
    redshift: float | None = None
    layout: str | None = None
    uncertainty: str | None = None
    error_file: PathLike | None = None
    skip_bad: bool = False
    no_veto: bool = False

    def __post_init__(self) -> None:
        for name, options in (("layout", LAYOUTS), ("uncertainty", UNCERTAINTIES)):
            if (value := getattr(self, name)) is not None:
                choose(name, value, dict.fromkeys(options))
        if self.redshift is not None and not -1 < self.redshift < math.inf:
            raise ValueError(f"redshift must be a number above -1; got {self.redshift!r}")
        if self.redshift is not None and self.catalog:
            raise ValueError("give either a redshift or a catalogue")

    @property
    def _files(self) -> dict[str, Path]:
        given = {"catalog": self.catalog, "error_file": self.error_file}
        return {name: Path(path) for name, path in given.items() if path}

    @property
    def settings(self) -> dict[str, Any]:
        """What an output records of these options."""
        values = vars(self) | {name: path.name for name, path in self._files.items()}
        return {name: v for name, v in values.items() if v is not None and v is not False}

    def find(self, paths: Paths, others: Iterable[Path] = ()) -> list[Path]:
        """List the files of spectra. `others` are masks and the like, which a folder may hold."""
        given = [paths] if isinstance(paths, str | os.PathLike) else paths
        files = finding.find_files(given, [*self._files.values(), *others])
        if self.error_file and len(files) > 1:
            raise ValueError(f"{self.error_file} can hold the errors of one file, not {len(files)}")
        return files

    def all_files(self, files: list[Path]) -> list[Path]:
        """List every file that reading those of spectra would open."""
        beside = [*map(neighbours.redshifts_beside, files), *map(neighbours.errors_beside, files)]
        return [*files, *self._files.values(), *filter(None, beside)]

    def reader(self, **options: Any) -> Reader:
        """Return a reader that follows these options."""
        return Reader(
            catalog=Catalog(Path(self.catalog)) if self.catalog else None,
            redshift=self.redshift,
            hints=Hints(self.layout, self.uncertainty, self._files.get("error_file")),
            skip_bad=self.skip_bad,
            vetoes=not self.no_veto,
            **options,
        )


def read_spectra(
    paths: PathLike | HasFlux | Iterable[PathLike | HasFlux],
    *,
    catalog: PathLike | None = None,
    redshift: float | None = None,
    layout: str | None = None,
    uncertainty: str | None = None,
    error_file: PathLike | None = None,
    skip_bad: bool = False,
) -> Spectra:
    """Read the surveys' files, FITS tables and images, and text into one batch, without resampling.

    Args:
        paths: Files, folders or glob patterns; or specutils `Spectrum` objects.
        catalog: A FITS or CSV table whose redshifts replace the files' own.
        redshift: That of a single spectrum, in place of a catalogue.
        layout: "rows" (wavelengths first, then a spectrum per row) or "columns", for text tables
            that could be either. "rows" also reads a FITS image as a spectrum in each row.
        uncertainty: "error", "ivar" or "variance": what a column or an extension holds, if its name
            does not say. "none" drops the errors of any file.
        error_file: A FITS image with the errors of the one file that is read.
        skip_bad: Pass over unreadable files, and list them in `.skipped`.

    Raises:
        ValueError: Naming the file, the place and the cause.

    Examples:
        >>> _ = Path("quasar.csv").write_text("wavelength (nm),flux\\n400,1.5\\n401,2.5")
        >>> read_spectra("quasar.csv").wavelength
        array([4000., 4010.])
    """
    is_one = isinstance(paths, str) or is_spectrum(paths) or not isinstance(paths, Iterable)
    given: list[Any] = [paths] if is_one else list(paths)  # type: ignore[arg-type]
    inputs = Inputs(catalog, redshift, layout, uncertainty, error_file, skip_bad)
    reader = inputs.reader()
    if given and all(map(is_spectrum, given)):
        parts = [from_specutils(one, str(number)) for number, one in enumerate(given, 1)]
        spectra = stack(
            [reader.accepted(f"spectrum {p.ids[0]}", reader.described(p)) for p in parts]
        )
    else:
        spectra = reader.read(inputs.find(given))
    reader.require_matches()
    return spectra
