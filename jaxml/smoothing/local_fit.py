"""The normal equations of `direct.py`, solved from sums over each query's window.

With φ = (1, t, t², …) for t = (x - query) / τ, the entries of XᵀWX and XᵀWy are moments:

    (XᵀWX)ⱼₖ = Σ K w tʲ⁺ᵏ,    (XᵀWy)ₖ = Σ K w y tᵏ,    (XᵀKWX)ⱼₖ = Σ K² w tʲ⁺ᵏ.

Let the probe p be φ, or a derivative of φ, at the query, and a = (XᵀWX)⁻¹p. Then

    value = a·XᵀWy,    variance = aᵀ(XᵀKWX)a,    leverage = w a·p.

Vectors are lists of arrays, so every line works on all queries of all curves at once.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import zip_longest
from operator import add, mul
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxml.smoothing.kernels import Kernel

Vector = Sequence[Array]

# By the bytes in a float: the error allowed at a point with data, as a share of the data's scale,
# and the rounding error of a plain sum, with a margin.
TOLERANCE = {4: 1e-4, 8: 1e-9}
ROUNDING = {4: 7e-7, 8: 1e-14}
_FOR_VARIANCES = 100  # times the tolerance: a standard error needs fewer digits than a value
_SURELY = 0.99  # of the kernel's reach, to allow for the errors of the sums


class LocalModel(NamedTuple):
    """What to fit at each query, and which fields of `Fit` to fill beside the value."""

    kernel: Kernel
    degree: int
    derivative: int = 0
    extras: tuple[str, ...] = ()

    @property
    def moments(self) -> int:
        """How many of Σ K w tᵏ are needed: those in XᵀWX, and three to see how far the data are."""
        return max(2 * self.degree + 1, 3)

    @property
    def squares(self) -> int:
        """How many of Σ K² w tᵏ."""
        return 2 * self.degree + 1 if "variance" in self.extras else 0


class Fit(NamedTuple):
    value: Array
    doubtful: Array  # the sums were not accurate enough
    variance: Array | None = None  # of the value, if the weights are inverse variances
    leverage: Array | None = None  # per unit weight of a point at the query
    rank: Array | None = None  # how many coefficients the window supports

    def only(self, extras: Sequence[str]) -> "Fit":
        return Fit(self.value, self.doubtful, **{name: getattr(self, name) for name in extras})


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Data:
    """Values and weights as they came. Cleaning a piece at a time saves a pass through memory."""

    y: Array
    w: Array
    factor: Array | None = None  # a column that brings each curve's weights near 1; None if clean
    excess: Array | None = None  # each point's variance times its weight; None: 1
    holes: bool = field(default=False, metadata={"static": True})  # may y be other than finite?

    def cleaned(self) -> tuple[Array, Array]:
        """Finite y and w, with w zero where there are no data."""
        if self.factor is None:
            return self.y, self.w
        y, w = self.y, self.w
        if self.holes:
            present = (w >= 0) & jnp.isfinite(y)  # a weight of zero keeps its gradient
            y, w = jnp.where(present, y, 0), jnp.where(present, w, 0)
        return y, (w * self.factor).astype(y.dtype)

    def for_squares(self) -> Array:
        """Return w²σ², which takes the place of w in the sums of K² that give the variance."""
        w = self.cleaned()[1]
        return w if self.excess is None else w * self.excess


class Sums(NamedTuple):
    moments: Vector  # Σ K w tᵏ
    squares: Vector  # Σ K² w tᵏ
    dot_data: Callable[[Vector], Array]  # a·XᵀWy, given a
    errors: Vector = ()  # of the even moments, beyond plain rounding
    covered: Array | bool = True  # the sums took in the whole window
    square_error: Array | None = None  # of any of the squares, if it may be beyond plain rounding


Finish = Callable[[Sums, Any], Any]  # from the sums, and arrays with an entry for each query


def total(terms: Iterable[Array]) -> Array:
    return reduce(add, terms)


def dot(u: Vector, v: Vector) -> Array:
    return total(p * q for p, q in zip(u, v, strict=False))


def powers(first: Array, t: Array, count: int) -> list[Array]:
    """first · tᵏ for k < count."""
    return [first * t**k if k else first for k in range(count)]


def all_powers(base: Array, count: int, axis: int = -1) -> Array:
    """baseᵏ for k < count along a new first or last axis, by repeated squaring."""
    k = jnp.arange(count).reshape(-1, *[1] * (base.ndim * (axis == 0)))
    base = jnp.expand_dims(base, axis)
    factors = (jnp.where(k >> bit & 1, base**2**bit, 1) for bit in range((count - 1).bit_length()))
    return reduce(mul, factors)


def solve(
    model: LocalModel, sums: Sums, per_unit: Array | float, tolerance: float
) -> tuple[Vector, Array]:
    """a, and whether it is sound: the sums' errors cannot move the fit by more than `tolerance`.

    This is Gram-Schmidt on the powers of t. It is unsound wherever a norm is lost to cancellation.
    """
    size, dtype = model.degree + 1, sums.moments[0].dtype
    scale = per_unit if dtype == jnp.float32 else 1  # only float32 is short of range
    moments = [moment * scale**k for k, moment in enumerate(sums.moments[: 2 * size - 1])]
    errors = [ROUNDING[dtype.itemsize] / tolerance * abs(moment) for moment in moments[::2]]
    errors = plus(errors, 1 / tolerance, [e * scale ** (2 * k) for k, e in enumerate(sums.errors)])
    smallest = float(jnp.finfo(dtype).tiny) ** (1 / 3)  # keeps gradients in range
    orthogonal: list[tuple[Vector, Array]] = []
    a: Vector = []
    sound = jnp.asarray(sums.covered)
    for k in range(size):
        row = moments[k : k + size]
        polynomial: list[Any] = [0] * k + [1]  # plain numbers, until they must be arrays
        for lower, inverse_norm in orthogonal:
            polynomial = plus(polynomial, -dot(lower, row) * inverse_norm, lower)
        norm = dot(polynomial, row)
        sound &= norm > dot([c**2 for c in polynomial], errors) + smallest
        orthogonal.append((polynomial, inverse_norm := 1 / jnp.where(sound, norm, 1)))
        if k >= model.derivative:
            a = plus(a, polynomial[model.derivative] * inverse_norm, polynomial)
    return [entry * scale ** (k + model.derivative) for k, entry in enumerate(a)], sound


def plus(u: Vector, factor: Array | float, v: Vector) -> list[Array]:
    """u + factor v, where the shorter ends in zeros."""
    pairs: Iterable[Any] = zip_longest(u, v, fillvalue=0)
    return [p + factor * q for p, q in pairs]


def fit_from_sums(model: LocalModel, sums: Sums, bandwidth: Array, per_unit: Array | float) -> Fit:
    """The value is NaN unless it is sure. `doubtful` marks all windows that hold any data."""
    size, dtype = model.degree + 1, sums.moments[0].dtype
    a, sound = solve(model, sums, per_unit, tolerance := TOLERANCE[dtype.itemsize])
    a = [entry * (math.factorial(model.derivative) / bandwidth**model.derivative) for entry in a]
    if not model.kernel.is_compact:  # a small mean square distance proves that data are in reach
        sound &= sums.moments[2] < (_SURELY * model.kernel.reach) ** 2 * sums.moments[0]
    variance = dot(a, [dot(sums.squares[k:], a) for k in range(size)]) if sums.squares else None
    if variance is not None and sums.square_error is not None:
        sound &= sums.square_error * dot(a, a) < _FOR_VARIANCES * tolerance * variance
    value = sums.dot_data(a)
    if len(sound) < len(value):  # XLA would redo the solve for each curve, but never a division
        sound = 1 / jnp.where(sound, 1, jnp.inf) > 0
    has_data = (sums.moments[0] != 0) | ~jnp.asarray(sums.covered)
    value, rank = jnp.where(sound, value, jnp.nan), size * sound.astype(dtype)
    return Fit(value, has_data, variance, a[0], rank).only(model.extras)
