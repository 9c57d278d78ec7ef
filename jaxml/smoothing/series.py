"""Gaussian window sums for a curve that is only a few bandwidths long.

The lattice's higher moments would be small differences of large sums there. But with x and q in
bandwidths from the curve's middle, K(x - q) = K(x) K(q) Σⱼ (x q)ʲ / j!, and a few dozen terms do.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.arrays import matmul
from jaxml.smoothing.grids import Grid
from jaxml.smoothing.local_fit import Data, Finish, LocalModel, Sums, all_powers, dot, total
from jaxml.smoothing.loops import Style
from jaxml.smoothing.plan import Method

_TERMS = 32  # enough for K² across three bandwidths


class Series:
    def __init__(self, grid: Grid, model: LocalModel, method: Method, style: Style) -> None:
        middle = (grid.x[:, -1:] - grid.x[:, :1]) / 2
        self.x, self.q = (
            (a - grid.x[:, :1] - middle) / grid.bandwidth for a in (grid.x, grid.queries)
        )

    def sums(self, model: LocalModel, data: Data, finish: Finish, given: Any) -> Any:
        y, w = data.cleaned()
        moments = self._moments(w, model.moments, 1)
        of_data = self._moments(w * y, model.degree + 1, 1)
        # The terms alternate in sign across the curve, and add up as if they did not.
        half = abs(self.x).max(1, keepdims=True)
        size = w.sum(1, keepdims=True) * jnp.finfo(w.dtype).eps
        errors = [size * (half + abs(self.q)) ** (2 * k) for k in range(model.degree + 1)]
        squares = self._moments(data.for_squares(), model.squares, 2)
        covered = half * abs(self.q) < 2.5
        return finish(Sums(moments, squares, lambda a: dot(a, of_data), errors, covered), given)

    def _moments(self, field: Array, count: int, power: int) -> list[Array]:
        """Σ Kᵖ field (x - q)ᵏ for k < count, by way of Σ Kᵖ field xᵏ."""

        def times(rows: Array, matrices: Array) -> Array:
            if len(matrices) == 1:
                return matmul(rows, matrices[0])
            return matmul(rows[:, None], matrices)[:, 0]

        x, q, inverse_factorials = self.x, self.q, 1 / np.cumprod(np.r_[1.0, 1:_TERMS])
        totals = times(field * jnp.exp(-power * x**2 / 2), all_powers(x, _TERMS + count))
        terms = all_powers(power * q, _TERMS) * inverse_factorials.astype(q.dtype)
        about_middle = [
            times(totals[:, k : k + _TERMS], terms.mT) * jnp.exp(-power * q**2 / 2)
            for k in range(count)
        ]
        return [
            total(math.comb(k, i) * (-q) ** (k - i) * about_middle[i] for i in range(k + 1))
            for k in range(count)
        ]
