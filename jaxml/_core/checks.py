"""What users pass, as arrays of real numbers, or else a clear error."""

import math
import numbers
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
    """An array of real numbers, not copied if it is one already. Masked entries become NaN."""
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


class Rule(NamedTuple):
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
    """1 for the positive class and 0 for the other, from {0, 1}, {-1, 1} or boolean labels."""
    xp, positive = namespace(y), y == 1
    valid = positive | (y == (y == -1).any(-1, keepdims=True) * -1)
    require(valid, "y", y, "labels must be all 0 or 1, all -1 or 1, or booleans")
    return xp.where(valid, positive, float_type(y).type(np.nan))


def whole_number(name: str, value: Any, lowest: int, highest: float = math.inf) -> int:
    if not isinstance(value, numbers.Integral) or not lowest <= int(value) <= highest:
        bounds = f"at least {lowest}" if highest == math.inf else f"from {lowest} to {highest}"
        raise ValueError(f"{name} must be a whole number, {bounds}; got {value!r}")
    return int(value)


def choose(name: str, key: Any, options: Mapping[str, T]) -> T:
    if not isinstance(key, str) or key not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}; got {key!r}")
    return options[key]


def require_memory(what: str, size: float) -> None:
    """Refuse a result that cannot fit in this machine's memory."""
    if size < 2**30:
        return
    import psutil

    if size > (memory := psutil.virtual_memory().total):
        raise ValueError(
            f"{what} would take {size / 1e9:,.0f} GB and this machine has {memory / 1e9:,.0f} GB;"
            " work in pieces"
        )


def is_list_of_numbers(node: Any) -> bool:
    return isinstance(node, list) and all(
        isinstance(item, numbers.Number) or is_list_of_numbers(item) for item in node
    )


def as_floats(tree: Any, name: str) -> Any:
    """A pytree of floating-point arrays. A list of numbers counts as one array."""

    def convert(leaf: Any) -> AnyArray:
        array = as_real(name, leaf)
        return array.astype(float_type(array), copy=False)

    return jax.tree.map(convert, tree, is_leaf=is_list_of_numbers)


def as_arguments(args: Any) -> tuple[Any, ...]:
    """A loss's further arguments, as pytrees of arrays that keep their types."""
    if not isinstance(args, (tuple, list)):
        raise ValueError("args must be a tuple; for one argument, write args=(data,)")

    def convert(leaf: Any) -> Any:
        return leaf if isinstance(leaf, (numbers.Number, jax.Array)) else as_real("args", leaf)

    require_same_rows(args)
    return jax.tree.map(convert, tuple(args), is_leaf=is_list_of_numbers)
