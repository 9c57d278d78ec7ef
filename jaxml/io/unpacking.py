"""Unpack a gzipped input into a temporary file, up to a limit."""

import gzip
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from jaxml.io.scratch import blaming_scratch, scratch_folder

# An archive may unpack to this much, plus so many times its size; real data shrink far less.
_FREE_BYTES = 2**25
_MAX_RATIO = 100
_PIECE = 2**20  # bytes


def _is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


@contextmanager
def unpacked(
    path: Path, copy: bool = False, check_start: Callable[[bytes], object] = len
) -> Iterator[Path]:
    """Yield a plain file with the same contents: the file itself, unless it is gzipped.

    Args:
        path: The input.
        copy: Make a copy in any case.
        check_start: It sees the first bytes of a copy, and may raise before the rest are read.
    """
    if not (copy or _is_gzipped(path)):
        yield path
        return
    with ExitStack() as cleanup:
        with blaming_scratch():
            plain = cleanup.enter_context(scratch_folder()) / "file"
            plain.touch()
        try:
            _unpack(path, plain, check_start)
        except EOFError:
            raise ValueError("the archive is truncated") from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"the archive is corrupt ({error})") from None
        yield plain


def _unpack(path: Path, plain: Path, check_start: Callable[[bytes], object]) -> None:
    with path.open("rb") as raw:
        source = gzip.GzipFile(fileobj=raw) if _is_gzipped(path) else raw
        piece = source.read(_PIECE)
        check_start(piece)
        while piece:
            if source.tell() > _FREE_BYTES + _MAX_RATIO * raw.tell():
                raise ValueError(
                    f"it unpacks to over {_MAX_RATIO} times its size; if that is right, gunzip it"
                )
            with blaming_scratch(), plain.open("ab") as copy:
                copy.write(piece)
            piece = source.read(_PIECE)
