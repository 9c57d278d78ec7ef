"""Which spectra are of one object, and folds that keep them together."""

import hashlib

import numpy as np

from jaxml.io.spectra import Spectra

_SAME_PLACE = np.radians(2 / 3600)  # a fibre's width; lensed images count as one quasar too
_MOST_REPEATS = 8  # neighbours to look for; any more are linked through those


def objects(spectra: Spectra) -> np.ndarray:
    """Give each spectrum a number, which it shares with any of the same id, object id or position.

    Copies of one spectrum under different names share it too.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    rows = np.arange(len(spectra))
    contents = [hashlib.sha1(row.tobytes()).hexdigest() for row in spectra.flux]
    keys = [(spectra.ids, rows), (np.array(contents), rows)]
    if spectra.object_id is not None:
        keys.append((spectra.object_id, rows[spectra.object_id != ""]))
    links = []
    for key, known in keys:
        _, first, number = np.unique(key[known], return_index=True, return_inverse=True)
        links.append(np.c_[known, known[first[number]]])
    if spectra.ra is not None and spectra.dec is not None:
        placed = rows[np.isfinite(spectra.ra + spectra.dec)]
        ra, dec = np.radians([spectra.ra[placed], spectra.dec[placed]])
        points = np.c_[np.cos(ra) * np.cos(dec), np.sin(ra) * np.cos(dec), np.sin(dec)]
        _, near = KDTree(points).query(points, _MOST_REPEATS, distance_upper_bound=_SAME_PLACE)
        row, column = np.nonzero(near < len(placed))
        links.append(placed[np.c_[row, near[row, column]]])
    ends = np.concatenate(links).T
    graph = coo_array((np.ones(ends.shape[1]), tuple(ends)), (len(rows), len(rows)))
    _, numbers = connected_components(graph, directed=False)
    return numbers


def folds(objects: np.ndarray, count: int = 5) -> list[np.ndarray]:
    """Return masks of the rows to hold out in turn."""
    distinct, number = np.unique(objects, return_inverse=True)
    fold = np.random.default_rng(0).permutation(len(distinct))[number] % count
    return [fold == index for index in range(min(count, len(distinct)))]


def shares(objects: np.ndarray, used: np.ndarray) -> np.ndarray:
    """Return weights for the `used` rows that count each object once."""
    return used / np.maximum(np.bincount(objects, used)[objects], 1)
