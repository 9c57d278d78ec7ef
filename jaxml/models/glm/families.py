"""The distributions that a GLM may assume, and `Family` for those of a user's own.

Each is a record. The fitter reads its fields, and never asks its name.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import gammaln, xlogy

from jaxml import losses
from jaxml._core.checks import choose
from jaxml._core.links import LOG, Elementwise, Link, slope
from jaxml._core.special import log_factorial, log_rising

_AS_GOOD_AS_INFINITE = 40  # an η for a mean at the end of its range
_SATURATING_STEPS = 12  # of Newton's method, from `start` to the η that fits one example


class Outcomes(Enum):
    """The forms that y may come in."""

    NUMBERS = "numbers"
    LABELS = "two classes: {0, 1}, {-1, 1}, booleans or strings"
    SHARES = "shares of some trials, pairs of successes and failures, or two strings"


class Distribution(NamedTuple):
    """All that the fitter knows of a family. Its functions are elementwise.

    An example of weight w has the variance φ V(μ) / w, and the log-likelihood log_base - w ℓ / φ.
    The α among the arguments is the negative binomial's; other families ignore it.

    Attributes:
        loss: ℓ(η, y, link, α), the negative log-likelihood less its terms that have no η.
        saturated_loss: The least that ℓ can be, from (y, α). The unit deviance is twice ℓ's excess.
        variance: V(μ), from (η, link, α).
        log_base: The rest of the log-likelihood, from (y, w, φ, α).
        links: Their names; the first is the default.
        canonical: The link under which ℓ″ is its own expectation.
        convex: Other links under which ℓ″ > 0.
        has_alpha: Whether the dispersion that users give or get is α, while φ is 1.

    The other fields are as in `Family`.
    """

    name: str
    loss: Callable[..., Array]
    saturated_loss: Callable[..., Any]
    variance: Callable[..., Any]
    log_base: Callable[..., Any]
    links: tuple[str, ...]
    canonical: str | None
    convex: tuple[str, ...] = ()
    support: tuple[float, float] = (-math.inf, math.inf)
    open_support: bool = False
    dispersion: float | None = 1.0
    likelihood_dispersion: str = "pearson"
    outcomes: Outcomes = Outcomes.NUMBERS
    has_alpha: bool = False

    def supports(self, y: Any) -> Any:
        """Say which outcomes are possible."""
        low, high = self.support
        if self.open_support:
            return (y > low) & (y < high)
        return (y >= low) & (y <= high) & (abs(y) < math.inf)

    @property
    def interior(self) -> float:
        """A mean that is strictly inside the support."""
        low, high = self.support
        if low > -math.inf:
            return (low + min(high, low + 2)) / 2
        return min(high - 1, 1.0)

    @property
    def stand_in(self) -> float:
        """An outcome for examples that have no weight. A label must be one of the classes."""
        return 1.0 if self.outcomes is Outcomes.LABELS else self.interior


def _x_log_x(x: Array) -> Array:
    return xlogy(x, jnp.where(x > 0, x, 1))


def _saturated_negative_binomial(y: Array, alpha: Array) -> Array:
    log_y = jnp.log(jnp.where(y > 0, y, 1))
    return jnp.where(y > 0, losses.negative_binomial_terms(log_y, y, LOG, alpha), 0)


GAUSSIAN = Distribution(
    "gaussian",
    loss=lambda eta, y, link, alpha: losses.squared_terms(eta, y, link),
    saturated_loss=lambda y, alpha: 0.0,
    variance=lambda eta, link, alpha: 1.0,
    log_base=lambda y, w, phi, alpha: -jnp.log(2 * jnp.pi * phi / w) / 2,
    links=("identity", "log", "inverse"),
    canonical="identity",
    dispersion=None,
)
BINOMIAL = Distribution(  # of a share y of w trials
    "binomial",
    loss=lambda eta, y, link, alpha: losses.binomial_terms(eta, y, link),
    saturated_loss=lambda y, alpha: -_x_log_x(y) - _x_log_x(1 - y),
    variance=lambda eta, link, alpha: jnp.exp(sum(link.logs(eta))),  # μ (1 - μ)
    log_base=lambda y, w, phi, alpha: gammaln(w + 1) - gammaln(w * y + 1) - gammaln(w - w * y + 1),
    links=("logit", "probit", "cloglog", "log", "identity"),
    canonical="logit",
    convex=("probit", "cloglog"),
    support=(0, 1),
    outcomes=Outcomes.SHARES,
)
LOGISTIC = BINOMIAL._replace(
    name="logistic",
    saturated_loss=lambda y, alpha: 0.0,
    log_base=lambda y, w, phi, alpha: 0.0,
    outcomes=Outcomes.LABELS,
)
POISSON = Distribution(
    "poisson",
    loss=lambda eta, y, link, alpha: losses.poisson_terms(eta, y, link),
    saturated_loss=lambda y, alpha: y - _x_log_x(y),
    variance=lambda eta, link, alpha: link.mean(eta),
    log_base=lambda y, w, phi, alpha: -w * log_factorial(y),
    links=("log", "identity", "inverse"),
    canonical="log",
    support=(0, math.inf),
)
GAMMA = Distribution(
    "gamma",
    loss=lambda eta, y, link, alpha: losses.gamma_terms(eta, y, link),
    saturated_loss=lambda y, alpha: jnp.log(y) + 1,
    variance=lambda eta, link, alpha: link.mean(eta) ** 2,
    log_base=lambda y, w, phi, alpha: w * (jnp.log(y / phi) / phi - jnp.log(y) - gammaln(1 / phi)),
    links=("log", "inverse", "identity"),
    canonical="inverse",
    convex=("log",),
    support=(0, math.inf),
    open_support=True,
    dispersion=None,
    likelihood_dispersion="deviance",
)
NEGATIVE_BINOMIAL = Distribution(
    "negative_binomial",
    loss=losses.negative_binomial_terms,
    saturated_loss=_saturated_negative_binomial,
    variance=lambda eta, link, alpha: link.mean(eta) * (1 + alpha * link.mean(eta)),
    log_base=lambda y, w, phi, alpha: w * (log_rising(y, alpha) - log_factorial(y)),
    links=("log", "identity"),
    canonical=None,
    convex=("log",),
    support=(0, math.inf),
    has_alpha=True,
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
        likelihood_dispersion: Where φ is estimated, the one that the log-likelihood takes.
            "pearson" is Pearson's χ² over the number of examples. "deviance" is the deviance over
            Σw, with each example's log-likelihood counted w times, as in R's Gamma family.

    Examples:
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
    likelihood_dispersion: str = "pearson"

    def __post_init__(self) -> None:
        choose("likelihood_dispersion", self.likelihood_dispersion, {"pearson": 0, "deviance": 0})

    @property
    def link(self) -> Link:
        """The canonical link, whose mean is a′(η)."""
        return Link("canonical", slope(self.log_partition), self.start, self.support)

    @property
    def distribution(self) -> Distribution:
        """The family in the form that the fitter reads."""
        return Distribution(
            self.name,
            loss=lambda eta, y, link, alpha: self._loss(eta, y),
            saturated_loss=lambda y, alpha: self._loss(self._saturated_eta(y), y),
            variance=lambda eta, link, alpha: slope(link.mean)(eta),
            log_base=lambda y, w, phi, alpha: self._weighted_log_base(y, w, phi),
            links=(self.link.name,),
            canonical=self.link.name,
            support=self.support,
            open_support=self.open_support,
            dispersion=self.dispersion,
            likelihood_dispersion=self.likelihood_dispersion,
        )

    def _loss(self, eta: Array, y: Array) -> Array:
        return self.stable_loss(eta, y) if self.stable_loss else self.log_partition(eta) - y * eta

    def _saturated_eta(self, y: Array) -> Array:
        """Solve a′(η) = y by Newton's method. At an end of the support that η is infinite."""
        low, high = self.support
        is_at_end = (y == low) | (y == high)
        mean = self.link.mean

        def step(_: Any, eta: Array) -> Array:
            return jnp.where(is_at_end, eta, eta - (mean(eta) - y) / slope(mean)(eta))

        far = jnp.where(y == low, -_AS_GOOD_AS_INFINITE, _AS_GOOD_AS_INFINITE)
        start = jnp.where(is_at_end, far, self.start(y))
        return lax.stop_gradient(lax.fori_loop(0, _SATURATING_STEPS, step, start))

    def _weighted_log_base(self, y: Array, w: Array, phi: Array) -> Array:
        """Follow R: a weight either divides the example's φ, or counts the example w times."""
        if self.dispersion is None and self.likelihood_dispersion == "pearson":
            return self.log_base(y, phi / w)
        return w * self.log_base(y, phi)
