"""`lowess`: Cleveland's local line, with the bandwidth set by the nearest neighbours."""

import numbers
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, Unpack, overload

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml._core.arrays import AnyArray, ArrayLike, Host, namespace, pick
from jaxml._core.boundary import in_host_memory
from jaxml._core.checks import whole_number
from jaxml._core.padding import bucket
from jaxml.smoothing import driver, robust
from jaxml.smoothing.engine import Route, Smoother
from jaxml.smoothing.fitting import Smoothing, may_tie
from jaxml.smoothing.grids import Grid, Positions, search
from jaxml.smoothing.inputs import Curves, as_curves
from jaxml.smoothing.kernels import TRICUBE
from jaxml.smoothing.local_fit import Data, Fit, LocalModel
from jaxml.smoothing.repair import Repairs
from jaxml.smoothing.sums import Band, RunningSums, has_few_pairs
from jaxml.smoothing.sums.method import Job, Method

_LINE = LocalModel(TRICUBE, degree=1)
_ROUNDING = 1e-10  # so that 0.29 × 100 points makes 29, as in statsmodels
_SLACK = 8  # points in a band, for those that tie with a window's ends


class _LowessOptions(TypedDict, total=False):
    weights: ArrayLike | None
    at: ArrayLike | None
    robust: int
    axis: int


@overload
def lowess(
    x: ArrayLike,
    y: Host,
    fraction: float = ...,
    *,
    return_std: Literal[False] = False,
    **options: Unpack[_LowessOptions],
) -> np.ndarray: ...
@overload
def lowess(
    x: ArrayLike,
    y: Host,
    fraction: float = ...,
    *,
    return_std: Literal[True],
    **options: Unpack[_LowessOptions],
) -> tuple[np.ndarray, np.ndarray]: ...
@overload
def lowess(
    x: ArrayLike,
    y: Host,
    fraction: float = ...,
    *,
    return_std: bool,
    **options: Unpack[_LowessOptions],
) -> Any: ...
@overload
def lowess(
    x: ArrayLike,
    y: Array,
    fraction: float = ...,
    *,
    return_std: Literal[False] = False,
    **options: Unpack[_LowessOptions],
) -> Array: ...
@overload
def lowess(
    x: ArrayLike,
    y: Array,
    fraction: float = ...,
    *,
    return_std: Literal[True],
    **options: Unpack[_LowessOptions],
) -> tuple[Array, Array]: ...
@overload
def lowess(
    x: ArrayLike,
    y: Array,
    fraction: float = ...,
    *,
    return_std: bool,
    **options: Unpack[_LowessOptions],
) -> Any: ...
def lowess(
    x: ArrayLike,
    y: ArrayLike,
    fraction: float = 2 / 3,
    *,
    robust: int = 3,
    weights: ArrayLike | None = None,
    at: ArrayLike | None = None,
    return_std: bool = False,
    axis: int = -1,
) -> AnyArray | tuple[AnyArray, ...]:
    """Cleveland's LOWESS: at each query, a tricube-weighted line through its nearest points.

    Shapes and missing data are as in `smooth`, and the values come in the order of the input.

    Args:
        x: Positions, `(n,)` or shaped like `y`.
        y: Values, `(..., n)`.
        fraction: The share of a curve's present points in each window, above 0 and up to 1.
        robust: How many passes of bisquare reweighting to make.
        weights: Relative weights, `(n,)` or shaped like `y`.
        at: Query points, `(m,)` or `(..., m)`. By default, `x`.
        return_std: Also return standard errors, with the noise estimated from the residuals.
        axis: The axis of `y` that holds the points.

    Examples:
        >>> y = 2.0 * np.arange(20) + np.tile([0.1, -0.1], 10)
        >>> y[9] = 99
        >>> lowess(np.arange(20), y)[8:11].round()
        array([16., 18., 20.])
    """
    if not isinstance(fraction, numbers.Real) or not 0 < float(fraction) <= 1:
        raise ValueError(f"fraction must be a number above 0 and at most 1; got {fraction!r}")
    curves, layout = as_curves(x, y, weights, at, None, axis)
    sizes = np.arange(1, curves.y.shape[-1] + 1)
    neighbours = np.minimum(np.maximum(fraction * sizes + _ROUNDING, 2).astype(int), sizes)
    absent = _most_absent(curves)
    task = _Lowess(
        model=_LINE._replace(extras=("variance",) * bool(return_std)),
        passes=whole_number("robust", robust, 0),
        longest=bucket(int(neighbours[-1]) + (absent or 0), 32),
        is_bounded=absent is not None,
        is_complete=absent == 0,
    )
    curves = curves._replace(bandwidth=neighbours.astype(float))
    results = list(map(layout.restore, driver.run(task, curves, 1 + bool(return_std))))
    return tuple(results) if return_std else results[0]


def _most_absent(curves: Curves) -> int | None:
    """In any one curve; None if the data cannot be looked at."""
    if not all(map(in_host_memory, (curves.y, curves.weights))):
        return None
    absent = np.isnan(np.asarray(curves.y))
    absent = absent if curves.weights is None else absent | (np.asarray(curves.weights) == 0)
    return int(absent.sum(-1).max()) if absent.any() else 0


@dataclass(frozen=True)
class _Lowess(Smoothing):
    """In place of a bandwidth, it is given the neighbours in a window for each count of points."""

    longest: int = 0  # window, in points
    is_bounded: bool = False  # whether that allows for the absent points among the neighbours
    is_complete: bool = False  # no point is absent

    @property
    def is_linear(self) -> bool:
        return False

    @property
    def windows_follow_data(self) -> bool:
        return not self.is_complete

    def reweighted(self, on_data: Smoother, model: LocalModel, data: Data) -> tuple[Fit, Data]:
        return robust.as_cleveland(on_data, model, data, self.passes)

    def route(self, job: Job) -> Route:
        is_narrow = job.on_data and self.is_bounded
        band = Band(job.tile, (min(self.longest + job.tile + _SLACK, job.n),))
        options: list[Method] = [band if is_narrow else Band.over_everything(job), RunningSums()]
        method = min(options, key=lambda option: option.cost(job))
        if has_few_pairs(job):
            method = options[0]
        return Route(method, Repairs.up_to(job.n, self.longest, may_tie(job)))

    def bandwidth(self, x: Positions, at: Positions | None, given: Any, data: Data | None) -> Any:
        """Return the distance from each query to the farthest of its nearest present points."""
        xp = namespace(given)
        present = xp.isfinite(x.high)
        if not self.is_complete and data is not None:
            present = present & (data.w > 0) & xp.isfinite(data.y)
        grid = Grid.of(x, at, xp.ones((len(present), 1), given.dtype))
        points, count = _present_points(grid.x, present)
        neighbours = pick(given, count - 1).astype(np.int32)

        radius = _distance_to(neighbours, points, count, grid.queries)
        # The farthest neighbour has no weight. If all are that far, reach a little past them.
        nearest = (
            0 if at is None and self.is_complete else _distance_to(1, points, count, grid.queries)
        )
        radius = xp.where(nearest < radius, radius, 1.001 * radius)
        return xp.where(radius > 0, radius, np.finfo(radius.dtype).tiny ** 0.5)  # only ties


def _present_points(x: Positions, present: Any) -> tuple[Positions, Any]:
    """Move each row's present points to its front, and count them in a column."""
    xp = namespace(present)
    present = xp.broadcast_to(present, x.high.shape)
    rank = xp.cumsum(present, -1, np.int32)
    if xp is np:
        return x.along(np.argsort(~present, kind="stable")), rank[:, -1:]
    index = jnp.broadcast_to(jnp.arange(rank.shape[1], dtype=jnp.int32), rank.shape)
    places = jnp.where(present, rank - 1, rank.shape[1])  # a scatter is far quicker than XLA's sort
    order = jnp.put_along_axis(0 * index, places, index, 1, inplace=False, mode="drop")
    return x.along(order), rank[:, -1:]


def _distance_to(k: Any, points: Positions, count: Any, queries: Positions) -> Any:
    """Return the distance from each query to its kth nearest point.

    A run of k points gains by moving one to the right while the query lies past the middle of the
    point that it would lose and the one that it would gain.
    """
    xp = namespace(count)
    index = xp.broadcast_to(xp.arange(points.high.shape[1], dtype=np.int32), points.high.shape)
    to_middle = (points.along(index + k) - points) / 2
    middles = Positions(points.high, to_middle if points.low is None else points.low + to_middle)
    first = search(middles, xp.maximum(count - k, 0), queries, 0, None, past=False)
    return xp.maximum(queries - points.along(first), points.along(first + k - 1) - queries)
