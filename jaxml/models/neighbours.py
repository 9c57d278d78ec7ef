"""The nearest rows of a table, and the farthest.

‖x - q‖² - ‖q‖² = [-2q, 1] · [x, ‖x‖²], so one product ranks all the rows for all the queries. It
cancels, so callers work out again the distances that they keep.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxml._core.arrays import AnyArray, Kind, matmul, namespace
from jaxml._core.threads import in_threads, single_threaded_blas

_HELD = 2**20  # numbers at once for each thread: 8 MB, which the last cache holds
_TILE = 2048  # rows ranked at once on the host
_FEW = 12  # up to this many passes of `argmin` take less time than a partial sort


def table_of(rows: Kind, centre: Kind) -> Kind:
    """Return the rows less the centre, with their squared norms as a last column."""
    if not isinstance(rows, np.ndarray):
        centred = (rows - centre).astype(centre.dtype)
        return jnp.c_[centred, jnp.vecdot(centred, centred)]
    table = np.empty((len(rows), len(centre) + 1), centre.dtype)

    def fill(first: int) -> None:
        tile = table[first : first + _TILE]
        centred = np.subtract(rows[first : first + _TILE], centre, out=tile[:, :-1])
        tile[:, -1] = np.vecdot(centred, centred)

    in_threads(fill, range(0, len(rows), _TILE), brief=True)
    return table


def _tiles(table: AnyArray, k: int) -> int:
    return math.ceil(len(table) / _TILE) if isinstance(table, np.ndarray) and k <= _FEW else 1


def in_blocks(
    work: Callable[[AnyArray], AnyArray], queries: AnyArray, table: AnyArray, k: int, width: int
) -> AnyArray:
    """Do `work` on a few queries at a time, where each gathers k rows of that width."""
    tiles = _tiles(table, k)
    held = _HELD if tiles > 1 else 16 * _HELD  # long rows need several queries to share a product
    size = max(held // max(len(table) // tiles, k * width), 1)
    if not isinstance(queries, np.ndarray):
        return jax.lax.map(lambda query: work(query[None])[0], queries, batch_size=size)
    if len(queries) <= size:
        return work(queries)
    blocks = np.array_split(queries, math.ceil(len(queries) / size))
    with single_threaded_blas():
        return np.concatenate(in_threads(work, blocks))


def extremes(table: AnyArray, queries: AnyArray, k: int) -> AnyArray:
    """Return for each query the places of its k nearest rows and then of its farthest."""
    xp = namespace(queries)
    tiles = _tiles(table, k)
    factors = xp.concatenate([-2 * queries, xp.ones_like(queries[:, :1])], -1)
    places = []
    ranks = []
    for tile in range(tiles):
        first = len(table) * tile // tiles
        last = len(table) * (tile + 1) // tiles
        rank = matmul(factors, table[first:last].T)
        found = _ends(rank, k)
        places.append(first + found)
        ranks.append(xp.take_along_axis(rank, found, -1))
    if tiles == 1:
        return found
    return xp.take_along_axis(xp.hstack(places), _ends(xp.hstack(ranks), k), -1)


def _ends(values: AnyArray, k: int) -> AnyArray:
    """Return the places of each row's k least values, and then of its greatest."""
    least: AnyArray
    if isinstance(values, np.ndarray) and k <= _FEW:
        least = _least_one_by_one(values, k)
    else:
        least = _least_by_groups(values, k)
    return namespace(values).concatenate([least, values.argmax(-1)[:, None]], -1)


def _least_one_by_one(values: np.ndarray, k: int) -> np.ndarray:
    rows = np.arange(len(values))
    found = []
    for _ in range(k):
        place = values.argmin(-1)
        found.append((place, values[rows, place]))
        values[rows, place] = np.inf
    for place, value in reversed(found):
        values[rows, place] = value
    return np.stack([place for place, _ in found], -1)


def _least_by_groups(values: AnyArray, k: int) -> AnyArray:
    """Find each row's k least values, which lie in the k groups with the least minima."""
    xp = namespace(values)
    rows, m = values.shape
    size = math.isqrt(m // k)
    groups = m // size
    minima = values[:, : size * groups].reshape(rows, size, groups).min(1)
    best = xp.argpartition(minima, k - 1, axis=-1)[:, :k, None] + groups * xp.arange(size)
    leftover = xp.broadcast_to(xp.arange(size * groups, m), (rows, m - size * groups))
    places = xp.concatenate([best.reshape(rows, k * size), leftover], -1)
    order = xp.argpartition(xp.take_along_axis(values, places, -1), k - 1, axis=-1)
    return xp.take_along_axis(places, order[:, :k], -1)
