"""The negative binomial's α, by Newton's method on the profile likelihood: θ is maximised out.

That likelihood can have two peaks: large counts that agree favour a small α, and small counts that
scatter favour a large one. So it is climbed from α = 0 and, unless a bound rules out a higher peak,
from above as well.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxml._core.arrays import matmul
from jaxml._core.linalg import solve_positive
from jaxml._core.links import slope
from jaxml._core.special import log_rising
from jaxml._core.status import Status, first_status
from jaxml.models.glm.edge import solve_in_range
from jaxml.models.glm.objective import Objective
from jaxml.optimize import newton
from jaxml.optimize.state import Rule, State

_MOST_ROUNDS = 60
_LONGEST_STEP = 2.0  # in log α
_STEP_DOWN = 1.5  # in log α; a peak and the valley below it are further apart
_HIGH_START = 3.0  # the second climb starts at this α, or this factor above the first peak
_SAME_PEAK = 1.5  # a climb that comes down to within this factor of a peak is on its slope
_POISSON = 0.2  # where αμ is below this for every example, the likelihood is as good as quadratic


class AlphaDerivatives(NamedTuple):
    """The derivatives of L, with its terms in α alone."""

    first: Array  # ∂L/∂α
    second: Array  # ∂²L/∂α²
    mixed: Array  # ∂²L/∂α∂θ, (p,)


def alpha_derivatives(loss: Objective, theta: Array) -> AlphaDerivatives:
    """Differentiate the objective in α, at its own α."""
    likelihood = loss.model.likelihood
    y = loss.problem.y
    eta = loss.eta(theta)

    def whole(alpha: Array) -> Array:
        return likelihood.loss(eta, y, alpha) - log_rising(y, alpha)

    def in_eta(alpha: Array) -> Array:
        return slope(lambda eta: likelihood.loss(eta, y, alpha))(eta)

    alpha = loss.problem.dispersion
    return AlphaDerivatives(
        first=_shares(loss, slope(whole)(alpha)).sum(),
        second=_shares(loss, slope(slope(whole))(alpha)).sum(),
        mixed=loss.design.sum(_shares(loss, slope(in_eta)(alpha))),
    )


def _shares(loss: Objective, terms: Array) -> Array:
    """Return each example's share of the weighted mean of some terms."""
    w = loss.problem.weights
    return jnp.where(w > 0, w * terms, 0) / loss.total_weight


def _terms_in_alpha(loss: Objective, alpha: Array) -> Array:
    """Return what must be added to L, so that its values at two α can be compared."""
    return -_shares(loss, log_rising(loss.problem.y, alpha)).sum()


class _Peak(NamedTuple):
    fit: State
    alpha: Array
    value: Array  # of L, with its terms in α alone


def solve(loss: Objective, start: Array, rule: Rule, hurry: Array | bool) -> tuple[State, Array]:
    """Return the fit at the best α, and that α. It is zero if no α beats the Poisson fit.

    In a `hurry` there is no second climb, and a fit that needs one gets the status `MAX_STEPS`.
    """

    def climb_again(number: Array, best: _Peak) -> _Peak:
        is_first = number == 0
        floor = _floor_of_second_climb(loss, best)
        is_put_off = ~is_first & hurry & (floor < jnp.inf)
        search = _climb(
            loss,
            start=jnp.where(best.fit.status == int(Status.BOUNDARY), start, best.fit.params),
            alpha=jnp.where(is_first, 0, _HIGH_START * jnp.maximum(best.alpha, 1)),
            floor=jnp.where(is_first, 0, jnp.where(hurry, jnp.inf, floor)),
            rule=rule,
        )
        ran_out = (search.rounds == _MOST_ROUNDS) & ~search.is_done
        status = first_status((ran_out, Status.MAX_STEPS), otherwise=search.fit.status)
        fit = search.fit._replace(status=status, steps=search.steps)
        new = _Peak(fit, search.alpha, fit.here.value + _terms_in_alpha(loss, search.alpha))
        is_higher = search.is_done & (status == int(Status.CONVERGED)) & (new.value < best.value)
        best = jax.tree.map(lambda a, b: jnp.where(is_first | is_higher, a, b), new, best)
        status = first_status((is_put_off, Status.MAX_STEPS), otherwise=best.fit.status)
        return best._replace(fit=best.fit._replace(status=status))

    zero = jnp.zeros((), start.dtype)
    best = lax.fori_loop(0, 2, climb_again, _Peak(newton.begin(start), zero, zero))
    return best.fit, best.alpha


def _floor_of_second_climb(loss: Objective, first: _Peak) -> Array:
    """Return the α at which a climb from above may give up, or infinity if none is needed.

    No fit can beat the saturated one, whose means are the counts themselves, and that gets worse as
    α grows. Usually it is worse than the first peak before there is room for a valley between.
    """
    likelihood = loss.model.likelihood
    mean = likelihood.link.mean(loss.eta(first.fit.params))
    largest_mean = jnp.where(loss.problem.weights > 0, mean, 0).max()
    floor = jnp.maximum(_SAME_PEAK * first.alpha, _POISSON / largest_mean)

    nearest = floor * jnp.exp(_STEP_DOWN) / _SAME_PEAK
    saturated = likelihood.distribution.saturated_loss(loss.problem.y, nearest)
    bound = _shares(loss, saturated).sum() + _terms_in_alpha(loss, nearest)
    may_be_beaten = (first.fit.status == int(Status.CONVERGED)) & (bound < first.value)
    # A fit that is at the edge of the mean's range may come away from it at a larger α.
    return jnp.where(may_be_beaten | (first.fit.status == int(Status.BOUNDARY)), floor, jnp.inf)


class _AlphaSearch(NamedTuple):
    fit: State  # at `alpha`
    alpha: Array
    next_alpha: Array
    next_theta: Array  # a start for the fit there
    low: Array  # the best α lies between these
    high: Array
    rounds: Array
    steps: Array
    next_is_best: Array
    is_done: Array  # `alpha` is the best


def _climb(loss: Objective, start: Array, alpha: Array, floor: Array, rule: Rule) -> _AlphaSearch:
    """Climb from θ = `start` and `alpha` to the nearest peak. Give up if α falls below `floor`."""

    def one_round(last: _AlphaSearch) -> _AlphaSearch:
        alpha = last.next_alpha
        here = loss.at(alpha)
        fit = solve_in_range(here, last.next_theta, rule)
        first, second, mixed = alpha_derivatives(here, fit.params)
        drift, _ = solve_positive(fit.here.hessian, -mixed)  # dθ/dα, along the best fits
        second += matmul(mixed, drift)
        low = jnp.where(first < 0, alpha, last.low)
        high = jnp.where(first < 0, last.high, alpha)

        # Take Newton's step in log α, or bisect if that leaves the bracket.
        curvature = jnp.maximum(alpha * second + first, abs(first) / _LONGEST_STEP)
        step = -first / jnp.where(curvature > 0, curvature, 1)
        # From above, there is nothing to close in on until the likelihood has turned.
        step = jnp.where((floor > 0) & (low == 0), -_STEP_DOWN, step)
        is_tiny = abs(step) < 10 * rule.tol**0.75  # so the next, about its square, is below tol
        new = alpha * jnp.exp(step)
        new = jnp.where(is_tiny | ((low < new) & (new < high)), new, (low + high) / 2)
        next_is_best = is_tiny | (high - low < rule.tol * alpha)

        # From zero, go to the moment estimate: -∂L/∂α is then the mean of ((y - μ)² - y) / 2.
        mean = loss.model.likelihood.link.mean(here.eta(fit.params))
        by_moments = jnp.maximum(-2 * first / _shares(loss, mean**2).sum(), 0)
        new = jnp.where(alpha == 0, by_moments, new)
        next_is_best = jnp.where(alpha == 0, new == 0, next_is_best)
        is_close = loss.model.likelihood.is_convex & (abs(new - alpha) < alpha / 2)
        return _AlphaSearch(
            fit=fit,
            alpha=alpha,
            next_alpha=new,
            next_theta=fit.params + jnp.where(is_close, drift * (new - alpha), 0),
            low=low,
            high=high,
            rounds=last.rounds + 1,
            steps=last.steps + fit.steps,
            next_is_best=next_is_best,
            is_done=last.next_is_best | ((alpha == 0) & next_is_best),
        )

    def is_going(search: _AlphaSearch) -> Array:
        has_fit = (search.rounds == 0) | (search.fit.status == int(Status.CONVERGED))
        may_go_on = (search.rounds < _MOST_ROUNDS) & (search.next_alpha >= floor)
        return has_fit & may_go_on & ~search.is_done

    zero = jnp.zeros((), start.dtype)
    before = _AlphaSearch(
        fit=newton.begin(start),
        alpha=zero,
        next_alpha=alpha,
        next_theta=start,
        low=zero,
        high=zero + jnp.inf,
        rounds=jnp.int32(0),
        steps=jnp.int32(0),
        next_is_best=jnp.bool_(False),
        is_done=jnp.bool_(False),
    )
    return lax.while_loop(is_going, one_round, before)
