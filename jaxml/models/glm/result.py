"""A fitted GLM: its tests, predictions and residuals."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, overload

import jax
import jax.numpy as jnp
import numpy as np

from jaxml._core.arrays import AnyArray, ArrayLike, Host, Kind, matmul, namespace
from jaxml._core.boundary import Boundary
from jaxml._core.checks import as_real, choose
from jaxml._core.compiling import program
from jaxml._core.labels import is_row, last_labels, require_aligned, row_labels
from jaxml.links import slope
from jaxml.models.encoding import Columns
from jaxml.models.glm import summaries
from jaxml.models.glm.families import Likelihood
from jaxml.models.glm.objective import Model
from jaxml.models.glm.outcomes import as_outcomes, as_responses
from jaxml.models.linear import elementwise, linear_predictor
from jaxml.status import Outcome

if TYPE_CHECKING:
    import pandas as pd

_STATIC = {"static": True}


@program("likelihood", "order")
def _mean(likelihood: Likelihood, order: int, eta: jax.Array) -> jax.Array:
    return (slope(likelihood.link.mean) if order else likelihood.link.mean)(eta)


@program("likelihood", "kind")
def _residual(
    likelihood: Likelihood, kind: str, eta: jax.Array, y: jax.Array, w: jax.Array, alpha: jax.Array
) -> jax.Array:
    response = y - likelihood.link.mean(eta)
    if kind == "pearson":
        variance = likelihood.distribution.variance(likelihood.link, eta, alpha)
        return response * jnp.sqrt(w / jnp.where(response == 0, 1, variance))
    if kind == "deviance":
        squared = w * likelihood.unit_deviance(eta, y, alpha)
        return jnp.where(
            squared <= 0, 0, jnp.sign(response) * jnp.sqrt(jnp.where(squared <= 0, 1, squared))
        )
    return response


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GLM(Outcome[Kind]):
    """A fitted model, or a batch of them along the leading axes. The intercept comes first.

    Attributes:
        params: `(..., p)`.
        covariance: `(..., p, p)`.
        dispersion: φ or, for the negative binomial, α.
        freedom: The examples less the effective parameters.
        count: The examples of positive weight.
        classes: The negative and the positive label, if they were strings or categories.
    """

    params: Kind
    covariance: Kind
    dispersion: Kind
    log_likelihood: Kind
    deviance: Kind
    null_deviance: Kind
    freedom: Kind
    count: Kind
    steps: Kind
    status: Kind
    model: Model = field(metadata=_STATIC)
    columns: Columns = field(metadata=_STATIC)
    classes: tuple[Any, ...] = field(metadata=_STATIC)
    weighted: bool = field(metadata=_STATIC)

    def __getitem__(self, index: Any) -> "GLM[Kind]":
        """Some members of a batch."""
        places = np.arange(self.status.size).reshape(self.status.shape)[index]
        return jax.tree.map(lambda a: a.reshape(-1, *a.shape[self.status.ndim :])[places], self)

    def __iter__(self) -> Iterator["GLM[Kind]"]:
        return (self[index] for index in range(len(self.status)))

    @property
    def names(self) -> tuple[str, ...]:
        """Of the parameters."""
        return ("intercept",) * self.model.intercept + self.columns.names

    @property
    def stderr(self) -> Kind:
        return self.covariance.diagonal(axis1=-2, axis2=-1) ** 0.5

    @property
    def pvalues(self) -> Kind:
        """Two-sided, for each parameter being zero."""
        from scipy.special import stdtr

        with np.errstate(divide="ignore", invalid="ignore"):
            ratio = np.asarray(self.params) / np.asarray(self.stderr)
        return namespace(self.params).asarray(2 * stdtr(self._test_freedom(), -abs(ratio)))

    @property
    def aic(self) -> Kind:
        """An estimated dispersion counts as a parameter, as in R."""
        return 2 * self._parameters() - 2 * self.log_likelihood

    @property
    def bic(self) -> Kind:
        log_count = namespace(self.count).log(self.count.astype(self.params.dtype))
        return log_count * self._parameters() - 2 * self.log_likelihood

    def _parameters(self) -> Kind:
        return self.count.astype(self.params.dtype) - self.freedom + self.model.estimates_dispersion

    @property
    def uses_t(self) -> bool:
        return self.model.estimates_scale and self.model.errors == "model"

    def _test_freedom(self) -> np.ndarray:
        return np.asarray(self.freedom, float)[..., None] if self.uses_t else np.array(math.inf)

    def conf_int(self, level: float = 0.95) -> Kind:
        """Wald intervals, `(..., p, 2)`; from Student's t if they rest on an estimated φ."""
        from scipy.special import stdtrit

        if not 0 < level < 1:
            raise ValueError(f"level must be between 0 and 1; got {level!r}")
        quantile = stdtrit(self._test_freedom(), (1 + level) / 2).astype(self.params.dtype)
        margin = quantile * self.stderr
        return namespace(self.params).stack([self.params - margin, self.params + margin], -1)

    def _inputs(self, X: Any, offset: Any) -> tuple[AnyArray, AnyArray]:
        if self.model.has_offset and offset is None:
            raise ValueError(
                "the model was fitted with an offset, so it needs one here; offset=0 gives the"
                " mean at no offset, such as a rate per unit of exposure"
            )
        if not is_row(X, self.columns.given):
            require_aligned(X=row_labels(X), offset=last_labels(offset))
        return self.columns.matrix(X), as_real("offset", 0 if offset is None else offset)

    @overload
    def predict(
        self, X: Host, *, offset: ArrayLike | None = None, return_std: Literal[False] = False
    ) -> Kind: ...
    @overload
    def predict(
        self, X: Host, *, offset: ArrayLike | None = None, return_std: Literal[True]
    ) -> tuple[Kind, Kind]: ...
    @overload
    def predict(self, X: Host, *, offset: ArrayLike | None = None, return_std: bool) -> Any: ...
    @overload
    def predict(
        self, X: jax.Array, *, offset: ArrayLike | None = None, return_std: Literal[False] = False
    ) -> jax.Array: ...
    @overload
    def predict(
        self, X: jax.Array, *, offset: ArrayLike | None = None, return_std: Literal[True]
    ) -> tuple[jax.Array, jax.Array]: ...
    @overload
    def predict(
        self, X: jax.Array, *, offset: ArrayLike | None = None, return_std: bool
    ) -> Any: ...
    def predict(
        self, X: ArrayLike, *, offset: ArrayLike | None = None, return_std: bool = False
    ) -> AnyArray | tuple[AnyArray, AnyArray]:
        """The mean response, `(..., m)`; for labels, the probability of the positive class.

        With `return_std`, also its standard error, by the delta method.
        """
        (X, offset), likelihood = self._inputs(X, offset), self.model.likelihood.as_it_stands()
        boundary = Boundary(self.params, self.covariance, X, offset)
        dtype = boundary.dtype(X)
        with boundary.computing():
            params, covariance, X, offset = boundary.local(
                (self.params, self.covariance, X, offset)
            )
            eta = linear_predictor(params, X, offset, dtype)
            mean = elementwise(partial(_mean, likelihood, 0), eta)
            if not return_std:
                return boundary.result(mean)
            xp, first = namespace(eta), int(self.model.intercept)
            given: AnyArray = xp.atleast_2d(X.astype(eta.dtype))
            rows = xp.concatenate([xp.ones_like(eta, shape=(*given.shape[:-1], first)), given], -1)
            variance = (matmul(rows, covariance) * rows).sum(-1)
            std = xp.maximum(variance[..., 0] if X.ndim == 1 else variance, 0) ** 0.5
            return boundary.result(
                (mean, std * abs(elementwise(partial(_mean, likelihood, 1), eta)))
            )

    @overload
    def residuals(
        self,
        X: Host,
        y: ArrayLike,
        kind: str = ...,
        *,
        weights: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> Kind: ...
    @overload
    def residuals(
        self,
        X: jax.Array,
        y: ArrayLike,
        kind: str = ...,
        *,
        weights: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> jax.Array: ...
    def residuals(
        self,
        X: ArrayLike,
        y: ArrayLike,
        kind: str = "deviance",
        *,
        weights: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> AnyArray:
        """Of the kind "deviance", "pearson" or "response"; `(..., m)`. None is divided by φ."""
        choose("kind", kind, dict.fromkeys(("deviance", "pearson", "response")))
        (matrix, offset), likelihood = self._inputs(X, offset), self.model.likelihood.as_it_stands()
        if matrix.ndim == 1:
            raise ValueError(f"X has shape {matrix.shape}; it needs a row for each outcome")
        y, weights, _ = as_outcomes(likelihood, X, matrix, y, weights, self.classes)
        if self.weighted and weights is None and kind != "response":
            raise ValueError(
                f"the model was fitted with weights, so {kind} residuals need them too"
            )
        boundary = Boundary(self.params, matrix, y, weights, offset)
        with boundary.computing():
            eta = linear_predictor(self.params, matrix, offset, boundary.dtype(matrix))
            y, alpha = as_responses(likelihood, y).astype(eta.dtype), self.dispersion[..., None]
            weights = 1 if weights is None else weights
            return elementwise(partial(_residual, likelihood, kind), eta, y, weights, alpha)

    def summary(self, level: float = 0.95) -> str:
        """The coefficients, tests and diagnostics; for a batch, `table()` as text."""
        return str(self.table()) if self.status.ndim else summaries.of_one(self, level)

    def table(self) -> "pd.DataFrame":
        """A pandas data frame, with a row for each member of a batch."""
        return summaries.of_all(self)
