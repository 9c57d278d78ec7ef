"""From users' arguments to curves, and the rules that their values must keep."""

import math
from collections.abc import Iterator
from functools import reduce
from operator import and_
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import numpy as np

from jaxml._core.arrays import A, AnyArray, namespace
from jaxml._core.checks import Requirement, as_real, require, whole_number
from jaxml._core.labels import last_labels, require_aligned, row_labels
from jaxml._core.units import as_variance
from jaxml.smoothing.quantities import Units, plain_numbers

MAX_POINTS = 20_000_000  # in one curve, which is worked on whole
_MARK_MISSING = "mark missing data with NaN"
T = TypeVar("T")


class Curves(NamedTuple, Generic[A]):
    """A batch of curves. `y` is (..., n); each other field has its batch axes, or is shared."""

    x: Any  # an array like the rest, or `Positions`
    y: A
    weights: A | None  # None: all equal
    at: Any  # like x, or None: at x
    bandwidth: A  # a column
    variance: A | None = None  # of the noise; None: in proportion to 1 / weights

    @property
    def queries(self) -> Any:
        """The points at which to fit."""
        return self.x if self.at is None else self.at

    @property
    def count(self) -> int:  # type: ignore[override]
        """The number of curves."""
        return math.prod(self.y.shape[:-1])

    @property
    def shares_weights(self) -> bool:
        """Whether all the curves have the same weights."""
        return self.weights is None or self.weights.size == self.weights.shape[-1]

    @property
    def longest(self) -> int:
        """The number of points in a curve, or of queries if that is more."""
        return max(self.y.shape[-1], self.queries.shape[-1])


class Layout(NamedTuple):
    """How results must be arranged to match the arguments."""

    units: Units
    axis: int
    single_query: bool

    def restore(self, values: AnyArray, derivative: int = 0) -> AnyArray:
        """Give a result the caller's axis and units."""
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
    x = as_real("x", given.x)
    y = as_real("y", given.y)
    bandwidth = as_real("bandwidth", given.bandwidth)
    weights = None if weights is None else as_real("weights", given.weights)
    at = None if at is None else as_real("at", given.at)
    if y.ndim == 0 or y.shape[whole_number("axis", axis, -y.ndim, y.ndim - 1)] == 0:
        raise ValueError(f"y has shape {y.shape}; its axis {axis} must hold at least one point")
    if y.shape[axis] == 1 and y.size > 1:
        raise ValueError(
            f"y has shape {y.shape}, which along axis {axis} is {y.size} curves of one point each;"
            f" pass axis={np.argmax(y.shape)}, or flatten x and y"
        )
    layout = Layout(units, axis, at is not None and at.ndim == 0)
    n = y.shape[axis]
    if variance is not None and variance.ndim == 0:
        variance = namespace(variance).broadcast_to(variance, (n,))
    for name, array in (("x", x), ("weights", weights), ("variance", variance)):
        if array is not None and array.shape not in ((n,), y.shape):
            if name == "x" and array.ndim == 2 and array.shape[0] == n and array.shape[1] > 1:
                raise ValueError(
                    f"x has shape {array.shape}, but `smooth` takes one predictor; for several, use"
                    " jaxml.local_regression(X, y, bandwidth)"
                )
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
    valid = is_valid_bandwidth(bandwidth)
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


def as_rows(arrays: T) -> T:
    """Flatten the batch axes of each array, and make each vector one row."""
    return jax.tree.map(lambda array: array.reshape(-1, array.shape[-1]), arrays)


def is_valid_bandwidth(bandwidth: AnyArray) -> AnyArray:
    """Say which bandwidths are positive and finite."""
    return (bandwidth > 0) & (bandwidth < np.inf)


def _position_rules(x: Any, at: Any) -> Iterator[Requirement]:
    if x is not None:
        yield Requirement(~namespace(x).isinf(x), "x", x, _MARK_MISSING)
    if at is not None:
        yield Requirement(abs(at) != np.inf, "at", at, "query points must be finite")


def value_rules(y: Any, w: Any, variance: Any) -> Iterator[Requirement]:
    """Yield the rules for values, their weights and their variance. The last two may be None."""
    if w is None:
        yield Requirement(abs(y) != np.inf, "y", y, _MARK_MISSING)
    else:
        allowed = ((w >= 0) & (w < np.inf)) | ((w != w) & (y != y))
        remedy = "weights must be finite and not negative; 0 marks missing data"
        yield Requirement(allowed, "weights", w, remedy)
        yield Requirement(
            (abs(y) != np.inf) | (w == 0), "y", y, f"{_MARK_MISSING} or a zero weight"
        )
    if variance is not None:
        unused = y != y if w is None else (y != y) | (w == 0)
        allowed = ((variance >= 0) & (variance < np.inf)) | unused
        yield Requirement(allowed, "variance", variance, "it must be finite and not negative")


def check_positions(x: Any, at: Any) -> None:
    """Raise at the first position that is not valid. Either argument may be None."""
    for rule in _position_rules(x, at):
        require(*rule)


def check_values(curves: Curves) -> None:
    """Raise at the first entry of the curves that is not valid."""
    check_positions(curves.x, curves.at)
    for rule in value_rules(curves.y, curves.weights, curves.variance):
        require(*rule)


def has_valid_values(curves: Curves[np.ndarray]) -> bool:
    """Say whether NumPy's values and weights are valid, in few passes if they plainly are."""
    y = curves.y
    w = curves.weights
    has_plain_weights = w is None or (w.min() >= 0 and w.max() < np.inf)
    if has_plain_weights and curves.variance is None and not np.isinf(y).any():
        return True
    return all(rule.valid.all() for rule in value_rules(y, w, curves.variance))


def valid_curves(curves: Curves) -> AnyArray:
    """Say which rows are valid, as a column, for a trace in which nothing can be raised."""
    rules = [
        *_position_rules(curves.x, curves.at),
        *value_rules(curves.y, curves.weights, curves.variance),
    ]
    each_point = [rule.valid for rule in rules] + [is_valid_bandwidth(curves.bandwidth)]
    return reduce(and_, (valid.all(-1, keepdims=True) for valid in each_point))


def from_origin(x: np.ndarray, at: Any) -> tuple[np.ndarray, Any]:
    """Measured from one of the points, in float64, so that large integers keep their digits."""
    exact = np.int64 if all(a.dtype.kind in "iu" for a in (x, at) if a is not None) else np.float64
    first_curve = x[(0,) * (x.ndim - 1)]
    origin = first_curve[np.isfinite(first_curve).argmax()]
    origin = np.nan_to_num(origin, posinf=0, neginf=0).astype(exact)
    return jax.tree.map(lambda array: (array.astype(exact) - origin).astype(float), (x, at))
