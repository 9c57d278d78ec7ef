"""For the drivers: points into the order of x, with NaNs last, and results back again."""

from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxml.arrays import AnyArray, namespace

T = TypeVar("T")


def host_order(x: np.ndarray) -> np.ndarray | None:
    """That sorts the last axis; None if it is sorted."""
    rising = x[..., 1:] >= x[..., :-1]
    is_sorted = rising.all() or (rising | np.isnan(x[..., 1:])).all()
    return None if is_sorted else np.argsort(x, kind="stable")


def traced_order(x: jax.Array) -> jax.Array:
    x = lax.stop_gradient(x)
    return lax.cond(
        jnp.all((x[..., 1:] >= x[..., :-1]) | jnp.isnan(x[..., 1:])),
        lambda: lax.broadcasted_iota(jnp.int32, x.shape, x.ndim - 1),
        lambda: jnp.argsort(x).astype(jnp.int32),
    )


def _inverse(order: AnyArray) -> AnyArray:
    places = np.broadcast_to(np.arange(order.shape[-1], dtype=order.dtype), order.shape)
    if not isinstance(order, np.ndarray):
        return jnp.put_along_axis(order, order, places, -1, inplace=False)
    np.put_along_axis(inverse := np.empty_like(order), order, places, -1)
    return inverse


def reordered(array: T, order: AnyArray | None, back: bool = False) -> T:
    """With its last axis in that order or, if `back`, in the order that it had before it."""
    if array is None or order is None:
        return array
    order, xp = _inverse(order) if back else order, namespace(array, order)
    if order.size == order.shape[-1]:
        return xp.take(array, order.ravel(), -1)
    return xp.take_along_axis(xp.broadcast_to(array, order.shape), order, -1)
