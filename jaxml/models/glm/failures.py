"""Why a single GLM has no fit, in words."""

import numpy as np

from jaxml._core.checks import FitError, require
from jaxml._core.status import MESSAGES, Status
from jaxml.models.glm.problem import Model, Problem, Solver
from jaxml.models.glm.separation import find_separation

_LARGEST = 1e140  # of values whose squares can be summed; the smallest is its reciprocal


def explain(
    model: Model,
    solver: Solver,
    problem: Problem[np.ndarray],
    status: Status,
    blamed: np.ndarray,
    names: tuple[str, ...],
) -> FitError:
    """Return the error for a failed fit. `blamed` marks any collinear columns among `names`.

    Raises:
        ValueError: If a column's values are out of range.
    """
    if not problem.weights.any():
        return FitError("every row has a gap, so none is left to fit; drop a column, or fill it in")
    columns = names[int(model.intercept) :]
    for name, largest in zip(columns, abs(problem.X).max(0).astype(float), strict=True):
        in_range = np.bool_(largest == 0 or 1 / _LARGEST < largest < _LARGEST)
        require(in_range, f"the largest value in column {name}", largest, "rescale that column")
    if status == Status.COLLINEAR:
        return FitError(
            _collinear(np.array(names)[blamed], int(np.sum(problem.weights > 0)), len(names))
        )
    if status == Status.ONE_CLASS:
        return FitError(
            "y holds one class only (every value is at the same end of its range), so the intercept"
            " is infinite; add examples with other outcomes"
        )
    if status == Status.SEPARATED and (found := find_separation(model, problem)):
        kind, share = ("complete", "all") if found.complete else ("quasi-complete", "some")
        return FitError(
            f"{kind} separation: {share} outcomes are predicted with certainty by"
            f" {', '.join(np.array(columns)[found.columns])}, so the coefficients are infinite; set"
            " l2 > 0, or drop or merge those columns"
        )
    if status == Status.BOUNDARY:
        return FitError(
            f"{MESSAGES[status]}, as the {model.likelihood.link.name} link does not keep it inside;"
            " the standard errors would not hold there, so use the default link"
        )
    remedy = "check the data's scale and the offset"
    if solver.method != "newton":
        remedy = "lower the learning rate"
    elif model.likelihood.link.limits != model.likelihood.distribution.support:
        remedy = "this link can give an impossible mean, so try the default link"
    return FitError(f"the fit failed: {MESSAGES[status]}; {remedy}")


def _collinear(columns: np.ndarray, count: int, size: int) -> str:
    if count < size:
        cause = f"there are {count} examples for {size} coefficients, so the columns are collinear"
    elif len(columns) == 1:
        cause = f"column {columns[0]} is all zero or constant, and so collinear"
    else:
        cause = f"columns {', '.join(columns)} are collinear"
    return f"{cause}: the fit is not unique; drop a column, or set l2 > 0"
