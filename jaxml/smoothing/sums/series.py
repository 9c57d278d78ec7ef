"""Gaussian window sums for a curve that is only a few bandwidths long.

The lattice's higher moments would be small differences of large sums there. But with x and q in
bandwidths from the curve's middle, K(x - q) = K(x) K(q) Σⱼ (x q)ʲ / j!, and a few dozen terms do.
"""

import math
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml._core.arrays import matmul
from jaxml._core.loops import Stepping
from jaxml.smoothing.grids import Grid
from jaxml.smoothing.kernels import GAUSSIAN, Kernel
from jaxml.smoothing.local_fit import Data, LocalModel
from jaxml.smoothing.sums.method import Finish, Job
from jaxml.smoothing.sums.normal_equations import Sums, all_powers, dot, total

_TERMS = 32  # enough for K² across three bandwidths
_LONGEST = 3  # curve, in bandwidths
_LARGEST_PRODUCT = 2.5  # x q, for which those terms suffice
_SHORT_FOR_LATTICE = 0.5, 0.5, 2, 3  # a curve's length in bandwidths, by the degree
_COST = 30.0  # nanoseconds for a point


def suits(job: Job) -> bool:
    """Say whether some curve is too short for the lattice, and none too long for the series."""
    if job.geometry is None:
        return False
    x, queries, bandwidth = job.geometry
    # NumPy's fmax passes over the NaNs that end a row, but slowly.
    last_x, last_query = (
        np.fmax.reduce(rows, 1) if np.isnan(rows[:, -1]).any() else rows[:, -1]
        for rows in (x, queries)
    )
    lengths = np.fmax(last_x - queries[:, 0], last_query - x[:, 0]) / bandwidth[:, 0]
    return (lengths < _SHORT_FOR_LATTICE[job.model.degree]).any() and not (lengths > _LONGEST).any()


@dataclass(frozen=True)
class Series:
    """The power series, which has no shapes to choose."""

    @staticmethod
    def supports(kernel: Kernel) -> bool:
        return kernel == GAUSSIAN

    @classmethod
    def options(cls, job: Job) -> list["Series"]:
        return [cls()] if suits(job) else []

    def cost(self, job: Job) -> float:
        return _COST * job.curves * (job.n + job.m) / 2

    def layout(self, model: LocalModel, grid: Grid) -> None:
        return None

    def sums(
        self,
        model: LocalModel,
        grid: Grid,
        layout: None,
        data: Data,
        stepping: Stepping,
        finish: Finish,
        given: Any,
    ) -> Any:
        first = grid.x[:, :1]
        middle = (grid.x[:, -1:] - first) / 2
        x = (grid.x - first - middle) / grid.bandwidth
        q = (grid.queries - first - middle) / grid.bandwidth

        y, w = data.cleaned()
        moments = _moments(x, q, w, model.moments)
        of_data = _moments(x, q, w * y, model.degree + 1)
        squares = _moments(x, q, data.for_squares(), model.squares, power=2)

        # The terms alternate in sign across the curve, and their errors add up as if they did not.
        half = abs(x).max(1, keepdims=True)
        rounding = w.sum(1, keepdims=True) * jnp.finfo(w.dtype).eps
        errors = [rounding * (half + abs(q)) ** (2 * k) for k in range(model.degree + 1)]
        covered = half * abs(q) < _LARGEST_PRODUCT
        return finish(Sums(moments, squares, lambda a: dot(a, of_data), errors, covered), given)


def _moments(x: Array, q: Array, field: Array, count: int, power: int = 1) -> list[Array]:
    """Return Σ Kᵖ field (x - q)ᵏ for k < count, by way of Σ Kᵖ field xᵏ, where p is `power`."""

    def times(rows: Array, matrices: Array) -> Array:
        if len(matrices) == 1:
            return matmul(rows, matrices[0])
        return matmul(rows[:, None], matrices)[:, 0]

    inverse_factorials = 1 / np.cumprod(np.r_[1.0, 1:_TERMS])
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
