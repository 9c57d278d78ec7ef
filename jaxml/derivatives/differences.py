"""Central differences, (f(x + h) - f(x - h)) / 2h, with a step that suits the function.

A small step is spoilt by rounding, which adds noise / h. A large one is spoilt by the function's
curves. No one step suits all units, so many are tried, and Lepski's rule chooses among them: take
the largest step whose slope agrees, to within the noise, with the slope at every smaller step. The
rule never sees the answer that is being checked, so it cannot find a step that flatters it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# Neighbouring steps differ by this factor. With a power of 2, they would all round alike.
_RATIO = 3.7
_STEP_COUNT = 64  # so the steps span 36 decades, which is enough for parameters in any units
_LARGEST_STEP = 1e5  # relative to the parameter, or to 1 if that is larger
_NOISE_MARGIN = 4  # a few samples of the noise may all be smaller than the next one
_FURTHEST_REACH = 0.01  # in the units of the largest step
# Powers of the machine epsilon, so that they suit float32 too.
_RESOLVED = 0.2  # slopes at successive steps that agree this well are not noise
_LINEAR = 0.45  # over a relative step this small, what is not linear is noise
_CLEAR = 0.25  # a relative change this large is small, yet far above the noise


class Slopes(NamedTuple):
    """What the differences show of a function's k outputs. Each field is (k,)."""

    estimate: np.ndarray
    error: np.ndarray  # how far off the estimate may be; infinite if the steps cannot tell
    reach: np.ndarray  # a step that changes the output by a little, but clearly


def central_differences(
    function: Callable[[np.ndarray], np.ndarray], x: float, eps: float, terms: np.ndarray
) -> Slopes:
    """Differentiate a function of one number at `x`.

    Args:
        function: It maps an array of points, (m,), to the k outputs at each, (m, k).
        x: The point.
        eps: The machine epsilon of the function's arithmetic.
        terms: The size of the terms that cancel in each output, (k,), if it is known, or zero.
    """
    unit = max(abs(x), 1)
    steps = unit * _LARGEST_STEP * _RATIO ** np.arange(1.0 - _STEP_COUNT, 1)  # the smallest first
    outputs = function(np.r_[x, x + steps, x - steps])
    here = outputs[0]
    steps = ((x + steps) - (x - steps)) / 2  # as they were rounded
    usable = steps > eps * abs(x)
    ahead, behind = outputs[1:].reshape(2, _STEP_COUNT, -1)[:, usable]
    steps = steps[usable, None]
    slopes = (ahead - behind) / (2 * steps)

    # Cancelling terms, as in exp(x) - 1, and inner solvers are noisier than their size shows.
    rounding = eps * (np.maximum(abs(ahead), abs(behind)) + terms)
    change = abs(np.diff(slopes, axis=0))
    small = _before_resolved(change + (rounding / steps)[:-1] < eps**_RESOLVED * abs(slopes[:-1]))
    small &= (steps[:-1] <= unit * eps**_LINEAR) & np.isfinite(change)
    noise = np.max(change * steps[:-1], axis=0, where=small, initial=0)
    estimate, error, step = _lepski(slopes, steps, np.maximum(noise, rounding))

    slight = eps**_CLEAR * (abs(here) + terms + noise / eps)
    moved = np.maximum(abs(ahead - here), abs(behind - here))
    reach = np.max(steps * np.logical_and.accumulate(moved <= slight), axis=0)
    reach = reach.clip(max(eps**_LINEAR * abs(x), steps[0, 0]), _FURTHEST_REACH * unit)

    # A bounded function has a slope of zero at every huge step, which proves nothing.
    error *= np.where(abs(estimate) > error, 1, np.maximum(step / reach, 1))
    # "Noise" as large as the output itself may be a kink, which the chosen step has jumped over.
    least_noise = np.max(rounding[:-1], axis=0, where=small, initial=0)
    ambiguous = (noise > eps**_CLEAR * abs(here)) & (noise > least_noise / eps**0.5)
    return Slopes(estimate, np.where(ambiguous, np.inf, error), reach)


def _before_resolved(steady: np.ndarray) -> np.ndarray:
    """Mark the steps up to the first two in a row whose slopes are `steady`, (steps, k)."""
    resolved = np.logical_or.accumulate(steady[:-1] & steady[1:])
    before = np.ones_like(steady)
    before[2:] = ~resolved[:-1]
    return before


def _lepski(
    slopes: np.ndarray, steps: np.ndarray, noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Choose a step for each output, and return its slope, its error and the step, each (k,).

    Args:
        slopes: (steps, k), with the smallest step first.
        steps: (steps, 1).
        noise: In the outputs at each step, (steps, k).
    """
    radius = _NOISE_MARGIN * noise / steps
    lowest = np.maximum.accumulate(slopes - radius)
    highest = np.minimum.accumulate(slopes + radius)
    agreeing = np.count_nonzero(lowest <= highest, axis=0)  # a NaN ends the run too
    # The last step that agrees may already be bent, by as much as the radius of the one before.
    chosen = np.maximum(agreeing - 2, 0)
    outputs = np.arange(slopes.shape[1])
    return slopes[chosen, outputs], 2 * radius[chosen, outputs], steps[chosen, 0]
