"""One fit of some curves: the sums over each window, the solve, and then any repairs."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxml._core.compiling import program
from jaxml._core.loops import Stepping
from jaxml.smoothing import direct
from jaxml.smoothing.grids import Grid
from jaxml.smoothing.local_fit import Data, Fit, LocalModel
from jaxml.smoothing.repair import Repairs, repaired
from jaxml.smoothing.sums.method import Finish, Method
from jaxml.smoothing.sums.normal_equations import Sums, fit_from_sums

# Holes are filled to fewer digits than the data are fitted. This is what a method's own errors
# count for there, by the bytes in a float.
_IN_HOLES = {4: 0.05, 8: 1e-3}


class Route(NamedTuple):
    """How to fit at one set of queries. It can change nothing but the speed."""

    method: Method | None  # None: by the definition alone
    repairs: Repairs = Repairs()


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Windows:
    """A grid, with all that a method needs to sum over its windows, for any number of fits."""

    grid: Grid
    layout: Any
    method: Any = field(metadata={"static": True})
    stepping: Stepping = field(metadata={"static": True})

    @staticmethod
    def of(model: LocalModel, grid: Grid, method: Method | None, stepping: Stepping) -> "Windows":
        """Lay out the windows of a grid, on the host if it is NumPy's."""
        return Windows(grid, method and method.layout(model, grid), method, stepping)

    def sums(self, model: LocalModel, data: Data, finish: Finish, given: Any) -> Any:
        """Return `finish(sums, given)`, in compiled code, as `Method.sums` does."""
        return self.method.sums(model, self.grid, self.layout, data, self.stepping, finish, given)


class Smoother(NamedTuple):
    """It fits any data on one grid."""

    windows: Windows
    repairs: Repairs

    def fit(self, model: LocalModel, data: Data) -> Fit:
        """Fit at every query, to the smoother's tolerance."""
        windows = self.windows
        if windows.method is None:
            return direct.fit_curves(model, windows.grid, data)
        fit = _sum_and_solve(model, windows, data)
        return repaired(fit, model, windows.grid, data, self.repairs, windows.stepping)


@program("model")
def _sum_and_solve(model: LocalModel, windows: Windows, data: Data) -> Fit:
    """Sum and solve. The value is `DOUBTFUL` where the sums are too rough to settle it."""
    grid = windows.grid

    def finish(sums: Sums, given: tuple[Array, Array, Array, Data | None]) -> Fit:
        bandwidth, magnification, asked, at_queries = given
        if at_queries is not None and sums.errors:
            present = at_queries.cleaned()[1] > 0
            share = _IN_HOLES[bandwidth.dtype.itemsize]
            sums = sums._replace(errors=[jnp.where(present, e, share * e) for e in sums.errors])
        fit = fit_from_sums(model, sums, bandwidth, magnification)
        return fit._replace(value=jnp.where(asked, fit.value, jnp.nan))

    given = grid.bandwidth, grid.magnification, grid.asked, data if grid.at is None else None
    fit = windows.sums(model, data, finish, given)
    return jax.tree.map(lambda array: jnp.broadcast_to(array, fit.value.shape), fit)
