"""The folder that `jaxml deltas` fills. Runs may share it, and pick up where others stopped.

The input files are dealt into groups, in a way that depends on nothing but those files. A group's
outcome is written last, and shows that the group is finished.
"""

import gzip
import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from jaxml.io.identifiers import to_cell
from jaxml.io.scratch import scratch_folder
from jaxml.io.spectra import Spectra
from jaxml.io.staging import staged
from jaxml.quasar.prediction import listed

_FILES, _BYTES = 128, 2**26  # in a group, at most, unless one file is larger


@dataclass
class Outcome:
    forests: int = 0
    matched: int = 0  # by the catalogue
    rejected: list[tuple[str, str]] = field(default_factory=list)

    def add(self, spectra: Spectra, reasons: np.ndarray) -> None:
        self.forests += int(np.sum(reasons == ""))
        self.matched += int(spectra.filled("in_catalog").sum())
        self.rejected += listed(spectra.ids, reasons)


def grouped(files: Sequence[Path]) -> Iterator[list[Path]]:
    group: list[Path] = []
    size = 0
    for path in sorted(files, key=Path.resolve):
        if group and (len(group) == _FILES or size + path.stat().st_size > _BYTES):
            yield group
            group, size = [], 0
        group.append(path)
        size += path.stat().st_size
    yield group


def fingerprint(files: Iterable[Path]) -> str:
    """Of their names, sizes and times: their contents would take too long to read."""
    states = sorted((str(p.resolve()), p.stat().st_size, int(p.stat().st_mtime)) for p in files)
    return hashlib.sha256(json.dumps(states).encode()).hexdigest()


class DeltaFolder:
    def __init__(self, home: Path, settings: dict[str, Any]) -> None:
        self.home, self.record = home, home / "Log/settings.json"
        self.settings = json.loads(json.dumps(settings))
        self.attributes = home / "Log/delta_attributes.fits.gz"
        self.rejected = home / "rejected.csv"
        present = [
            *home.glob("Delta/delta-*"),
            *filter(Path.exists, (self.attributes, self.rejected)),
        ]
        if self.record.exists():
            self._require_same_run()
        elif present:
            raise ValueError(f"{present[0]}: jaxml did not write this file; choose another folder")

    def _require_same_run(self) -> None:
        earlier = {}
        with suppress(ValueError, TypeError):
            earlier = dict(json.loads(self.record.read_bytes()))
        names = self.settings | earlier
        if changed := [name for name in names if earlier.get(name) != self.settings.get(name)]:
            raise ValueError(
                f"{self.home} holds a run that differs in its {changed[0]}; remove the folder, or"
                " choose another"
            )

    def claim(self) -> None:
        """Before the first result. Of two runs that start at once, one writes the record."""
        if not self.record.exists():
            self.record.parent.mkdir(parents=True, exist_ok=True)
            with scratch_folder(self.record.parent) as scratch, suppress(FileExistsError):
                (draft := scratch / "draft").write_text(json.dumps(self.settings, indent=2) + "\n")
                try:
                    os.link(draft, self.record)
                except PermissionError:  # this file system has no links
                    draft.rename(self.record)
            self._require_same_run()

    def deltas(self, group: int, batch: int) -> Path:
        return self.home / f"Delta/delta-{group}{f'-{batch}' * (batch > 0)}.fits"

    def _outcome(self, group: int) -> Path:
        return self.home / f"Log/group-{group}.json"

    def is_done(self, group: int) -> bool:
        return self._outcome(group).exists()

    def finish(self, group: int, outcome: Outcome) -> None:
        self.claim()
        with staged(self._outcome(group)) as draft:
            draft.write_text(json.dumps(vars(outcome)) + "\n")

    def gather(self, groups: int) -> Outcome:
        """Write the table of all rejections, and return the totals."""
        total = Outcome()
        with staged(self.rejected) as draft, draft.open("w", encoding="utf-8", newline="") as table:
            table.write("id,reason\n")
            for group in range(groups):
                outcome = Outcome(**json.loads(self._outcome(group).read_bytes()))
                total.forests += outcome.forests
                total.matched += outcome.matched
                table.writelines(",".join(map(to_cell, row)) + "\n" for row in outcome.rejected)
        return total


def compress(plain: Path, packed: Path) -> None:
    with plain.open("rb") as source, gzip.GzipFile(packed, "wb", mtime=0) as archive:
        shutil.copyfileobj(source, archive)
