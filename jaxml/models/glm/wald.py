"""A GLM's estimate together with its model, which gives its Wald tests and information criteria."""

import math
from dataclasses import dataclass, field

import numpy as np

from jaxml._core.arrays import Kind, namespace
from jaxml.models.encoding import Columns, Levels
from jaxml.models.glm.estimate import Estimate
from jaxml.models.glm.problem import Model

_STATIC = {"static": True}


@dataclass(frozen=True)
class Fitted(Estimate[Kind]):
    """An estimate, with what was fitted.

    Attributes:
        dropped: The rows that `missing="drop"` left out.
        classes: The negative and the positive label, if they were strings or categories.
    """

    dropped: Kind
    model: Model = field(metadata=_STATIC)
    columns: Columns = field(metadata=_STATIC)
    classes: Levels = field(metadata=_STATIC)

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the parameters."""
        return ("intercept",) * self.model.intercept + self.columns.names

    @property
    def uses_t(self) -> bool:
        """Whether the tests rest on an estimated φ, and so use Student's t."""
        return self.model.estimates_scale and self.model.errors == "model"

    @property
    def statistics(self) -> Kind:
        """Each parameter over its standard error: its z or t, `(..., p)`."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.params / self.stderr

    @property
    def pvalues(self) -> Kind:
        """The two-sided p-values for each parameter being zero, `(..., p)`."""
        from scipy.special import stdtr

        tail = stdtr(self._test_freedom(), -abs(np.asarray(self.statistics)))
        return namespace(self.params).asarray(2 * tail)

    def conf_int(self, level: float = 0.95) -> Kind:
        """Return Wald intervals, `(..., p, 2)`."""
        from scipy.special import stdtrit

        if not 0 < level < 1:
            raise ValueError(f"level must be between 0 and 1; got {level!r}")
        quantile = stdtrit(self._test_freedom(), (1 + level) / 2).astype(self.params.dtype)
        margin = quantile * self.stderr
        return namespace(self.params).stack([self.params - margin, self.params + margin], -1)

    def _test_freedom(self) -> np.ndarray:
        return np.asarray(self.freedom, float)[..., None] if self.uses_t else np.array(math.inf)

    @property
    def aic(self) -> Kind:
        """Akaike's information criterion. An estimated dispersion is a parameter, as in R."""
        return 2 * self._parameters() - 2 * self.log_likelihood

    @property
    def bic(self) -> Kind:
        """The Bayesian information criterion, with the same parameters."""
        log_count = namespace(self.count).log(self.count.astype(self.params.dtype))
        return log_count * self._parameters() - 2 * self.log_likelihood

    def _parameters(self) -> Kind:
        return self.count.astype(self.params.dtype) - self.freedom + self.model.estimates_dispersion
