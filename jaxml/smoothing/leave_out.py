"""The smoother's exact error at points that it has not seen."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxml.smoothing.engine import Smoother
from jaxml.smoothing.grids import Grid
from jaxml.smoothing.local_fit import ROUNDING, LocalModel, Sums, dot, plus, powers, solve
from jaxml.smoothing.plan import Job, Method, Plan, choose_method
from jaxml.smoothing.program import Chunk

# By the bytes in a float. A score needs fewer digits than a fit, and there are no repairs here.
_TOLERANCE = {4: 1.7e-3, 8: 5.5e-7}


@dataclass(frozen=True)
class HeldOutErrors:
    """A task for the driver: w (y - fit)² at each point, fitted without it or its `neighbours`."""

    model: LocalModel
    neighbours: int
    any_bandwidth: bool = False  # one program for them all, rather than the fastest for each
    reweights = is_linear = False

    def methods(self, on_data: Job, _: Job | None) -> tuple[Method, Method]:
        method = choose_method(on_data._replace(bandwidth=None) if self.any_bandwidth else on_data)
        return (method._replace(repair_widths=()),) * 2

    def __call__(self, curves: Chunk, plan: Plan) -> tuple[list[Array], Array]:
        grid, data, model = Grid.of(curves.x, None, curves.bandwidth), curves.data, self.model

        def finish(sums: Sums, given: Any) -> Array:
            own, per_unit, (their_moments, their_data) = given
            y, w = own.cleaned()
            moments = plus(plus(sums.moments, -1, their_moments), -1, [w])
            errors = plus(sums.errors, ROUNDING[y.dtype.itemsize], sums.moments[::2])
            rest = sums._replace(moments=moments, errors=errors[: model.degree + 1])
            a, predictable = solve(model, rest, per_unit, _TOLERANCE[y.dtype.itemsize])
            fit = sums.dot_data(a) - a[0] * w * y - (dot(a, their_data) if their_data else 0)
            # Where the rest cannot predict a point, the overall polynomial does, which is zero.
            return w * (y - jnp.where(predictable, fit, 0)) ** 2

        given = data, grid.per_unit, self._neighbours_sums(grid, *data.cleaned())
        windows = Smoother(grid, model, plan.on_data, plan).windows
        errors = windows.sums(model, data, finish, given)
        errors = jnp.where(grid.asked, errors / data.factor, 0).astype(errors.dtype)
        return [errors], jnp.bool_(False)

    def _neighbours_sums(self, grid: Grid, y: Array, w: Array) -> tuple[list[Array], list[Array]]:
        """The neighbours' shares of Σ K w tᵏ and Σ K w y tᵏ."""
        if not self.neighbours:
            return [], []
        model, index = self.model, jnp.arange(y.shape[1])

        def shares(shift: Array) -> tuple[list[Array], list[Array]]:
            x, near_y, near_w = jax.tree.map(lambda a: jnp.roll(a, -shift, 1), (grid.x, y, w))
            inside = (shift != 0) & (index + shift >= 0) & (index + shift < len(index))
            weight = model.kernel(x - grid.x, grid.bandwidth) * near_w * inside
            t = jnp.clip((x - grid.x) / grid.bandwidth, -model.kernel.support, model.kernel.support)
            return powers(weight, t, model.moments), powers(weight * near_y, t, model.degree + 1)

        def add(shift: Array, totals: Any) -> Any:
            return jax.tree.map(jnp.add, totals, shares(shift))

        return lax.fori_loop(-self.neighbours, self.neighbours + 1, add, shares(jnp.int32(0)))
