"""Fit curves on a grid: window sums by the planned method, then the solve, then repairs."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxml.smoothing import direct
from jaxml.smoothing.band import Band
from jaxml.smoothing.grids import Grid
from jaxml.smoothing.lattice import Lattice
from jaxml.smoothing.local_fit import Data, Fit, LocalModel, Sums, fit_from_sums
from jaxml.smoothing.loops import Style, in_any_member
from jaxml.smoothing.plan import Method, Plan
from jaxml.smoothing.repair import repaired
from jaxml.smoothing.running_sums import RunningSums
from jaxml.smoothing.series import Series

METHODS: dict[str, Any] = {
    "band": Band,
    "lattice": Lattice,
    "series": Series,
    "running sums": RunningSums,
}
_IN_HOLES = {4: 0.05, 8: 1e-3}  # what a method's own errors count for, by the bytes in a float


class Smoother:
    """All that depends on the grid alone is found once, for any number of fits on it."""

    def __init__(self, grid: Grid, model: LocalModel, method: Method, plan: Plan) -> None:
        self.grid, self.method, self.plan = grid, method, plan
        if method.name != "direct":
            self.windows = METHODS[method.name](grid, model, method, plan.style)

    def fit(self, model: LocalModel, data: Data, roughly: bool = False) -> Fit:
        """`roughly` skips the repairs."""
        grid = self.grid
        if self.method.name == "direct":
            return direct.fit_curves(model, grid, data)

        def finish(sums: Sums, given: Any) -> Fit:
            bandwidth, per_unit, own = given
            if own is not None:  # holes are filled to fewer digits than the data are fitted
                present, allowance = own.cleaned()[1] > 0, _IN_HOLES[own.y.dtype.itemsize]
                errors = [jnp.where(present, error, allowance * error) for error in sums.errors]
                sums = sums._replace(errors=errors)
            return fit_from_sums(model, sums, bandwidth, per_unit)

        given = grid.bandwidth, grid.per_unit, data if grid.on_data else None
        fit = self.windows.sums(model, data, finish, given)
        fit = fit._replace(doubtful=fit.doubtful & jnp.isnan(fit.value) & grid.asked)
        if roughly or not self.plan.repairs:
            return fit

        def repair(fit: Fit) -> Fit:
            return repaired(fit, model, grid, data, self.method, self.plan.style)

        if self.plan.style != Style(cpu=True):
            return repair(fit)
        # On a CPU a branch is free, and saves setting up for repairs that are not needed.
        fit = jax.tree.map(lambda array: jnp.broadcast_to(array, fit.value.shape), fit)
        return lax.cond(in_any_member(fit.doubtful.any()), repair, lambda fit: fit, fit)
