"""What a GLM's arguments must satisfy: raised where that can be, and otherwise a status."""

import math
from collections.abc import Iterator
from functools import reduce
from operator import and_

import jax
import jax.numpy as jnp

from jaxml._core.arrays import AnyArray
from jaxml._core.checks import require
from jaxml.models.glm.objective import Model, Problem


def _rules(model: Model, problem: Problem) -> Iterator[tuple[AnyArray, str, AnyArray | float, str]]:
    """Which values are valid, then the argument's name, its values and the rule. X comes apart."""
    (_, y, w, offset, _), l2, cost, dispersion = problem
    distribution = model.likelihood.distribution
    (low, high), ends = distribution.support, "()" if distribution.open_support else "[]"
    rule = f"{distribution.name} outcomes must be finite and in {ends[0]}{low}, {high}{ends[1]}"
    hint = "; give each as a share, with its trials as weights" * (distribution.name == "binomial")
    yield distribution.supports(y), "y", y, rule + hint
    yield (w >= 0) & (w < math.inf), "weights", w, "weights must be finite and not negative"
    yield w.any(-1), "the sum of weights", 0, "some example must have weight"
    yield abs(offset) < math.inf, "offset", offset, "remove or fill in missing and infinite values"
    yield (l2 >= 0) & (l2 < math.inf), "l2", l2, "it must be finite and not negative"
    yield (cost > 0) & (cost < math.inf), "cost", cost, "it must be finite and positive"
    allowed = dispersion >= 0 if model.likelihood.has_alpha else dispersion > 0
    allowed &= dispersion < math.inf
    yield allowed, "dispersion", dispersion, "it must be finite and positive"


def require_valid(model: Model, problem: Problem) -> None:
    for rule in _rules(model, problem):
        require(*rule)


def is_valid(model: Model, problem: Problem[jax.Array]) -> jax.Array:
    finite = jnp.isfinite(problem.examples.X).all(-1)
    return jnp.all(reduce(and_, (rule[0] for rule in _rules(model, problem)), finite))
