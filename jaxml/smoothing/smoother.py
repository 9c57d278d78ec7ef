"""`smooth`: locally weighted regression on one predictor, with a fixed bandwidth."""

from typing import Any, Literal, TypedDict, Unpack, overload

import jax
import numpy as np

from jaxml._core.arrays import AnyArray, ArrayLike, Host
from jaxml._core.checks import choose, whole_number
from jaxml.smoothing import driver
from jaxml.smoothing.fitting import Smoothing
from jaxml.smoothing.inputs import as_curves
from jaxml.smoothing.kernels import Kernel, as_kernel
from jaxml.smoothing.local_fit import LocalModel


class _SmoothOptions(TypedDict, total=False):
    weights: ArrayLike | None
    at: ArrayLike | None
    degree: int
    kernel: str | Kernel
    derivative: int
    robust: int
    absolute_weights: bool
    variance: ArrayLike | None
    axis: int
    solver: str


@overload
def smooth(
    x: ArrayLike,
    y: Host,
    bandwidth: ArrayLike,
    *,
    return_std: Literal[False] = False,
    **options: Unpack[_SmoothOptions],
) -> np.ndarray: ...
@overload
def smooth(
    x: ArrayLike,
    y: Host,
    bandwidth: ArrayLike,
    *,
    return_std: Literal[True],
    **options: Unpack[_SmoothOptions],
) -> tuple[np.ndarray, np.ndarray]: ...
@overload
def smooth(
    x: ArrayLike,
    y: Host,
    bandwidth: ArrayLike,
    *,
    return_std: bool,
    **options: Unpack[_SmoothOptions],
) -> Any: ...
@overload
def smooth(
    x: ArrayLike,
    y: jax.Array,
    bandwidth: ArrayLike,
    *,
    return_std: Literal[False] = False,
    **options: Unpack[_SmoothOptions],
) -> jax.Array: ...
@overload
def smooth(
    x: ArrayLike,
    y: jax.Array,
    bandwidth: ArrayLike,
    *,
    return_std: Literal[True],
    **options: Unpack[_SmoothOptions],
) -> tuple[jax.Array, jax.Array]: ...
@overload
def smooth(
    x: ArrayLike,
    y: jax.Array,
    bandwidth: ArrayLike,
    *,
    return_std: bool,
    **options: Unpack[_SmoothOptions],
) -> Any: ...
def smooth(
    x: ArrayLike,
    y: ArrayLike,
    bandwidth: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    at: ArrayLike | None = None,
    degree: int = 1,
    kernel: str | Kernel = "gaussian",
    derivative: int = 0,
    robust: int = 0,
    return_std: bool = False,
    absolute_weights: bool = False,
    variance: ArrayLike | None = None,
    axis: int = -1,
    solver: str = "auto",
) -> AnyArray | tuple[AnyArray, ...]:
    """Smooth curves by fitting a weighted polynomial around each query point.

    NaN in `x` or `y`, a masked entry and a zero weight all mean "no data here". A window with too
    few distinct points drops to the degree that it can support. A query with no data within four
    bandwidths (or a compact kernel's support) gives NaN.

    Args:
        x: Positions, `(n,)` or shaped like `y`, in any order, with ties if need be. Or dates.
        y: Values, `(..., n)`.
        bandwidth: τ in exp(-d²/2τ²), or a compact kernel's half-width, in the units of `x`.
            A number, or one per curve. It may be a span of time, or an astropy quantity, also
            in km/s or pixels.
        weights: `(n,)` or shaped like `y`.
        at: Query points, `(m,)` or `(..., m)`. By default, `x`.
        degree: Of the local polynomial, 0 to 3.
        kernel: "gaussian", "tricube", "epanechnikov" or a `Kernel` of your own.
        derivative: Which derivative to return, up to `degree`.
        robust: How many passes of bisquare reweighting to make against outliers.
        return_std: Also return standard errors. They leave out smoothing bias.
        absolute_weights: The weights are inverse variances. Otherwise the noise level of each
            curve is estimated from its residuals.
        variance: The noise's variance, where it is not 1 / `weights`: a number, `(n,)` or shaped
            like `y`. It makes the standard errors exact, and leaves the values as they are.
        axis: The axis of `y` that holds the points; also of the result, and of the other arrays
            where they have as many axes as `y`.
        solver: "direct" solves the definition at each query, at a cost of n for each.

    Returns:
        The values, `(..., m)`, or `(values, std)`.

    Examples:
        >>> smooth([0, 1, 2, 3], [[1, 3, np.nan, 7], [5, 5, 5, 5]], bandwidth=1).round(6)
        array([[1., 3., 5., 7.],
               [5., 5., 5., 5.]])
    """
    model = local_model(kernel, degree)
    model = model._replace(
        derivative=whole_number("derivative", derivative, 0, degree),
        extras=("variance",) * bool(return_std),
    )
    if absolute_weights and weights is None:
        raise ValueError("absolute_weights needs weights: pass the inverse variances of y")
    if absolute_weights and variance is not None:
        raise ValueError("absolute_weights and variance both give the noise; pass one of them")
    if bandwidth is None:
        raise ValueError("bandwidth is None; `select_bandwidth` chooses one")
    direct = choose("solver", solver, {"auto": False, "direct": True})
    passes = whole_number("robust", robust, 0)
    task = Smoothing(model, passes, bool(absolute_weights) or variance is not None, direct)
    curves, layout = as_curves(x, y, weights, at, bandwidth, axis, absolute_weights, variance)
    results = [
        layout.restore(r, derivative) for r in driver.run(task, curves, 1 + bool(return_std))
    ]
    return tuple(results) if return_std else results[0]


def local_model(kernel: str | Kernel, degree: int) -> LocalModel:
    """Check the arguments that say what to fit in each window."""
    return LocalModel(as_kernel(kernel), whole_number("degree", degree, 0, 3))
