"""The record of a fitted GLM's numbers, and of what a solver found out on the way."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxml._core.arrays import Kind, namespace
from jaxml._core.status import Outcome, has_failed


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Estimate(Outcome[Kind]):
    """The numbers of a fitted model, or of a batch of them along the leading axes.

    Attributes:
        params: `(..., p)`, with the intercept first.
        covariance: `(..., p, p)`.
        dispersion: φ or, for the negative binomial, α.
        freedom: The examples less the effective parameters.
        count: The examples of positive weight.
        steps: That the solver took.
        status: A `jaxml.Status` code; `converged` and `message` read it.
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

    @property
    def stderr(self) -> Kind:
        """The parameters' standard errors, `(..., p)`."""
        return self.covariance.diagonal(axis1=-2, axis2=-1) ** 0.5


def reported(estimate: Estimate, batch: tuple[int, ...], dtype: np.dtype) -> Estimate:
    """Shape a row of members as the batch, with NaN for the numbers of each that has failed.

    One that only ran out of steps keeps its last iterate.
    """
    xp = namespace(estimate.status)
    failed: Any = has_failed(estimate.status)

    def finish(array: Any) -> Any:
        if array.dtype.kind == "f":
            own_axes = [1] * (array.ndim - 1)
            array = xp.where(failed.reshape(-1, *own_axes), np.nan, array).astype(dtype)
        return array.reshape(batch + array.shape[1:])

    return jax.tree.map(finish, estimate)


class Finding(NamedTuple):
    """What one stage of the fitting found, for one member or with a leading axis for many."""

    estimate: Estimate
    is_settled: Any  # no later stage could change the outcome
    ahead: Any  # (p,): the coefficients after more steps like the last
    collinear: Any  # (p,): marks the columns of the first collinear set

    def with_status(self, status: Any) -> "Finding":
        """Return the finding with another status."""
        return self._replace(estimate=replace(self.estimate, status=status))
