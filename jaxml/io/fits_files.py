"""FITS through fitsio: open a file only if it is whole, and know that one just written is."""

import errno
import os
import shutil
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from jaxml.io.fits_layout import Hdu, layout, require_signature
from jaxml.io.headings import parsed_unit
from jaxml.io.identifiers import to_ascii
from jaxml.io.scratch import ScratchError, blaming_scratch, scratch_folder
from jaxml.io.unpacking import unpacked

SUFFIXES = tuple(
    end + packing for end in (".fits", ".fit", ".fts") for packing in ("", ".gz", ".fz")
)


def is_fits(path: Path) -> bool:
    """Say whether a file is named as FITS."""
    return path.name.lower().endswith(SUFFIXES)


def _is_literal(path: Path) -> bool:
    """CFITSIO reads brackets in a name as a filter, and takes ASCII names only."""
    name = str(path.absolute())
    return name.isascii() and not set("[(") & set(name)


@contextmanager
def whole_fits(path: Path) -> Iterator[tuple[Path, list[Hdu]]]:
    """Yield a plain file that CFITSIO can read, which may be a copy, and its HDUs."""
    with ExitStack() as cleanup:
        try:
            plain = cleanup.enter_context(unpacked(path, not _is_literal(path), require_signature))
            size = plain.stat().st_size
            with plain.open("rb") as file:
                hdus = layout(file, size)
            if size < hdus[-1].end:  # the last padding is missing
                plain = cleanup.enter_context(unpacked(plain, copy=True))
                with blaming_scratch():
                    os.truncate(plain, hdus[-1].end)
            yield plain, hdus
        except (OSError, RuntimeError) as error:
            if getattr(error, "errno", None) or isinstance(error, ScratchError):
                raise
            raise ValueError(f"the file is corrupt ({str(error).splitlines()[0]})") from None


def opened(plain: Path, mode: str = "r") -> Any:
    """Open a plain file in fitsio."""
    import fitsio

    return fitsio.FITS(str(plain.absolute()), mode)


@contextmanager
def open_fits(path: Path) -> Iterator[Any]:
    """Open any FITS file in fitsio, if it is whole."""
    with whole_fits(path) as (plain, _), opened(plain) as file:
        yield file


@contextmanager
def writing_fits(path: Path, header: Mapping[str, Any]) -> Iterator[Any]:
    """Start a file with that primary header, and check that it is whole once it is closed."""
    with ExitStack() as cleanup:
        plain = path
        if not _is_literal(path):
            with blaming_scratch():
                plain = cleanup.enter_context(scratch_folder()) / "file.fits"
        try:
            with opened(plain, "rw") as file:
                cards = {
                    k: to_ascii(v).decode() if isinstance(v, str) else v for k, v in header.items()
                }
                file.write(None, header=cards)
                yield file
                count = len(file)
            with plain.open("rb") as written:  # fitsio ignores a failure of the last write
                hdus = layout(written, size := plain.stat().st_size)
            if (len(hdus), hdus[-1].end) != (count, size):
                raise OSError
        except (OSError, ValueError):
            raise OSError(errno.EIO, "it was cut short; the disk may be full") from None
        if plain != path:
            shutil.copyfile(plain, path)


def fits_unit(unit: str) -> str:
    """Return a unit in FITS's own spelling, or "" if it has none."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return parsed.to_string("fits") if (parsed := parsed_unit(unit)) else ""
    except ValueError:
        return ""


def column_names(hdu: Any) -> list[str]:
    """Return the names of a fitsio HDU's columns in lower case; an image has none."""
    return [name.lower() for name in hdu.get_colnames()] if hdu.get_exttype() != "IMAGE_HDU" else []
