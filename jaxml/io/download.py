"""The four files of Stanford's CS229 problem set 1 (Fall 2017)."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

import requests

from jaxml.io.staging import staged

_COURSE = "https://cs229.stanford.edu/ps/ps1"
_MIRROR = (
    "https://raw.githubusercontent.com/ilyarudyak/cs229-machine-learning/"
    "f7124cc7e611a8ce92d8a3ac0fc40ca6957e0afa/2017"
)
_TIMEOUT = 20  # seconds
CHECKSUMS = {
    "quasar_train.csv": "325dce40863801bb9748b9ee17191d1acd1757916649475cad2df2d9b27baaca",
    "quasar_test.csv": "58efdc641592ac74ad0fefdd00d311a407ccc966220f36a033ed13fb4e952d26",
    "logistic_x.txt": "0847cc0edee1efa0d30bd7f6d5a82c6dcaa36b397de87c0ce8cd14593cbe66cc",
    "logistic_y.txt": "c1f23a2e58e388456b2dfdf391361d235e1621cd52f3aeee4289caf72e1d2412",
}


def _sources(name: str) -> list[str]:
    return [
        f"{_MIRROR}/pset1-{'quasar' if name.startswith('quasar') else 'logistic-regression'}",
        _COURSE,
    ]


class _SourceFailed(Exception):
    """Another source may do better, which is not so if the disk is at fault."""


def _is_web_address(source: str) -> bool:
    try:
        parts = urlsplit(requests.Request("GET", source).prepare().url)
    except ValueError:
        return False
    return parts.scheme in ("http", "https")


def _download(url: str, path: Path, checksum: str) -> None:
    try:
        response = requests.get(url, timeout=_TIMEOUT)
        response.raise_for_status()
    except requests.RequestException as error:
        status = getattr(error.response, "status_code", type(error).__name__)
        raise _SourceFailed(f"failed ({status})") from None
    if hashlib.sha256(response.content).hexdigest() != checksum:
        raise _SourceFailed("has the wrong checksum")
    path.write_bytes(response.content)


def fetch(name: str, folder: Path, sources: Sequence[str] = ()) -> Path:
    """Download one file, unless it is there already, and verify it."""
    for source in sources:
        if not _is_web_address(source):
            raise ValueError(f"{source!r} is not a web address such as https://host/folder")
    target = folder / name
    cause = ""
    if target.exists() and hashlib.sha256(target.read_bytes()).hexdigest() != CHECKSUMS[name]:
        raise ValueError(
            f"{target}: its checksum is not that of the course's file; move it away and fetch again"
        )
    if target.exists():
        return target
    folder.mkdir(parents=True, exist_ok=True)
    for source in sources or _sources(name):
        url = f"{source.rstrip('/')}/{name}"
        try:
            with staged(target) as draft:
                _download(url, draft, CHECKSUMS[name])
            return target
        except _SourceFailed as error:
            cause = f"{url} {error}"
    raise ValueError(
        f"{name}: {cause}; if you are offline, put {', '.join(CHECKSUMS)} in {folder} yourself"
    )
