"""Spectra's names: made from files' names, and spelt so that each format gives them back."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

_FORMULA = r"'*(?:[=+@\s]|-(?!\d+$))"
_ESCAPE = r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U000[0-9a-f]{5})"


def file_labels(files: Sequence[Path]) -> list[str]:
    """Each file's stem, with as much of its folder, and then its suffix, as tells it apart."""
    alike: dict[str, list[Path]] = defaultdict(list)
    for path in files:
        alike[_bare(path).name].append(path)
    labels: dict[Path, Path] = {}
    for paths in alike.values():
        whole = [Path(os.path.abspath(path)) for path in paths]
        home = os.path.commonpath([path.parent for path in whole])
        names = [path.relative_to(home) for path in whole]
        bare = list(map(_bare, names))
        labels.update(zip(paths, bare if len(set(bare)) == len(bare) else names, strict=True))
    return [plain(labels[path].as_posix()) for path in files]


def _bare(path: Path) -> Path:
    return (path.with_suffix("") if path.suffix.lower() in (".gz", ".fz") else path).with_suffix("")


def plain(name: str) -> str:
    """On one line, with no space at either end, and with no byte that is not text."""
    return re.sub(r"[\x00-\x1f\xa0\udc80-\udcff]", " ", name).strip()


def numbered(label: str, count: int) -> list[str]:
    return [f"{label}:{row}" for row in range(1, count + 1)]


def to_cell(name: str) -> str:
    """Spelt so that it cannot pass for a comment, several cells or a spreadsheet's formula."""
    name = "'" + name if re.match(_FORMULA, name) else name
    return name if re.fullmatch(r"[\w.:+/'=@-]+", name) else '"' + name.replace('"', '""') + '"'


def from_cell(cell: str) -> str:
    name = plain(cell)
    return name[1:] if re.match("'" + _FORMULA, name) else name


def to_ascii(name: str) -> bytes:
    """FITS text is ASCII, so other letters are escaped."""
    return name.replace("\\", r"\x5c").encode("ascii", "backslashreplace")


def from_ascii(name: str) -> str:
    return re.sub(_ESCAPE, lambda match: chr(int(match[1][1:], 16)), name)
