"""The search for the log bandwidth with the least held-out error: a ladder, then parabolas."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxml._core.arrays import AnyArray, divide, namespace
from jaxml.smoothing import driver
from jaxml.smoothing.detrending import Detrended
from jaxml.smoothing.inputs import Curves
from jaxml.smoothing.leave_out import HeldOutError

_COARSE_CURVES = 16
_LADDER_RATIO = 2.5  # between neighbouring bandwidths of the coarse search
_RANGE_PER_POINT = 25  # the search runs from 0.4 spacings to 10 spans
_FIRST_SPREAD = 0.05  # between the first three log bandwidths of the fine search
_LAST_STEP = 3e-4  # in log bandwidth: 0.03%, which changes no fit visibly
_MAX_STEPS = 30

# Of log bandwidths: a column, with one for each curve or for all.
Score = Callable[[AnyArray], AnyArray]


class _Points(NamedTuple):
    """Three log bandwidths and their scores, along the first axis, and the next to try."""

    t: AnyArray
    scores: AnyArray
    trial: AnyArray
    steps: AnyArray | int
    done: AnyArray


class Search:
    """A search on NumPy or traced curves. Its results are columns, for all curves or for each."""

    def __init__(
        self, curves: Curves, rest: Detrended, task: HeldOutError, per_curve: bool
    ) -> None:
        self.xp = xp = namespace(rest.y)
        self.curves = curves._replace(y=rest.y)
        self.task = task
        self.per_curve = per_curve
        # What each curve's score counts for in a pooled one.
        highest = rest.log_scale.max()
        self.importance = xp.exp(rest.log_scale - xp.where(highest > -np.inf, highest, 0))
        self.sizes = self.importance * rest.size
        eps = float(np.finfo(rest.y.dtype).eps)
        self.tolerance = max(_LAST_STEP, 30 * eps**0.5)  # a minimum is level to √eps
        points = (rest.y[0] if per_curve else rest.y).size
        self.rounding = 1e3 * eps**2 * points  # the score of a perfect fit

        spacing = rest.spacing
        span = rest.span
        enough = rest.steps > task.model.degree + 2 * task.neighbours
        if not per_curve:
            spacing = xp.where(enough, spacing, np.inf).min(keepdims=True)
            span = span.max(keepdims=True)
            enough = enough.any(keepdims=True)
        # The nearest points that are not held out must have some weight.
        kernel = task.model.kernel
        narrowest = max(1.1 / kernel.support, 0.4) * (1 + task.neighbours) * spacing
        self.low = xp.log(xp.where(enough, narrowest, 1))
        self.high = xp.log(xp.where(enough, 10 * span, 2))
        self.enough = enough

    def score(self, t: AnyArray, curves: Curves | None = None) -> AnyArray:
        """Return the held-out error at the log bandwidths `t`."""
        return self._score(self.task, curves or self.curves, self.importance, t)

    def _score(self, task: HeldOutError, curves: Curves, importance: Any, t: AnyArray) -> AnyArray:
        [errors] = driver.run(task, curves._replace(bandwidth=self.xp.exp(t)))
        errors = self.xp.where(errors == errors, errors, 0)
        return errors if self.per_curve else (importance * errors).sum(keepdims=True)

    def best(self) -> AnyArray:
        """Return the best log bandwidth, or NaN where there are too few points to choose."""
        xp = self.xp
        start = self._coarse()
        middle = xp.clip(start, self.low + _FIRST_SPREAD, self.high - _FIRST_SPREAD)
        first = middle + _FIRST_SPREAD * xp.asarray([-1, 1, 0], start.dtype)[:, None, None]
        hopeless = ~self.enough | xp.isnan(start)
        points = self._aimed(_Points(first, self._each(self.score, first), start, 0, hopeless))

        def unfinished(points: _Points) -> AnyArray:
            return ~xp.all(points.done) & (points.steps < _MAX_STEPS)

        def step(points: _Points) -> _Points:
            score = self.score(points.trial)
            best = xp.take_along_axis(points.t, points.scores.argmin(0)[None], 0)[0]
            # So near the best, a score above all three is a jump in it, which no parabola follows.
            is_near = abs(points.trial - best) < _FIRST_SPREAD / 2
            has_jumped = is_near & (score > points.scores.max(0)) & ~points.done
            worst = xp.arange(3)[:, None, None] == points.scores.argmax(0)
            return self._aimed(
                _Points(
                    t=xp.where(worst, points.trial, points.t),
                    scores=xp.where(worst, score, points.scores),
                    trial=xp.where(has_jumped, best, points.trial),
                    steps=points.steps + 1,
                    done=points.done | has_jumped,
                )
            )

        if xp is jnp:
            points = lax.while_loop(unfinished, step, points)
        while xp is np and unfinished(points):
            points = step(points)
        return xp.where(self.enough, points.trial, np.nan)

    def _aimed(self, points: _Points) -> _Points:
        """Aim at the vertex of the parabola through the points, within twice the best."""
        xp = self.xp
        t, scores, trial, steps, done = points
        best = xp.take_along_axis(t, scores.argmin(0)[None], 0)[0]
        downhill = best + xp.sign(best - t.mean(0))
        target = xp.clip(_vertex(t, scores, downhill), best - math.log(2), best + math.log(2))
        target = xp.where(steps < _MAX_STEPS, xp.clip(target, self.low, self.high), best)
        level = xp.ptp(scores, axis=0) <= self.rounding
        settled = (abs(target - trial) < self.tolerance) & (steps > 0)
        return points._replace(
            trial=xp.where(done | level, trial, target), done=done | level | settled
        )

    def _coarse(self) -> AnyArray:
        """Score a ladder of bandwidths on a few curves, and refine the best by a parabola."""
        xp = self.xp
        curves, importance = self._few_curves()
        n = curves.y.shape[1]
        count = math.ceil(math.log(_RANGE_PER_POINT * n, _LADDER_RATIO)) + 1
        task = replace(self.task, any_bandwidth=True)
        ladder = xp.linspace(self.low, self.high, count)
        scores = self._each(partial(self._score, task, curves, importance), ladder)
        ladder = xp.broadcast_to(ladder, scores.shape)
        lowest = scores <= scores.min(0) + self.rounding
        best = count - 1 - lowest[::-1].argmax(0)[None]  # of equals, the smoothest
        around = xp.clip(best, 1, count - 2) + xp.arange(-1, 2)[:, None, None]
        t, scores = (xp.take_along_axis(array, around, 0) for array in (ladder, scores))
        lowest_step = xp.take_along_axis(ladder, best, 0)[0]
        start = xp.where(best[0] == around[1], _vertex(t, scores, lowest_step), lowest_step)
        return start.astype(curves.y.dtype)

    def _few_curves(self) -> tuple[Curves, Any]:
        """Return some curves that stand for them all, and what the score of each counts for."""
        xp = self.xp
        curves = self.curves
        rows = len(curves.y)
        if self.per_curve or rows <= _COARSE_CURVES:
            return curves, self.importance
        # From all ranks of size, but most from the top, which counts for most.
        ranks = (np.linspace(0, 1, _COARSE_CURVES) ** 2 * (rows - 1)).astype(int)
        some = xp.argsort(-self.sizes[:, 0])[ranks]
        curves = jax.tree.map(lambda a: a if len(a) == 1 else xp.asarray(a)[some], curves)
        return curves, self.importance[some]

    def _each(self, score: Score, t: AnyArray) -> AnyArray:
        return np.array(list(map(score, t))) if self.xp is np else lax.map(score, t)


def _vertex(t: AnyArray, scores: AnyArray, otherwise: AnyArray) -> AnyArray:
    """Return where the parabola through three points is lowest, if it opens upwards."""
    slopes = [divide(scores[i] - scores[0], t[i] - t[0], t[i] != t[0]) for i in (1, 2)]
    bend = divide(slopes[1] - slopes[0], t[2] - t[1], t[2] != t[1])
    vertex = (t[0] + t[1] - divide(slopes[0], bend, bend > 0)) / 2
    return namespace(scores).where(bend > 0, vertex, otherwise)
