"""From users' arguments to curves, and the rules that their values must keep."""

from typing import Any, Generic, NamedTuple

import jax
import numpy as np

from jaxml.arrays import A, AnyArray, namespace
from jaxml.checks import as_real, require, whole_number
from jaxml.labels import last_labels, require_aligned, row_labels
from jaxml.smoothing.quantities import Units, plain_numbers
from jaxml.units import as_variance

MAX_POINTS = 20_000_000  # in one curve, which is worked on whole


class Curves(NamedTuple, Generic[A]):
    """Each field has a row per curve, or one row that all curves share."""

    x: Any  # an array like the rest, or `Positions`
    y: A
    weights: A | None  # None: all equal
    at: Any  # like x, or None: at x
    bandwidth: A  # a column
    variance: A | None = None  # of the noise; None: in proportion to 1 / weights

    @property
    def queries(self) -> Any:
        return self.x if self.at is None else self.at


class Layout(NamedTuple):
    """How results must be arranged to match the arguments."""

    units: Units
    axis: int
    single_query: bool

    def restore(self, values: AnyArray, derivative: int = 0) -> AnyArray:
        if self.single_query:
            values = values[..., 0]
        elif self.axis != -1:
            values = namespace(values).moveaxis(values, -1, self.axis)
        return self.units.on_values(values, derivative)


def as_curves(
    x: Any,
    y: Any,
    weights: Any,
    at: Any,
    bandwidth: Any,
    axis: int,
    absolute_weights: bool = False,
    variance: Any = None,
) -> tuple[Curves[AnyArray], Layout]:
    """Check the shapes. Each field comes back as a vector, or with the batch axes of `y`."""
    _require_aligned(x, y, weights, at, bandwidth, variance, axis)
    variance = None if variance is None else as_real("variance", as_variance(variance, y))
    given, units = plain_numbers(x, y, weights, at, bandwidth, absolute_weights)
    x, y, bandwidth = as_real("x", given[0]), as_real("y", given[1]), as_real("bandwidth", given[4])
    weights = None if weights is None else as_real("weights", given[2])
    at = None if at is None else as_real("at", given[3])
    if y.ndim == 0 or y.shape[whole_number("axis", axis, -y.ndim, y.ndim - 1)] == 0:
        raise ValueError(f"y has shape {y.shape}; its axis {axis} must hold at least one point")
    if y.shape[axis] == 1 and y.size > 1:
        raise ValueError(
            f"y has shape {y.shape}, which along axis {axis} is {y.size} curves of one point each;"
            f" pass axis={np.argmax(y.shape)}, or flatten x and y"
        )
    layout, n = Layout(units, axis, at is not None and at.ndim == 0), y.shape[axis]
    if variance is not None and variance.ndim == 0:
        variance = namespace(variance).broadcast_to(variance, (n,))
    for name, array in (("x", x), ("weights", weights), ("variance", variance)):
        if array is not None and array.shape not in ((n,), y.shape):
            allowed = f"{(n,)}, or {y.shape} for one per curve" if y.ndim > 1 else str((n,))
            raise ValueError(
                f"{name} has shape {array.shape} but y has shape {y.shape}, with its points along"
                f" axis {axis}; {name} must have shape {allowed}"
            )
    at = at[None] if layout.single_query else at
    if axis != -1:
        x, y, weights, at, variance = (
            namespace(a).moveaxis(a, axis, -1) if a is not None and a.ndim == y.ndim else a
            for a in (x, y, weights, at, variance)
        )
    batch = y.shape[:-1]
    if at is not None and at.shape[:-1] not in ((), batch):
        raise ValueError(
            f"at has shape {at.shape}; it must be a vector, or have y's batch axes {batch}"
        )
    if bandwidth.shape not in ((), batch):
        raise ValueError(
            f"bandwidth has shape {bandwidth.shape}; it must be a number, or one per curve {batch}"
        )
    if (longest := max(n, 0 if at is None else at.shape[-1])) > MAX_POINTS:
        raise ValueError(
            f"a curve has {longest:,} points, past the limit of {MAX_POINTS:,}; smooth it in"
            " overlapping pieces"
        )
    valid = (bandwidth > 0) & (bandwidth < np.inf)
    require(valid, "bandwidth", bandwidth, "it must be positive and finite, in the units of x")
    x, at = units.coordinates(x, at)
    return Curves(x, y, weights, at, bandwidth[..., None], variance), layout


def _require_aligned(
    x: Any, y: Any, weights: Any, at: Any, bandwidth: Any, variance: Any, axis: int
) -> None:
    points, curves = (row_labels, last_labels) if axis in (0, -2) else (last_labels, row_labels)
    require_aligned(x=points(x), y=points(y), weights=points(weights), variance=points(variance))
    if hasattr(y, "columns"):
        arguments = {"y": y, "x": x, "weights": weights, "at": at, "variance": variance}
        tables = {name: curves(a) for name, a in arguments.items() if hasattr(a, "columns")}
        require_aligned(**tables, bandwidth=curves(bandwidth))


def as_rows(curves: Curves) -> Curves:
    return jax.tree.map(lambda array: array.reshape(-1, array.shape[-1]), curves)


def rules(curves: Curves) -> list[tuple[str, AnyArray, AnyArray, str]]:
    """For each: the argument's name, its values, which are valid, and the remedy."""
    x, y, w, at, _, variance = curves
    missing = "mark missing data with NaN"
    found = [("x", x, abs(x) != np.inf, missing)]
    if at is not None:
        found.append(("at", at, abs(at) != np.inf, "query points must be finite"))
    if variance is not None:
        unused = (y != y) | (x != x) | (False if w is None else ~(w > 0))
        allowed = ((variance >= 0) & (variance < np.inf)) | unused
        found.append(("variance", variance, allowed, "it must be finite and not negative"))
    if w is None:
        return [*found, ("y", y, abs(y) != np.inf, missing)]
    allowed = ((w >= 0) & (w < np.inf)) | ((w != w) & (y != y))
    return [
        *found,
        ("weights", w, allowed, "weights must be finite and not negative; 0 marks missing data"),
        ("y", y, (abs(y) != np.inf) | (w == 0), f"{missing} or a zero weight"),
    ]


def check_values(curves: Curves) -> None:
    for name, values, valid, rule in rules(curves):
        require(valid, name, values, rule)


def from_origin(x: np.ndarray, at: Any) -> tuple[np.ndarray, Any]:
    """Measured from one of the points, in float64, so that large integers keep their digits."""
    exact = np.int64 if all(a.dtype.kind in "iu" for a in (x, at) if a is not None) else np.float64
    first_curve = x[(0,) * (x.ndim - 1)]
    origin = first_curve[np.isfinite(first_curve).argmax()]
    origin = np.nan_to_num(origin, posinf=0, neginf=0).astype(exact)
    return jax.tree.map(lambda array: (array.astype(exact) - origin).astype(float), (x, at))
