"""`polynomial_features`: the monomials of a data matrix."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Literal, TypedDict, Unpack, overload

import jax
import jax.numpy as jnp
import numpy as np

from jaxml._core.arrays import AnyArray, ArrayLike, Host, float_type, namespace
from jaxml._core.boundary import Boundary
from jaxml._core.checks import as_real, require_memory, whole_number

MAX_COLUMNS = 100_000
Monomial = tuple[tuple[int, int], ...]  # its (variable, power) pairs


def column_names(X: Any, count: int) -> tuple[str, ...]:
    """Return a data frame's or a series's names, or x1, x2, ..."""
    names = getattr(X, "columns", [X.name] if getattr(X, "name", None) is not None else None)
    return tuple(f"x{j + 1}" for j in range(count)) if names is None else tuple(map(str, names))


class _FeatureOptions(TypedDict, total=False):
    max_power: int | Sequence[int] | None
    constant: bool


@overload
def polynomial_features(
    X: Host,
    degree: int,
    *,
    return_names: Literal[False] = False,
    **options: Unpack[_FeatureOptions],
) -> np.ndarray: ...
@overload
def polynomial_features(
    X: Host, degree: int, *, return_names: Literal[True], **options: Unpack[_FeatureOptions]
) -> tuple[np.ndarray, list[str]]: ...
@overload
def polynomial_features(
    X: Host, degree: int, *, return_names: bool, **options: Unpack[_FeatureOptions]
) -> Any: ...
@overload
def polynomial_features(
    X: jax.Array,
    degree: int,
    *,
    return_names: Literal[False] = False,
    **options: Unpack[_FeatureOptions],
) -> jax.Array: ...
@overload
def polynomial_features(
    X: jax.Array, degree: int, *, return_names: Literal[True], **options: Unpack[_FeatureOptions]
) -> tuple[jax.Array, list[str]]: ...
@overload
def polynomial_features(
    X: jax.Array, degree: int, *, return_names: bool, **options: Unpack[_FeatureOptions]
) -> Any: ...
def polynomial_features(
    X: ArrayLike,
    degree: int,
    *,
    max_power: int | Sequence[int] | None = None,
    constant: bool = False,
    return_names: bool = False,
) -> AnyArray | tuple[AnyArray, list[str]]:
    """Return every product of at most `degree` variables, lowest degree first.

    Args:
        X: `(..., m, p)`, or `(m,)` for one variable.
        degree: The highest total degree.
        max_power: The highest power of any one variable, or a cap for each.
        constant: Start with a column of ones. `fit_glm` adds its own.
        return_names: Return `(features, names)`, with names such as "x1^2 x3".

    Examples:
        >>> polynomial_features([[2, 3]], 2, return_names=True)
        (array([[2., 3., 4., 6., 9.]]), ['x1', 'x2', 'x1^2', 'x1 x2', 'x2^2'])
    """
    data = as_real("X", X)
    boundary = Boundary(data)
    dtype = float_type(data)
    data = boundary.local(data)
    if data.ndim == 0:
        raise ValueError("X must have a row per example; got a single number")
    data = (data[:, None] if data.ndim == 1 else data).astype(dtype, copy=False)
    p = data.shape[-1]
    degree = whole_number("degree", degree, 0)
    caps = np.ravel(degree if max_power is None else max_power).tolist()
    if len(caps) not in (1, p):
        raise ValueError(f"max_power has {len(caps)} entries; give one, or one per variable ({p})")
    caps = [whole_number("max_power", cap, 0) for cap in caps] * (1 if len(caps) == p else p)
    monomials = list(itertools.islice(_monomials(caps, degree), MAX_COLUMNS + 1))
    if len(monomials) > MAX_COLUMNS:
        raise ValueError(f"these monomials number over {MAX_COLUMNS:,}; lower degree or max_power")
    require_memory("the features", data[..., :1].size * len(monomials) * data.itemsize)

    xp = namespace(data)
    variables = xp.moveaxis(data, -1, 0)
    columns = _in_place(variables, monomials) if xp is np else _by_gathering(variables, monomials)
    first = 0 if constant else 1
    features = boundary.result(xp.moveaxis(columns[first:], 0, -1))
    if not return_names:
        return features
    names = column_names(X, p)
    return features, [_name(monomial, names) for monomial in monomials[first:]]


def _name(monomial: Monomial, names: Sequence[str]) -> str:
    factors = (names[j] + (f"^{power}" if power > 1 else "") for j, power in monomial)
    return " ".join(factors) or "1"


def _in_place(variables: np.ndarray, monomials: list[Monomial]) -> np.ndarray:
    """Write each monomial as a lower one times a variable. Both arrays have those first."""
    variables = np.ascontiguousarray(variables)
    columns = np.empty((len(monomials), *variables.shape[1:]), variables.dtype)
    columns[0] = 1
    place = {monomial: i for i, monomial in enumerate(monomials)}
    for monomial, column in zip(monomials[1:], columns[1:], strict=True):
        *rest, (variable, power) = monomial
        lower = (*rest, (variable, power - 1)) if power > 1 else tuple(rest)
        np.multiply(columns[place[lower]], variables[variable], out=column)
    return columns


def _by_gathering(variables: jax.Array, monomials: list[Monomial]) -> jax.Array:
    """Gather each monomial's factors, filled out with ones, and multiply them all at once."""
    factors = [[j for j, power in monomial for _ in range(power)] for monomial in monomials]
    one = len(variables)  # the place of the row of ones
    table = np.array([row + [one] * (len(factors[-1]) - len(row)) for row in factors], int)
    return jnp.concatenate([variables, jnp.ones_like(variables[:1])])[table].prod(1)


def _monomials(caps: list[int], degree: int) -> Iterator[Monomial]:
    """Yield the monomials by degree, and then in dictionary order."""
    level: list[Monomial] = [()]
    yield ()
    for _ in range(min(degree, sum(caps))):
        lower = level
        level = []
        for monomial in lower:
            last, power = monomial[-1] if monomial else (-1, 0)
            raised = [(*monomial[:-1], (last, power + 1))] if 0 < power < caps[last] else []
            extended = raised + [(*monomial, (j, 1)) for j in range(last + 1, len(caps)) if caps[j]]
            level += extended
            yield from extended
