"""The negative binomial's α, by Newton's method on the likelihood with θ maximised out.

That likelihood can have two peaks: large counts that agree favour a small α, and small counts that
scatter favour a large one. So it is climbed twice, from α = 0 and from above, and the higher wins.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxml import misfits
from jaxml._core.arrays import matmul
from jaxml._core.linalg import solve_positive
from jaxml.links import slope
from jaxml.models.glm.edge import solve_in_range
from jaxml.models.glm.objective import Objective
from jaxml.optimize import newton
from jaxml.status import Status, first_status

_ROUNDS = 60
_LONGEST_STEP = 2.0  # in log α
_STEP_DOWN = 1.5  # in log α; a peak and the valley below it are further apart
_HIGH_START = 3.0  # the second climb starts at this α, or this factor above the first peak
_SAME_PEAK = 1.5  # a climb that comes down to within this factor of a peak is on its slope
_POISSON = 0.2  # where αμ is below this for every example, the likelihood is as good as quadratic


def alpha_derivatives(loss: Objective, theta: Array) -> tuple[Array, Array, Array]:
    """∂L/∂α, ∂²L/∂α² and ∂²L/∂α∂θ."""
    (Z, y, w, *_), eta = loss.problem.examples, loss.eta(theta)
    alpha, misfit = loss.problem.dispersion, loss.model.likelihood.misfit

    def whole(alpha: Array) -> Array:
        return misfit(eta, y, alpha) - misfits.log_rising(y, alpha)

    cross = slope(lambda alpha: slope(lambda eta: misfit(eta, y, alpha))(eta))
    terms = (
        jnp.where(w > 0, w * f(alpha), 0) / w.sum()
        for f in (slope(whole), slope(slope(whole)), cross)
    )
    first, second, mixed = terms
    return first.sum(), second.sum(), matmul(mixed, Z)


def _loss_with_alpha(loss: Objective, fit: newton.State) -> Array:
    """Return a fit's loss with its terms in α alone, so that fits at two α can be compared."""
    rows = loss.problem.examples
    rising = misfits.log_rising(rows.y, loss.problem.dispersion)
    return fit.here.value - jnp.average(
        jnp.where(rows.weights > 0, rising, 0), weights=rows.weights
    )


class _Search(NamedTuple):
    fit: newton.State  # at `alpha`
    alpha: Array
    next: Array  # the α to fit at next
    low: Array  # the best α lies between these
    high: Array
    rounds: Array
    steps: Array
    settled: Array  # `next` is the answer
    done: Array  # `alpha` is


class _Peak(NamedTuple):
    fit: newton.State
    alpha: Array
    loss: Array


def solve(loss: Objective, start: Array, rule: newton.Rule) -> tuple[newton.State, Array]:
    """Return the fit at the best α, and that α. It is zero if no α beats the Poisson fit."""
    weights = loss.problem.examples.weights

    def climb_again(number: Array, best: _Peak) -> _Peak:
        is_first = number == 0
        mean = loss.model.likelihood.link.mean(loss.eta(best.fit.params))
        largest_mean = jnp.where(weights > 0, mean, 0).max()
        floor = jnp.maximum(_SAME_PEAK * best.alpha, _POISSON / largest_mean)
        # A fit that is at the edge of the mean's range may come away from it at a larger α.
        at_edge = best.fit.status == int(Status.BOUNDARY)
        floor = jnp.where(at_edge | (best.fit.status == int(Status.CONVERGED)), floor, jnp.inf)
        theta = jnp.where(at_edge, start, best.fit.params)
        alpha = jnp.where(is_first, 0, _HIGH_START * jnp.maximum(best.alpha, 1))
        search = _climb(loss, theta, alpha, jnp.where(is_first, 0, floor), rule)

        ran_out = (search.rounds == _ROUNDS) & ~search.done
        status = first_status((ran_out, Status.MAX_STEPS), otherwise=search.fit.status)
        fit = search.fit._replace(status=status, steps=search.steps)
        new = _Peak(fit, search.alpha, _loss_with_alpha(loss.at(search.alpha), fit))
        is_peak = search.done & (status == int(Status.CONVERGED))
        is_higher = is_peak & (new.loss < best.loss)
        return jax.tree.map(lambda a, b: jnp.where(is_first | is_higher, a, b), new, best)

    zero = jnp.zeros((), start.dtype)
    best = lax.fori_loop(0, 2, climb_again, _Peak(newton.begin(start), zero, zero))
    return best.fit, best.alpha


def _climb(loss: Objective, start: Array, alpha: Array, floor: Array, rule: newton.Rule) -> _Search:
    """Climb from θ = `start` and `alpha` to the nearest peak. Give up if α falls below `floor`."""

    def one_round(last: _Search) -> _Search:
        alpha, here = last.next, loss.at(last.next)
        fit = solve_in_range(here, last.fit.params, rule)
        first, second, mixed = alpha_derivatives(here, fit.params)
        second -= matmul(mixed, solve_positive(fit.here.hessian, mixed)[0])  # θ moves with α
        low, high = jnp.where(first < 0, alpha, last.low), jnp.where(first < 0, last.high, alpha)

        curvature = jnp.maximum(alpha * second + first, abs(first) / _LONGEST_STEP)
        step = -first / jnp.where(curvature > 0, curvature, 1)  # in log α
        # From above, there is nothing to close in on until the likelihood has turned.
        step = jnp.where((floor > 0) & (low == 0), -_STEP_DOWN, step)
        new = alpha * jnp.exp(step)
        tiny = abs(step) < 10 * rule.tol**0.75  # so the next, about its square, is far below tol
        new = jnp.where(tiny | ((low < new) & (new < high)), new, (low + high) / 2)
        # From zero, start at the moment estimate: -∂L/∂α is then the mean of ((y - μ)² - y) / 2.
        w = loss.problem.examples.weights
        mean = loss.model.likelihood.link.mean(here.eta(fit.params))
        moments = -2 * first * w.sum() / jnp.where(w > 0, w * mean**2, 0).sum()
        new = jnp.where(alpha == 0, jnp.maximum(moments, 0), new)
        settled = jnp.where(alpha == 0, new == 0, tiny | (high - low < rule.tol * alpha))
        done = last.settled | ((alpha == 0) & settled)
        counts = last.rounds + 1, last.steps + fit.steps
        return _Search(fit, alpha, new, low, high, *counts, settled, done)

    def going(search: _Search) -> Array:
        fitted = (search.rounds == 0) | (search.fit.status == int(Status.CONVERGED))
        return fitted & ~search.done & (search.rounds < _ROUNDS) & (search.next >= floor)

    zero, none, no = jnp.zeros((), start.dtype), jnp.int32(0), jnp.bool_(False)
    first = _Search(newton.begin(start), zero, alpha, zero, zero + jnp.inf, none, none, no, no)
    return lax.while_loop(going, one_round, first)
