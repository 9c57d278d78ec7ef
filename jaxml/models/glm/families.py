"""The distributions that a GLM may assume, and `Family` for those of a user's own."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import gammaln, xlogy

from jaxml import misfits
from jaxml._core.checks import choose
from jaxml._core.fingerprints import fingerprint
from jaxml.links import LINKS, LOG, Elementwise, Link, slope


class Distribution(NamedTuple):
    """All its functions are elementwise. Their α is the negative binomial's; others ignore it.

    Attributes:
        misfit: ℓ(link, η, y, α).
        least: The least that ℓ can be, from y and α. The unit deviance is 2 (ℓ - least).
        variance: V(μ), from (link, η, α). An example's variance is φ V / w.
        log_base: The rest of the log-likelihood, which is log_base - w ℓ / φ; from (y, w, φ, α).
        links: The first is the default.
        canonical: The link under which ℓ″ is its own expectation.
        convex: Other links under which ℓ″ > 0.
        dispersion: φ, or None if it is a parameter.
    """

    name: str
    misfit: Callable[..., Array]
    least: Callable[..., Any]
    variance: Callable[..., Any]
    log_base: Callable[..., Any]
    links: tuple[str, ...]
    canonical: str
    convex: tuple[str, ...] = ()
    support: tuple[float, float] = (-math.inf, math.inf)
    open_support: bool = False
    dispersion: float | None = 1.0

    def supports(self, y: Any) -> Any:
        low, high = self.support
        if self.open_support:
            return (y > low) & (y < high)
        return (y >= low) & (y <= high) & (abs(y) < math.inf)


def _x_log_x(x: Array) -> Array:
    return xlogy(x, jnp.where(x > 0, x, 1))


def _least_negative_binomial(y: Array, alpha: Array) -> Array:
    log_y = jnp.log(jnp.where(y > 0, y, 1))
    return jnp.where(y > 0, misfits.negative_binomial(LOG, log_y, y, alpha), 0)


GAUSSIAN = Distribution(
    "gaussian",
    misfit=lambda link, eta, y, _: misfits.gaussian(link, eta, y),
    least=lambda y, _: 0.0,
    variance=lambda link, eta, _: 1.0,
    log_base=lambda y, w, phi, _: -jnp.log(2 * jnp.pi * phi / w) / 2,
    links=("identity", "log", "inverse"),
    canonical="identity",
    dispersion=None,
)
BINOMIAL = Distribution(  # of a share y of w trials
    "binomial",
    misfit=lambda link, eta, y, _: misfits.binomial(link, eta, y),
    least=lambda y, _: -_x_log_x(y) - _x_log_x(1 - y),
    variance=lambda link, eta, _: jnp.exp(sum(link.logs(eta))),
    log_base=lambda y, w, *_: gammaln(w + 1) - gammaln(w * y + 1) - gammaln(w - w * y + 1),
    links=("logit", "probit", "cloglog", "log", "identity"),
    canonical="logit",
    convex=("probit", "cloglog"),
    support=(0, 1),
)
LOGISTIC = BINOMIAL._replace(name="logistic", least=lambda *_: 0.0, log_base=lambda *_: 0.0)
POISSON = Distribution(
    "poisson",
    misfit=lambda link, eta, y, _: misfits.poisson(link, eta, y),
    least=lambda y, _: y - _x_log_x(y),
    variance=lambda link, eta, _: link.mean(eta),
    log_base=lambda y, w, *_: -w * gammaln(y + 1),
    links=("log", "identity", "inverse"),
    canonical="log",
    support=(0, math.inf),
)
GAMMA = Distribution(
    "gamma",
    misfit=lambda link, eta, y, _: misfits.gamma(link, eta, y),
    least=lambda y, _: jnp.log(y) + 1,
    variance=lambda link, eta, _: link.mean(eta) ** 2,
    log_base=lambda y, w, phi, _: w * (jnp.log(y / phi) / phi - jnp.log(y) - gammaln(1 / phi)),
    links=("log", "inverse", "identity"),
    canonical="inverse",
    convex=("log",),
    support=(0, math.inf),
    open_support=True,
    dispersion=None,
)
NEGATIVE_BINOMIAL = Distribution(
    "negative_binomial",
    misfit=misfits.negative_binomial,
    least=_least_negative_binomial,
    variance=lambda link, eta, alpha: link.mean(eta) * (1 + alpha * link.mean(eta)),
    log_base=lambda y, w, _, alpha: w * (misfits.log_rising(y, alpha) - gammaln(y + 1)),
    links=("log", "identity"),
    canonical="",
    convex=("log",),
    support=(0, math.inf),
)
DISTRIBUTIONS = {
    one.name: one for one in (GAUSSIAN, LOGISTIC, BINOMIAL, POISSON, GAMMA, NEGATIVE_BINOMIAL)
}


@dataclass(frozen=True)
class Family:
    """An exponential family, p(y) = b(y, φ) exp((y η - a(η)) / φ), with its canonical link.

    All functions work elementwise.

    Attributes:
        log_partition: a(η). The mean and the variance are its derivatives.
        log_base: log b(y, φ), the base measure.
        start: An η whose mean is near the given one.
        support: The lowest and highest y.
        open_support: Whether those two values are themselves impossible.
        dispersion: φ, or None to estimate it from the Pearson residuals.
        stable_loss: a(η) - y η in a form that does not cancel. It may add a term in y alone, if
            `log_base` adds that term over φ too.

    Example:
        >>> import jax.numpy as jnp
        >>> counts = Family("counts", jnp.exp, lambda y, phi: 0 * y, jnp.log, (0, math.inf))
        >>> jaxml.fit_glm([0, 0, 1, 1], [1, 3, 7, 9], counts).predict([0, 1]).round(6)
        array([2., 8.])
    """

    name: str
    log_partition: Elementwise
    log_base: Callable[[Array, Array], Array]
    start: Elementwise
    support: tuple[float, float] = (-math.inf, math.inf)
    open_support: bool = False
    dispersion: float | None = 1.0
    stable_loss: Callable[[Array, Array], Array] | None = None

    def _misfit(self, _: Link, eta: Array, y: Array, __: Any = None) -> Array:
        return self.stable_loss(eta, y) if self.stable_loss else self.log_partition(eta) - y * eta

    def _least(self, y: Array, _: Any) -> Array:
        """By Newton's method. At an end of the support the best η is infinite; ±40 will do."""
        at_end, mean = (y == self.support[0]) | (y == self.support[1]), slope(self.log_partition)

        def step(_: Any, eta: Array) -> Array:
            return jnp.where(at_end, eta, eta - (mean(eta) - y) / slope(mean)(eta))

        eta = jnp.where(at_end, jnp.where(y == self.support[0], -40, 40), self.start(y))
        return self._misfit(LOG, lax.stop_gradient(lax.fori_loop(0, 12, step, eta)), y)

    def _log_base(self, y: Array, w: Array, phi: Array, _: Any) -> Array:
        """R's prior weights: with a dispersion, an example's is φ / w."""
        return self.log_base(y, phi / w) if self.dispersion is None else w * self.log_base(y, phi)


@dataclass(frozen=True)
class Likelihood:
    """A family and a link, by name or as the user gave them. It can be hashed and pickled."""

    family: str | Family
    link_given: str | Link | None
    _version: Hashable = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if isinstance(self.family, Family):
            if self.link_given is not None:
                raise ValueError("a Family of your own has its canonical link; leave link unset")
        elif not isinstance(self.link_given, Link | None):
            links = dict.fromkeys(self.distribution.links)
            choose(f"link for {self.distribution.name}", self.link_given, links)

    @property
    def distribution(self) -> Distribution:
        if not isinstance(own := self.family, Family):
            return choose("family", own, DISTRIBUTIONS)
        return Distribution(
            own.name,
            own._misfit,
            own._least,
            lambda link, eta, _: slope(link.mean)(eta),
            own._log_base,
            ("canonical",),
            "canonical",
            (),
            own.support,
            own.open_support,
            own.dispersion,
        )

    @property
    def link(self) -> Link:
        if isinstance(own := self.family, Family):
            return Link("canonical", slope(own.log_partition), own.start, own.support)
        link = self.link_given or self.distribution.links[0]
        return link if isinstance(link, Link) else LINKS[link]

    @property
    def _link_name(self) -> str | None:
        """None for a link of the user's own, of which nothing is known."""
        return None if isinstance(self.link_given, Link) else self.link.name

    @property
    def is_canonical(self) -> bool:
        return self._link_name == self.distribution.canonical

    @property
    def is_convex(self) -> bool:
        return self.is_canonical or self._link_name in self.distribution.convex

    @property
    def has_alpha(self) -> bool:
        return self.family == NEGATIVE_BINOMIAL.name

    def as_it_stands(self) -> "Likelihood":
        """A key for compiled programs, which changes with any data that a user's functions read."""
        if isinstance(self.family, str) and not isinstance(self.link_given, Link):
            return self

        def everything(eta: Array, y: Array) -> tuple[Array, ...]:
            base = self.distribution.log_base(y, y, eta, eta)
            curvature = self.expected_curvature(eta, y)
            return self.misfit(eta, y, eta), curvature, base, self.link.inverse(y)

        with jax.enable_x64(True):
            vector = jax.ShapeDtypeStruct((1,), float)
            return Likelihood(self.family, self.link_given, fingerprint(everything, vector, vector))

    def misfit(self, eta: Array, y: Array, alpha: Any) -> Array:
        return self.distribution.misfit(self.link, eta, y, alpha)

    def unit_deviance(self, eta: Array, y: Array, alpha: Any) -> Array:
        return 2 * (self.misfit(eta, y, alpha) - self.distribution.least(y, alpha))

    def expected_curvature(self, eta: Array, alpha: Any) -> Array:
        """E[ℓ″] = μ′² / V: Fisher's weight."""
        variance = self.distribution.variance(self.link, eta, alpha)
        rise = slope(self.link.mean)(eta)
        return jnp.where(variance > 0, rise * (rise / jnp.where(variance > 0, variance, 1)), 0)
