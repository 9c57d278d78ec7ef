"""`smooth`: local polynomial regression with a fixed bandwidth."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from jaxml.arrays import Array, choose, divide, is_traced, namespace, whole_number
from jaxml.smoothing.batches import run
from jaxml.smoothing.engine import fit_curves, with_weights
from jaxml.smoothing.inputs import as_curves, scale_weights
from jaxml.smoothing.kernels import KERNELS, Kernel
from jaxml.smoothing.local_fit import Design, Fit
from jaxml.smoothing.robust import (
    VARIANCE_KEPT,
    WEIGHT_KEPT,
    allowing_for_shape,
    kinks,
    or_else,
    reweighted,
    safe_sqrt,
)
from jaxml.smoothing.windows import Curves, Plan, plan_for_grid


def smooth(
    x: Array,
    y: Array,
    bandwidth: Array,
    *,
    weights: Array = None,
    at: Array = None,
    degree: int = 1,
    kernel: str = "gaussian",
    derivative: int = 0,
    robust: int = 0,
    return_std: bool = False,
    absolute_weights: bool = False,
) -> Array:
    """Smooth curves by fitting a weighted polynomial around each query point.

    NaN in `x` or `y`, a masked entry and a zero weight all mean "no data here". A window with too
    few distinct points drops to the degree that it can support. A query with no data within four
    bandwidths (or a compact kernel's support) gives NaN.

    Args:
        x: Positions, `(n,)` or shaped like `y`, in any order, with ties if need be.
        y: Values, `(..., n)`.
        bandwidth: τ in exp(-d²/2τ²), or a compact kernel's half-width, in the units of `x`.
            A number, or one per curve.
        weights: `(n,)` or shaped like `y`.
        at: Query points, `(m,)` or `(..., m)`. By default, `x`.
        degree: Of the local polynomial, 0 to 3.
        kernel: "gaussian", "tricube" or "epanechnikov".
        derivative: Which derivative to return, up to `degree`.
        robust: How many passes of bisquare reweighting to make against outliers.
        return_std: Also return standard errors. They leave out smoothing bias.
        absolute_weights: The weights are inverse variances. Otherwise the noise level of each
            curve is estimated from its residuals.

    Returns:
        The values, `(..., m)`, or `(values, std)`.
    """
    design = design_for(kernel, degree)
    design = design._replace(derivative=whole_number("derivative", derivative, 0, degree))
    if absolute_weights and weights is None:
        raise ValueError("absolute_weights needs weights: pass the inverse variances of y")
    task = _Smooth(
        design, whole_number("robust", robust, 0), bool(return_std), bool(absolute_weights)
    )
    curves, units = as_curves(x, y, weights, at, bandwidth, absolute_weights)
    results = run(task, curves, partial(_plan, design.kernel, robust > 0), 2 if return_std else 1)
    if at is not None and np.ndim(at) == 0:
        results = tuple(result[..., 0] for result in results)
    results = tuple(units.on_values(result, derivative) for result in results)
    return results if return_std else results[0]


def design_for(kernel: str, degree: int) -> Design:
    return Design(choose("kernel", kernel, KERNELS), whole_number("degree", degree, 0, 3))


def _plan(kernel: Kernel, reweights: bool, curves: Curves, dtype: np.dtype) -> Plan:
    x, h = curves.x, curves.bandwidth
    if is_traced(x, h) or not all(getattr(a, "is_fully_addressable", True) for a in (x, h)):
        return Plan(reweights=reweights)
    first = np.asarray(x[(0,) * (x.ndim - 1)], float)
    half_width = kernel.support * float(h[0] if h.ndim == 1 else np.median(h))
    queries = curves.queries.shape[-1]
    with np.errstate(all="ignore"):
        plan = plan_for_grid(first, half_width, queries, dtype.itemsize, shared=x.ndim == 1)
    return plan._replace(radius=plan.radius if h.ndim == 1 else 0, reweights=reweights)


@dataclass(frozen=True)
class _Smooth:
    design: Design
    robust: int
    return_std: bool
    absolute_weights: bool

    def __call__(self, curves: Curves, plan: Plan) -> tuple[Array, ...]:
        curves, weight_scale = scale_weights(curves)
        design = self.design._replace(extras=("variance",) if self.return_std else ())
        estimate_noise = self.return_std and not self.absolute_weights
        if self.robust or estimate_noise:
            extras = ("variance", "leverage") if estimate_noise else design.extras
            pilot_design = design._replace(derivative=0, extras=extras)
            pilot, weights = reweighted(
                curves, pilot_design, plan, self.robust, or_else, allowing_for_shape
            )
        if (self.robust or estimate_noise) and curves.at is None and not design.derivative:
            fit = pilot
        else:
            fit = fit_curves(curves, design, plan)
            if self.robust:
                fit = or_else(fit_curves(curves._replace(weights=weights), design, plan), fit)
        if not self.return_std:
            return (fit.value,)

        if estimate_noise:
            noise = _noise_variance(curves.y, weights, pilot)
            if self.robust:
                # Outliers on a noise-free line may as well be rare counts, and so the noise itself.
                of_all = _noise_variance(curves.y, with_weights(curves).weights, pilot)
                noise = namespace(noise).where(
                    kinks(curves).are_rare, of_all, noise / VARIANCE_KEPT
                )
        else:
            noise = 1 / weight_scale
        if self.robust:  # ρ lowers the weights of good points, but not their precision
            noise = noise * WEIGHT_KEPT
        xp, std = namespace(fit.value), safe_sqrt(fit.variance)
        if np.ndim(noise) or noise != 1:
            std = (std * safe_sqrt(noise)).astype(fit.value.dtype, copy=False)
        missing = xp.isnan(fit.value)
        return fit.value, xp.where(missing, np.nan, std) if xp is not np or missing.any() else std


def _noise_variance(y: Array, w: Array, fit: Fit) -> Array:
    """Of a point of unit weight: E[w r²] = σ² (1 - 2 leverage + w variance) at each point."""
    xp, present = namespace(y), w > 0
    squares = (w * xp.where(present, y - fit.value, 0) ** 2).sum(-1, keepdims=True)
    freedom = xp.where(present, 1 - w * (2 * fit.leverage - fit.variance), 0).sum(-1, keepdims=True)
    return divide(squares, freedom, freedom > 0.01, np.nan)  # an interpolant shows no noise
