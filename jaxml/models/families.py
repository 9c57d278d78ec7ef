"""Exponential families: p(y) = b(y, φ) exp((y η - a(η)) / φ)."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln, logit

from jaxml.arrays import Array
from jaxml.fingerprints import fingerprint
from jaxml.losses import softplus


@dataclass(frozen=True)
class Family:
    """A family for `fit_glm`, with its canonical link. All functions work elementwise.

    Attributes:
        log_partition: a(η). The mean and the variance are its derivatives.
        log_base: log b(y, φ), the base measure.
        start: An η whose mean is near the given one.
        support: The lowest and highest y.
        open_support: Whether those two values are themselves impossible.
        dispersion: φ, or None to estimate it from the Pearson residuals.
        stable_loss: a(η) - y η in a form that does not cancel. It may add a term in y alone, if
            `log_base` adds that term over φ too.
    """

    name: str
    log_partition: Callable[[Array], Array]
    log_base: Callable[[Array, Array], Array]
    start: Callable[[Array], Array]
    support: tuple[float, float] = (-math.inf, math.inf)
    open_support: bool = False
    dispersion: float | None = 1.0
    stable_loss: Callable[[Array, Array], Array] | None = None
    _version: Hashable = field(default=None, repr=False)

    def as_it_stands(self) -> "Family":
        """A key for compiled programs, which changes with any data that the functions read."""
        if FAMILIES.get(self.name) is self:
            return self

        def everything(eta: Array, y: Array) -> tuple[Array, ...]:
            return self.loss(eta, y), self.variance(eta), self.log_base(y, eta), self.start(y)

        with jax.enable_x64(True):
            vector = jax.ShapeDtypeStruct((1,), float)
            return replace(self, _version=fingerprint(everything, vector, vector))

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickle a built-in family by name, as its functions have none."""
        if FAMILIES.get(self.name) is self:
            return self.name.upper()
        return super().__reduce_ex__(protocol)

    def mean(self, eta: Array) -> Array:
        return slope(self.log_partition)(eta)

    def variance(self, eta: Array) -> Array:
        """At a dispersion of 1."""
        return slope(self.mean)(eta)

    def supports(self, y: Array) -> Array:
        low, high = self.support
        if self.open_support:
            return (y > low) & (y < high)
        return (y >= low) & (y <= high) & (abs(y) < math.inf)

    def loss(self, eta: Array, y: Array) -> Array:
        return self.stable_loss(eta, y) if self.stable_loss else self.log_partition(eta) - y * eta


def slope(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """The derivative of an elementwise function."""
    return lambda eta: jax.jvp(function, [eta], [jnp.ones_like(eta)])[1]


GAUSSIAN = Family(
    "gaussian",
    log_partition=lambda eta: eta**2 / 2,
    log_base=lambda y, dispersion: -jnp.log(2 * jnp.pi * dispersion) / 2,
    start=lambda mean: mean,
    dispersion=None,
    stable_loss=lambda eta, y: (eta - y) ** 2 / 2,
)
LOGISTIC = Family(
    "logistic",
    log_partition=softplus,
    log_base=lambda y, dispersion: jnp.zeros_like(y),
    start=logit,
    support=(0, 1),
    stable_loss=lambda eta, y: softplus((1 - 2 * y) * eta),
)
POISSON = Family(
    "poisson",
    log_partition=jnp.exp,
    log_base=lambda y, dispersion: -gammaln(y + 1),
    start=jnp.log,
    support=(0, math.inf),
)
FAMILIES = {family.name: family for family in (GAUSSIAN, LOGISTIC, POISSON)}
