"""Find the observations that a run has twice, in files of one name in different folders."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxml.io.finding import SURVEY_SPECTRA
from jaxml.io.identifiers import bare_name
from jaxml.io.reading import Reader
from jaxml.io.spectra import Spectra


class Copies(NamedTuple):
    """For each file with copies: the earlier file that has each of its repeated observations."""

    originals: dict[Path, dict[str, Path]]

    def vetoed(self, path: Path, spectra: Spectra) -> Spectra:
        """Veto those of a file's spectra that an earlier file has too."""
        if path not in self.originals:
            return spectra
        earlier = map(self.originals[path].get, _observations(path, spectra))
        vetoes = [
            f"it is a second copy of the observation in {original}" if original else veto
            for original, veto in zip(earlier, spectra.filled("veto"), strict=True)
        ]
        return replace(spectra, veto=vetoes)


def _observations(path: Path, spectra: Spectra) -> list[str]:
    """Name each spectrum's observation.

    A survey's file name and id settle that, even across releases. Other files must hold the same
    flux.
    """
    if SURVEY_SPECTRA.fullmatch(path.name) and (spectra.filled("flux_unit") != "").all():
        return spectra.ids.tolist()
    return [hashlib.sha1(row.tobytes()).hexdigest() for row in spectra.flux]


def find_copies(files: Sequence[Path], reader: Reader) -> Copies:
    """Compare the files that share a name. Of each observation, the first is the original."""
    by_name = defaultdict(list)
    for path in files:
        by_name[bare_name(path).name].append(path)
    originals: dict[Path, dict[str, Path]] = defaultdict(dict)
    for paths in (paths for paths in by_name.values() if len(paths) > 1):
        first_seen: dict[str, Path] = {}
        for path in paths:
            lister = reader.afresh(catalog=None, skip_bad=True)
            if SURVEY_SPECTRA.fullmatch(path.name):
                lister.wanted = lambda targets: np.zeros(len(targets), bool)
            for spectra in lister.parts({path: str(path)}):
                for observation in _observations(path, spectra):
                    if first_seen.setdefault(observation, path) != path:
                        originals[path][observation] = first_seen[observation]
    return Copies(dict(originals))
