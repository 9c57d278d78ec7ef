"""Spectra's names: made from files' names, and spelt so that each format gives them back."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

_FORMULA = r"'*(?:[=+@\s]|-(?!\d+$))"
_ESCAPE = r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U000[0-9a-f]{5})"


def file_labels(files: Sequence[Path]) -> list[str]:
    """Label each file by its stem, with as much of its folder and suffix as tells it apart."""
    alike: dict[str, list[Path]] = defaultdict(list)
    for path in files:
        alike[bare_name(path).name].append(path)
    labels: dict[Path, Path] = {}
    for paths in alike.values():
        whole = [Path(os.path.abspath(path)) for path in paths]
        home = os.path.commonpath([path.parent for path in whole])
        names = [path.relative_to(home) for path in whole]
        bare = list(map(bare_name, names))
        labels.update(zip(paths, bare if len(set(bare)) == len(bare) else names, strict=True))
    return [plain(labels[path].as_posix()) for path in files]


def bare_name(path: Path) -> Path:
    """Take off a file's suffix, and that of any compression."""
    return (path.with_suffix("") if path.suffix.lower() in (".gz", ".fz") else path).with_suffix("")


def plain(name: str) -> str:
    """Put a name on one line, with no space at either end and no byte that is not text."""
    return re.sub(r"[\x00-\x1f\xa0\udc80-\udcff]", " ", name).strip()


def numbered(label: str, count: int) -> list[str]:
    """Name the spectra of one file by their rows."""
    return [f"{label}:{row}" for row in range(1, count + 1)]


def to_cell(name: str) -> str:
    """Spell a name so that it cannot pass for a comment, several cells or a formula."""
    name = "'" + name if re.match(_FORMULA, name) else name
    return name if re.fullmatch(r"[\w.:+/'=@-]+", name) else '"' + name.replace('"', '""') + '"'


def from_cell(cell: str) -> str:
    """Undo the guard that `to_cell` puts before a formula."""
    name = plain(cell)
    return name[1:] if re.match("'" + _FORMULA, name) else name


def to_ascii(name: str) -> bytes:
    """Escape the letters that FITS text, which is ASCII, cannot hold."""
    return name.replace("\\", r"\x5c").encode("ascii", "backslashreplace")


def from_ascii(name: str) -> str:
    """Undo `to_ascii`."""
    return re.sub(_ESCAPE, lambda match: chr(int(match[1][1:], 16)), name)
