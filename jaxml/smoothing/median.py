"""The median of each row: by NumPy's sort on the host, and bit by bit in a trace."""

from functools import reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_KEY_BITS = 30  # that the float32s from 0 to 1 use
_ABSENT = 2**_KEY_BITS  # a key above all of those
_TYPICAL = 2.0**-60  # where a typical value is put among them, with 18 decades to either side
_PARTS = 16  # XLA adds whole arrays several times faster than it sums along an axis


def median(values: Any, present: Any) -> Any:
    """Return the median of each row's present values, as a column; zero if there are none.

    The values, (rows, n), must not be negative.
    """
    if not isinstance(values, np.ndarray):
        return _bit_by_bit(values, present)
    count = present.sum(1, keepdims=True)
    in_order = np.sort(np.where(present, values, np.inf))
    middle = np.take_along_axis(in_order, np.hstack([(count - 1) // 2, count // 2]), 1)
    return np.where(count > 0, middle.mean(1, keepdims=True), 0)


def _bit_by_bit(values: Array, present: Array) -> Array:
    """Find the median far more quickly than XLA sorts, as such numbers sort as their bits do.

    Values that agree to float32's precision count as tied.
    """
    keys = jnp.where(present, _keys(lax.stop_gradient(values), present), _ABSENT)
    count = present.sum(-1, keepdims=True, dtype=jnp.int32)
    whole = jnp.pad(keys, ((0, 0), (0, -keys.shape[1] % _PARTS)), constant_values=_ABSENT)
    parts = jnp.split(whole, _PARTS, 1)

    def below(key: Array) -> Array:
        counts = reduce(jnp.add, ((part < key).astype(jnp.int32) for part in parts))
        return counts.sum(-1, keepdims=True, dtype=jnp.int32)

    def next_bit(number: Array, key: Array) -> Array:
        higher = key + (_ABSENT >> (number + 1)).astype(jnp.int32)
        return jnp.where(below(higher) <= (count - 1) // 2, higher, key)

    lower = lax.fori_loop(0, _KEY_BITS, next_bit, jnp.zeros((len(keys), 1), jnp.int32))
    following = jnp.where(keys > lower, keys, _ABSENT).min(-1, keepdims=True)
    upper = jnp.where(below(lower + 1) > count // 2, lower, following)

    def value_of(key: Array) -> Array:
        tied = present & (keys == key)
        total = jnp.where(tied, values, 0).sum(-1, keepdims=True)
        return total / jnp.maximum(tied.sum(-1, keepdims=True), 1)

    return ((value_of(lower) + value_of(upper)) / 2).astype(values.dtype)


def _keys(values: Array, present: Array) -> Array:
    """Return integers that sort as the values near the median do, beside any outlier."""
    counted = present & (values > 0)
    exponents = jnp.where(counted, jnp.frexp(values)[1], 0).astype(jnp.float32)
    typical = exponents.sum(-1, keepdims=True) / jnp.maximum(counted.sum(-1, keepdims=True), 1)
    scaled = jnp.minimum(values * jnp.exp2(-typical.astype(values.dtype)) * _TYPICAL, 1)
    return lax.bitcast_convert_type(scaled.astype(jnp.float32), jnp.int32)
