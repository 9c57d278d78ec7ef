"""Tell when a fit has run into the edge of the mean's range.

Some links let η give a mean that is impossible: a probability over 1, or a negative rate. An
outcome at that same end, such as a count of zero, pulls its mean right up to the edge. The
gradient is not zero there, so the standard errors and tests do not hold.
"""

import jax.numpy as jnp
from jax import Array

from jaxml._core.arrays import matmul
from jaxml.models.glm.objective import Model, Objective, Problem
from jaxml.optimize import newton
from jaxml.status import Status, first_status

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
    if model.likelihood.is_convex:  # those links keep the mean in range, or bar the way out
        return jnp.bool_(False)
    rows = problem.examples
    present = rows.weights > 0

    def is_possible(eta: Array) -> Array:
        return jnp.isfinite(model.likelihood.misfit(eta, rows.y, problem.dispersion))

    near = jnp.finfo(eta.dtype).eps ** _NEAR * jnp.where(present, abs(eta), 0).max()
    is_next_to_edge = is_possible(eta + near) != is_possible(eta - near)
    ahead = _STEPS_AHEAD * abs(move)
    would_cross = ~(is_possible(eta + ahead) & is_possible(eta - ahead))
    low, high = model.likelihood.distribution.support
    is_pulled = (rows.y == low) | (rows.y == high)
    return jnp.any(present & is_pulled & is_next_to_edge & would_cross)


def solve_in_range(loss: Objective, start: Array, rule: newton.Rule) -> newton.State:
    """Run Newton's method, and give it the status `BOUNDARY` if it ends at the edge."""
    fit = newton.solve(loss, start, rule)
    move = matmul(loss.problem.examples.X, fit.step)
    at_edge = is_at_edge(loss.model, loss.problem, loss.eta(fit.params), move)
    return fit._replace(status=first_status((at_edge, Status.BOUNDARY), otherwise=fit.status))
