"""A GLM's outcomes as numbers, from the forms that they come in."""

from typing import Any

import numpy as np

from jaxml._core.arrays import AnyArray, divide
from jaxml._core.checks import as_real, positive_class, require
from jaxml._core.labels import last_labels, require_aligned, row_labels
from jaxml.models.encoding import codes_among, levels_of
from jaxml.models.glm.families import Likelihood
from jaxml.models.tables import per_example


def as_outcomes(
    likelihood: Likelihood,
    X: Any,
    matrix: AnyArray,
    y: Any,
    weights: Any,
    classes: tuple[Any, ...] = (),
) -> tuple[AnyArray, AnyArray, tuple[Any, ...]]:
    """y, its weights or None, and the names of the negative and positive class if it has any."""
    m, is_list = matrix.shape[-2], not hasattr(y, "shape")
    shape = np.shape(y) if is_list else y.shape
    is_column = shape == (m, 1) and m > 1
    is_pairs = shape == (m, 2) and m != 2 and likelihood.family == "binomial"
    labels = row_labels(y) if is_column or is_pairs else last_labels(y)
    require_aligned(X=row_labels(X), y=labels, weights=last_labels(weights))
    if is_column:
        y = y.iloc[:, 0] if hasattr(y, "iloc") else np.asarray(y)[:, 0] if is_list else y[:, 0]
    weights = None if weights is None else per_example("weights", weights, matrix)

    if likelihood.family in ("logistic", "binomial") and (levels := levels_of("y", y)):
        if len(classes := classes or levels) != 2:
            raise ValueError(f"y has {len(classes)} labels, such as {classes[0]!r}; it needs two")
        y = codes_among("y", y, classes)
    elif is_pairs:
        counts = as_real("y", y)
        require(counts >= 0, "y", counts, "successes and failures must be counts")
        trials = counts.sum(1)
        y = divide(counts[:, 0], trials, trials > 0)
        weights = trials if weights is None else trials * weights
    return per_example("y", y, matrix), weights, classes


def as_responses(likelihood: Likelihood, y: AnyArray) -> AnyArray:
    """Logistic labels as 0 and 1; other outcomes as they are."""
    return positive_class(y) if likelihood.family == "logistic" else y
