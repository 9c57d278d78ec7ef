"""Which files in a folder are an earlier report's, and so may be replaced."""

import hashlib
import json
import re
from pathlib import Path

SUMMARY = "summary.json"
_VERSION_1 = r"(predictions|continuum|transmission)\.csv|(errors|examples)\.png|summary\.json"
_NAMES = rf"{_VERSION_1}|quasars\.csv|(index|page-\d+)\.html"


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def checksums(folder: Path) -> dict[str, str]:
    """Return the SHA-256 of each file in a folder, by its name."""
    return {path.name: _digest(path) for path in sorted(folder.iterdir())}


def report_files(folder: Path) -> list[Path]:
    """List the files in a folder whose names a report might use."""
    home = folder.resolve()
    found = sorted(home.iterdir()) if home.is_dir() else []
    return [path for path in found if re.fullmatch(_NAMES, path.name.lower()) and path.is_file()]


def require_replaceable(paths: list[Path]) -> None:
    """Raise unless the files are an earlier report, going by the checksums in its summary."""
    try:
        summary = json.loads(paths[0].with_name(SUMMARY).read_bytes()) if paths else None
    except (OSError, ValueError):
        summary = None

    def is_ours(path: Path) -> bool:
        if not isinstance(summary, dict) or "held_out_errors" not in summary:
            return False
        if "sha256" in summary:
            return path.name == SUMMARY or summary["sha256"].get(path.name) == _digest(path)
        if path.name == "index.html":  # version 1 of the report has no checksums
            return b"<title>Quasar continua</title>" in path.read_bytes()
        return bool(re.fullmatch(_VERSION_1, path.name))

    for path in paths:
        if not is_ours(path):
            raise ValueError(
                f"{path}: jaxml did not write this file, or it has been changed since; move it, or"
                " choose another folder with -o"
            )
