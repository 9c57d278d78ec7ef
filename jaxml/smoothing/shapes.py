"""Shapes in a curve that tell outliers from smoothing bias and from counts.

A spike is a run of points that lie to one side of the fit, and begin and end with a jump. Smoothing
bias never looks like that: it passes through zero gradually, on the flanks of a peak. A kink is a
second difference, which shows noise and jumps whatever the bandwidth.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxml._core.arrays import divide, namespace
from jaxml.smoothing.local_fit import Data
from jaxml.smoothing.median import median

_ABRUPT = 6  # a jump is this many times the step before it; a peak one point wide rises by 4
# How a run begins or ends. A spike needs a jump at one end, and a jump or a gap at the other.
_GRADUAL = 0
_GAP = 1
_JUMP = 2
_KIND_BITS = 2
# Counts are taken for noise, rather than outliers, as the share of kinks goes from rare to common.
_RARE_KINKS = 0.15
_COMMON_KINKS = 0.25
_ALL_KINKS = 0.8  # with more, values seldom repeat, and the median residual is sound
_SUDDEN = 0.75  # in noise, half of all kinks differ from the one before by this share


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
    marks = jnp.where(side != previous(side), (places << _KIND_BITS) + kind, 0)
    marks = lax.cummax(marks, axis=1)
    kind = marks & (2**_KIND_BITS - 1)
    return kind, jnp.take_along_axis(previous(y), marks >> _KIND_BITS, axis=1)


def is_lone(residuals: Array) -> Array:
    """Mark the points on the other side of the fit from both neighbours, as bias never is."""
    sides = jnp.pad(jnp.sign(residuals), ((0, 0), (1, 1)))
    return (sides[:, :-2] != sides[:, 1:-1]) & (sides[:, 2:] != sides[:, 1:-1])


class Kinks(NamedTuple):
    """What the second differences of each curve show. Every field is a column."""

    share: Array  # of the points that have a kink, larger than rounding
    typical: Array  # the median size of those kinks
    largest: Array
    are_steady: Array  # they mostly change little from point to point, as those of noise do not

    @staticmethod
    def of(data: Data) -> "Kinks":
        """Measure the kinks of clean data, which are NumPy's or traced."""
        xp = namespace(data.y)
        y = xp.pad(data.y, ((0, 0), (1, 1)))
        present = xp.pad(data.w > 0, ((0, 0), (1, 1)))
        known = present[:, 2:] & present[:, 1:-1] & present[:, :-2]
        sizes = xp.where(known, abs(y[:, 2:] - 2 * y[:, 1:-1] + y[:, :-2]), 0)
        real = sizes > 8 * xp.finfo(y.dtype).eps * abs(data.y)
        sudden = real[:, 1:] & (abs(xp.diff(sizes)) > _SUDDEN * sizes[:, 1:])
        count = known.sum(-1, keepdims=True)
        return Kinks(
            share=divide(real.sum(-1, keepdims=True), count, count > 0, 1).astype(y.dtype),
            typical=median(sizes, real),
            largest=sizes.max(-1, keepdims=True),
            are_steady=sudden.sum(-1, keepdims=True) < count / 5,
        )

    @property
    def are_rare(self) -> Array:
        """Whether nearly all the points lie exactly in line with their neighbours."""
        return self.share < _COMMON_KINKS

    def scale_of_counts(self) -> Array:
        """Return a least scale for residuals. Where values repeat, their median can reach 0."""
        common = jnp.clip((self.share - _RARE_KINKS) / (_COMMON_KINKS - _RARE_KINKS), 0, 1)
        return jnp.where(self.share < _ALL_KINKS, common * self.typical, 0)

    def show_no_noise(self, residuals: Array) -> Array:
        """Say whether a curve is smooth from point to point, beside how far the fit is from it."""
        has_no_jump = self.largest < 0.9 * abs(residuals).max(-1, keepdims=True)
        return self.are_steady & has_no_jump
