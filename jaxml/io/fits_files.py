"""FITS through fitsio: open a file only if it is whole, and know that one just written is."""

import errno
import gzip
import os
import shutil
import warnings
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from jaxml.io.fits_layout import Hdu, layout, require_signature
from jaxml.io.headings import parsed_unit
from jaxml.io.identifiers import to_ascii
from jaxml.io.scratch import ScratchError, blaming_scratch, scratch_folder

SUFFIXES = tuple(
    end + packing for end in (".fits", ".fit", ".fts") for packing in ("", ".gz", ".fz")
)
# An archive may unpack to this much, plus so many times its size; real data shrink far less.
_FREE_BYTES, _MAX_RATIO = 2**25, 100


def is_fits(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES)


def _is_literal(path: Path) -> bool:
    """CFITSIO reads brackets in a name as a filter, and takes ASCII names only."""
    name = str(path.absolute())
    return name.isascii() and not set("[(") & set(name)


@contextmanager
def whole_fits(path: Path) -> Iterator[tuple[Path, list[Hdu]]]:
    """A plain file that CFITSIO can read, which may be a copy, and its HDUs."""
    with ExitStack() as cleanup:

        def copied(path: Path) -> Path:
            with blaming_scratch():
                plain = cleanup.enter_context(scratch_folder()) / "file.fits"
            _unpack(path, plain)
            return plain

        try:
            if path.suffix.lower() == ".gz" or not _is_literal(path):  # it would miss damage
                path = copied(path)
            with path.open("rb") as file:
                hdus = layout(file, size := path.stat().st_size)
            if size < hdus[-1].end:
                path = copied(path)
                with blaming_scratch():
                    os.truncate(path, hdus[-1].end)
            yield path, hdus
        except EOFError:
            raise ValueError("the archive is truncated") from None
        except (OSError, zlib.error, RuntimeError) as error:
            if getattr(error, "errno", None) or isinstance(error, ScratchError):
                raise
            raise ValueError(f"the file is corrupt ({str(error).splitlines()[0]})") from None


def opened(plain: Path, mode: str = "r") -> Any:
    import fitsio

    return fitsio.FITS(str(plain.absolute()), mode)


@contextmanager
def open_fits(path: Path) -> Iterator[Any]:
    with whole_fits(path) as (plain, _), opened(plain) as file:
        yield file


def _unpack(path: Path, plain: Path) -> None:
    with path.open("rb") as raw:
        source = gzip.GzipFile(fileobj=raw) if path.suffix.lower() == ".gz" else raw
        require_signature(piece := source.read(2**20))
        while piece:
            if source.tell() > _FREE_BYTES + _MAX_RATIO * raw.tell():
                raise ValueError(
                    f"it unpacks to over {_MAX_RATIO} times its size; if that is right, gunzip it"
                )
            with blaming_scratch(), plain.open("ab") as copy:
                copy.write(piece)
            piece = source.read(2**20)


@contextmanager
def writing_fits(path: Path, header: Mapping[str, Any]) -> Iterator[Any]:
    """A new file with that primary header, which is checked to be whole once it is closed."""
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
    """In FITS's own spelling; "" if it has none."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return parsed.to_string("fits") if (parsed := parsed_unit(unit)) else ""
    except ValueError:
        return ""


def column_names(hdu: Any) -> list[str]:
    return [name.lower() for name in hdu.get_colnames()] if hdu.get_exttype() != "IMAGE_HDU" else []


def read_numbers(hdu: Any, number: int, column: np.ndarray) -> np.ndarray:
    """A column as floats, with NaN for its null value and past the end of a short row."""
    if column.dtype == object:
        numbers = np.full((len(column), max(map(len, column))), np.nan)
        for row, entries in zip(numbers, column, strict=True):
            row[: len(entries)] = entries
    else:
        numbers = column.astype(float).reshape(len(column), *[-1] * (column.ndim > 1))
    header = hdu.read_header()
    if isinstance(null := header.get(f"TNULL{number + 1}"), int):
        scale, zero = header.get(f"TSCAL{number + 1}", 1), header.get(f"TZERO{number + 1}", 0)
        numbers[abs(numbers - (null * scale + zero)) < abs(scale) / 2] = np.nan
    return numbers
