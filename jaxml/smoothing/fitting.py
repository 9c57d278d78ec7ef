"""The task that `smooth` and `lowess` share: a fit, with any robust passes and standard errors."""

from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml._core.arrays import divide, safe_sqrt
from jaxml._core.compiling import program
from jaxml._core.linalg import LEAST_FREEDOM
from jaxml.smoothing import robust
from jaxml.smoothing.direct import MAX_PAIRS
from jaxml.smoothing.engine import Route, Smoother
from jaxml.smoothing.grids import Positions
from jaxml.smoothing.local_fit import Data, Fit, LocalModel
from jaxml.smoothing.repair import Repairs
from jaxml.smoothing.shapes import Kinks
from jaxml.smoothing.sums import Band, choose_method
from jaxml.smoothing.sums.method import Job


@dataclass(frozen=True)
class Smoothing:
    """A task for the driver, with one bandwidth for each curve."""

    model: LocalModel  # with the variance among its extras if there are standard errors
    passes: int = 0  # of robust reweighting
    noise_is_known: bool = False
    direct: bool = False  # fit by the definition alone

    def __call__(self, on_data: Smoother, at_queries: Smoother, data: Data) -> list[Any]:
        """Return the values, and their standard errors if those are wanted."""
        model = self.model
        pilot = None  # the fit at the points themselves
        used = data  # with the weights of the last pass
        extras = ("variance", "leverage") if self.estimates_noise else model.extras
        pilot_model = model._replace(derivative=0, extras=extras)
        if self.passes:
            pilot, used = self.reweighted(on_data, pilot_model, data)
        elif self.estimates_noise:
            pilot = on_data.fit(pilot_model, data)

        if pilot is not None and at_queries is on_data and not model.derivative:
            fit = pilot
        else:
            fit = at_queries.fit(model, used)
            if self.passes:
                fit = robust.or_else(fit, at_queries.fit(model, data))
        if "variance" not in model.extras:
            return [fit.value]
        return [
            fit.value,
            _standard_errors(self.passes > 0, self.estimates_noise, fit, pilot, data, used),
        ]

    def reweighted(self, on_data: Smoother, model: LocalModel, data: Data) -> tuple[Fit, Data]:
        """Make the robust passes. Return the last fit, and the data with its weights."""
        return robust.allowing_for_shape(on_data, model, data, self.passes)

    @property
    def estimates_noise(self) -> bool:
        """Whether standard errors are wanted, with the noise's level taken from the residuals."""
        return "variance" in self.model.extras and not self.noise_is_known

    @property
    def is_linear(self) -> bool:
        return not (self.passes or self.model.extras or self.direct)

    @property
    def reweights(self) -> bool:
        return self.passes > 0

    @property
    def needs_fit_on_data(self) -> bool:
        return self.reweights or self.estimates_noise

    @property
    def windows_follow_data(self) -> bool:
        return False

    def bandwidth(self, x: Positions, at: Positions | None, given: Any, data: Data | None) -> Any:
        return given

    def route(self, job: Job) -> Route:
        if self.direct:
            _require_few(job.n * job.m, "solver='direct' pairs every query with every point")
            return Route(None)
        method = choose_method(job)
        if isinstance(method, Band):
            _require_few(max(method.widths) * job.m, "this kernel pairs each query with its window")
        if job.geometry is None or method == Band.over_everything(job):
            return Route(method, Repairs.up_to(job.n, usual=64, may_tie=may_tie(job)))
        sampled = job.sampled()
        usual = Band.longest_window(sampled)
        longest = usual if sampled is job else job.n
        return Route(method, Repairs.up_to(longest, usual, may_tie(sampled)))


def may_tie(job: Job) -> bool:
    """Say whether some queries may be in the same place."""
    if job.geometry is None:
        return True
    queries = job.geometry.queries
    return bool(np.any(queries[:, 1:] == queries[:, :-1]))


def _require_few(pairs: int, cause: str) -> None:
    if pairs > MAX_PAIRS:
        raise ValueError(
            f"{cause}, and {pairs:.0e} pairs are past the limit of {MAX_PAIRS:.0e}; pass fewer"
            " queries as `at`"
        )


@program("is_robust", "estimates_noise")
def _standard_errors(
    is_robust: bool, estimates_noise: bool, fit: Fit, pilot: Any, data: Data, used: Data
) -> Array:
    """Scale the fit's variance by that of a point of unit weight, and take its root."""
    y, w = data.cleaned()
    noise = data.scale
    if estimates_noise:
        noise = _noise_variance(y, used.cleaned()[1], pilot)
    if estimates_noise and is_robust:
        # Outliers on a noise-free line may as well be rare counts, and so the noise itself.
        are_counts = Kinks.of(replace(data, y=y, w=w, scale=None)).are_rare
        noise = jnp.where(are_counts, _noise_variance(y, w, pilot), noise / robust.VARIANCE_KEPT)
    if is_robust:  # the bisquare lowers the weights of good points, but not their precision
        noise *= robust.WEIGHT_KEPT
    # A NaN must not be a factor, or it would spread to the gradients of the other curves.
    unknown = jnp.isnan(noise) | jnp.isnan(fit.value)
    std = safe_sqrt(jnp.where(unknown, 1, fit.variance)) * safe_sqrt(jnp.nan_to_num(noise))
    return jnp.where(unknown, jnp.nan, std).astype(y.dtype)


def _noise_variance(y: Array, w: Array, fit: Fit) -> Array:
    """Estimate σ² at unit weight, from E[w r²] = σ² (1 - 2 leverage + w variance) at each point."""
    squares = (w * jnp.where(w > 0, y - fit.value, 0) ** 2).sum(-1, keepdims=True)
    freedom = jnp.where(w > 0, 1 - w * (2 * fit.leverage - fit.variance), 0).sum(-1, keepdims=True)
    return divide(squares, freedom, freedom > LEAST_FREEDOM, jnp.nan)
