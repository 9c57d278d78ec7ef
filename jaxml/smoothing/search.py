"""The search for the log bandwidth with the least held-out error: a ladder, then parabolas."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxml.arrays import AnyArray, divide, namespace
from jaxml.smoothing import driver
from jaxml.smoothing.inputs import Curves
from jaxml.smoothing.leave_out import HeldOutErrors
from jaxml.smoothing.local_fit import LocalModel

_COARSE_CURVES = 16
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
    """On NumPy or traced curves. Its results are columns, with one row or one for each curve."""

    def __init__(self, curves: Curves, model: LocalModel, leave_out: int, per_curve: bool) -> None:
        self.curves, self.per_curve, self.task = curves, per_curve, HeldOutErrors(model, leave_out)
        self.xp = xp = namespace(curves.y)
        assert curves.weights is not None
        eps = float(np.finfo(curves.y.dtype).eps)
        self.tolerance = max(_LAST_STEP, 30 * eps**0.5)  # a minimum is level to √eps
        points = (curves.y[0] if per_curve else curves.y).size
        self.rounding = 1e3 * eps**2 * points  # the score of a perfect fit

        gaps = xp.diff(xp.sort(xp.where(curves.weights > 0, curves.x, np.nan)), prepend=np.nan)
        gaps = xp.where(gaps > 0, gaps, 0)
        count, span = (gaps > 0).sum(-1, keepdims=True), gaps.sum(-1, keepdims=True)
        spacing = xp.take_along_axis(xp.sort(gaps), gaps.shape[1] - 1 - count // 2, -1)
        enough = count > model.degree + 2 * leave_out
        if not per_curve:
            spacing = xp.where(enough, spacing, np.inf).min(keepdims=True)
            span, enough = span.max(keepdims=True), enough.any(keepdims=True)
        # The nearest points that are not held out must have some weight.
        narrowest = (1.1 if model.kernel.is_compact else 0.4) * (1 + leave_out) * spacing
        self.low = xp.log(xp.where(enough, narrowest, 1))
        self.high = xp.log(xp.where(enough, 10 * span, 2))
        self.enough = enough

    def score(
        self, t: AnyArray, curves: Curves | None = None, any_bandwidth: bool = False
    ) -> AnyArray:
        task = replace(self.task, any_bandwidth=any_bandwidth)
        [errors] = driver.run(task, (curves or self.curves)._replace(bandwidth=self.xp.exp(t)))
        return errors.sum(-1 if self.per_curve else None, keepdims=True, where=errors == errors)

    def best(self) -> AnyArray:
        xp, start = self.xp, self._coarse()
        middle = xp.clip(start, self.low + _FIRST_SPREAD, self.high - _FIRST_SPREAD)
        first = middle + _FIRST_SPREAD * xp.asarray([-1, 1, 0], start.dtype)[:, None, None]
        hopeless = ~self.enough | xp.isnan(start)
        points = self._aimed(_Points(first, self._each(self.score, first), start, 0, hopeless))

        def unfinished(points: _Points) -> AnyArray:
            return ~xp.all(points.done) & (points.steps < _MAX_STEPS)

        def step(points: _Points) -> _Points:
            worst = xp.arange(3)[:, None, None] == points.scores.argmax(0)
            t = xp.where(worst, points.trial, points.t)
            scores = xp.where(worst, self.score(points.trial), points.scores)
            return self._aimed(points._replace(t=t, scores=scores, steps=points.steps + 1))

        if xp is jnp:
            points = lax.while_loop(unfinished, step, points)
        while xp is np and unfinished(points):
            points = step(points)
        return xp.where(self.enough, points.trial, np.nan)

    def _aimed(self, points: _Points) -> _Points:
        """At the vertex of the parabola through the points, within a factor of 2 of the best."""
        xp, (t, scores, trial, steps, done) = self.xp, points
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
        """The best of a ladder of bandwidths, scored on a few curves, refined by a parabola."""
        xp, curves, (rows, n) = self.xp, self.curves, self.curves.y.shape
        weights = xp.asarray(curves.weights)
        if not self.per_curve and rows > _COARSE_CURVES:
            if len(curves.x) == len(weights) == 1:
                # The score is quadratic in y, so random signed sums of curves keep it on average.
                signs = np.random.default_rng(0).choice(np.array([-1, 1], np.int8), (rows, 1))
                sums = [
                    (curves.y[i::_COARSE_CURVES] * signs[i::_COARSE_CURVES]).sum(0)
                    for i in range(_COARSE_CURVES)
                ]
                curves = curves._replace(y=xp.stack(sums))
            else:  # from all ranks of size, but most from the top, which counts for most
                ranks = (np.linspace(0, 1, _COARSE_CURVES) ** 2 * (rows - 1)).astype(int)
                some = xp.argsort(-xp.vecdot(weights * curves.y, curves.y))[ranks]
                curves = jax.tree.map(lambda a: a if len(a) == 1 else xp.asarray(a)[some], curves)
        rungs = math.ceil(math.log(25 * n, 2.5)) + 1
        ladder = xp.linspace(self.low, self.high, rungs)
        scores = self._each(lambda t: self.score(t, curves, any_bandwidth=True), ladder)
        ladder = xp.broadcast_to(ladder, scores.shape)
        lowest = scores <= scores.min(0) + self.rounding
        best = rungs - 1 - lowest[::-1].argmax(0)[None]  # of equals, the smoothest
        around = xp.clip(best, 1, rungs - 2) + xp.arange(-1, 2)[:, None, None]
        t, scores = (xp.take_along_axis(array, around, 0) for array in (ladder, scores))
        rung = xp.take_along_axis(ladder, best, 0)[0]
        start = xp.where(best[0] == around[1], _vertex(t, scores, rung), rung)
        return start.astype(curves.y.dtype)

    def _each(self, score: Score, t: AnyArray) -> AnyArray:
        return np.array(list(map(score, t))) if self.xp is np else lax.map(score, t)


def _vertex(t: AnyArray, scores: AnyArray, otherwise: AnyArray) -> AnyArray:
    """Where the parabola through three points is lowest, if it opens upwards."""
    slopes = [divide(scores[i] - scores[0], t[i] - t[0], t[i] != t[0]) for i in (1, 2)]
    bend = divide(slopes[1] - slopes[0], t[2] - t[1], t[2] != t[1])
    vertex = (t[0] + t[1] - divide(slopes[0], bend, bend > 0)) / 2
    return namespace(scores).where(bend > 0, vertex, otherwise)
