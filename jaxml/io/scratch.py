"""Temporary folders, which can all be removed at once when the process must stop."""

import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# Held while a folder is made, and while output moves into place: neither may be cut short.
undisturbed = threading.RLock()
_folders: set[Path] = set()


class ScratchError(OSError):
    """The system's temporary folder failed. That says nothing about any input."""


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """Make a hidden folder in `parent`, or in the system's temporary one, and remove it after."""
    with undisturbed:
        folder = Path(tempfile.mkdtemp(prefix=".jaxml-", dir=parent))
        _folders.add(folder)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        _folders.discard(folder)


@contextmanager
def blaming_scratch() -> Iterator[None]:
    """Report any failure of the disk inside as one of the temporary folder."""
    try:
        yield
    except OSError as error:
        raise ScratchError(
            f"cannot write to the temporary folder ({error.strerror or error}); make room, or set"
            " TMPDIR to another"
        ) from None


def abandon() -> None:
    """Remove every folder, for a process that is about to exit with other threads still at work."""
    undisturbed.acquire()
    for folder in list(_folders):
        for _ in range(3):  # a thread may add a file meanwhile
            shutil.rmtree(folder, ignore_errors=True)
