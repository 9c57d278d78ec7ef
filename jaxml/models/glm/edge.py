"""Tell when a fit has run into the edge of the mean's range.

Some links let η give a mean that is impossible: a probability over 1, or a negative rate. An
outcome at that same end, such as a count of zero, pulls its mean right up to the edge. The
gradient is not zero there, so the standard errors and tests do not hold.
"""

import jax.numpy as jnp
from jax import Array

from jaxml._core.status import Status, first_status
from jaxml.models.glm.objective import Objective
from jaxml.models.glm.problem import Model, Problem
from jaxml.optimize import newton
from jaxml.optimize.state import Rule, State

_NEAR = 1 / 3  # eps to this power, as a share of the largest η, is as good as on the edge
_STEPS_AHEAD = 30  # steps shrink as they near the edge, so this many more would cross it


def is_at_edge(model: Model, problem: Problem[Array], eta: Array, move: Array) -> Array:
    """Say whether some example is next to the edge, and over it or still heading for it.

    Args:
        model: The family and link.
        problem: The examples. Their X is not used.
        eta: Where the fit ended, (m,).
        move: The change in η that its last Newton step asked for, (m,).
    """
    present = problem.weights > 0

    def is_possible(eta: Array) -> Array:
        return jnp.isfinite(model.likelihood.loss(eta, problem.y, problem.dispersion))

    near = jnp.finfo(eta.dtype).eps ** _NEAR * jnp.where(present, abs(eta), 0).max()
    is_next_to_edge = is_possible(eta + near) != is_possible(eta - near)
    ahead = _STEPS_AHEAD * abs(move)
    would_cross = ~(is_possible(eta + ahead) & is_possible(eta - ahead))
    low, high = model.likelihood.distribution.support
    is_pulled = (problem.y == low) | (problem.y == high)
    return jnp.any(present & is_pulled & is_next_to_edge & would_cross)


def solve_in_range(loss: Objective, start: Array, rule: Rule) -> State:
    """Run Newton's method, and give it the status `BOUNDARY` if it ends at the edge."""
    fit = newton.solve(loss.derivatives, start, rule)
    if loss.model.likelihood.is_convex:  # those links keep the mean in range, or bar the way out
        return fit
    move = loss.design.times(fit.step)
    at_edge = is_at_edge(loss.model, loss.problem, loss.eta(fit.params), move)
    return fit._replace(status=first_status((at_edge, Status.BOUNDARY), otherwise=fit.status))
