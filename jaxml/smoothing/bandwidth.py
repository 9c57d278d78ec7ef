"""`select_bandwidth`: the bandwidth with the least held-out error."""

from typing import TypedDict, Unpack, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxml._core.arrays import AnyArray, ArrayLike, Host, divide, without_gradient
from jaxml._core.batching import ChunkSize, map_from_host
from jaxml._core.boundary import Boundary
from jaxml._core.checks import FitError, whole_number
from jaxml.smoothing.detrending import Detrended, detrended
from jaxml.smoothing.inputs import (
    Curves,
    as_curves,
    as_rows,
    check_positions,
    check_values,
    from_origin,
    has_valid_values,
    valid_curves,
)
from jaxml.smoothing.kernels import Kernel
from jaxml.smoothing.leave_out import HeldOutError
from jaxml.smoothing.search import Score, Search
from jaxml.smoothing.smoother import local_model

_IN_CACHE = ChunkSize(cpu=2**16, accelerator=2**16)  # for NumPy's many passes over each chunk


class _BandwidthOptions(TypedDict, total=False):
    weights: ArrayLike | None
    degree: int
    kernel: str | Kernel
    per_curve: bool
    leave_out: int
    axis: int


@overload
def select_bandwidth(x: ArrayLike, y: Host, **options: Unpack[_BandwidthOptions]) -> np.ndarray: ...
@overload
def select_bandwidth(
    x: ArrayLike, y: jax.Array, **options: Unpack[_BandwidthOptions]
) -> jax.Array: ...
def select_bandwidth(
    x: ArrayLike,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    degree: int = 1,
    kernel: str | Kernel = "gaussian",
    per_curve: bool = False,
    leave_out: int = 0,
    axis: int = -1,
) -> AnyArray:
    """Choose the bandwidth for `smooth` with the least leave-one-out squared error.

    The search runs from about half the typical spacing of `x` to ten times its span, and returns
    that end if the error keeps falling towards it. Other arguments are as in `smooth`.

    Args:
        per_curve: Choose for each curve on its own, rather than one bandwidth for all.
        leave_out: Hold out this many neighbours on each side of a point too. Correlated noise,
            as in resampled spectra, passes for signal unless this covers its lags.

    Returns:
        A number, or an array with the batch shape of `y`, which is NaN for curves with too few
        points.

    Examples:
        >>> x = np.arange(200)
        >>> y = np.random.default_rng(0).normal(np.sin(x / 10), 0.3)
        >>> 2 < float(select_bandwidth(x, y)) < 6
        True
    """
    leave_out = whole_number("leave_out", leave_out, 0, 1000)
    task = HeldOutError(local_model(kernel, degree), neighbours=leave_out)
    given, layout = as_curves(x, y, weights, None, None, axis)
    boundary = Boundary(given)
    batch = given.y.shape[:-1]
    if 0 in batch:
        raise ValueError(f"y has shape {given.y.shape}, so there is no curve to choose from")
    dtype = boundary.dtype(given.y)
    with boundary.computing(), np.errstate(all="ignore"):
        curves = as_rows(given if boundary.traced else jax.tree.map(np.asarray, given))
        if isinstance(curves.x, np.ndarray):
            check_positions(given.x, None)
            curves = curves._replace(x=from_origin(curves.x, None)[0])
        if boundary.traced:
            curves = curves._replace(y=jnp.asarray(curves.y, dtype))
            best = _choose_traced(curves, task, per_curve)
        else:
            rest = _detrended_on_host(given, curves, degree, dtype)
            best = np.exp(Search(curves, rest, task, per_curve).best())
            if np.isnan(best).all():
                raise FitError(
                    f"cross-validation needs data at {degree + 2 + 2 * leave_out} distinct values"
                    " of x or more; give a bandwidth, or lower the degree"
                )
    best = boundary.result(best.astype(dtype).reshape(batch if per_curve else ()))
    return layout.units.on_bandwidth(best[()])


def _detrended_on_host(given: Curves, curves: Curves, degree: int, came_as: np.dtype) -> Detrended:
    def work(chunk: Curves) -> Detrended:
        if not has_valid_values(chunk):
            check_values(given)
        # The score tells small differences apart, so it gets float64 whatever the data are.
        return detrended(chunk.x, chunk.y.astype(float), chunk.weights, degree, came_as)

    rows = min(_IN_CACHE.rows(curves.y.shape[1], on_cpu=True), len(curves.y))
    return map_from_host(work, curves, rows, brief=True)


def _choose_traced(curves: Curves, task: HeldOutError, per_curve: bool) -> AnyArray:
    """Do the same search, differentiated through the condition that the score's slope is zero."""
    rest = detrended(curves.x, curves.y, curves.weights, task.model.degree, curves.y.dtype)
    fixed_curves, fixed_rest = jax.tree.map(without_gradient, (curves, rest))
    search = Search(fixed_curves, fixed_rest, task, per_curve)
    best = search.best()

    def slope(t: AnyArray) -> AnyArray:
        return jax.jvp(
            lambda t: search.score(t, curves._replace(y=rest.y)), [t], [jnp.ones_like(t)]
        )[1]

    def over_curvature(linear: Score, b: AnyArray) -> AnyArray:
        return b * divide(1, bend := linear(jnp.ones_like(b)), bend > 0)

    root = lax.custom_root(slope, jnp.nan_to_num(best), lambda _, t: t, over_curvature)
    inside = (search.low + search.tolerance < best) & (best < search.high - search.tolerance)
    best = jnp.exp(jnp.where(inside, root, best))
    valid = valid_curves(curves)
    return jnp.where(valid if per_curve else valid.all(), best, jnp.nan)
