"""The smoother's exact error at points that it has not seen.

Leaving points out of a window takes their terms out of its sums, so no fit is repeated.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxml._core.compiling import program
from jaxml.smoothing.engine import Route, Smoother, Windows
from jaxml.smoothing.fitting import Smoothing
from jaxml.smoothing.grids import Grid
from jaxml.smoothing.local_fit import Data, LocalModel
from jaxml.smoothing.sums import choose_method
from jaxml.smoothing.sums.method import Job
from jaxml.smoothing.sums.normal_equations import ROUNDING, Sums, dot, plus, powers, solve

# By the bytes in a float. A score needs fewer digits than a fit, and there are no repairs here.
_TOLERANCE = {4: 1.7e-3, 8: 5.5e-7}


@dataclass(frozen=True)
class HeldOutError(Smoothing):
    """A task for the driver: each curve's Σ w (y - fit)², with its largest weight taken as 1.

    Each point is fitted without itself, and without `neighbours` more on each side.
    """

    neighbours: int = 0
    any_bandwidth: bool = False  # one program for them all, rather than the fastest for each

    @property
    def is_linear(self) -> bool:
        return False

    def route(self, job: Job) -> Route:
        return Route(choose_method(job._replace(geometry=None) if self.any_bandwidth else job))

    def __call__(self, on_data: Smoother, at_queries: Smoother, data: Data) -> list[Any]:
        return [_held_out_error(self.model, self.neighbours, on_data.windows, data)]


class _Shares(NamedTuple):
    """What some points add to the sums of each window."""

    moments: list[Array]  # Σ K w tᵏ
    of_data: list[Array]  # Σ K w y tᵏ


@program("model", "neighbours")
def _held_out_error(model: LocalModel, neighbours: int, windows: Windows, data: Data) -> Array:
    grid = windows.grid
    central_weight = model.kernel.at_zero(data.y.dtype)

    def finish(sums: Sums, given: tuple[Data, Array, _Shares]) -> Array:
        own, magnification, theirs = given
        y, w = own.cleaned()
        moments = plus(plus(sums.moments, -1, theirs.moments), -central_weight, [w])
        errors = plus(sums.errors, ROUNDING[y.dtype.itemsize], sums.moments[::2])
        rest = sums._replace(moments=moments, errors=errors[: model.degree + 1])
        a, predictable = solve(model, rest, magnification, _TOLERANCE[y.dtype.itemsize])
        fit = sums.dot_data(a) - dot(a, plus(theirs.of_data, central_weight, [w * y]))
        # Where the rest cannot predict a point, the overall polynomial does, which is zero.
        return w * (y - jnp.where(predictable, fit, 0)) ** 2

    given = data, grid.magnification, _shares_of_neighbours(model, neighbours, grid, data)
    errors = windows.sums(model, data, finish, given)
    return jnp.where(grid.asked, errors, 0).sum(1, keepdims=True)


def _shares_of_neighbours(model: LocalModel, neighbours: int, grid: Grid, data: Data) -> _Shares:
    if not neighbours:
        return _Shares([], [])
    y, w = data.cleaned()
    index = jnp.arange(y.shape[1])

    def shares(shift: Array) -> _Shares:
        x, their_y, their_w = jax.tree.map(lambda a: jnp.roll(a, -shift, 1), (grid.x, y, w))
        inside = (shift != 0) & (index + shift >= 0) & (index + shift < len(index))
        weight = model.kernel(x - grid.x, grid.bandwidth) * their_w * inside
        t = jnp.clip((x - grid.x) / grid.bandwidth, -model.kernel.support, model.kernel.support)
        return _Shares(
            powers(weight, t, model.moments), powers(weight * their_y, t, model.degree + 1)
        )

    def add(shift: Array, totals: _Shares) -> _Shares:
        return jax.tree.map(jnp.add, totals, shares(shift))

    return lax.fori_loop(-neighbours, neighbours + 1, add, shares(jnp.int32(0)))
