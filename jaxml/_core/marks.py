"""Work on the few marked entries of large arrays, at a cost that follows their number."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml._core.arrays import AnyArray
from jaxml._core.loops import Stepping, repeat_while
from jaxml._core.padding import padded

T = TypeVar("T")
_WORD = 64  # marks that are counted together


class _Counts(NamedTuple):
    """A flattened mask that compiled code can count and list with no running sum over it all."""

    words: Array  # (words, _WORD)
    totals: Array  # of the marks up to the end of each word

    @staticmethod
    def of(mask: AnyArray) -> "_Counts":
        flat = jnp.ravel(mask).astype(jnp.int8)
        words = jnp.pad(flat, (0, -mask.size % _WORD)).reshape(-1, _WORD)
        return _Counts(words, jnp.cumsum(words.sum(1, dtype=jnp.int8), dtype=jnp.int32))

    def before(self, places: Array) -> Array:
        """Count the marks before each place."""
        word = jnp.minimum(places // _WORD, len(self.words) - 1)
        later = self.words[word] * (jnp.arange(_WORD) >= (places - word * _WORD)[:, None])
        return self.totals[word] - later.sum(1, dtype=jnp.int32)

    def places(self, numbers: Array) -> Array:
        """Find the marks with those numbers, from zero. One too many lies past the mask's end."""
        word = jnp.searchsorted(self.totals, numbers, "right")
        to_end = jnp.matmul(self.words[word].astype(jnp.float32), jnp.tri(_WORD, dtype=jnp.float32))
        within = (to_end >= (self.totals[word] - numbers)[:, None]).sum(1, dtype=jnp.int32) - 1
        return jnp.where(numbers < self.totals[-1], word * _WORD + within, self.words.size)


def counter(mask: AnyArray) -> Callable[[Any], Any]:
    """Return a function that counts the marks before places in the flattened mask."""
    if isinstance(mask, np.ndarray):
        return np.flatnonzero(mask).searchsorted
    return _Counts.of(mask).before


def update_marked(
    mask: AnyArray, work: Callable[[Any, Any], T], arrays: T, batch: int, stepping: Stepping
) -> T:
    """Put `work(rows, columns)` into the arrays wherever `mask` is set.

    NumPy's arrays are changed in place, and `work` is never called if nothing is marked.

    Args:
        mask: (rows, columns), from NumPy or traced.
        work: From `batch` rows and as many columns, it gives new entries for each of the arrays.
        arrays: A pytree of arrays whose first two axes are the mask's.
        batch: The number of entries to work on at once.
        stepping: For the loop in a trace.
    """
    width = mask.shape[1]
    if isinstance(mask, np.ndarray):
        marked = np.flatnonzero(mask)
        for start in range(0, len(marked), batch):
            some = marked[start : start + batch]
            found = work(*np.divmod(padded(some, (batch,), some[0]), width))
            for array, new in zip(*map(jax.tree.leaves, (arrays, found)), strict=True):
                array[np.divmod(some, width)] = np.asarray(new)[: len(some)]
        return arrays

    batch = min(batch, mask.size)
    counts = _Counts.of(mask)

    def step(state: tuple[Array, Any]) -> tuple[Array, Any]:
        done, flat = state
        places = counts.places(done + jnp.arange(batch, dtype=jnp.int32))
        found = work(*jnp.divmod(jnp.minimum(places, mask.size - 1), width))
        return done + batch, jax.tree.map(
            lambda a, b: a.at[places].set(b, mode="drop"), flat, found
        )

    def unfinished(state: tuple[Array, Any]) -> Array:
        return state[0] < counts.totals[-1]

    first = jnp.int32(0), jax.tree.map(lambda a: a.reshape(mask.size, *a.shape[2:]), arrays)
    _, flat = repeat_while(unfinished, step, first, -(-mask.size // batch), stepping)
    return jax.tree.map(lambda array: array.reshape(*mask.shape, *array.shape[1:]), flat)
