"""From the arguments of `local_regression` to a sample of finite numbers, or a clear error."""

import math
from functools import reduce
from operator import and_
from typing import Any, NamedTuple

import numpy as np

from jaxml._core.arrays import AnyArray, namespace, without_gradient
from jaxml._core.checks import Requirement, as_real, require
from jaxml._core.labels import in_order_of, last_labels, require_aligned, row_labels
from jaxml.features import column_names
from jaxml.models.encoding import two_classes
from jaxml.models.glm.families import Outcomes
from jaxml.models.glm.likelihood import Likelihood
from jaxml.models.tables import as_matrix
from jaxml.smoothing.direct import MAX_PAIRS
from jaxml.smoothing.inputs import is_valid_bandwidth, value_rules
from jaxml.smoothing.likelihood import LocalDesign, Sample

MAX_MONOMIALS = 300  # in the local polynomial: 23 predictors at degree 2


class Arguments(NamedTuple):
    """The arguments as arrays, with their shapes checked."""

    X: Any  # (n, d)
    y: Any  # (..., n)
    weights: Any  # (n,), shaped like y, or None
    at: Any  # (m, d), (d,) or None
    bandwidth: Any  # a number, or (d,)
    l2: Any


def read_arguments(
    design: LocalDesign, X: Any, y: Any, bandwidth: Any, at: Any, weights: Any, l2: Any
) -> Arguments:
    """Convert the arguments. Data frames are matched by their indexes and their columns' names."""
    require_aligned(X=row_labels(X), y=last_labels(y), weights=last_labels(weights))
    matrix = as_matrix(X)
    if matrix.ndim != 2 or 0 in matrix.shape:
        raise ValueError(f"X has shape {matrix.shape}; it must be (examples, predictors)")
    n, d = matrix.shape
    if hasattr(X, "columns"):
        at = in_order_of(column_names(X, d), at, "at")
        bandwidth = in_order_of(column_names(X, d), bandwidth, "bandwidth")
    if design.likelihood.distribution.outcomes is Outcomes.LABELS:
        y, _ = two_classes(y)
    given = Arguments(
        X=matrix,
        y=as_real("y", y),
        weights=None if weights is None else as_real("weights", weights),
        at=None if at is None else as_real("at", at),
        bandwidth=as_real("bandwidth", bandwidth),
        l2=as_real("l2", l2),
    )
    if given.at is not None and d == 1 and given.at.ndim < 2:
        given = given._replace(at=given.at[..., None])

    def require_shape(name: str, is_right: bool, wanted: str) -> None:
        if not is_right:
            shape = getattr(given, name).shape
            raise ValueError(f"{name} has shape {shape} and X has {(n, d)}; it must be {wanted}")

    require_shape("y", given.y.shape[-1:] == (n,), f"(..., {n}), with the examples last")
    require_shape("bandwidth", given.bandwidth.shape in ((), (d,)), "a number, or one per column")
    require_shape("l2", given.l2.shape == (), "one number")
    if given.weights is not None:
        require_shape("weights", given.weights.shape in ((n,), given.y.shape), f"({n},), or like y")
    if given.at is not None:
        require_shape("at", given.at.shape[-1:] == (d,), f"(queries, {d})")
    _require_within_limits(design, n, d, n if given.at is None else given.at.size // d)
    return given


def _require_within_limits(design: LocalDesign, n: int, d: int, m: int) -> None:
    if (size := math.comb(d + design.degree, d)) > MAX_MONOMIALS:
        raise ValueError(
            f"{d} predictors at degree {design.degree} make {size:,} coefficients, past the limit"
            f" of {MAX_MONOMIALS}; lower the degree, or pass fewer columns"
        )
    if design.extras and design.likelihood.distribution.dispersion is None:
        m = max(m, n)  # the noise comes from a fit at every example
    if n * m > MAX_PAIRS:
        raise ValueError(
            f"{m:,} queries of {n:,} examples are past the limit of {MAX_PAIRS:.0e} pairs; pass"
            " fewer queries as `at`, or use `smooth` for one predictor"
        )


def as_sample(
    likelihood: Likelihood, given: Arguments, dtype: np.dtype
) -> tuple[Sample, AnyArray, AnyArray | None, AnyArray]:
    """Check the values, and measure all positions from the middle of the data.

    Returns:
        The sample; the rows of X and of `at`, with NaN where they are missing; and which responses
        are valid, for a trace in which nothing can be raised.
    """
    xp = namespace(*given)
    n, d = given.X.shape
    y = given.y
    if likelihood.distribution.outcomes is Outcomes.LABELS:  # {-1, 1} as {0, 1}
        has_zeros = (y == 0).any(-1, keepdims=True)
        y = namespace(y).where((y == -1) & ~has_zeros, 0, y)
    is_valid = _check_values(likelihood, given._replace(y=y))

    rows, queries = _centred(given.X, None if given.at is None else given.at.reshape(-1, d))
    rows = xp.asarray(rows, dtype)
    y = xp.asarray(y, dtype).reshape(-1, n)
    w = (
        xp.ones((1, n), dtype)
        if given.weights is None
        else xp.asarray(given.weights).reshape(-1, n)
    )
    has_x = xp.isfinite(rows).all(1)
    present = has_x & xp.isfinite(y) & (w >= 0) & is_valid[:, None]
    if xp is np and len(w) == 1 and (present == present[0]).all():
        present = present[:1]  # so the responses go on sharing their weights
    w = xp.where(present, w, 0)
    if likelihood.distribution.dispersion is None:  # only then are the weights relative
        peak = without_gradient(w.max(1, keepdims=True))
        w = w / xp.where(peak > 0, peak, 1)
    sample = Sample(
        X=xp.where(has_x[:, None], rows, 0),
        y=xp.where(present, y, likelihood.distribution.interior),
        w=w.astype(dtype),
        bandwidth=xp.broadcast_to(given.bandwidth, (d,)).astype(dtype),
        l2=xp.asarray(given.l2, dtype),
    )
    return sample, rows, None if queries is None else xp.asarray(queries, dtype), is_valid


def _check_values(likelihood: Likelihood, given: Arguments) -> AnyArray:
    """Raise at a value that is not valid. If that is traced, say which responses are valid."""
    X, y, w, at, bandwidth, l2 = given
    distribution = likelihood.distribution
    is_unused = y != y if w is None else (y != y) | (w == 0)
    if distribution.outcomes is Outcomes.LABELS:
        supported = (y == 0) | (y == 1)
        remedy = "labels must be all 0 or 1, all -1 or 1, or booleans"
    else:
        supported = distribution.supports(y)
        low, high = distribution.support
        remedy = f"{distribution.name} outcomes must lie between {low} and {high}"
    of_each = [*value_rules(y, w, None), Requirement(supported | is_unused, "y", y, remedy)]
    of_all = [
        Requirement(abs(X) != np.inf, "X", X, "mark missing data with NaN"),
        Requirement(
            is_valid_bandwidth(bandwidth), "bandwidth", bandwidth, "it must be positive and finite"
        ),
        Requirement((l2 >= 0) & (l2 < np.inf), "l2", l2, "it must be finite and not negative"),
    ]
    if at is not None:
        of_all.append(Requirement(abs(at) != np.inf, "at", at, "query points must be finite"))
    for rule in of_all + of_each:
        require(*rule)
    valid = [rule.valid.all() for rule in of_all] + [rule.valid.all(-1) for rule in of_each]
    return reduce(and_, valid).reshape(-1)


def _centred(X: Any, at: Any) -> tuple[Any, Any]:
    """Subtract the mean of X, in the precision that it came in, to keep the digits of each."""
    xp = namespace(X)
    if X.dtype.kind in "iu":
        origin = X[0].astype(int)
        X = X.astype(int) - origin
        at = None if at is None else (at.astype(int) if at.dtype.kind in "iu" else at) - origin
    X = X.astype(float) if xp is np or X.dtype.kind != "f" else X
    known = xp.isfinite(X)
    middle = without_gradient(xp.where(known, X, 0).sum(0) / xp.maximum(known.sum(0), 1))
    return X - middle, None if at is None else at - middle
