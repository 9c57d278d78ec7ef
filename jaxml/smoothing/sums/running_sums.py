"""Window sums for a kernel that is a polynomial on each side of the query, from running sums.

Over half a window, Σ K w tᵏ is a combination of the moments Σ w sʲ about any point, by the binomial
theorem. `anchors.py` finds those moments at a cost that does not depend on the window's length.
"""

import math
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml._core.arrays import namespace
from jaxml._core.loops import Stepping
from jaxml.smoothing.grids import Grid
from jaxml.smoothing.kernels import Kernel
from jaxml.smoothing.local_fit import Data, LocalModel
from jaxml.smoothing.sums.anchors import HalfWindows, about_anchors, half_windows
from jaxml.smoothing.sums.method import Finish, Job
from jaxml.smoothing.sums.normal_equations import Sums, Vector, dot, total

_COST = 250.0  # nanoseconds for a point
_LOWEST_TERMS = 8  # bounds the sum of the sizes of a kernel's coefficients


@dataclass(frozen=True)
class RunningSums:
    """Running sums, which have no shapes to choose."""

    @staticmethod
    def supports(kernel: Kernel) -> bool:
        return bool(kernel.coefficients)

    @classmethod
    def options(cls, job: Job) -> list["RunningSums"]:
        return [cls()]

    def cost(self, job: Job) -> float:
        return _COST * job.curves * (job.n + job.m) / 2

    def layout(self, model: LocalModel, grid: Grid) -> HalfWindows:
        xp = namespace(grid.length)
        edge = model.kernel.support * grid.bandwidth
        start = grid.search(grid.queries, -edge)
        stop = grid.search(grid.queries, edge, past=True)
        if grid.at is None:
            middle = xp.minimum(xp.arange(start.shape[1], dtype=np.int32), grid.length)
        else:
            middle = grid.search(grid.at, 0)
        has_spare_digits = edge.dtype == np.float64 and model.degree <= 1 and not model.squares
        return half_windows(start, middle, stop, bool(has_spare_digits))

    def sums(
        self,
        model: LocalModel,
        grid: Grid,
        layout: HalfWindows,
        data: Data,
        stepping: Stepping,
        finish: Finish,
        given: Any,
    ) -> Any:
        y, w = data.cleaned()
        K = np.array(model.kernel.coefficients)
        squared = np.convolve(K, K)
        order = len(squared) + model.squares if model.squares else len(K) + model.moments
        fields = [w, w * y]
        orders = [order - 1, len(K) + model.degree]
        if model.squares and data.excess is not None:
            fields.append(data.for_squares())
            orders.append(order - 1)

        def by_grid(field: Array) -> Array:
            """Reshape a field to (grids, curves on each, points)."""
            return (
                field[None] if len(grid.length) == 1 else jnp.broadcast_to(field, y.shape)[:, None]
            )

        bandwidth = grid.bandwidth[:, None]
        each_grid = jax.vmap(partial(about_anchors, orders=orders, stepping=stepping))
        tables, unit = each_grid(grid.x, bandwidth.max((1, 2)), layout, list(map(by_grid, fields)))
        delta = (grid.x.along(layout.anchor) - grid.queries[:, None]) / bandwidth
        delta = jnp.where(layout.size > 0, delta, 0)
        # An anchor's unit may be so much longer than a query's bandwidth that its powers overflow.
        in_range = unit / bandwidth < float(jnp.finfo(w.dtype).max) ** (0.5 / order)
        ratio = jnp.where(in_range, unit / bandwidth, 0)
        of_w, of_wy, *others = (_Moments(table, ratio, delta) for table in tables)

        moments = of_w.sums(K, model.moments)
        of_data = of_wy.sums(K, model.degree + 1)
        errors = [of_w.error(K, 2 * k, grid.magnification) for k in range(model.degree + 1)]
        has_cancelled = (moments[0] == 0) & (errors[0] != 0)
        sums = Sums(
            moments, [], lambda a: dot(a, of_data), errors, in_range.all(1) & ~has_cancelled
        )
        if model.squares:
            of_noise = others[0] if others else of_w
            sums = sums._replace(
                squares=of_noise.sums(squared, model.squares),
                square_error=of_noise.error(squared, 0, grid.magnification),
            )
        return finish(sums, given)


class _Moments:
    """A field's moments about the anchors, which lie δ bandwidths from the queries: t = s + δ."""

    def __init__(self, table: Array, ratio: Array, delta: Array) -> None:
        """Take the table (grids, 2, queries, order, curves), whose s is in `ratio` bandwidths."""
        _, sides, queries, order, _ = table.shape
        table = table.transpose(1, 3, 0, 4, 2).reshape(sides, order, -1, queries)
        self.delta = [delta[:, side] for side in range(sides)]
        self.moments = [
            [table[side, k] * ratio[:, side] ** k for k in range(order)] for side in range(sides)
        ]
        self.about_query = cache(lambda side, n: _binomial(self.moments[side], self.delta[side], n))

    def sums(self, kernel: np.ndarray, count: int) -> list[Array]:
        """Return Σ K w tᵏ for k < count, where K = Σ c |t|ᵖ has the coefficients `kernel`."""

        def both_halves(p: int, k: int) -> Array:
            return self.about_query(1, p + k) + (-1) ** p * self.about_query(0, p + k)

        terms = [(p, float(c)) for p, c in enumerate(kernel) if c]
        return [total(c * both_halves(p, k) for p, c in terms) for k in range(count)]

    def error(self, kernel: np.ndarray, k: int, magnification: Array) -> Array:
        """Bound the error of that sum, from the sizes of its highest terms and its lowest."""
        highest = len(kernel) - 1 + k
        sizes = [
            abs(float(kernel[-1])) * _binomial(list(map(abs, moments)), abs(delta), highest)
            + _LOWEST_TERMS * abs(moments[0]) / magnification**k
            for moments, delta in zip(self.moments, self.delta, strict=True)
        ]
        return jnp.finfo(magnification.dtype).eps * total(sizes)


def _binomial(moments: Vector, delta: Array, n: int) -> Array:
    """Return Σ w (s + δ)ⁿ from the moments Σ w sʲ, by Horner's rule."""
    result = moments[0]
    for j in range(1, n + 1):
        result = result * delta + math.comb(n, j) * moments[j]
    return result
