"""Which spectra are of one object, and folds that keep them together."""

import zlib

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from jaxml.io.spectra import Spectra

_SAME_PLACE = np.radians(2 / 3600)  # a fibre's width; lensed images count as one quasar too


def objects(spectra: Spectra) -> np.ndarray:
    """A number for each spectrum, which it shares with any of the same id, object id or position.

    Copies of one spectrum under different names share it too.
    """
    rows, flux = np.arange(len(spectra)), spectra.flux
    contents = [zlib.crc32(row.tobytes()) << 32 | zlib.adler32(row.tobytes()) for row in flux]
    keys = [(spectra.ids, rows), (np.array(contents, np.uint64), rows)]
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
        _, near = KDTree(points).query(points, 8, distance_upper_bound=_SAME_PLACE)
        row, column = np.nonzero(near < len(placed))
        links.append(placed[np.c_[row, near[row, column]]])
    ends = np.concatenate(links).T
    graph = coo_array((np.ones(ends.shape[1]), tuple(ends)), (len(rows), len(rows)))
    return connected_components(graph, directed=False)[1]


def folds(objects: np.ndarray, count: int = 5) -> list[np.ndarray]:
    """Masks of the rows to hold out in turn."""
    distinct, number = np.unique(objects, return_inverse=True)
    fold = np.random.default_rng(0).permutation(len(distinct))[number] % count
    return [fold == index for index in range(min(count, len(distinct)))]


def shares(objects: np.ndarray, used: np.ndarray) -> np.ndarray:
    """Weights for the `used` rows that count each object once."""
    return used / np.maximum(np.bincount(objects, used)[objects], 1)
