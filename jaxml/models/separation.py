"""Is there a direction along which the likelihood rises for ever? A linear program decides."""

from typing import NamedTuple

import numpy as np

from jaxml.models.glm_objective import Examples, Model

_BATCH = 1000  # constraints added at a time
_SLACK = 1e-9
_PRUNED = 30  # with up to this many columns involved, try to do without each


class Separation(NamedTuple):
    columns: np.ndarray  # of X
    complete: bool  # all examples are predicted with certainty, rather than some


def sides(model: Model, y: np.ndarray) -> np.ndarray:
    """+1 where the likelihood rises as η → ∞, -1 where it does as η → -∞, and 0 elsewhere."""
    low, high = model.family.support
    return (y == high).astype(float) - (y == low)


def find_separation(model: Model, rows: Examples) -> Separation | None:
    X, side = np.asarray(rows.X[rows.weights > 0], float), sides(model, rows.y[rows.weights > 0])
    if not side.any():
        return None
    X = X - np.median(X, 0) * model.intercept
    typical = np.array([np.median(abs(c[c != 0])) if c.any() else 1 for c in X.T])
    Z = np.c_[np.ones((len(X), int(model.intercept))), X / typical]
    length = np.linalg.norm(Z, axis=1, keepdims=True)
    Z *= np.where(side == 0, 1, side)[:, None] / np.where(length > 0, length, 1)
    price = (np.arange(Z.shape[1]) >= model.intercept) + 1e-6
    direction = _direction(Z, side == 0, price, margin=0)
    if direction is None:
        return None
    strict = _direction(Z, side == 0, price, margin=1) if side.all() else None
    size, first = abs(direction if strict is None else strict), int(model.intercept)
    used = size > 1e-7 * size[first:].max(initial=0)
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
    """The sparsest d with z·d ≥ margin (z·d = 0 on `level` rows) and a mean z·d of 1 or more."""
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
