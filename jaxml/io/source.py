"""One file that is being read, as each format in `formats/` sees it."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxml.io import fits_files
from jaxml.io.fits_layout import Hdu
from jaxml.io.spectra import Spectra
from jaxml.io.text import Table
from jaxml.io.unpacking import unpacked

LAYOUTS = ("rows", "columns")


class Hints(NamedTuple):
    """What the user has said, to settle what a file leaves open. `read_spectra` explains each."""

    layout: str | None = None
    uncertainty: str | None = None
    error_file: Path | None = None


@dataclass
class Source:
    """A file, unpacked and known to be whole. Each view of it is opened when it is first used."""

    path: Path
    plain: Path  # the file itself, or an unpacked copy
    hdus: list[Hdu]  # the headers of a FITS file; none for text
    label: str  # the id to use if the spectra have none
    hints: Hints
    # A format for large files may call `describe` early, to add the catalogues' redshifts and
    # learn whose pixels are `wanted`. It then sets `is_described`.
    describe: Callable[..., Spectra]
    wanted: Callable[[Spectra], np.ndarray] | None
    _open: ExitStack
    is_described: bool = False
    # Text with a spectrum in each row is written back the same way, so its format sets these.
    has_rows: bool = False
    has_names: bool = False

    @staticmethod
    @contextmanager
    def opened(
        path: Path,
        label: str = "",
        hints: Hints = Hints(),  # noqa: B008
        describe: Callable[..., Spectra] = lambda spectra, **_: spectra,
        wanted: Callable[[Spectra], np.ndarray] | None = None,
    ) -> Iterator["Source"]:
        """Open a file. Its name says whether it is FITS or text."""
        with ExitStack() as stack:
            hdus: list[Hdu] = []
            if fits_files.is_fits(path):
                plain, hdus = stack.enter_context(fits_files.whole_fits(path))
            else:
                plain = stack.enter_context(unpacked(path))
            yield Source(path, plain, hdus, label, hints, describe, wanted, stack)

    @property
    def names(self) -> list[str]:
        """The HDUs' names, in capitals."""
        return [hdu.text("EXTNAME").upper() for hdu in self.hdus]

    def card(self, keyword: str) -> str:
        """Return a value from the primary header as text, or "" if there is none."""
        return self.hdus[0].text(keyword) if self.hdus else ""

    @cached_property
    def fitsio(self) -> Any:
        """The file in fitsio, which is fast but strict. It suits the surveys' bulk files."""
        return self._open.enter_context(fits_files.opened(self.plain))

    @cached_property
    def astropy(self) -> Any:
        """The file as astropy's `HDUList`, with any odd cards repaired."""
        from astropy.io import fits

        try:
            with warnings.catch_warnings(action="ignore"):
                file = fits.open(self._open.enter_context(self.plain.open("rb")), memmap=False)
                hdus = fits.HDUList([file[k] for k in range(len(self.hdus))])  # and no padding
                for hdu in hdus:
                    for card in hdu.header.cards:
                        card.verify("silentfix+ignore")
                    _ = hdu.data
        except (fits.VerifyError, LookupError, TypeError, AttributeError) as error:
            raise ValueError(f"the file is corrupt ({error})") from None
        return hdus

    @cached_property
    def text(self) -> Table:
        """The lines of a text file."""
        return Table(self.plain)
