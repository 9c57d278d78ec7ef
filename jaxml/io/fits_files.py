"""Open a FITS file only if it is whole, and know that one just written is."""

import errno
import gzip
import shutil
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from jaxml.io.scratch import ScratchError, blaming_scratch, scratch_folder

SUFFIXES = (".fits", ".fit", ".fts", ".fits.gz", ".fit.gz", ".fts.gz")
_RECORD = 2880  # bytes; a FITS file is a whole number of these
# An archive may unpack to this much, plus so many times its size; real data shrink far less.
_FREE_BYTES, _MAX_RATIO = 2**25, 100


def is_fits(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES)


def _is_literal(path: Path) -> bool:
    """CFITSIO reads brackets in a name as a filter, and takes ASCII names only."""
    name = str(path.absolute())
    return name.isascii() and not set("[(") & set(name)


@contextmanager
def open_fits(path: Path) -> Iterator[Any]:
    import fitsio

    with ExitStack() as cleanup:
        try:
            # CFITSIO would miss damage to an archive.
            if path.suffix.lower() == ".gz" or not _is_literal(path):
                with blaming_scratch():
                    plain = cleanup.enter_context(scratch_folder()) / "file.fits"
                _unpack(path, plain)
                path = plain
            size = path.stat().st_size
            with path.open("rb") as raw:
                _require_signature(raw.read(_RECORD))
            if size % _RECORD:
                raise ValueError("the file is truncated")
            file = cleanup.enter_context(fitsio.FITS(str(path.absolute())))
            if file[len(file) - 1].get_offsets()["data_end"] != size:
                raise ValueError(
                    "the file is truncated or corrupt: its size does not match its headers"
                )
            yield file
        except (OSError, EOFError, zlib.error, RuntimeError) as error:
            if getattr(error, "errno", None) or isinstance(error, ScratchError):
                raise
            raise ValueError(
                f"the file is corrupt or truncated ({str(error).splitlines()[0]})"
            ) from None


def _require_signature(start: bytes) -> None:
    if not start.startswith(b"SIMPLE"):
        raise ValueError(f"the file is {'not FITS' if start else 'empty'}")


def _unpack(path: Path, plain: Path) -> None:
    with path.open("rb") as raw:
        source = gzip.GzipFile(fileobj=raw) if path.suffix.lower() == ".gz" else raw
        _require_signature(piece := source.read(2**20))
        while piece:
            if source.tell() > _FREE_BYTES + _MAX_RATIO * raw.tell():
                raise ValueError(
                    f"it unpacks to over {_MAX_RATIO} times its size; if that is right, gunzip it"
                )
            with blaming_scratch(), plain.open("ab") as copy:
                copy.write(piece)
            piece = source.read(2**20)


def write_table(path: Path, name: str, columns: dict[str, Any], **options: Any) -> None:
    import fitsio

    def write(plain: Path) -> None:
        try:
            fitsio.write(str(plain.absolute()), columns, extname=name, **options)
            with open_fits(plain) as file:  # fitsio ignores a failure of the last write
                file[name].get_nrows()
        except (OSError, ValueError):
            raise OSError(errno.EIO, "it was cut short; the disk may be full") from None

    if _is_literal(path):
        write(path)
        return
    with ExitStack() as cleanup:
        with blaming_scratch():
            write(plain := cleanup.enter_context(scratch_folder()) / "file.fits")
        shutil.copyfile(plain, path)
