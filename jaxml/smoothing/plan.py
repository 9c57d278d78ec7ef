"""Choose how to get the window sums, and the shapes to compile for. Only speed depends on it."""

import math
from typing import NamedTuple

import numpy as np

from jaxml.padding import bucket
from jaxml.smoothing.local_fit import LocalModel
from jaxml.smoothing.loops import Style

MAX_PAIRS = 2e10  # of a query and a point, solved directly in one curve: a few minutes of work
_SHORT_FOR_LATTICE = 0.5, 0.5, 2, 3  # a curve's length in bandwidths, by the degree
_LONG_FOR_SERIES = 3
_SAMPLE = 8  # grids that the choice looks at, if each curve has its own

# Nanoseconds on one core for a kernel tap, for a curve's product with it, and for moving a number
# into a tile; and for a point, by the methods with no tiles. Other devices are taken to be alike.
_TAP, _PRODUCT, _MOVE = 1.7, 0.02, 0.5
PER_POINT = {"running sums": 250.0, "series": 30.0}


class Method(NamedTuple):
    name: str  # "direct", or a key of `engine.METHODS`
    tile: int = 1  # queries to a tile
    width: int = 0  # the points in a tile's band, or the lattice cells that it spans
    widths: tuple[int, ...] = ()  # of the band in each third of a grid whose spacing changes
    depth: int = 0  # the lattice is good to exp(-depth)
    repair_widths: tuple[int, ...] = ()  # the lengths of window to compile repairs for
    ties: bool = False  # whether tied queries should share their repairs


class Plan(NamedTuple):
    on_data: Method
    at_queries: Method
    style: Style = Style()
    whole_x: bool = False  # no x is missing, other than padding
    # A driver that can look at the results starts without these, and adds them if they are needed.
    repairs: bool = True
    holes: bool | None = None  # whether y may be other than finite; None: be ready for both


class Spacing(NamedTuple):
    """A lattice that errs by exp(-depth), both for its spacing and for where its taps end."""

    depth: int

    @property
    def step(self) -> float:
        return math.pi / math.sqrt(2 * self.depth)

    @property
    def radius(self) -> int:
        return math.ceil(math.sqrt(self.depth) / self.step)


class Known(NamedTuple):
    """Sorted rows."""

    x: np.ndarray
    queries: np.ndarray
    bandwidth: np.ndarray


class Job(NamedTuple):
    """What is known before compiling. Arrays are sorted rows, and None if they are traced."""

    model: LocalModel
    n: int
    m: int
    curves: int  # that share each grid
    products: int  # of each curve with a tap
    dtype: np.dtype
    x: np.ndarray | None
    queries: np.ndarray | None
    bandwidth: np.ndarray | None
    on_data: bool
    thirds: bool = False  # the tiles will be taken one at a time, so their bands may differ

    @property
    def tile(self) -> int:
        return 32 if self.curves >= 8 else 16


def choose_method(job: Job) -> Method:
    if job.x is None or job.queries is None or job.bandwidth is None:
        wide = Method("running sums") if job.model.kernel.is_compact else _pointwise_lattice(job)
        return with_repairs(job, cheapest(job, [Method("band", 32, job.n), wide]), job.n)
    known = Known(job.x, job.queries, job.bandwidth)
    grids = max(map(len, known))
    if grids * job.n * job.m * (1 + job.curves / 16) < 2**17:  # one program can serve any bandwidth
        return with_repairs(job, Method("band", 32, job.n), job.n)

    sample = Known(*(rows[:: math.ceil(grids / _SAMPLE)] for rows in known))
    bands = [_band(job, sample, tile) for tile in ([job.tile] if job.on_data else [job.tile, 1])]
    window = bands[-1].width
    best = cheapest(job, bands + (_for_wide_windows(job, sample) if window > 64 else []))
    if grids <= _SAMPLE:
        return with_repairs(job, best, window)
    if best.name == "band":
        return with_repairs(job, best := _band(job, known, best.tile), best.width)
    if best.name == "lattice":  # it must hold the tiles of every grid
        best = cheapest(job, [_lattice(job, known, tile) for tile in (best.tile, 1)])
    return with_repairs(job, best, job.n, usual=window)


def with_repairs(job: Job, method: Method, longest: int, usual: int = 64) -> Method:
    """For windows up to `longest`: few lengths, but none far above what a query needs."""
    ladder = (bucket(usual, 64) * factor for factor in (1, 32, 1024))
    widths = *(width for width in ladder if max(4 * width, 1024) < longest), longest
    q = job.queries
    ties = longest > 1024 and (q is None or bool((q[:, 1:] == q[:, :-1]).any()))
    return method._replace(repair_widths=widths, ties=ties)


def cheapest(job: Job, options: list[Method]) -> Method:
    def cost(method: Method) -> float:
        if method.name in PER_POINT:
            return PER_POINT[method.name] * job.curves * (job.n + job.m) / 2
        read = _TAP + job.curves * (job.products * _PRODUCT + 2 * _MOVE / method.tile)
        if method.name == "band":
            return job.m * min(method.width, job.n) * read
        spread = _TAP + job.curves * (min(job.products, 2) * _PRODUCT + 4 * _MOVE / method.tile)
        taps, nodes = 2 * Spacing(method.depth).radius + method.width, method.width / method.tile
        return taps * (job.m * read + job.n * spread) + job.n * job.curves * (2 + 4 * nodes)

    return min(options, key=cost)


def _rounded(job: Job, width: int) -> int:
    """Up, and the more so the smaller the job, so that nearby bandwidths share a program."""
    step = max(2 ** (width.bit_length() - (1 if job.n * job.curves < 2**15 else 3)), 4)
    return -(-width // step) * step


def _band(job: Job, known: Known, tile: int) -> Method:
    edges = job.model.kernel.extent(known.bandwidth)
    low = known.queries[:, ::tile] - edges
    high = np.fmax.reduceat(known.queries, np.arange(0, known.queries.shape[1], tile), 1) + edges
    points = np.zeros(-(-job.m // tile), int)  # in each tile's band, at most
    for row in range(max(len(known.x), len(low))):
        x, lo, hi = (array[row % len(array)] for array in (known.x, low, high))
        found = (x.searchsorted(hi, "right") - x.searchsorted(lo)) * ~np.isnan(lo)
        np.maximum(points[: len(lo)], found, out=points[: len(lo)])

    def width(points: np.ndarray) -> int:
        return min(_rounded(job, int(points.max(initial=32))), job.n)

    band, third = Method("band", tile, width(points)), -(-len(points) // 3)
    if job.thirds and job.curves * job.n >= 2**19:
        widths = tuple(width(points[start : start + third]) for start in (0, third, 2 * third))
        return band._replace(widths=widths) if sum(widths) < 2.7 * band.width else band
    return band


def _for_wide_windows(job: Job, known: Known) -> list[Method]:
    if job.model.kernel.is_compact:
        return [Method("running sums")]
    last_x, last_query = np.fmax.reduce(known.x, 1), np.fmax.reduce(known.queries, 1)
    spans = np.fmax(last_x - known.queries[:, 0], last_query - known.x[:, 0])
    lengths = spans / known.bandwidth[:, 0]
    short = lengths < _SHORT_FOR_LATTICE[job.model.degree]
    if short.any() and not (lengths > _LONG_FOR_SERIES).any():
        return [Method("series")]
    return [_lattice(job, known, tile) for tile in (job.tile, 8, 1)]


def _pointwise_lattice(job: Job) -> Method:
    """Higher moments magnify its errors, as may a traced bandwidth, by being near the span."""
    if job.dtype == np.float32:
        depth = 17 + 3 * job.model.degree
    else:
        depth = 31 if job.model.degree <= 1 and job.bandwidth is not None else 42
    return Method("lattice", depth=depth)


def _lattice(job: Job, known: Known, tile: int) -> Method:
    pointwise = _pointwise_lattice(job)
    if tile == 1:
        return pointwise
    span = 0.0  # the most bandwidths from the start of one tile to the start of the next
    for array in [known.x] if job.on_data else [known.x, known.queries]:
        last = array[:, -1:]
        last = np.fmax.reduce(array, 1, keepdims=True) if np.isnan(last).any() else last
        starts = np.fmin(np.concatenate([array[:, ::tile], last], 1), last)
        span = np.fmax(span, np.fmax.reduce(np.diff(starts) / known.bandwidth, None))
    cells = math.ceil(min(span, 1e9) * 1.01 / Spacing(pointwise.depth).step) + 2
    return pointwise._replace(tile=tile, width=_rounded(job, cells))
