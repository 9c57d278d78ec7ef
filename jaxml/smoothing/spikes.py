"""Find spikes: runs of points that lie to one side of the fit, and begin and end with a jump.

Smoothing bias never looks like that. It passes through zero gradually, on the flanks of a peak.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxml.smoothing.local_fit import Data

_ABRUPT = 6  # a jump is this many times the step before it; a peak one point wide rises by 4
# How a run begins or ends. A spike needs a jump at one end, and a jump or a gap at the other.
_GRADUAL, _GAP, _JUMP = 0, 1, 2
_KINDS = 3


class Spikes(NamedTuple):
    """Both fields are (curves, n)."""

    found: Array
    beside: Array  # the value from which the curve jumps into each spike


def find_spikes(data: Data, residuals: Array, noise: Array | float) -> Spikes:
    """Find the spikes in sorted curves, (curves, n). A jump must also be larger than `noise`."""
    side = jnp.where(data.w > 0, jnp.sign(residuals), 0)
    noise = jnp.broadcast_to(noise, side.shape)
    start, before = _run_starts(data.y, side, data.w > 0, noise)
    backwards = (array[:, ::-1] for array in (data.y, side, data.w > 0, noise))
    end, after = (array[:, ::-1] for array in _run_starts(*backwards))
    return Spikes(start + end >= _JUMP + _GAP, jnp.where(start == _JUMP, before, after))


def _run_starts(y: Array, side: Array, present: Array, noise: Array) -> tuple[Array, Array]:
    """Return how each point's run of one `side` begins, and the value before that beginning."""

    def previous(array: Array) -> Array:
        return jnp.pad(array[:, :-1], ((0, 0), (1, 0)))

    step = jnp.where(present & previous(present), y - previous(y), 0)
    is_jump = side * step > jnp.maximum(_ABRUPT * abs(previous(step)), noise)
    kind = jnp.where(previous(present), jnp.where(is_jump, _JUMP, _GRADUAL), _GAP)
    # A running maximum carries the place and the kind of each beginning along its run.
    places = jnp.arange(y.shape[1], dtype=jnp.int32)
    marks = jnp.where(side != previous(side), _KINDS * places + kind, 0)
    place, kind = jnp.divmod(lax.cummax(marks, axis=1), _KINDS)
    return kind, jnp.take_along_axis(previous(y), place, axis=1)
