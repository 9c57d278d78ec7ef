"""The files that belong with a file of spectra, going by their names."""

import re
from pathlib import Path

from jaxml.io.fits_files import is_fits, whole_fits

DESI_SPECTRA = re.compile(r"(coadd|spectra)-(.+)\.fits(?:\.gz|\.fz)?")
# How the name of a file of flux ends, and those of its errors, as the echelle pipelines have them.
_ERROR_ENDINGS = {
    "F": ["E"],
    "_f": ["_e"],
    "flx": ["sig", "err"],
    "flux": ["err", "error", "sig", "sigma"],
}
_ENDING = re.compile(rf"(.*?)({'|'.join(_ERROR_ENDINGS)})(\.(?i:fits?|fts)(?:\.gz|\.fz)?)")


def redshifts_beside(path: Path) -> Path | None:
    """Find the file with a DESI coadd's redshifts."""
    if not (match := DESI_SPECTRA.search(path.name)):
        return None
    names = (
        f"{path.name[: match.start()]}{kind}-{match[2]}.fits{packing}"
        for kind in ("redrock", "zbest")
        for packing in ("", ".gz", ".fz")
    )
    return next((other for other in map(path.with_name, names) if other.exists()), None)


def errors_beside(path: Path) -> Path | None:
    """Find the image with another one's errors, such as `q_e.fits` for `q_f.fits`."""
    if not (is_fits(path) and (match := _ENDING.fullmatch(path.name))):
        return None
    stem, ending, suffix = match.groups()

    def named(ending: str) -> Path:
        return path.with_name(stem + ending + suffix)

    # Objects may simply be lettered from A to F.
    if any(named(ending[:-1] + letter).exists() for letter in "dD") and ending in ("F", "_f"):
        return None
    other = next(filter(Path.exists, map(named, _ERROR_ENDINGS[ending])), None)
    return other if other and not _are_of_two_objects(path, other) else None


def _are_of_two_objects(first: Path, second: Path) -> bool:
    try:
        with whole_fits(first) as (_, ours), whole_fits(second) as (_, theirs):
            names = sorted([ours[0].text("OBJECT"), theirs[0].text("OBJECT")], key=len)
    except ValueError:  # reading the pair will say what is wrong
        return False
    return names[0] not in names[1]
