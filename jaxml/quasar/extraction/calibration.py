"""Measure on a run what its forests have in common, as picca does.

A forest's expected flux is its first guess, times

    exp(shape(λ_rest) + stack(λ) + γ own_shape) × (a + b log λ),

and the variance of its δ is η(λ) × the stated noise + β(λ) × the model's forest variance.

The forest itself sets a and b alone. Everything else is fitted to all the forests together, by
turns: the curves until the mean δ is zero at each wavelength, γ by least squares, and η and β by
Fisher scoring on δ².
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxml._core.arrays import divide
from jaxml._core.threads import in_threads
from jaxml.quasar.binning import within
from jaxml.quasar.extraction.forests import BLUEST, Continuum, Forests, Recipe

_SHAPE_STEP = 2.0  # Å between the nodes of the shape
# The stack's nodes are this far apart in log₁₀ λ, over the number of forests, so that its noise is
# the same in any run. The limits are about 3 Å, for the lines of calibration stars, and 40 Å.
_STACK_STEP = 0.5
_STACK_STEP_LIMITS = 3e-4, 4e-3
_VARIANCE_STEP = 1e-2  # in log₁₀ λ: about 100 Å
_ROUNDS = 15  # the stack has the first and the last
_LINE_FITS = 2  # the weights depend on the line, so it is fitted again
_LARGEST_CHANGE = 0.5  # of a curve in one round

# A mean over n forests holds 1/n of each one's own waves, which would be lost with it. So a curve
# is shrunk until a forest's share of it is this at most. Both together then take under 2%.
_LARGEST_OWN_SHARE = 0.007
_PRIOR_GAMMA = 0.5  # the red side's shape helps on mocks, and about breaks even on real quasars
_PRIOR_FORESTS = 10  # that this value counts as
_VARIANCE_SCATTER = 0.15  # how far η and β may be expected to stray from their means over the run
_PIXEL_CORRELATION = 2  # neighbouring δ² are alike, so this many pixels count as one
_LARGEST_CHI2 = 25  # of one pixel, so that a cosmic ray cannot set the variances


class Curve(NamedTuple):
    """A function that is linear between evenly spaced nodes, and level past them."""

    nodes: np.ndarray
    values: np.ndarray

    @staticmethod
    def level(low: float, high: float, step: float, value: float) -> "Curve":
        """Return a constant, on nodes that reach from `low` to past `high`."""
        nodes = np.arange(low, high + 2 * step, step)
        return Curve(nodes, np.full(len(nodes), value))

    def __call__(self, at: np.ndarray) -> np.ndarray:
        return np.interp(at, self.nodes, self.values)

    def nearest(self, at: np.ndarray) -> np.ndarray:
        """Return the number of the nearest node."""
        place = (at - self.nodes[0]) / (self.nodes[1] - self.nodes[0])
        return np.rint(place).astype(int).clip(0, len(self.nodes) - 1)


class Calibrated(NamedTuple):
    """Forests under a calibration, (count, width). All but the first are zero at unused pixels."""

    correction: np.ndarray  # expected flux / first guess
    delta: np.ndarray
    weights: np.ndarray
    noise: np.ndarray  # the variance of δ that the errors state
    is_positive: np.ndarray  # (count,): the line stays above zero; if not, no pixel has weight


@dataclass(frozen=True, eq=False)
class Calibration:
    """What the forests of a run have in common. Each curve has `.nodes` and `.values`.

    Attributes:
        shape: The log of the run's mean continuum over the model's, against rest Å.
        stack: The log of the mean flux over the expected one, against log₁₀ of the observed Å.
        noise_scale: η, the factor on the stated variances, against the same.
        forest_scale: β, the factor on the model's variance of the forest, against the same.
        red_side_share: γ, the share of the red side's shape that lowers the error most.
        forests: How many forests it was measured on.
        stack_weights: Their total weight near each node of the stack.
        forest_variance: Their mean variance of δ without noise, at the nodes of η and β.
        pixels: How many pixels they have near those nodes.
    """

    shape: Curve
    stack: Curve
    noise_scale: Curve
    forest_scale: Curve
    red_side_share: float
    fits_lines: bool
    forests: int
    stack_weights: np.ndarray
    forest_variance: np.ndarray
    pixels: np.ndarray

    def residuals(self, forests: Forests) -> Calibrated:
        """Fit each forest's line, and return its δ and their weights."""
        x = forests.log_wavelength
        own = self.red_side_share * forests.own_shape
        common = np.exp(self.shape(forests.rest) + self.stack(x) + own)
        ratio = forests.ratio / common
        stated_noise = forests.noise / common**2
        noise = self.noise_scale(x) * stated_noise
        forest_variance = self.forest_scale(x) * forests.forest_variance
        line = np.ones_like(ratio)
        for _ in range(_LINE_FITS if self.fits_lines else 0):
            line = _fitted_line(x, ratio, forests.used / (noise + forest_variance * line**2))
        is_positive = np.all((line > 0) | ~forests.used, 1)
        used = forests.used & is_positive[:, None]
        line = np.where(used, line, 1)
        return Calibrated(
            correction=common * line,
            delta=used * (ratio / line - 1),
            weights=used / (noise / line**2 + forest_variance),
            noise=used * stated_noise / line**2,
            is_positive=is_positive,
        )


def _fitted_line(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted least-squares line through each row, at its own x."""

    def slope(on: np.ndarray) -> np.ndarray:
        weighted = weights * on
        spread = np.vecdot(weighted, on)
        return divide(np.vecdot(weighted, y), spread, spread > 0)[:, None]

    total = weights.sum(1)
    lever = x - divide(np.vecdot(weights, x), total, total > 0)[:, None]
    return slope(np.ones_like(x)) + slope(lever) * lever


class _NodeSums(NamedTuple):
    """Sums over the pixels near each node of a curve."""

    weight: np.ndarray  # Σ w
    delta: np.ndarray  # Σ w δ
    squared_shares: np.ndarray  # Σ over the forests of (its own Σ w)²


class _RoundSums(NamedTuple):
    """All that one round needs of the forests. These add up over batches."""

    forests: Any
    shape: _NodeSums
    stack: _NodeSums
    own_slope: Any  # Σ w δ u, where u is the own shape less its line
    own_curvature: Any  # Σ w u²
    # With v = (the stated noise, the model's forest variance), at each node of η and β:
    information: np.ndarray  # ½ Σ w² v vᵀ, (nodes, 2, 2)
    score: np.ndarray  # ½ Σ w² v δ², (nodes, 2)
    forest_variance: np.ndarray  # the sum of the model's
    pixels: np.ndarray


def _node_sums(curve: Curve, at: np.ndarray, found: Calibrated) -> _NodeSums:
    size = len(curve.nodes)
    node = curve.nearest(at)
    node_of_forest = node + size * np.arange(len(at))[:, None]
    each = np.bincount(node_of_forest.ravel(), found.weights.ravel(), size * len(at))
    each = each.reshape(len(at), size)
    delta = np.bincount(node.ravel(), (found.weights * found.delta).ravel(), size)
    return _NodeSums(each.sum(0), delta, np.sum(each**2, 0))


def _sums(calibration: Calibration, forests: Forests) -> _RoundSums:
    found = calibration.residuals(forests)
    x = forests.log_wavelength
    w = found.weights
    own = forests.own_shape - _fitted_line(x, forests.own_shape, w)
    node = calibration.noise_scale.nearest(x).ravel()

    def by_node(values: np.ndarray) -> np.ndarray:
        return np.bincount(node, values.ravel(), len(calibration.noise_scale.nodes))

    shares = w * found.noise, w * forests.forest_variance
    chi2 = np.minimum(w * found.delta**2, _LARGEST_CHI2)
    return _RoundSums(
        forests=w.any(1).sum(),
        shape=_node_sums(calibration.shape, forests.rest, found),
        stack=_node_sums(calibration.stack, x, found),
        own_slope=np.sum(w * own * found.delta),
        own_curvature=np.sum(w * own**2),
        information=np.transpose([[by_node(a * b) for a in shares] for b in shares]) / 2,
        score=np.transpose([by_node(share * chi2) for share in shares]) / 2,
        forest_variance=by_node((w > 0) * forests.forest_variance),
        pixels=by_node(w > 0),
    )


def _improved(curve: Curve, sums: _NodeSums, has_prior: Any = True) -> Curve:
    """Add the mean δ at each node to a curve, and shrink it where few forests contribute.

    `has_prior` marks the nodes at which zero is a fair guess, and so worth shrinking towards.
    """
    seen = sums.weight > 0
    if not seen.any():
        return curve
    mean = divide(sums.delta, sums.weight, seen).clip(-_LARGEST_CHANGE, _LARGEST_CHANGE)
    forests = divide(sums.weight**2, sums.squared_shares, seen, 1)  # their effective number
    typical = 1 / np.average(1 / forests, weights=sums.weight)
    overall = np.where(has_prior, min(_LARGEST_OWN_SHARE * (typical - 1), 1), 1)
    local = 1 - forests**-2  # so that no lone forest is printed on others
    return curve._replace(values=overall * local * (curve.values + mean))


def _red_side_share(old: float, sums: _RoundSums) -> float:
    best = old + divide(sums.own_slope, sums.own_curvature, sums.own_curvature > 0)
    weights = [max(sums.forests - 1, 0), _PRIOR_FORESTS]
    return float(np.average([np.clip(best, 0, 1), _PRIOR_GAMMA], weights=weights))


def _variance_scales(sums: _RoundSums, old: np.ndarray) -> np.ndarray:
    """Return η and β at each node, (nodes, 2): the run's own, and then each node's about those."""
    information = sums.information / _PIXEL_CORRELATION
    score = sums.score / _PIXEL_CORRELATION
    usual = np.average(old, 0, sums.pixels + 1)
    # A weak prior keeps the last values where the two variances cannot be told apart.
    overall = np.linalg.solve(information.sum(0) + np.diag(usual**-2), score.sum(0) + 1 / usual)
    overall = np.maximum(overall, usual / 10)
    precision = (_VARIANCE_SCATTER * overall) ** -2
    pull = score + precision * overall
    each = np.linalg.solve(information + np.diag(precision), pull[..., None])[..., 0]
    trust = max(sums.forests - 1, 0) / (sums.forests + 1)  # one forest leaves them at 1
    return np.maximum(each, overall / 10) ** trust


def calibrate(recipe: Recipe, batches: Sequence[Forests]) -> Calibration:
    """Fit the calibration to some forests. It is neutral for all but `Continuum.LINE`."""
    low = np.log10(BLUEST)
    high = max((forests.log_wavelength.max() for forests in batches), default=low)
    ones = Curve.level(low, high, _VARIANCE_STEP, 1.0)
    count = sum(int(forests.used.any(1).sum()) for forests in batches)
    stack = Curve.level(low, high, np.clip(_STACK_STEP / max(count, 1), *_STACK_STEP_LIMITS), 0.0)
    result = Calibration(
        shape=Curve.level(*recipe.window, _SHAPE_STEP, 0.0),
        stack=stack,
        noise_scale=ones,
        forest_scale=ones,
        red_side_share=_PRIOR_GAMMA,
        fits_lines=recipe.continuum is Continuum.LINE,
        forests=0,
        stack_weights=np.zeros_like(stack.nodes),
        forest_variance=np.zeros_like(ones.nodes),
        pixels=np.zeros_like(ones.nodes),
    )
    if not batches:
        return result
    is_modelled = within(result.shape.nodes, tuple(recipe.factors.wavelength[[0, -1]]))

    def total(calibration: Calibration) -> _RoundSums:
        parts = in_threads(lambda forests: _sums(calibration, forests), batches, brief=True)
        return jax.tree.map(lambda *each: sum(each), *parts)

    sums = total(result)
    for number in range(_ROUNDS if result.fits_lines else 0):
        # At one redshift the two curves are the same thing, so they must take turns.
        if number % 2 == 0:
            result = replace(result, stack=_improved(result.stack, sums.stack))
        else:
            result = replace(result, shape=_improved(result.shape, sums.shape, is_modelled))
        if number % 2 == 0 and 0 < number < _ROUNDS - 1:  # once the mean shape is out of δ
            result = replace(result, red_side_share=_red_side_share(result.red_side_share, sums))
        old = np.c_[result.noise_scale.values, result.forest_scale.values]
        eta, beta = _variance_scales(sums, old).T
        result = replace(
            result, noise_scale=ones._replace(values=eta), forest_scale=ones._replace(values=beta)
        )
        if number < _ROUNDS - 1:
            sums = total(result)
    mean_variance = divide(sums.forest_variance, sums.pixels, sums.pixels > 0)
    return replace(
        result,
        forests=int(sums.forests),
        stack_weights=sums.stack.weight,
        forest_variance=result.forest_scale.values * mean_variance,
        pixels=sums.pixels,
    )
