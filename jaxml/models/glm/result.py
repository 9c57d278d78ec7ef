"""A fitted GLM: its tests, predictions and residuals."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, overload

import jax
import numpy as np

from jaxml._core.arrays import AnyArray, ArrayLike, Host, Kind
from jaxml._core.boundary import Boundary
from jaxml._core.checks import as_real, choose
from jaxml._core.labels import is_row, last_labels, require_aligned, row_labels
from jaxml.models.glm import prediction, summaries
from jaxml.models.glm.outcomes import as_outcomes
from jaxml.models.glm.wald import Fitted
from jaxml.models.linear import elementwise, linear_predictor

if TYPE_CHECKING:
    import pandas as pd


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GLM(Fitted[Kind]):
    """A fitted model, or a batch of them along the leading axes. The intercept comes first."""

    weighted: bool = field(metadata={"static": True})  # so its residuals need weights too

    def __getitem__(self, index: Any) -> "GLM[Kind]":
        """Return some members of a batch."""
        places = np.arange(self.status.size).reshape(self.status.shape)[index]
        return jax.tree.map(lambda a: a.reshape(-1, *a.shape[self.status.ndim :])[places], self)

    def __iter__(self) -> Iterator["GLM[Kind]"]:
        return (self[index] for index in range(len(self.status)))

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
        """Return the mean response, `(..., m)`; for labels, the positive class's probability.

        With `return_std`, its standard error comes too, by the delta method.
        """
        X, offset = self._inputs(X, offset)
        likelihood = self.model.likelihood.as_it_stands()
        boundary = Boundary(self.params, self.covariance, X, offset)
        dtype = boundary.dtype(X)
        with boundary.computing():
            arrays = self.params, self.covariance, X, offset
            params, covariance, X, offset = boundary.local(arrays)
            eta = linear_predictor(params, X, offset, dtype)
            mean = elementwise(partial(prediction.mean, likelihood), eta)
            if not return_std:
                return boundary.result(mean)
            rise: Any = elementwise(partial(prediction.slope_of_mean, likelihood), eta)
            return boundary.result((mean, abs(rise) * prediction.std_of_eta(covariance, X, eta)))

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
        """Return "deviance", "pearson" or "response" residuals, `(..., m)`, not divided by φ."""
        choose("kind", kind, dict.fromkeys(("deviance", "pearson", "response")))
        matrix, offset = self._inputs(X, offset)
        likelihood = self.model.likelihood.as_it_stands()
        if matrix.ndim == 1:
            raise ValueError(f"X has shape {matrix.shape}; it needs a row for each outcome")
        y, weights, _ = as_outcomes(likelihood.distribution, X, matrix, y, weights, self.classes)
        if self.weighted and weights is None and kind != "response":
            raise ValueError(
                f"the model was fitted with weights, so {kind} residuals need them too"
            )
        boundary = Boundary(self.params, matrix, y, weights, offset)
        with boundary.computing():
            eta = linear_predictor(self.params, matrix, offset, boundary.dtype(matrix))
            return elementwise(
                partial(prediction.residual, likelihood, kind),
                eta,
                y.astype(eta.dtype),
                1 if weights is None else weights,
                self.dispersion[..., None],
            )

    def coefficients(self, level: float = 0.95) -> "pd.DataFrame":
        """Return a data frame with a row for each name, and in a batch for each member too.

        Its columns are estimate, stderr, statistic, pvalue, and the interval's lower and upper end.
        """
        return summaries.coefficients(self, level)

    def summary(self, level: float = 0.95) -> str:
        """Return the coefficients, tests and diagnostics as text; for a batch, `table()`."""
        return str(self.table()) if self.status.ndim else summaries.text(self, level)

    def table(self) -> "pd.DataFrame":
        """Return a data frame with a row for each member of a batch."""
        return summaries.members(self)
