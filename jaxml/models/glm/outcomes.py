"""A GLM's outcomes as numbers, from the forms that they come in."""

from typing import Any, NamedTuple

import numpy as np

from jaxml._core.arrays import AnyArray, divide, namespace
from jaxml._core.checks import as_real, positive_class, require
from jaxml._core.labels import last_labels, require_aligned, row_labels
from jaxml.models import tables
from jaxml.models.encoding import Levels, two_classes
from jaxml.models.glm.families import Distribution, Outcomes


class Observed(NamedTuple):
    """Outcomes, with NaN where one is missing."""

    y: AnyArray  # (..., m); labels are 0 and 1
    weights: AnyArray | None  # with any trials that came with y
    classes: Levels  # the negative and the positive label, if they were strings or categories


def as_outcomes(
    distribution: Distribution, X: Any, matrix: AnyArray, y: Any, weights: Any, classes: Levels = ()
) -> Observed:
    """Read y and its weights, to go with X and its `matrix`. A fit may have fixed the `classes`."""
    m = matrix.shape[-2]
    y = tables.as_vector(y, m)
    is_pairs = distribution.outcomes is Outcomes.SHARES and tables.shape_of(y) == (m, 2) and m != 2
    labels = row_labels(y) if is_pairs else last_labels(y)
    require_aligned(X=row_labels(X), y=labels, weights=last_labels(weights))
    weights = None if weights is None else tables.per_example("weights", weights, matrix)

    if is_pairs:
        counts = as_real("y", y)
        require(~(counts < 0), "y", counts, "successes and failures must be counts")
        trials = counts.sum(1)
        y = divide(counts[:, 0], trials, trials != 0)
        weights = trials if weights is None else trials * weights
    elif distribution.outcomes is not Outcomes.NUMBERS:
        y, classes = two_classes(y, classes)
    y = tables.per_example("y", y, matrix)
    if distribution.outcomes is Outcomes.LABELS:
        y = _zeros_and_ones(y)
    return Observed(y, weights, classes)


def _zeros_and_ones(labels: Any) -> AnyArray:
    """Return 1 for the positive class and 0 for the other, and leave the gaps.

    Under a trace a bad label cannot be raised. It becomes -1, which is out of range and so is never
    taken for a gap.
    """
    xp = namespace(labels)
    is_gap = labels != labels
    if xp is np and not is_gap.any():
        return positive_class(labels)
    y = positive_class(xp.where(is_gap, 1, labels))
    return xp.where(is_gap, np.nan, xp.where(y != y, -1, y))
