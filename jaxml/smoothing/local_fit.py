"""The records of a local fit: what to fit, the data that it is fitted to, and its result."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxml.smoothing.kernels import Kernel


class LocalModel(NamedTuple):
    """What to fit at each query, and which fields of `Fit` to fill beside the value."""

    kernel: Kernel
    degree: int
    derivative: int = 0
    extras: tuple[str, ...] = ()
    checks_reach: bool = True  # the sums must show how far from the query the data are

    @property
    def moments(self) -> int:
        """How many of Σ K w tᵏ are needed: those in XᵀWX, and three to see how far the data are."""
        return max(2 * self.degree + 1, 3 * self.checks_reach)

    @property
    def squares(self) -> int:
        """How many of Σ K² w²σ² tᵏ are needed, for the variance."""
        return 2 * self.degree + 1 if "variance" in self.extras else 0


class Fit(NamedTuple):
    """The fit at each query. The fields are (curves, queries), or None if they are not wanted."""

    value: Any  # NaN where there is none
    variance: Any = None  # of the value, if the weights are inverse variances
    leverage: Any = None  # per unit weight of a point at the query
    rank: Any = None  # how many coefficients the window supports

    def only(self, extras: Sequence[str]) -> "Fit":
        """Keep the value and the fields that are named."""
        return Fit(self.value, **{name: getattr(self, name) for name in extras})


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Data:
    """Values and weights, as they came. Cleaning a piece at a time saves a pass through memory.

    Attributes:
        y: (curves, n).
        w: (curves, n), or one row that all share.
        scale: A column that brings each row of weights near 1. None if the data are clean already.
        excess: Each point's variance times its weight, shaped like `w`. None if that is 1.
        has_holes: Whether some y may not be finite. If none is, shared weights stay shared.
    """

    y: Any
    w: Any
    scale: Any = None
    excess: Any = None
    has_holes: bool = field(default=False, metadata={"static": True})

    def cleaned(self) -> tuple[Array, Array]:
        """Return finite y and w, with w zero where there are no data."""
        if self.scale is None:
            return self.y, self.w
        y = self.y
        w = self.w
        if self.has_holes:
            present = (w >= 0) & jnp.isfinite(y)  # a weight of zero keeps its gradient
            y = jnp.where(present, y, 0)
            w = jnp.where(present, w, 0)
        return y, (w * self.scale).astype(y.dtype)

    def for_squares(self) -> Array:
        """Return w²σ², which takes the place of w in the sums of K² that give the variance."""
        w = self.cleaned()[1]
        return w if self.excess is None else w * self.excess
