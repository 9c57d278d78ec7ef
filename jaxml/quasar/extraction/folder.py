"""The folder that `write_deltas` fills. Runs may share it, and pick up where others stopped.

The input files are dealt into groups, in a way that depends on nothing but those files. A group's
record is written last. It lists the group's output, so that a lost or damaged file is noticed.
"""

import hashlib
import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import SoftFileLock, Timeout

from jaxml.io.identifiers import to_cell
from jaxml.io.scratch import undisturbed
from jaxml.io.staging import staged

VERSION = 2
CALIBRATION = "calibration"  # the group of the attributes and their page
# A group has at most so many files and bytes, unless one file is larger.
_FILES = 128
_BYTES = 2**26
_LOCK_SECONDS = 60  # a run holds the lock for a moment, so an older one was left by a crash


@dataclass
class GroupRecord:
    """What became of one group of files, or of all of them."""

    forests: int = 0
    matched: int = 0  # spectra that the catalogue lists
    rejected: list[tuple[str, str]] = field(default_factory=list)
    files: dict[str, dict[str, int]] = field(default_factory=dict)  # each one's size and checksum


def grouped(files: Sequence[Path]) -> Iterator[list[Path]]:
    """Deal the files into groups, in the order of their full paths."""
    group: list[Path] = []
    size = 0
    for path in sorted(files, key=Path.resolve):
        if group and (len(group) == _FILES or size + path.stat().st_size > _BYTES):
            yield group
            group = []
            size = 0
        group.append(path)
        size += path.stat().st_size
    yield group


def fingerprint(files: Iterable[Path]) -> str:
    """Return a digest of files' names, sizes and times. Their contents would take too long."""
    states = sorted((str(p.resolve()), p.stat().st_size, int(p.stat().st_mtime)) for p in files)
    return hashlib.sha256(json.dumps(states).encode()).hexdigest()


class DeltaFolder:
    """An output folder, for a run with the given settings. It refuses any other run's folder."""

    def __init__(self, home: Path, settings: dict[str, Any]) -> None:
        self.home = home
        self.settings = json.loads(json.dumps({"format": VERSION} | settings))
        self.settings_file = home / "Log/settings.json"
        self.attributes = home / "Log/delta_attributes.fits.gz"
        self.page = home / "calibration.html"
        self.rejected = home / "rejected.csv"
        present = list(home.glob("Delta/delta-*"))
        present += filter(Path.exists, (self.attributes, self.page, self.rejected))
        if self.settings_file.exists():
            self._require_same_run()
        elif present:
            raise ValueError(f"{present[0]}: jaxml did not write this file; choose another folder")

    def _require_same_run(self) -> None:
        earlier = {}
        with suppress(ValueError, TypeError):
            earlier = dict(json.loads(self.settings_file.read_bytes()))
        remedy = "remove the folder, or choose another"
        if "jaxml" not in earlier:
            raise ValueError(f"{self.settings_file} is damaged; {remedy}")
        if earlier.get("format") != VERSION:
            raise ValueError(
                f"{self.home} was made by jaxml {earlier['jaxml']}, whose method differs; {remedy}"
            )
        names = self.settings | earlier
        if changed := [name for name in names if earlier.get(name) != self.settings.get(name)]:
            raise ValueError(f"{self.home} holds a run that differs in its {changed[0]}; {remedy}")

    def claim(self) -> None:
        """Record the settings, before the first result. Of two runs at once, only one may."""
        if self.settings_file.exists():
            self._require_same_run()
            return
        self.settings_file.parent.mkdir(parents=True, exist_ok=True)
        lock = SoftFileLock(self.home / "Log/.lock", _LOCK_SECONDS)  # any file system can do this
        try:
            with lock, undisturbed:
                if not self.settings_file.exists():
                    with staged(self.settings_file) as draft:
                        draft.write_text(json.dumps(self.settings, indent=2) + "\n")
        except Timeout:
            raise ValueError(f"{lock.lock_file} was left by another run; delete it") from None
        self._require_same_run()

    def deltas(self, group: int, batch: int) -> Path:
        """Return the name for one batch of a group's deltas."""
        return self.home / (
            f"Delta/delta-{group}-{batch}.fits" if batch else f"Delta/delta-{group}.fits"
        )

    def _record_file(self, group: int | str) -> Path:
        return self.home / f"Log/group-{group}.json"

    def _record(self, group: int | str) -> GroupRecord:
        path = self._record_file(group)
        try:
            fields = json.loads(path.read_bytes())
            return GroupRecord(**{name: fields[name] for name in vars(GroupRecord())})
        except (ValueError, TypeError, KeyError):
            raise ValueError(
                f"{path} is empty or damaged; delete it, and that group will be done again"
            ) from None

    def is_done(self, group: int | str, verify: bool = True) -> bool:
        """Say whether a group's files are all there, and if `verify` is set, unchanged."""
        if not self._record_file(group).exists():
            return False
        for name, written in self._record(group).files.items():
            path = self.home / name
            if not path.is_file() or path.stat().st_size != written["size"]:
                return False
            if verify and zlib.crc32(path.read_bytes()) != written["crc32"]:
                return False
        return True

    def finish(self, group: int | str, record: GroupRecord, files: Iterable[Path]) -> None:
        """Mark a group as done, with the files that it wrote."""
        self.claim()
        for path in files:
            written = {"size": path.stat().st_size, "crc32": zlib.crc32(path.read_bytes())}
            record.files[path.relative_to(self.home).as_posix()] = written
        with staged(self._record_file(group)) as draft:
            draft.write_text(json.dumps(vars(record)) + "\n")

    def gather(self, groups: int) -> GroupRecord:
        """Write the table of all the rejections, and return the totals."""
        total = GroupRecord()
        with staged(self.rejected) as draft, draft.open("w", encoding="utf-8", newline="") as table:
            table.write("id,reason\n")
            for record in map(self._record, range(groups)):
                total.forests += record.forests
                total.matched += record.matched
                table.writelines(",".join(map(to_cell, row)) + "\n" for row in record.rejected)
        return total
