"""The label by which picca blinds the correlations of DESI's unreleased data.

picca's `set_blinding` chooses one label for a whole run, from its last night.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from jaxml.io.catalog import Catalog
from jaxml.io.fits_files import is_fits
from jaxml.io.formats import desi
from jaxml.io.source import Source

UNBLINDED = "none"
_LATEST = "desi_dr3"
_UNTIL = {UNBLINDED: 20210514, "desi_m2": 20210801, "desi_y1": 20220801, "desi_y3": 20240410}
_MOCK = re.compile(r"spectra-\d+-\d+\.fits(\.gz)?")  # their nights are those of the simulation


def label_of_night(night: int) -> str:
    """Return the label for data whose last night is that date, written as YYYYMMDD."""
    return next((label for label, until in _UNTIL.items() if night < until), _LATEST)


def _last_night(files: Sequence[Path]) -> int:
    """Return the last night in the files that are DESI's own, or 0 if there are none."""
    last = 0
    for path in files:
        if is_fits(path) and not path.name.startswith("spec-") and not _MOCK.fullmatch(path.name):
            # A file that cannot be read gives no deltas either.
            with suppress(ValueError), Source.opened(path) as source:
                last = max(last, desi.last_night(source) if desi.recognises(source) else 0)
    return last


def label_of_run(files: Sequence[Path], catalog: Catalog | None) -> str:
    """Label a run by its catalogue's last night, as picca does, or else by its files'."""
    if all(_MOCK.fullmatch(path.name) for path in files):
        return UNBLINDED
    if catalog and "last_night" in catalog.columns:
        return label_of_night(np.nan_to_num(catalog.columns["last_night"]).max())
    return label_of_night(_last_night(files))


def require_covered(files: Sequence[Path], label: str) -> None:
    """Raise if an older catalogue's label would leave unreleased spectra unblinded."""
    if label != _LATEST and label_of_night(night := _last_night(files)) == _LATEST:
        raise ValueError(
            f"the spectra include the night {night}, which must be blinded, but the catalogue ends"
            " earlier; use the catalogue of the same release"
        )
