"""What `smooth` and `lowess` share: robust passes, other query points, and standard errors."""

from dataclasses import dataclass, replace

import jax.numpy as jnp
from jax import Array

from jaxml.arrays import divide
from jaxml.linalg import LEAST_FREEDOM
from jaxml.smoothing import robust
from jaxml.smoothing.engine import Smoother
from jaxml.smoothing.grids import Grid, Positions
from jaxml.smoothing.local_fit import Data, Fit, LocalModel
from jaxml.smoothing.plan import MAX_PAIRS, Job, Method, Plan, choose_method
from jaxml.smoothing.program import Chunk


@dataclass(frozen=True)
class LocalRegression:
    """A task for the driver, with one bandwidth for each curve."""

    model: LocalModel  # with the variance among its extras if there are standard errors
    passes: int = 0
    absolute_weights: bool = False
    direct: bool = False

    @property
    def return_std(self) -> bool:
        return "variance" in self.model.extras

    @property
    def reweights(self) -> bool:
        return self.passes > 0

    @property
    def is_linear(self) -> bool:
        return not (self.passes or self.return_std or self.direct)

    @property
    def estimates_noise(self) -> bool:
        return self.return_std and not self.absolute_weights

    def methods(self, on_data: Job, at_queries: Job | None) -> tuple[Method, Method]:
        if at_queries is None:
            return (self.method(on_data),) * 2
        needs_pilot, method = self.passes or self.estimates_noise, self.method(at_queries)
        return self.method(on_data) if needs_pilot else method, method

    def method(self, job: Job) -> Method:
        if self.direct and job.n * job.m > MAX_PAIRS:
            raise ValueError(
                f"solver='direct' pairs every query with every point, and {job.n * job.m:.0e} pairs"
                f" are past the limit of {MAX_PAIRS:.0e}; pass fewer queries as `at`"
            )
        return Method("direct") if self.direct else choose_method(job)

    def smoother(self, curves: Chunk, at: Positions | None, plan: Plan) -> Smoother:
        method = plan.on_data if at is None else plan.at_queries
        return Smoother(Grid.of(curves.x, at, curves.bandwidth), self.model, method, plan)

    def reweighted(self, on_data: Smoother, model: LocalModel, data: Data) -> tuple[Fit, Array]:
        judge = robust.allowing_for_shape(on_data, model, data)
        return robust.reweighted(on_data, model, data, self.passes, judge)

    def __call__(self, curves: Chunk, plan: Plan) -> tuple[list[Array], Array]:
        model, data, reweighted = self.model, curves.data, curves.data
        (y, w), doubtful = data.cleaned(), jnp.bool_(False)
        clean = Data(y, w, excess=data.excess)
        if has_pilot := self.passes or self.estimates_noise:
            extras = ("variance", "leverage") if self.estimates_noise else model.extras
            pilot_model = model._replace(derivative=0, extras=extras)
            on_data = self.smoother(curves, None, plan)
            if self.passes:
                pilot, weights = self.reweighted(on_data, pilot_model, clean)
                reweighted = replace(clean, w=weights)
            else:
                pilot = on_data.fit(pilot_model, data)
            doubtful = pilot.doubtful.any()
        if has_pilot and curves.at is None and not model.derivative:
            fit = pilot
        else:
            smoother = self.smoother(curves, curves.at, plan)
            fit = smoother.fit(model, reweighted)
            if self.passes:
                fit = robust.or_else(fit, smoother.fit(model, data))
        doubtful |= fit.doubtful.any()
        if not self.return_std:
            return [fit.value], doubtful

        assert fit.variance is not None and data.factor is not None
        noise = data.factor
        if self.estimates_noise:
            noise = self._noise(clean, reweighted.cleaned()[1], pilot)
        if self.passes:  # ρ lowers the weights of good points, but not their precision
            noise *= robust.WEIGHT_KEPT
        # A NaN must not be a factor, or it would spread to the gradients of the other curves.
        unknown = jnp.isnan(noise)
        std = robust.safe_sqrt(fit.variance) * robust.safe_sqrt(jnp.where(unknown, 1, noise))
        std = jnp.where(unknown | jnp.isnan(fit.value), jnp.nan, std).astype(y.dtype)
        return [fit.value, std], doubtful

    def _noise(self, data: Data, w: Array, fit: Fit) -> Array:
        noise = _noise_variance(data.y, w, fit)
        if not self.passes:
            return noise
        # Outliers on a noise-free line may as well be rare counts, and so the noise itself.
        of_all = _noise_variance(data.y, data.w, fit)
        return jnp.where(robust.kinks(data).are_rare, of_all, noise / robust.VARIANCE_KEPT)


def _noise_variance(y: Array, w: Array, fit: Fit) -> Array:
    """Of a point of unit weight: E[w r²] = σ² (1 - 2 leverage + w variance) at each point."""
    assert fit.leverage is not None and fit.variance is not None
    squares = (w * jnp.where(w > 0, y - fit.value, 0) ** 2).sum(-1, keepdims=True)
    freedom = jnp.where(w > 0, 1 - w * (2 * fit.leverage - fit.variance), 0).sum(-1, keepdims=True)
    return divide(squares, freedom, freedom > LEAST_FREEDOM, jnp.nan)
