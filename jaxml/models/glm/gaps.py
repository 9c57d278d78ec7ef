"""Examples with a gap: a NaN, or a missing label, in any of a GLM's arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxml._core.arrays import AnyArray, is_traced, namespace
from jaxml._core.checks import require
from jaxml.models.glm.problem import Problem

_REMEDY = 'fill it in, or pass missing="drop" to leave out the rows that have a gap'


def _gaps(problem: Problem) -> dict[str, Any]:
    """Mark the gaps in each array that has an entry for every example."""
    gaps = {name: getattr(problem, name) for name in ("X", "y", "weights", "offset")}
    gaps = {name: values != values for name, values in gaps.items()}
    if problem.clusters is not None:
        gaps["clusters"] = problem.clusters < 0
    return gaps


def rows_with_gaps(problem: Problem) -> AnyArray:
    """Mark the examples that have weight and a gap, (..., m)."""
    gaps = _gaps(problem)
    found = gaps.pop("X").any(-1)
    for marks in gaps.values():
        found = found | marks
    return found & (problem.weights != 0)


def require_no_gaps(problem: Problem, columns: Sequence[str]) -> AnyArray:
    """Raise at the first gap in an example that has weight. `columns` names those of X.

    Nothing can be raised about traced arrays, so this returns their `rows_with_gaps`.
    """
    rows = rows_with_gaps(problem)
    if not is_traced(rows) and not rows.any():
        return rows
    for name, gaps in _gaps(problem).items():
        in_row = gaps.any(-1) if name == "X" else gaps
        matters = in_row & (problem.weights != 0)
        if is_traced(matters):
            continue
        shared_axes = tuple(range(matters.ndim - in_row.ndim))  # those members share this array
        matters = np.asarray(np.any(np.asarray(matters), shared_axes))
        if name == "X" and matters.any():
            gaps = np.asarray(gaps) & matters[..., None]
            *_, column = np.unravel_index(gaps.argmax(), gaps.shape)
            require(~gaps, f"in column {columns[column]}, X", np.nan, _REMEDY)
        require(~matters, name, np.nan, _REMEDY)
    return rows


def filled(problem: Problem, gaps: AnyArray, outcome: float, weight: float) -> Problem:
    """Put harmless numbers in the gaps, and give the rows that `gaps` marks another weight.

    Args:
        problem: The arrays. X is copied only if it has a gap.
        gaps: As `rows_with_gaps` gives.
        outcome: Any that the family allows.
        weight: Zero to leave those rows out, or NaN to make their member invalid.
    """

    def put(value: float, marks: Any, array: Any) -> Any:
        if not is_traced(marks) and not marks.any():
            return array
        return namespace(marks, array).where(marks, value, array)

    fills = {"X": 0, "y": outcome, "weights": 0, "offset": 0, "clusters": 0}
    arrays = {
        name: put(fills[name], marks, getattr(problem, name))
        for name, marks in _gaps(problem).items()
    }
    arrays["weights"] = put(weight, gaps, arrays["weights"])
    return problem._replace(**arrays)
