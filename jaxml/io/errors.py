"""Errors that name the file at fault."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from jaxml.io.scratch import ScratchError

PathLike = str | os.PathLike[str]
_MACHINE_FAULTS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


class CatalogError(ValueError):
    """The catalogue is at fault, not the file of spectra that was being read."""


@contextmanager
def about(path: PathLike) -> Iterator[None]:
    """Put the file's name in front of any message that is about the file, not the machine."""
    try:
        yield
    except (ScratchError, CatalogError):
        raise
    except (OSError, ValueError) as error:
        if getattr(error, "errno", None) in _MACHINE_FAULTS:
            raise
        raise ValueError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
