"""What a GLM's arguments must satisfy: raised where that can be, and otherwise a status."""

import math
from collections.abc import Iterator
from functools import reduce
from operator import and_
from typing import Any

from jaxml._core.checks import Requirement, require
from jaxml.models.glm.families import Outcomes
from jaxml.models.glm.problem import Model, Problem


def _rules(model: Model, problem: Problem) -> Iterator[Requirement]:
    """Yield the rules for each argument but X, which is large and so is checked apart."""
    distribution = model.likelihood.distribution
    low, high = distribution.support
    opening, closing = "()" if distribution.open_support else "[]"
    remedy = f"{distribution.name} outcomes must be finite and in {opening}{low}, {high}{closing}"
    if distribution.outcomes is Outcomes.SHARES:
        remedy += "; give each as a share, with its trials as weights"
    yield Requirement(distribution.supports(problem.y), "y", problem.y, remedy)
    yield Requirement(abs(problem.offset) < math.inf, "offset", problem.offset, "it must be finite")
    if problem.clusters is not None:
        yield Requirement(problem.clusters >= 0, "clusters", math.nan, "each example needs a label")
    for name, values in (("weights", problem.weights), ("l2", problem.l2)):
        is_allowed = (values >= 0) & (values < math.inf)
        yield Requirement(is_allowed, name, values, "it must be finite and not negative")
    for name, values in (("cost", problem.cost), ("dispersion", problem.dispersion)):
        may_be_zero = name == "dispersion" and distribution.has_alpha
        is_allowed = (values >= 0 if may_be_zero else values > 0) & (values < math.inf)
        yield Requirement(is_allowed, name, values, "it must be finite and positive")


def require_valid(model: Model, problem: Problem) -> None:
    """Raise at the first value, outside X, that breaks a rule."""
    for rule in _rules(model, problem):
        require(*rule)


def is_valid(model: Model, problem: Problem) -> Any:
    """Say whether one member keeps every rule, has a finite X, and has some weight."""
    has_finite_row = (abs(problem.X) < math.inf).all(-1)
    is_valid_example = reduce(and_, (rule.valid for rule in _rules(model, problem)), has_finite_row)
    return is_valid_example.all() & problem.weights.any()
