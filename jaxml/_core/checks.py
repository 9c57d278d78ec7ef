"""What users pass, as arrays of real numbers, or else a clear error."""

import math
import numbers
import os
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxml._core.arrays import A, AnyArray, float_type, is_traced, namespace
from jaxml._core.labels import require_aligned, require_numeric, require_same_rows, row_labels
from jaxml._core.units import unitless

T = TypeVar("T")


class FitError(ValueError):
    """The data admit no unique, finite fit."""


def as_real(name: str, value: Any) -> AnyArray:
    """Convert to an array of real numbers, with no copy if it is one. Masks become NaN."""
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        return value
    if type(value) is float:
        return np.array(value)
    array: AnyArray
    if isinstance(value, jax.Array):
        array = value
    else:
        value = unitless(name, value)
        if isinstance(value, (list, tuple)) and value and not isinstance(value[0], numbers.Number):
            require_aligned(**{f"{name}[{i}]": row_labels(row) for i, row in enumerate(value)})
            value = [as_real(name, row) if hasattr(row, "shape") else row for row in value]
        require_numeric(name, value)
        array = _as_array(name, value)
    if array.dtype.kind not in "biuf" and not jnp.issubdtype(array.dtype, jnp.floating):
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}; convert it first")
    return array


def _as_array(name: str, value: Any) -> AnyArray:
    try:
        if hasattr(value, "unmasked"):  # astropy's masked arrays are not NumPy's
            value = np.ma.masked_array(value.unmasked, value.mask)
        if np.ma.isMaskedArray(value):
            return np.asarray(np.ma.filled(value.astype(float_type(value)), np.nan))
        xp = np
        if isinstance(value, (list, tuple)) and value:
            long_and_plain = len(value) > 100 and isinstance(value[0], numbers.Number)
            xp = namespace(*((value[-1],) if long_and_plain else value))
        array = xp.asarray(value)
        if array.dtype != object or value is None:
            return array
        require_numeric(name, array)
        if hasattr(value, "iloc"):
            return value.astype("Float64").to_numpy(dtype=float, na_value=np.nan)
        return array.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None


class Requirement(NamedTuple):
    """Something that an argument's values must satisfy. Its fields are those of `require`."""

    valid: Any
    name: str
    values: Any
    remedy: str


def require(valid: AnyArray | np.bool_, name: str, values: AnyArray | float, rule: str) -> None:
    """Raise at the first entry that is not valid. Nothing can be raised about traced values."""
    if is_traced(valid) or valid.all():
        return
    shape = np.shape(valid)
    place = np.unravel_index(int(namespace(valid).argmin(valid)), shape)
    index = f"[{', '.join(map(str, place))}]" if place else ""
    raise ValueError(
        f"{name}{index} is {namespace(values).broadcast_to(values, shape)[place]}: {rule}"
    )


def positive_class(y: A) -> A:
    """Turn {0, 1}, {-1, 1} or boolean labels into 1 for the positive class, and 0."""
    xp = namespace(y)
    positive = y == 1
    negative_label = -1 * (y == -1).any(-1, keepdims=True)  # each row uses either -1 or 0
    valid = positive | (y == negative_label)
    require(valid, "y", y, "labels must be all 0 or 1, all -1 or 1, or booleans")
    return xp.where(valid, positive, float_type(y).type(np.nan))


def whole_number(name: str, value: Any, lowest: int, highest: float = math.inf) -> int:
    """Return an argument as an int, or raise if it is not one in that range."""
    if not isinstance(value, numbers.Integral) or not lowest <= int(value) <= highest:
        bounds = f"at least {lowest}" if highest == math.inf else f"from {lowest} to {highest}"
        raise ValueError(f"{name} must be a whole number, {bounds}; got {value!r}")
    return int(value)


def choose(name: str, key: Any, options: Mapping[str, T]) -> T:
    """Look an argument up among its options, or raise and list them."""
    if not isinstance(key, str) or key not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}; got {key!r}")
    return options[key]


def require_memory(what: str, size: float) -> None:
    """Refuse a result that cannot fit in this machine's memory."""
    if not hasattr(os, "sysconf"):  # Windows promises no memory that it lacks, so NumPy will refuse
        return
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if size > memory:
        raise ValueError(
            f"{what} would take {size / 1e9:,.0f} GB and this machine has {memory / 1e9:,.0f} GB;"
            " work in pieces"
        )


def is_list_of_numbers(node: Any) -> bool:
    """Say whether a node of a pytree is a list that stands for one array."""
    return isinstance(node, list) and all(
        isinstance(item, numbers.Number) or is_list_of_numbers(item) for item in node
    )


def as_floats(tree: Any, name: str) -> Any:
    """Convert a pytree to floating-point arrays. A list of numbers counts as one array."""

    def convert(leaf: Any) -> AnyArray:
        array = as_real(name, leaf)
        return array.astype(float_type(array), copy=False)

    return jax.tree.map(convert, tree, is_leaf=is_list_of_numbers)


def as_arguments(args: Any) -> tuple[Any, ...]:
    """Convert a loss's further arguments to pytrees of arrays that keep their types."""
    if not isinstance(args, (tuple, list)):
        raise ValueError("args must be a tuple; for one argument, write args=(data,)")

    def convert(leaf: Any) -> Any:
        return leaf if isinstance(leaf, (numbers.Number, jax.Array)) else as_real("args", leaf)

    require_same_rows(args)
    return jax.tree.map(convert, tuple(args), is_leaf=is_list_of_numbers)
