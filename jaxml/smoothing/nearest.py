"""`lowess`: Cleveland's local line, with the bandwidth set by the nearest neighbours."""

import numbers
from dataclasses import dataclass

import numpy as np

from jaxml.arrays import Array, is_traced, namespace, whole_number
from jaxml.smoothing.batches import run
from jaxml.smoothing.engine import fit_curves, with_weights
from jaxml.smoothing.inputs import as_curves, scale_weights
from jaxml.smoothing.kernels import KERNELS
from jaxml.smoothing.local_fit import Design, Fit
from jaxml.smoothing.robust import clevelands_rule, or_else, reweighted
from jaxml.smoothing.windows import (
    Curves,
    Plan,
    difference,
    plan_for_width,
    reordered,
    require_affordable,
    sorting,
)

_LINE = Design(KERNELS["tricube"], degree=1)


def lowess(
    x: Array,
    y: Array,
    fraction: float = 2 / 3,
    *,
    robust: int = 3,
    weights: Array = None,
    at: Array = None,
) -> Array:
    """Cleveland's LOWESS: at each query, a tricube-weighted line through its nearest points.

    Shapes and missing data are as in `smooth`, and the values come in the order of the input.

    Args:
        x: Positions, `(n,)` or shaped like `y`.
        y: Values, `(..., n)`.
        fraction: The share of a curve's present points in each window, above 0 and up to 1.
        robust: How many passes of bisquare reweighting to make.
        weights: Relative weights, `(n,)` or shaped like `y`.
        at: Query points, `(m,)` or `(..., m)`. By default, `x`.
    """
    if not isinstance(fraction, numbers.Real) or not 0 < float(fraction) <= 1:
        raise ValueError(f"fraction must be a number above 0 and at most 1; got {fraction!r}")
    curves, units = as_curves(x, y, weights, at, bandwidth=1.0)  # each query gets its own below
    width = float(fraction) * curves.y.shape[-1]
    require_affordable(width * curves.y.shape[-1] if robust else width * curves.queries.shape[-1])
    task = _Lowess(float(fraction), whole_number("robust", robust, 0))
    [values] = run(task, curves, lambda *_: plan_for_width(width)._replace(reweights=robust > 0))
    return units.on_values(values[..., 0] if at is not None and np.ndim(at) == 0 else values)


@dataclass(frozen=True)
class _Lowess:
    fraction: float
    robust: int

    def __call__(self, curves: Curves, plan: Plan) -> tuple[Array, ...]:
        curves = with_weights(scale_weights(curves)[0])
        xp, present = namespace(curves.y), curves.weights > 0

        def mend(fit: Fit, previous: Fit, weights: Array) -> Fit:
            """A rejected point with no line to replace it keeps its value, as Cleveland's does."""
            alone = present & (weights == 0) & (fit.rank < 2)
            return or_else(fit._replace(value=xp.where(alone, curves.y, fit.value)), previous)

        if self.robust or curves.at is None:
            on_data = self._with_bandwidths(curves._replace(at=None))
            design = _LINE._replace(extras=("rank",))
            fit, weights = reweighted(on_data, design, plan, self.robust, mend, clevelands_rule)
        if curves.at is not None:
            curves = self._with_bandwidths(curves)
            fit = fit_curves(curves, _LINE, plan)
            if self.robust:
                fit = or_else(fit_curves(curves._replace(weights=weights), _LINE, plan), fit)
        return (fit.value,)

    def _with_bandwidths(self, curves: Curves) -> Curves:
        xp, x, present = namespace(curves.y), curves.x, curves.weights > 0
        complete = not is_traced(present) and present.all()
        if not complete:
            x = xp.where(present, x, np.nan)
            x = reordered(x, sorting(x))
        count = (~xp.isnan(x)).sum(-1, keepdims=True)
        sizes = np.arange(x.shape[1] + 1)
        neighbours = np.minimum(
            np.maximum(self.fraction * sizes + 1e-10, 2).astype(np.int32), sizes
        )
        radius = _distance_to(xp.asarray(neighbours)[count], x, count, curves)
        if not complete or curves.at is not None:
            # The farthest neighbour has no weight. If all are that far, reach a little past them.
            radius = xp.where(_distance_to(1, x, count, curves) < radius, radius, 1.001 * radius)
        only_ties = np.finfo(radius.dtype).tiny ** 0.5
        return curves._replace(bandwidth=xp.where(radius > 0, radius, only_ties))


def _distance_to(k: Array, x: Array, count: Array, curves: Curves) -> Array:
    """From each query to its k-th nearest among the first `count` points of sorted `x`."""
    xp, q = namespace(curves.y), curves.queries

    def offset(index: Array) -> Array:
        return difference(xp.take_along_axis(x, xp.maximum(index, 0), -1), q, curves.y.dtype)

    # Bisect for the first neighbour: the run moves right while that brings a nearer point in.
    first = xp.zeros((max(len(x), len(q)), q.shape[1]), np.int32)
    for bit in reversed(range(x.shape[1].bit_length())):
        further = xp.minimum(first + 2**bit, count - k)
        first = xp.where(offset(further - 1 + k) < -offset(further - 1), further, first)
    return xp.maximum(-offset(first), offset(first + k - 1))
