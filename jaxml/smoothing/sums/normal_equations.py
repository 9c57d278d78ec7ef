"""The normal equations of `direct.py`, solved from sums over each query's window.

With φ = (1, t, t², …) for t = (x - query) / τ, the entries of XᵀWX and XᵀWy are moments:

    (XᵀWX)ⱼₖ = Σ K w tʲ⁺ᵏ,    (XᵀWy)ₖ = Σ K w y tᵏ,    Sⱼₖ = Σ K² w²σ² tʲ⁺ᵏ.

Let the probe p be φ, or a derivative of φ, at the query, and a = (XᵀWX)⁻¹p. Then

    value = a·XᵀWy,    variance = aᵀSa,    leverage = K(0) w a·p.

A vector is a list of arrays, so every line works on all queries of all curves at once.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from itertools import zip_longest
from operator import add, mul
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxml.smoothing.local_fit import Fit, LocalModel

Vector = Sequence[Array]

# By the bytes in a float: the error allowed at a point with data, as a share of the data's scale,
# and the rounding error of a plain sum, with a margin.
TOLERANCE = {4: 1e-4, 8: 1e-9}
ROUNDING = {4: 7e-7, 8: 1e-14}
DOUBTFUL = math.inf  # in place of a value that the sums are too rough for
_FOR_VARIANCES = 100  # times the tolerance: a standard error needs fewer digits than a value
_SURELY = 0.99  # of the kernel's reach, to allow for the errors of the sums


class Sums(NamedTuple):
    """The sums over each query's window. Every array is (curves or 1, queries)."""

    moments: Vector  # Σ K w tᵏ
    squares: Vector  # Σ K² w²σ² tᵏ
    dot_data: Callable[[Vector], Array]  # a·XᵀWy, given a
    errors: Vector = ()  # of the even moments, beyond plain rounding
    covered: Array | bool = True  # the sums took in the whole window
    square_error: Array | None = None  # of any of the squares, if it may be beyond plain rounding


def fit_from_sums(model: LocalModel, sums: Sums, bandwidth: Array, magnification: Array) -> Fit:
    """Return the fit: NaN where a window is empty, and `DOUBTFUL` where the sums cannot tell."""
    size = model.degree + 1
    dtype = sums.moments[0].dtype
    tolerance = TOLERANCE[dtype.itemsize]
    a, sound = solve(model, sums, magnification, tolerance)
    if model.derivative:  # from a coefficient of t to a derivative in x
        a = [
            entry * (math.factorial(model.derivative) / bandwidth**model.derivative) for entry in a
        ]
    if not model.kernel.is_compact:  # a small mean square distance proves that data are in reach
        sound &= sums.moments[2] < (_SURELY * model.kernel.reach) ** 2 * sums.moments[0]
    variance = None
    if sums.squares:
        variance = dot(a, [dot(sums.squares[k:], a) for k in range(size)])
        if sums.square_error is not None:
            sound &= sums.square_error * dot(a, a) < _FOR_VARIANCES * tolerance * variance

    value = sums.dot_data(a)
    is_empty = (sums.moments[0] == 0) & sums.covered
    # This is 0 where the fit is sound. It is a quotient because XLA never repeats a division, but
    # would repeat the whole solve for each of the curves that share their weights.
    verdict = jnp.where(sound, 0, jnp.where(is_empty, dtype.type(jnp.nan), dtype.type(DOUBTFUL)))
    if len(sound) < len(value):
        verdict = 1 / (1 / verdict)
    value = jnp.where(verdict == 0, value, verdict)
    leverage = model.kernel.at_zero(dtype) * a[0]
    return Fit(value, variance, leverage, rank=size * sound.astype(dtype)).only(model.extras)


def solve(
    model: LocalModel, sums: Sums, magnification: Array, tolerance: float
) -> tuple[Vector, Array]:
    """Return a, and whether it is sound: the sums' errors cannot move the fit by `tolerance`.

    Gram-Schmidt makes the powers of t into polynomials πₖ that are orthogonal under the weights.
    Then (XᵀWX)⁻¹ = Σ πₖπₖᵀ / ‖πₖ‖². It is unsound wherever a norm is lost to cancellation.
    """
    size = model.degree + 1
    dtype = sums.moments[0].dtype
    scale = magnification if dtype == jnp.float32 else 1  # only float32 is short of range
    moments = [moment * scale**k for k, moment in enumerate(sums.moments[: 2 * size - 1])]
    rounding = [ROUNDING[dtype.itemsize] * abs(moment) for moment in moments[::2]]
    errors = plus(rounding, 1, [error * scale ** (2 * k) for k, error in enumerate(sums.errors)])
    smallest_norm = float(jnp.finfo(dtype).tiny) ** (1 / 3)  # which keeps gradients in range

    orthogonal: list[tuple[Vector, Array]] = []
    a: Vector = []
    sound = jnp.asarray(sums.covered)
    for k in range(size):
        row = moments[k : k + size]
        polynomial: list[Any] = [0] * k + [1]  # tᵏ; plain numbers, until they must be arrays
        for lower, inverse_norm in orthogonal:
            polynomial = plus(polynomial, -dot(lower, row) * inverse_norm, lower)
        norm = dot(polynomial, row)
        norm_error = dot([c**2 for c in polynomial], errors)
        sound &= norm > norm_error * (1 / tolerance) + smallest_norm
        inverse_norm = 1 / jnp.where(sound, norm, 1)
        orthogonal.append((polynomial, inverse_norm))
        if k >= model.derivative:
            a = plus(a, polynomial[model.derivative] * inverse_norm, polynomial)
    return [entry * scale ** (k + model.derivative) for k, entry in enumerate(a)], sound


def total(terms: Iterable[Array]) -> Array:
    """Add up some arrays."""
    return reduce(add, terms)


def dot(u: Vector, v: Vector) -> Array:
    """Return u·v, where the shorter ends in zeros."""
    return total(p * q for p, q in zip(u, v, strict=False))


def plus(u: Vector, factor: Array | float, v: Vector) -> list[Array]:
    """Return u + factor v, where the shorter ends in zeros."""
    pairs: Iterable[Any] = zip_longest(u, v, fillvalue=0)
    return [p + factor * q for p, q in pairs]


def powers(first: Array, t: Array, count: int) -> list[Array]:
    """Return first × tᵏ for k < count."""
    return [first * t**k if k else first for k in range(count)]


def all_powers(base: Array, count: int, axis: int = -1) -> Array:
    """Return baseᵏ for k < count along a new first or last axis, by repeated squaring."""
    k = jnp.arange(count).reshape(-1, *[1] * (base.ndim * (axis == 0)))
    base = jnp.expand_dims(base, axis)
    factors = (jnp.where(k >> bit & 1, base**2**bit, 1) for bit in range((count - 1).bit_length()))
    return reduce(mul, factors)
