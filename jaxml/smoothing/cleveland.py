"""`lowess`: Cleveland's local line, with the bandwidth set by the nearest neighbours."""

import numbers
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, Unpack, overload

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.arrays import AnyArray, ArrayLike, Host
from jaxml.boundary import in_host_memory
from jaxml.checks import whole_number
from jaxml.padding import bucket
from jaxml.smoothing import driver, robust
from jaxml.smoothing.engine import Smoother
from jaxml.smoothing.fitting import LocalRegression
from jaxml.smoothing.grids import Grid, Positions, bisect, pick
from jaxml.smoothing.inputs import Curves, as_curves
from jaxml.smoothing.kernels import KERNELS
from jaxml.smoothing.local_fit import Data, Fit, LocalModel
from jaxml.smoothing.plan import Job, Method, Plan, cheapest, with_repairs
from jaxml.smoothing.program import Chunk
from jaxml.smoothing.spikes import find_spikes

_LINE = LocalModel(KERNELS["tricube"], degree=1)
_ROUNDING = 1e-10  # so that 0.29 × 100 points makes 29, as in statsmodels


class _Options(TypedDict, total=False):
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
    **options: Unpack[_Options],
) -> np.ndarray: ...
@overload
def lowess(
    x: ArrayLike,
    y: Host,
    fraction: float = ...,
    *,
    return_std: Literal[True],
    **options: Unpack[_Options],
) -> tuple[np.ndarray, np.ndarray]: ...
@overload
def lowess(
    x: ArrayLike, y: Host, fraction: float = ..., *, return_std: bool, **options: Unpack[_Options]
) -> Any: ...
@overload
def lowess(
    x: ArrayLike,
    y: Array,
    fraction: float = ...,
    *,
    return_std: Literal[False] = False,
    **options: Unpack[_Options],
) -> Array: ...
@overload
def lowess(
    x: ArrayLike,
    y: Array,
    fraction: float = ...,
    *,
    return_std: Literal[True],
    **options: Unpack[_Options],
) -> tuple[Array, Array]: ...
@overload
def lowess(
    x: ArrayLike, y: Array, fraction: float = ..., *, return_std: bool, **options: Unpack[_Options]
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

    Example:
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
    longest = bucket(int(neighbours[-1]) + (absent or 0), 32)
    complete = absent == 0 or (None if absent is None and weights is None else False)
    passes = whole_number("robust", robust, 0)
    model = _LINE._replace(extras=("variance",) * bool(return_std))
    task = _Lowess(model, passes, longest=longest, complete=complete, bounded=absent is not None)
    curves = curves._replace(bandwidth=neighbours.astype(float))
    results = list(map(layout.restore, driver.run(task, curves, 1 + task.return_std)))
    return tuple(results) if return_std else results[0]


def _most_absent(curves: Curves) -> int | None:
    """In any one curve; None if the data cannot be looked at."""
    if not all(map(in_host_memory, (curves.y, curves.weights))):
        return None
    absent = np.isnan(np.asarray(curves.y))
    absent = absent if curves.weights is None else absent | (np.asarray(curves.weights) == 0)
    return int(absent.sum(-1).max()) if absent.any() else 0


@dataclass(frozen=True)
class _Lowess(LocalRegression):
    """In place of a bandwidth, it takes the neighbours in a window for each count of points."""

    longest: int = 0  # window, in points
    bounded: bool = False  # whether that allows for the absent points among the neighbours
    complete: bool | None = None  # no point is absent; None: unless y has holes
    is_linear = False

    def method(self, job: Job) -> Method:
        job = job._replace(curves=1) if self.complete is False else job
        band = Method("band", job.tile, self.longest + job.tile if job.on_data else job.n)
        best = cheapest(job, [band, Method("running sums")])
        return with_repairs(job, best, job.n, usual=self.longest)

    def smoother(self, curves: Chunk, at: Positions | None, plan: Plan) -> Smoother:
        method = plan.on_data if at is None else plan.at_queries
        complete = not plan.holes if self.complete is None else self.complete
        if not (complete or self.bounded):
            method = method._replace(name="running sums")
        present = jnp.isfinite(curves.x.high) if complete else curves.data.cleaned()[1] > 0
        grid = Grid.of(curves.x, at, jnp.ones((len(present), 1), curves.bandwidth.dtype))
        radius = _radius(grid, present, curves.bandwidth[0].astype(jnp.int32))
        return Smoother(Grid.of(curves.x, at, radius), self.model, method, plan)

    def reweighted(self, on_data: Smoother, model: LocalModel, data: Data) -> tuple[Fit, Array]:
        def mend(fit: Fit, weights: Array, before: Fit) -> Fit:
            """A rejected point with no line to replace it keeps its value, unless it is a spike."""
            assert fit.rank is not None
            alone = (data.w > 0) & (weights == 0) & (fit.rank < 2)
            spikes = find_spikes(data, data.y - before.value, noise=0.0)
            own = jnp.where(spikes.found, spikes.beside, data.y)
            return fit._replace(value=jnp.where(alone, own, fit.value))

        model = model._replace(extras=(*model.extras, "rank"))
        judge = robust.clevelands_rule(data)
        return robust.reweighted(on_data, model, data, self.passes, judge, mend)


def _radius(grid: Grid, present: Array, neighbours: Array) -> Array:
    """From each query to the farthest of its nearest present points."""
    n, rank = present.shape[1], jnp.cumsum(present, -1, jnp.int32)
    index, count = lax.broadcasted_iota(jnp.int32, rank.shape, 1), rank[:, -1:]
    places = jnp.where(present, rank - 1, n)
    x = grid.x.along(jnp.put_along_axis(0 * index, places, index, 1, inplace=False, mode="drop"))

    def distance_to(k: Array | int) -> Array:
        def nearer_ahead(first: Array) -> Array:
            """Whether the run of k points from `first` gains by moving right."""
            points, queries = lax.stop_gradient((x, grid.queries))
            return points.along(first + k) - queries < queries - points.along(first)

        limit = jnp.broadcast_to(jnp.maximum(count - k, 0), grid.asked.shape)
        first = bisect(nearer_ahead, limit, n)
        return jnp.maximum(grid.queries - x.along(first), x.along(first + k - 1) - grid.queries)

    radius = distance_to(pick(neighbours, count - 1))
    # The farthest neighbour has no weight. If all are that far, reach a little past them.
    radius = jnp.where(distance_to(1) < radius, radius, 1.001 * radius)
    return jnp.where(radius > 0, radius, jnp.finfo(radius.dtype).tiny ** 0.5)  # only ties
