"""A family together with its link: each example's loss ℓ(η, y), and what follows from it."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxml._core.arrays import divide
from jaxml._core.checks import choose
from jaxml._core.fingerprints import fingerprint, trace
from jaxml._core.links import LINKS, Link, slope
from jaxml.models.glm.families import DISTRIBUTIONS, Distribution, Family


@dataclass(frozen=True)
class Likelihood:
    """A family and a link, by name or as the user gave them. It can be hashed and pickled."""

    family: str | Family
    link_given: str | Link | None
    version: Hashable = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if isinstance(self.family, Family):
            if self.link_given is not None:
                raise ValueError("a Family of your own has its canonical link; leave link unset")
        elif not isinstance(self.link_given, Link | None):
            links = dict.fromkeys(self.distribution.links)
            choose(f"link for {self.distribution.name}", self.link_given, links)

    @property
    def distribution(self) -> Distribution:
        """The family's record."""
        if isinstance(self.family, Family):
            return self.family.distribution
        return choose("family", self.family, DISTRIBUTIONS)

    @property
    def link(self) -> Link:
        """The link that was given, or else the family's default."""
        if isinstance(self.family, Family):
            return self.family.link
        link = self.link_given or self.distribution.links[0]
        return link if isinstance(link, Link) else LINKS[link]

    @property
    def is_canonical(self) -> bool:
        """Whether ℓ″ is known to be its own expectation. Nothing is known of a user's link."""
        is_known = not isinstance(self.link_given, Link)
        return is_known and self.link.name == self.distribution.canonical

    @property
    def is_convex(self) -> bool:
        """Whether ℓ″ is known to be positive."""
        is_known = not isinstance(self.link_given, Link)
        return self.is_canonical or (is_known and self.link.name in self.distribution.convex)

    def as_it_stands(self) -> "Likelihood":
        """Return a key for compiled programs, which changes with what users' code reads."""
        if isinstance(self.family, str) and not isinstance(self.link_given, Link):
            return self

        def everything(eta: Array, y: Array) -> tuple[Array, ...]:
            base = self.distribution.log_base(y, y, eta, eta)
            curvature = self.expected_curvature(eta, y)
            return self.loss(eta, y, eta), curvature, base, self.link.inverse(y)

        with jax.enable_x64(True):
            vector = jax.ShapeDtypeStruct((1,), float)
            return replace(self, version=fingerprint(trace(everything, vector, vector)))

    def loss(self, eta: Array, y: Array, alpha: Any) -> Array:
        """Return ℓ for each example."""
        return self.distribution.loss(eta, y, self.link, alpha)

    def variance(self, eta: Array, alpha: Any) -> Array:
        """Return the variance function V(μ)."""
        return self.distribution.variance(eta, self.link, alpha)

    def unit_deviance(self, eta: Array, y: Array, alpha: Any) -> Array:
        """Return twice the excess of ℓ over that of a perfect fit."""
        return 2 * (self.loss(eta, y, alpha) - self.distribution.saturated_loss(y, alpha))

    def expected_curvature(self, eta: Array, alpha: Any) -> Array:
        """Return E[ℓ″] = μ′² / V, which is each example's Fisher information about η."""
        rise = slope(self.link.mean)(eta)
        if self.is_canonical:  # then V = |μ′|
            return abs(rise)
        variance = self.variance(eta, alpha)
        return jnp.where(variance > 0, rise * divide(rise, variance, variance > 0), 0)
