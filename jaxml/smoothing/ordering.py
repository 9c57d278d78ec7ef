"""Put the points of curves in the order of x, with NaNs last, and put results back again."""

from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxml._core.arrays import AnyArray, namespace
from jaxml.smoothing.inputs import Curves

T = TypeVar("T")


class Orders(NamedTuple):
    """What sorts the last axis of `x` and of `at`. None leaves it as it is."""

    points: Any = None
    at: Any = None

    @staticmethod
    def where_known(curves: Curves) -> "Orders":
        """Find the orders of those positions that are NumPy's."""
        known = (a if isinstance(a, np.ndarray) else None for a in (curves.x, curves.at))
        return Orders(*(None if positions is None else _on_host(positions) for positions in known))

    @staticmethod
    def in_trace(x: Any, at: Any) -> "Orders":
        """Find the orders of traced positions. Either may be None."""
        return Orders(
            *(None if positions is None else _in_trace(positions) for positions in (x, at))
        )

    def sort_positions(self, curves: Curves) -> Curves:
        """Sort `x` and `at`."""
        return curves._replace(
            x=_reordered(curves.x, self.points), at=_reordered(curves.at, self.at)
        )

    def sort_values(self, curves: Curves) -> Curves:
        """Sort all else that has an entry for each point."""
        fields = "y", "weights", "variance"
        return curves._replace(**{f: _reordered(getattr(curves, f), self.points) for f in fields})

    def restore(self, results: AnyArray, on_data: bool) -> AnyArray:
        """Put results at sorted queries back in the order in which the queries came."""
        order = self.points if on_data else self.at
        if order is None or results.shape[-1] == 1:  # a column is about whole curves
            return results
        return _reordered(results, _inverse(order))


def _on_host(x: np.ndarray) -> np.ndarray | None:
    rising = x[..., 1:] >= x[..., :-1]
    is_sorted = rising.all() or (rising | np.isnan(x[..., 1:])).all()
    return None if is_sorted else np.argsort(x, kind="stable")


def _in_trace(x: Any) -> Any:
    x = lax.stop_gradient(x)
    return lax.cond(
        jnp.all((x[..., 1:] >= x[..., :-1]) | jnp.isnan(x[..., 1:])),
        lambda: lax.broadcasted_iota(jnp.int32, x.shape, x.ndim - 1),
        lambda: jnp.argsort(x).astype(jnp.int32),
    )


def _inverse(order: AnyArray) -> AnyArray:
    places = np.arange(order.shape[-1], dtype=order.dtype)
    if not isinstance(order, np.ndarray):
        return jnp.put_along_axis(order, order, places, -1, inplace=False)
    inverse = np.empty_like(order)
    np.put_along_axis(inverse, order, places, -1)
    return inverse


def _reordered(array: T, order: AnyArray | None) -> T:
    if array is None or order is None:
        return array
    xp = namespace(array, order)
    if order.size == order.shape[-1]:
        return xp.take(array, order.ravel(), -1)
    return xp.take_along_axis(xp.broadcast_to(array, order.shape), order, -1)
