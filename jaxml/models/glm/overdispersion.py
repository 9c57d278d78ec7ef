"""The negative binomial's α, by Newton's method on the likelihood with θ maximised out."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxml import misfits
from jaxml.arrays import matmul
from jaxml.linalg import solve_positive
from jaxml.links import slope
from jaxml.models.glm.objective import Objective
from jaxml.optimize import newton
from jaxml.status import Status, first_status

_ROUNDS = 60
_LONGEST_STEP = 2.0  # in log α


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


def solve(loss: Objective, start: Array, rule: newton.Rule) -> tuple[newton.State, Array]:
    """The fit, and its α. That is zero if the likelihood falls as α leaves the Poisson fit."""

    def one_round(last: _Search) -> _Search:
        alpha, here = last.next, loss.at(last.next)
        fit = newton.solve(here, last.fit.params, rule)
        first, second, mixed = alpha_derivatives(here, fit.params)
        second -= matmul(mixed, solve_positive(fit.here.hessian, mixed)[0])  # θ moves with α
        low, high = jnp.where(first < 0, alpha, last.low), jnp.where(first < 0, last.high, alpha)

        curvature = jnp.maximum(alpha * second + first, abs(first) / _LONGEST_STEP)
        step = -first / jnp.where(curvature > 0, curvature, 1)  # in log α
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
        return fitted & ~search.done & (search.rounds < _ROUNDS)

    zero, none, no = jnp.zeros((), start.dtype), jnp.int32(0), jnp.bool_(False)
    first = _Search(newton.begin(start), zero, zero, zero, zero + jnp.inf, none, none, no, no)
    last = lax.while_loop(going, one_round, first)
    ran_out = (last.rounds == _ROUNDS) & ~last.done
    status = first_status((ran_out, Status.MAX_STEPS), otherwise=last.fit.status)
    return last.fit._replace(status=status, steps=last.steps), last.alpha
