"""Find stretches that lie far below a continuum, such as broad troughs and damped absorbers."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxml._core.arrays import divide

BINS = 7  # of 1 Å in a stretch: about 1,500 km/s, which narrow lines do not fill
DEPTH = 0.1  # of the continuum; as in the balnicity index, anything shallower is no trough
_FLANKS = 2 * BINS - 3  # bins around a deep stretch that are marked with it
_RESIDUAL_LIMITS = -1.5, 1  # so that one wild bin neither makes nor hides a trough
_LEAST_VARIANCE = 1e-6  # keeps a noiseless mock finite
# The mark rises from 0 to 1 between these multiples of the threshold.
_ONSET = 0.55
_COMPLETE = 1.45


def running_sum(values: Array, width: int) -> Array:
    """Sum each entry with its neighbours, `width` in all."""
    return lax.reduce_window(values, 0.0, lax.add, (width,), (1,), "SAME")


def find(residual: Array, variance: Array, depth: ArrayLike, sigmas: ArrayLike) -> Array:
    """Mark the stretches that lie below the model by over `depth`, and over `sigmas` of noise.

    The mark, (bins,), rises smoothly from 0 to 1, so that a small change in the data cannot make
    the continuum jump.

    Args:
        residual: flux / model - 1.
        variance: That of the residual; infinite in an empty bin.
        depth: As a share of the model.
        sigmas: Standard errors of a stretch's mean.
    """
    weights = 1 / (variance + DEPTH**2)  # no precise bin may outweigh the rest
    total = running_sum(weights, BINS)
    mean = divide(running_sum(residual.clip(*_RESIDUAL_LIMITS) * weights, BINS), total, total > 0)
    noise = running_sum(1 / jnp.maximum(variance, _LEAST_VARIANCE), BINS) ** -0.5
    deepness = -mean / jnp.hypot(depth, sigmas * noise)
    deepest = lax.reduce_window(deepness, -jnp.inf, lax.max, (_FLANKS,), (1,), "SAME")
    progress = ((deepest - _ONSET) / (_COMPLETE - _ONSET)).clip(0, 1)
    return (1 - jnp.cos(jnp.pi * progress)) / 2
