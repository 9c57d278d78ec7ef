"""Arrays with a JSON header, in one .npz file with no pickle."""

import json
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from jaxml._core.checks import require_memory
from jaxml.io.staging import staged

# A flipped bit can make zipfile ask for a password, or NumPy fail to parse an array's header.
_SIGNS_OF_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    KeyError,
    RuntimeError,
    SyntaxError,
    TokenError,
    UnicodeError,
    json.JSONDecodeError,
)


def write_archive(path: Path, header: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
    """Write the file whole, or not at all."""
    text = np.array(json.dumps(header, allow_nan=False))
    with staged(path) as draft, draft.open("wb") as file:  # NumPy would add a suffix to a name
        np.savez(file, allow_pickle=False, header=text, **arrays)


def read_archive(path: Path) -> tuple[Any, dict[str, np.ndarray]]:
    """Return the header and the arrays."""
    try:
        with zipfile.ZipFile(path) as packed:
            require_memory("its arrays", sum(entry.file_size for entry in packed.infolist()))
            if packed.testzip():
                raise zipfile.BadZipFile
        with np.load(path, allow_pickle=False) as archive:
            arrays = dict(archive)
        return json.loads(str(arrays.pop("header"))), arrays
    except _SIGNS_OF_DAMAGE:
        raise ValueError("jaxml did not save this file, or it is damaged") from None
