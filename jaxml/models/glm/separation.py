"""Separation: a direction along which the likelihood rises for ever.

Newton's iterates usually point along one, which is quick to verify. A linear program decides the
rest, and names the columns.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml._core.arrays import Kind, gram, matmul
from jaxml._core.linalg import inverse_root
from jaxml.models.glm.problem import Model, Problem

_BATCH = 1000  # constraints added at a time
_SLACK = 1e-9  # by which a constraint may fail; the solver is held to a tenth of it
_UNUSED = 100 * _SLACK  # a coefficient below this share of the largest is the solver's noise
_INTERCEPT_PRICE = 1e-6  # beside 1 for a slope: free, but enough to keep the program bounded
_RIDGE = 0.7  # eps to this power keeps a singular Gram matrix clear of `linalg.SINGULAR`
_PRUNED = 30  # with up to this many columns involved, try to do without each
_CERTAIN = 5.0  # an η this far towards its example's side may be on its way to infinity
_ROUNDINGS = 32  # a proof holds for some X within this many rounding errors of the one given


class Separation(NamedTuple):
    """What the linear programs found."""

    columns: np.ndarray  # of X
    complete: bool  # all examples are predicted with certainty, rather than some


def sides(model: Model, y: Kind) -> Kind:
    """Return +1 where the likelihood rises as η → ∞, -1 where it does as η → -∞, or else 0."""
    low, high = model.likelihood.link.limits
    ends = model.likelihood.distribution.support
    return ((y == high) & (high in ends)).astype(np.int8) - ((y == low) & (low in ends))


def separates(model: Model, problem: Problem[Array], ahead: Array) -> Array:
    """Say whether a direction close to `ahead`, coefficients of [1, X], proves separation."""
    first = int(model.intercept)
    present = problem.weights > 0
    side = sides(model, problem.y)
    X = jnp.pad(problem.X, ((0, 0), (first, 0)), constant_values=1) * present[:, None]
    eps = jnp.finfo(X.dtype).eps
    margin = side * matmul(X, ahead)
    finite = present & ~(margin > _CERTAIN) & jnp.any(present & ~(margin > 0))

    # Take out whatever moves the examples that stay finite, working on centred columns.
    centre = (X.sum(0) / present.sum() * first).at[0].set(0)
    Z = (X - centre) * present[:, None]
    d = ahead.at[0].add(jnp.sum(centre * ahead))
    root = inverse_root(gram(Z, finite) + jnp.diag(eps**_RIDGE * (Z**2).sum(0)))
    for _ in range(3):
        d -= matmul(matmul(root, matmul(finite * matmul(Z, d), Z)), root)
    d = d.at[0].add(-jnp.sum(centre * d))
    effect = abs(d * X).max(0)
    d = jnp.where(effect > eps**0.5 * effect.max(), d, 0)  # the rest is rounding

    # However d was found, this is the proof: no example gets worse, and some get better.
    change = matmul(X, d)
    rounding = _ROUNDINGS * eps * matmul(abs(X), abs(d))
    better = side * change > rounding
    return jnp.any(better) & jnp.all(better | (abs(change) <= rounding))


def find_separation(model: Model, problem: Problem[np.ndarray]) -> Separation | None:
    """Decide by linear programs whether one member is separated, and by which few columns."""
    present = problem.weights > 0
    X = np.asarray(problem.X[present], float)
    side = sides(model, problem.y[present])
    if not side.any():
        return None
    X = X - np.median(X, 0) * model.intercept
    typical = np.array([np.median(abs(c[c != 0])) if c.any() else 1 for c in X.T])
    Z = np.c_[np.ones((len(X), int(model.intercept))), X / typical]
    length = np.linalg.norm(Z, axis=1, keepdims=True)
    Z *= np.where(side == 0, 1.0, side)[:, None] / np.where(length > 0, length, 1)
    price = (np.arange(Z.shape[1]) >= model.intercept) + _INTERCEPT_PRICE
    direction = _direction(Z, side == 0, price, margin=0)
    if direction is None:
        return None
    strict = _direction(Z, side == 0, price, margin=1) if side.all() else None
    size = abs(direction if strict is None else strict)
    first = int(model.intercept)
    used = size > _UNUSED * size[first:].max(initial=0)
    used[:first] = True
    for column in first + np.argsort(size[first:]) if used.sum() <= _PRUNED else ():
        fewer = used & (np.arange(len(used)) != column)
        if used[column] and fewer[first:].any():
            still = _direction(Z[:, fewer], side == 0, price[fewer], margin=strict is not None)
            used = used if still is None else fewer
    return Separation(np.flatnonzero(used[first:]), strict is not None)


def _direction(
    Z: np.ndarray, level: np.ndarray, price: np.ndarray, margin: float
) -> np.ndarray | None:
    """Find the sparsest d with z·d ≥ margin (= 0 on `level` rows) and a mean z·d of 1 or more."""
    from scipy.optimize import linprog

    active = np.arange(0, len(Z), max(len(Z) // _BATCH, 1))
    while True:
        A = np.vstack([Z[active], -Z[active[level[active]]], Z[~level].mean(0)])
        floor = np.r_[np.full(len(A) - 1, margin), 1]
        options = {"primal_feasibility_tolerance": _SLACK / 10}
        solved = linprog(np.r_[price, price], A_ub=np.c_[-A, A], b_ub=-floor, options=options)
        if not solved.success:
            return None
        direction = np.subtract(*np.split(solved.x, 2))
        shortfall = np.where(level, abs(Z @ direction), margin - Z @ direction)
        shortfall[active] = 0
        violated = np.flatnonzero(shortfall > _SLACK * abs(direction).max())
        if not len(violated):
            return direction
        active = np.r_[active, violated[np.argsort(-shortfall[violated])[:_BATCH]]]
