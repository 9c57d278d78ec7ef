"""`select_bandwidth`: the bandwidth with the least held-out error."""

from typing import TypedDict, Unpack, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxml.arrays import AnyArray, ArrayLike, Host, divide, namespace
from jaxml.boundary import Boundary
from jaxml.checks import FitError, whole_number
from jaxml.smoothing.inputs import Curves, as_curves, as_rows, check_values, from_origin, rules
from jaxml.smoothing.local_fit import LocalModel
from jaxml.smoothing.search import Score, Search
from jaxml.smoothing.smoother import local_model


class _Options(TypedDict, total=False):
    weights: ArrayLike | None
    degree: int
    kernel: str
    per_curve: bool
    leave_out: int
    axis: int


@overload
def select_bandwidth(x: ArrayLike, y: Host, **options: Unpack[_Options]) -> np.ndarray: ...
@overload
def select_bandwidth(x: ArrayLike, y: jax.Array, **options: Unpack[_Options]) -> jax.Array: ...
def select_bandwidth(
    x: ArrayLike,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    degree: int = 1,
    kernel: str = "gaussian",
    per_curve: bool = False,
    leave_out: int = 0,
    axis: int = -1,
) -> AnyArray:
    """The bandwidth for `smooth` with the least leave-one-out squared error.

    The search runs from about half the typical spacing of `x` to ten times its span, and returns
    that end if the error keeps falling towards it. Other arguments are as in `smooth`.

    Args:
        per_curve: Choose for each curve on its own, rather than one bandwidth for all.
        leave_out: Hold out this many neighbours on each side of a point too. Correlated noise,
            as in resampled spectra, passes for signal unless this covers its lags.

    Returns:
        A number, or an array with the batch shape of `y`, which is NaN for curves with too few
        points.

    Example:
        >>> x = np.arange(200)
        >>> y = np.random.default_rng(0).normal(np.sin(x / 10), 0.3)
        >>> 2 < float(select_bandwidth(x, y)) < 6
        True
    """
    model, leave_out = local_model(kernel, degree), whole_number("leave_out", leave_out, 0, 1000)
    given, layout = as_curves(x, y, weights, None, None, axis)
    boundary, batch = Boundary(given), given.y.shape[:-1]
    if 0 in batch:
        raise ValueError(f"y has shape {given.y.shape}, so there is no curve to choose from")
    dtype = boundary.dtype(given.y)
    with boundary.computing(), np.errstate(all="ignore"):
        curves = as_rows(given if boundary.traced else jax.tree.map(np.asarray, given))
        if isinstance(curves.x, np.ndarray):
            curves = curves._replace(x=from_origin(curves.x, None)[0])
        if boundary.traced:
            curves = curves._replace(y=jnp.asarray(curves.y, dtype))
            best = _choose_traced(curves, model, leave_out, per_curve)
        else:
            check_values(given)
            # The score tells small differences apart, so it gets float64 whatever the data are.
            curves = curves._replace(y=curves.y.astype(float, copy=False))
            curves = _standardised(curves, degree, per_curve, dtype)
            best = np.exp(Search(curves, model, leave_out, per_curve).best())
            if np.isnan(best).all():
                raise FitError(
                    f"cross-validation needs data at {degree + 2 + 2 * leave_out} distinct values"
                    " of x or more; give a bandwidth, or lower the degree"
                )
    best = boundary.result(best.astype(dtype).reshape(batch if per_curve else ()))
    return layout.units.on_bandwidth(best[()])


def _standardised(curves: Curves, degree: int, per_curve: bool, came_as: np.dtype) -> Curves:
    """Take out each curve's overall polynomial, which any bandwidth fits, and scale the rest."""
    xp, axis = namespace(curves.y), -1 if per_curve else None
    w = xp.ones_like(curves.y[:1]) if curves.weights is None else xp.asarray(curves.weights) * 1.0
    known = xp.isfinite(curves.y) & xp.isfinite(curves.x)
    w = w if xp is np and known.all() else xp.where(known, w, 0)

    def near_one(array: AnyArray, size: AnyArray, axis: int | None) -> AnyArray:
        peak = xp.abs(size).max(axis, keepdims=True)
        return (array / xp.where(peak > 0, peak, 1)).astype(curves.y.dtype, copy=False)

    def dot(u: AnyArray, v: AnyArray) -> AnyArray:
        return xp.vecdot(w * u, v)[:, None]

    rounds = 2 if curves.y.dtype == np.float32 else 1  # the second takes out the first's rounding

    def without(values: AnyArray, basis: list[AnyArray]) -> AnyArray:
        for polynomial in basis * rounds:
            norm = dot(polynomial, polynomial)
            values = values - polynomial * divide(dot(polynomial, values), norm, norm > 0)
        return values

    w, present = near_one(w, w, axis), w > 0
    y, root = xp.where(present, curves.y, 0), xp.sqrt(lax.stop_gradient(w) if xp is jnp else w)
    y = near_one(y, root * y, axis)
    x = xp.where(present, curves.x, 0)
    basis = [xp.ones_like(w)]
    for _ in range(degree):
        basis.append(without(near_one(x, x, -1) * basis[-1], basis))
    rest = without(y, basis)
    rounding = max(np.finfo(came_as).eps / 2, (2 if rounds == 2 else 64) * np.finfo(y.dtype).eps)
    rest = xp.where(present & (dot(rest, rest) > rounding**2 * dot(y, y)), rest, 0)
    return curves._replace(y=near_one(rest, root * rest, axis), weights=w)


def _choose_traced(given: Curves, model: LocalModel, leave_out: int, per_curve: bool) -> AnyArray:
    """The same search, differentiated through the condition that the score's slope is zero."""
    curves = _standardised(given, model.degree, per_curve, given.y.dtype)
    fixed = jax.tree.map(lambda a: lax.stop_gradient(a) if isinstance(a, jax.Array) else a, curves)
    search = Search(fixed, model, leave_out, per_curve)
    best = search.best()

    def slope(t: AnyArray) -> AnyArray:
        return jax.jvp(lambda t: search.score(t, curves), [t], [jnp.ones_like(t)])[1]

    def over_curvature(linear: Score, b: AnyArray) -> AnyArray:
        return b * divide(1, bend := linear(jnp.ones_like(b)), bend > 0)

    root = lax.custom_root(slope, jnp.nan_to_num(best), lambda _, t: t, over_curvature)
    inside = (search.low + search.tolerance < best) & (best < search.high - search.tolerance)
    best = jnp.exp(jnp.where(inside, root, best))
    for _, _, valid, _ in rules(given):
        best = jnp.where(valid.all(-1 if per_curve else None, keepdims=True), best, jnp.nan)
    return best
