"""Tell when an optax solver is stuck at a kink, as at the minimum of an absolute loss.

The gradient never vanishes there. A line search comes to rest, and a fixed learning rate bounces to
and fro. Both show in the same way: the mean loss stops falling, and just downhill the slope turns
round more sharply than the Hessian can explain.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

_FIRST_WINDOW = 128  # steps; each later window is as long as all those before it
_SLIGHT = 0.25  # of the loss's own fluctuation: a fall in its mean that is no sign of progress
_SHARPER = 10  # times the Hessian's curvature: a turn of the slope that a smooth loss does not make


class Progress(NamedTuple):
    """The loss over the present window of steps."""

    length: Array
    mean: Array
    lowest: Array
    mean_before: Array  # over the window before


def no_progress(dtype: DTypeLike) -> Progress:
    """Return the record of a solver that has not started."""
    unknown = jnp.full((), jnp.inf, dtype)
    return Progress(jnp.int32(0), jnp.zeros((), dtype), unknown, unknown)


def record(
    progress: Progress, value: Array, steps: Array, is_last: Array, tol: float
) -> tuple[Progress, Array]:
    """Add a step's loss, and say whether it ends a window in which the loss was level."""
    count = progress.length + 1
    mean = progress.mean + (value - progress.mean) / count
    lowest = jnp.minimum(progress.lowest, value)
    ends = is_last | ((count >= _FIRST_WINDOW) & (2 * count > steps))
    level = progress.mean_before - mean <= _SLIGHT * (mean - lowest) + tol * abs(mean)
    going_on = Progress(count, mean, lowest, progress.mean_before)
    fresh = no_progress(mean.dtype)._replace(mean_before=mean)
    return jax.tree.map(lambda a, b: jnp.where(ends, a, b), fresh, going_on), ends & level


def is_near(loss: Callable[[Array], Array], params: Array, reach: Array) -> Array:
    """Say whether the way downhill turns uphill at a kink, within a distance of `reach`."""
    gradient = jax.grad(loss)(params)
    move = -reach * gradient / jnp.linalg.norm(gradient)

    def slope_and_curvature(point: Array) -> tuple[Array, Array]:
        gradient, change = jax.jvp(jax.grad(loss), [point], [move])
        return jnp.vdot(gradient, move), jnp.vdot(change, move)

    slopes, curvatures = jax.lax.map(slope_and_curvature, jnp.stack([params, params + move]))
    return (slopes[1] >= 0) & (slopes[1] - slopes[0] > _SHARPER * abs(curvatures).max())
