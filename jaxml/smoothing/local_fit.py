"""The local fit: weighted least squares at one query, from sums over its window.

With basis polynomials φ, kernel weights K and data weights w, the sums are

    G = Σ K w φφᵀ,    b = Σ K w φ y,    G₂ = Σ K² w φφᵀ.

Let the probe p be φ, or a derivative of φ, at the query, and a = G⁻¹p. Then

    value = a·b,    variance = aᵀG₂a,    leverage = w a·p.

Matrices are lists of arrays, so every line works on all queries of all curves at once.
"""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import zip_longest
from operator import add
from typing import NamedTuple

import jax.numpy as jnp

from jaxml.arrays import Array, divide
from jaxml.smoothing.kernels import Kernel

Vector = Sequence[Array]
Matrix = Sequence[Vector]

# The mark left in place of a value that rounding may have spoilt; `pivoted` refits these.
DOUBTFUL = math.inf
# How far a solve may magnify rounding errors and still keep 1e-4 (4 bytes) or 1e-9 (8 bytes).
_MAGNIFICATION = {4: 150.0, 8: 1e5}


class Design(NamedTuple):
    """What to fit at each query, and what to read out beside the value."""

    kernel: Kernel
    degree: int
    derivative: int = 0
    extras: tuple[str, ...] = ()

    @property
    def weight_moments(self) -> int:
        """How many of Σ K w tᵏ are needed: those in G, and three to see how far the data are."""
        return max(2 * self.degree + 1, 3)

    @property
    def variance_moments(self) -> int:
        return 2 * self.degree + 1 if "variance" in self.extras else 0


class Fit(NamedTuple):
    value: Array
    variance: Array = None  # of the value, if the weights are inverse variances
    leverage: Array = None  # per unit weight of a point at the query
    rank: Array = None  # how many coefficients the window supports


class Solution(NamedTuple):
    a: Vector
    probe: Vector
    rank: Array
    doubtful: Array


def dot(u: Vector, v: Vector) -> Array:
    return reduce(add, (p * q for p, q in zip(u, v, strict=False)))


def powers(first: Array, t: Array, count: int) -> list[Array]:
    """first · tᵏ for k < count."""
    return [first * t**k if k else first for k in range(count)]


def hankel(moments: Vector, degree: int) -> Matrix:
    """The Gram matrix of the monomials: entry (j, k) is moment j + k."""
    return [moments[j : j + degree + 1] for j in range(degree + 1)]


def solve(gram: Matrix, probe: Vector, magnification: float = math.inf) -> Solution:
    """a = G⁻¹p by Gram-Schmidt on the basis, without the polynomials that the window lacks."""
    diagonal = [row[k] for k, row in enumerate(gram)]
    smallest = float(jnp.finfo(diagonal[0].dtype).tiny) ** (1 / 3)  # keeps gradients in range
    orthogonal: list[tuple[Vector, Array]] = []
    a: Vector = []
    rank, doubtful = 0, False
    for k, row in enumerate(gram):
        polynomial: Vector = [0] * k + [1]
        for lower, inverse_norm in orthogonal:
            polynomial = _plus(polynomial, -dot(lower, row) * inverse_norm, lower)
        norm = dot(polynomial, row)
        before_cancelling = dot([c**2 for c in polynomial], diagonal)
        sound = (norm > before_cancelling / magnification) & (norm > smallest)
        inverse_norm = divide(1, norm, sound)
        orthogonal.append((polynomial, inverse_norm))
        a = _plus(a, dot(polynomial, probe) * inverse_norm, polynomial)
        rank += sound.astype(norm.dtype)
        doubtful |= ~sound & (diagonal[k] != 0)
    return Solution(a, probe, rank, doubtful)


def _plus(u: Vector, factor: Array, v: Vector) -> Vector:
    return [p + factor * q for p, q in zip_longest(u, v, fillvalue=0)]


def solve_moments(design: Design, moments: Vector, t: Array, unit: Array, h: Array) -> Solution:
    """Solve in the monomials of t = (x - centre) / unit, from Σ K w tᵏ; the query is at `t`."""
    order = design.derivative
    probe = [
        math.perm(k, order) * t ** (k - order) / unit**order if k >= order else 0
        for k in range(design.degree + 1)
    ]
    magnification = _MAGNIFICATION[moments[0].dtype.itemsize]
    solution = solve(hankel(moments, design.degree), probe, magnification)
    if design.kernel.reach == design.kernel.support:
        return solution
    # A small mean square distance proves that some point is within reach.
    spread = (moments[2] - 2 * t * moments[1] + t**2 * moments[0]) * (unit / h) ** 2
    distant = spread > (0.99 * design.kernel.reach) ** 2 * moments[0]
    return solution._replace(doubtful=solution.doubtful | distant)


def read_out(design: Design, solution: Solution, value: Array, squared_gram: Matrix) -> Fit:
    """Mark the values that are missing or doubtful, and add the extras asked for."""
    a, probe, rank, doubtful = solution
    extras = {
        "variance": lambda: dot(a, [dot(row, a) for row in squared_gram]),
        "leverage": lambda: dot(a, probe),
        "rank": lambda: rank,
    }
    value = jnp.where(
        doubtful | ~jnp.isfinite(value),
        DOUBTFUL,
        jnp.where(rank > design.derivative, value, jnp.nan),
    )
    return Fit(value, **{name: extras[name]() for name in design.extras})
