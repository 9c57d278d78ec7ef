"""The records that describe a GLM to be fitted: its settings, and its arrays."""

from typing import Any, Generic, NamedTuple

from jax.typing import DTypeLike

from jaxml._core.arrays import A
from jaxml.models.glm.likelihood import Likelihood
from jaxml.optimize.state import Rule
from jaxml.optimize.stopping import default_tol


class Model(NamedTuple):
    """What is known before compiling."""

    likelihood: Likelihood
    intercept: bool
    estimates_dispersion: bool = False
    has_cost: bool = False  # the cost may differ from 1
    has_offset: bool = False
    errors: str = "model"  # or "robust", or "clustered"

    @property
    def estimates_alpha(self) -> bool:
        """Whether the negative binomial's α is to be found."""
        return self.estimates_dispersion and self.likelihood.distribution.has_alpha

    @property
    def estimates_scale(self) -> bool:
        """Whether φ is to be found, from the Pearson residuals."""
        return self.estimates_dispersion and not self.likelihood.distribution.has_alpha


class Problem(NamedTuple, Generic[A]):
    """The arrays of one fit, with m examples. In a batch, any of them may have leading axes."""

    X: A  # (m, columns), with no column for the intercept
    y: A  # (m,)
    weights: A  # (m,)
    offset: A  # (m,)
    clusters: A | None  # (m,), numbered from 0; -1 is a missing label
    l2: A
    cost: A
    dispersion: A  # φ, or the negative binomial's α; a start, if it is to be estimated

    def own_axes(self) -> "Problem[Any]":
        """Return how many axes each array has in a single fit."""
        clusters = None if self.clusters is None else 1
        return Problem[Any](
            X=2, y=1, weights=1, offset=1, clusters=clusters, l2=0, cost=0, dispersion=0
        )

    def examples(self, index: Any) -> "Problem[A]":
        """Return a single fit's problem with some of its examples, and no clusters."""
        own: Any = self
        return own._replace(
            X=own.X[index],
            y=own.y[index],
            weights=own.weights[index],
            offset=own.offset[index],
            clusters=None,
        )


class Solver(NamedTuple):
    """How to minimise. The fields are arguments of `fit_glm`."""

    method: Any  # "newton", or an optax transformation
    max_steps: int
    tol: float | None
    batch_size: int | None = None
    seed: int = 0

    def rule(self, dtype: DTypeLike, flatness: Any, least_tol: float = 0.0) -> Rule:
        """Return the stopping rule. Unless the user gave a tolerance, it is `least_tol` or more."""
        tol = max(least_tol, default_tol(dtype)) if self.tol is None else self.tol
        return Rule(self.max_steps, tol, tol, flatness)
