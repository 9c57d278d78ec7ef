"""Choose the methods and the shapes to compile for, from whatever is known before the call runs."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxml._core.batching import ChunkSize
from jaxml._core.compiling import Effort
from jaxml._core.padding import bucket
from jaxml.smoothing.engine import Route, Smoother
from jaxml.smoothing.grids import Positions
from jaxml.smoothing.inputs import Curves
from jaxml.smoothing.local_fit import Data, LocalModel
from jaxml.smoothing.sums import Lattice, RunningSums, Series
from jaxml.smoothing.sums.method import Geometry, Job

# Curves that share their taps need many to a chunk to repay them. Other work needs several times
# the memory for each point, which a CPU reuses only if it is little.
_SHARING_TAPS = ChunkSize(cpu=2**20, accelerator=2**28)
_REWEIGHTED = ChunkSize(cpu=2**19, accelerator=2**24)
_OTHERWISE = ChunkSize(cpu=2**17, accelerator=2**23)
_MOST_CPU_ROWS = 256
_FROM_HOST = ChunkSize(cpu=2**20, accelerator=2**24)  # several threads each have a chunk on its way
_WORTH_A_THREAD = 2**19  # points
_SMALL_JOB = 2**12  # points; a CPU fits so few in moments, even with no optimisation


class Task(Protocol):
    """Work on a chunk of curves. It must be hashable, as it keys the compiled programs."""

    @property
    def model(self) -> LocalModel:
        """The most that it asks of any fit."""

    @property
    def is_linear(self) -> bool:
        """Whether its one result is the plain fit, at a given bandwidth."""

    @property
    def reweights(self) -> bool:
        """Whether each curve will get weights of its own."""

    @property
    def needs_fit_on_data(self) -> bool:
        """Whether it fits at the points even if the queries are elsewhere."""

    @property
    def windows_follow_data(self) -> bool:
        """Whether a curve's windows depend on which of its points are present."""

    def route(self, job: Job) -> Route:
        """Choose how to fit at one set of queries."""

    def bandwidth(self, x: Positions, at: Positions | None, given: Any, data: Data | None) -> Any:
        """Return the bandwidth of each grid, as a column, or of each query."""

    def __call__(self, on_data: Smoother, at_queries: Smoother, data: Data) -> list[Any]:
        """Return arrays that are (curves, queries), or columns."""


class Plan(NamedTuple):
    """How a task will be done."""

    on_data: Route | None  # None if it is not needed
    at_queries: Route | None  # None if they are the points
    n: int  # points, with the padding
    m: int  # queries
    rows: int  # curves in a chunk
    dtype: np.dtype  # of the arithmetic
    x_is_whole: bool  # no x is missing, other than padding
    shares_grid: bool  # all curves have the same windows, which are known
    effort: Effort


class Setting(NamedTuple):
    """Where a plan will be carried out."""

    on_cpu: bool
    fed_devices: int  # that the host sends chunks to; 0 if one program holds all the chunks
    pads: bool  # the curves are padded, so that nearby lengths share a program


def make_plan(task: Task, curves: Curves, dtype: np.dtype, setting: Setting) -> Plan:
    """Plan a task on curves of that precision. Their positions are sorted, if they are NumPy's."""
    x, at, bandwidth = (_known_rows(a) for a in (curves.x, curves.at, curves.bandwidth))
    n = curves.y.shape[-1]
    m = curves.queries.shape[-1]
    if setting.pads:
        n = padded_length(n)
        m = padded_length(m)
    if setting.fed_devices and task.model.degree > 1:
        dtype = np.dtype(float)  # these sums cancel so much that float64 is quicker than repairs

    shares_taps = all(map(_is_shared, (curves.x, curves.at, curves.bandwidth)))
    shares_taps &= not task.windows_follow_data
    size = _OTHERWISE
    if shares_taps:
        size = _REWEIGHTED if task.reweights else _SHARING_TAPS
    rows = _rows_in_chunk(size, curves.count, max(n, m), setting)
    count = -(-curves.count // rows) * rows  # so that batches that share a shape share a plan

    has_own_weights = task.reweights or _hints_at_holes(curves.y) or not curves.shares_weights
    job = Job(
        model=task.model,
        n=n,
        m=n,
        all_curves=count,
        curves=rows if shares_taps else 1,
        products=3 * task.model.degree + 2 if has_own_weights else 1,
        dtype=dtype,
        geometry=_geometry(x, x, bandwidth),
        on_data=True,
        on_cpu=setting.on_cpu,
    )
    on_data = task.route(job) if curves.at is None or task.needs_fit_on_data else None
    at_queries = None
    if curves.at is not None:
        job = job._replace(m=m, geometry=_geometry(x, at, bandwidth), on_data=False)
        at_queries = task.route(job)
        if setting.pads and at_queries.method is None:  # each query costs it a whole curve
            m = bucket(curves.queries.shape[-1], 1)

    methods = [route.method for route in (on_data, at_queries) if route]
    if Series() in methods or RunningSums() in methods:  # these have no tiles
        rows = _rows_in_chunk(_OTHERWISE, curves.count, max(n, m), setting)
    if setting.fed_devices and RunningSums() in methods:
        dtype = np.dtype(float)
    effort = _effort(count * max(n, m), methods, shares_taps and rows > 1)
    return Plan(
        on_data=on_data,
        at_queries=at_queries,
        n=n,
        m=m,
        rows=rows,
        dtype=dtype,
        x_is_whole=x is not None and not np.isnan(x[:, -1]).any(),
        shares_grid=shares_taps and job.geometry is not None,
        effort=effort if setting.on_cpu else Effort.MOST,
    )


def _rows_in_chunk(size: ChunkSize, count: int, length: int, setting: Setting) -> int:
    """Choose how many of `count` curves, of that length, to work on at once."""
    rows = size.rows(length, setting.on_cpu)
    if setting.on_cpu:
        rows = min(rows, _MOST_CPU_ROWS)
    if not setting.fed_devices:
        return min(rows, count)
    is_worth_sharing = setting.on_cpu and count * length > _WORTH_A_THREAD
    share = -(-count // max(setting.fed_devices, 2 if is_worth_sharing else 1))
    return min(rows, _FROM_HOST.rows(length, setting.on_cpu), bucket(share, 64))


def _geometry(*rows: Any) -> Geometry | None:
    return None if any(array is None for array in rows) else Geometry(*rows)


def _effort(points: int, methods: list[Any], shares_taps: bool) -> Effort:
    """Choose how hard a CPU's compiler should work."""
    if points < _SMALL_JOB:
        return Effort.LEAST
    scatters = not shares_taps and any(isinstance(method, Lattice) for method in methods)
    gathers = RunningSums() in methods
    is_worth_it = (scatters and points >= _WORTH_A_THREAD) or gathers
    return Effort.MOST if is_worth_it else Effort.LESS


def padded_length(n: int) -> int:
    """Round a length up by an eighth at most, or by more while that is cheap.

    Rows whose length is a round binary number would compete for the same lines of the cache.
    """
    step = 128 if n <= 96 else max(2 ** (n.bit_length() - 4), 256)
    return -(-(n + 32) // step) * step - 32


def _known_rows(array: Any) -> np.ndarray | None:
    return array.reshape(-1, array.shape[-1]) if isinstance(array, np.ndarray) else None


def _is_shared(array: Any) -> bool:
    return array is None or array.size == array.shape[-1]


def _hints_at_holes(y: Any) -> bool:
    """Say whether the first curve has missing values, if it can be seen."""
    return isinstance(y, np.ndarray) and not np.isfinite(y[(0,) * (y.ndim - 1)]).all()
