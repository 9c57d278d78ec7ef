"""Let one NumPy array be used in JAX's float32 mode and in its float64 mode.

JAX remembers what it converted a NumPy array to, but not the mode that it converted it in. This
package computes in float64 whatever the caller's mode is. So an array that both of us use, as an
argument or as data that a loss closes over, would reach the second of us in the wrong precision
and crash a compiled program.

The converter here does what JAX's own does, and remembers each precision apart. JAX has no public
way to replace it, so `tests/test_precision.py` watches the two private names that this uses.
"""

import weakref

import jax
import numpy as np
from jax._src.dtypes import register_canonicalize_value_handler
from jax._src.literals import TypedNdArray

# Both are keyed by an array's identity. An entry lasts only as long as its array does.
_sources: "weakref.WeakValueDictionary[tuple[int, np.dtype], np.ndarray]"
_sources = weakref.WeakValueDictionary()
_converted: "weakref.WeakValueDictionary[tuple[int, np.dtype], TypedNdArray]"
_converted = weakref.WeakValueDictionary()


def _convert(array: np.ndarray) -> TypedNdArray:
    """Return `array` in the precision of the present mode.

    The same object is returned each time, so that a program holds a repeated constant once.
    """
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    key = id(array), dtype
    converted = _converted.get(key)
    if converted is None or _sources.get(key) is not array:  # a dead array's id may be reused
        converted = TypedNdArray(np.asarray(array, dtype))
        _converted[key] = converted
        _sources[key] = array
    return converted


def remember_each_precision() -> None:
    """Put the converter in the place of JAX's own."""
    register_canonicalize_value_handler(np.ndarray, _convert)
