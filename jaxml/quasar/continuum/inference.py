"""The factor model of a quasar's continuum, as pure JAX functions of one binned spectrum.

    log C = mean + F z,    z ~ N(0, I),    flux = C T + noise

The transmission T is exp(-τ) with τ lognormal in the forest, and 1 outside it. The negative
log-likelihood is `losses.absorbed_flux`. Newton's method finds the most probable z, and the
curvature there gives its posterior (Laplace's approximation). Arrays are (bins,) unless stated.
"""

from collections.abc import Callable
from functools import partial
from typing import Generic, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxml import losses
from jaxml._core.arrays import A, divide, gram, matmul
from jaxml._core.linalg import inverse_root, solve_positive
from jaxml.quasar.binning import Bins
from jaxml.quasar.continuum import troughs
from jaxml.quasar.continuum.mixture import (
    Mixture,
    relative_variance,
    transmission_mixture,
    unabsorbed_mixture,
)
from jaxml.quasar.continuum.troughs import running_sum

# How far, in log C, the continuum may still be from the truth before each step. It makes the first
# steps stiff, so that they cannot bend into a trough, nor give up a strong line as outliers.
_SLACKS = 0.3, 0.12, 0.05, 0.02, 0.008, 0.0, 0.0
_NOISE_PER_SLACK = 2  # the slack acts as extra noise in each bin, of this many times its size
_SLACK_CORRELATION = 5  # that noise is one smooth error, so this many bins count as one
_LONGEST_STEP = 0.7  # in log C: a factor of two, past which the quadratic model means little

# The variance of a long mean over the forest is this many times what independent bins would give.
_FOREST_CORRELATION = 2.2
_CURVATURE_BINS = 15  # enough for the likelihood's curvature to average out as positive
_CURVATURE_LIMITS = 0.7, 10  # as multiples of a Gaussian's; less would make a step overshoot

# A trough is masked if it is deeper than the continuum's doubt there, and significant.
_LINE_DOUBT = 0.7  # prior standard deviations of log C: a weak emission line is no trough
_LINE_DOUBT_PER_SLACK = 10  # more of them, until the steps have had time to fit the lines
_SIGMAS_TO_MASK = 3.0
_SIGMAS_IN_FOREST = 4.5  # its absorption has long tails of its own
# One that is reported as absorption must be plainer still.
_SIGMAS_TO_REPORT = 4.5
_DEPTH_TO_REPORT = 0.15

_COST_OF_MASKING = 0.5  # in log odds for each bin, or a missing line would pass as a trough
_LEEWAY = 0.02  # of the continuum; a residual so small is no fault, however significant
_LARGEST_PULL = 4  # standard deviations that one bin can add to χ²


class Parameters(NamedTuple, Generic[A]):
    """What training fits."""

    mean: A  # of log C
    factors: A  # F, (bins, rank); the first is the amplitude
    log_scatter: A  # (2,): of a bin about the continuum, relative to it; and of log τ in the forest


class Evidence(NamedTuple):
    """Near a trial continuum, each bin acts as a Gaussian measurement of log C."""

    log_continuum: Array  # the trial
    gradient: Array  # of -log p(flux)
    information: Array  # its curvature
    trust: Array  # the power of each bin's likelihood: 0 in a trough, under 1 in the forest
    residual: Array  # flux / (C ⟨T⟩) - 1
    variance: Array  # of that, with the forest's correlation allowed for; infinite in an empty bin
    trough: Array  # from 0 to 1


def elementwise_derivatives(function: Callable[[Array], Array], at: Array) -> tuple[Array, Array]:
    """Return the first and the second derivative of an elementwise function."""
    ones = jnp.ones_like(at)
    return jax.jvp(lambda u: jax.jvp(function, [u], [ones])[1], [at], [ones])


def weigh(
    factors: Array, bins: Bins[Array], mixture: Mixture, log_continuum: Array, slack: Array | float
) -> Evidence:
    """Compare the flux with a trial continuum, which may be off by about `slack`."""
    seen = bins.weights > 0
    expected = jnp.exp(log_continuum) * bins.mean_transmission
    residual = jnp.where(seen, bins.flux / expected - 1, 0)

    # All these variances are those of the residual.
    noise = divide(1, bins.weights, seen, 1.0)
    of_forest = relative_variance(mixture, bins.mean_transmission)
    of_slack = (_NOISE_PER_SLACK * slack) ** 2
    of_one_bin = noise / expected**2 + of_forest
    correlated = of_one_bin + (_FOREST_CORRELATION - 1) * of_forest
    variance = jnp.where(seen, correlated, jnp.inf)

    prior_std = jnp.linalg.norm(factors[:, 1:], axis=1)
    line_doubt = (_LINE_DOUBT + _LINE_DOUBT_PER_SLACK * slack) * prior_std
    sigmas = jnp.where(bins.mean_transmission < 1, _SIGMAS_IN_FOREST, _SIGMAS_TO_MASK)
    trough = seen * troughs.find(residual, variance, troughs.DEPTH + slack + line_doubt, sigmas)

    # The likelihood takes the bins as independent, so each is worth less than it says.
    worth = (of_one_bin + of_slack) / (correlated + _SLACK_CORRELATION * of_slack)
    trust = seen * (1 - trough) * worth

    loose_noise = noise + of_slack * expected**2
    terms = partial(losses.absorbed_flux_terms, flux=bins.flux, noise=loose_noise, mixture=mixture)
    gradient, curvature = elementwise_derivatives(terms, log_continuum)

    # One bin's curvature may be negative. So take a Gaussian's, and scale it to match nearby.
    gaussian = trust / (of_one_bin + of_slack)
    true_nearby = running_sum(trust * curvature, _CURVATURE_BINS)
    gaussian_nearby = running_sum(gaussian, _CURVATURE_BINS)
    ratio = divide(true_nearby, gaussian_nearby, gaussian_nearby > 0).clip(*_CURVATURE_LIMITS)
    return Evidence(
        log_continuum=log_continuum,
        gradient=trust * gradient,
        information=gaussian * ratio,
        trust=trust,
        residual=residual,
        variance=variance,
        trough=trough,
    )


def normal_equations(mean: Array, factors: Array, evidence: Evidence) -> tuple[Array, Array]:
    """Return M, (rank, rank), and b, (rank,), for which the posterior of z is N(M⁻¹b, M⁻¹)."""
    pull = evidence.information * (evidence.log_continuum - mean) - evidence.gradient
    return jnp.eye(factors.shape[1]) + gram(factors, evidence.information), matmul(pull, factors)


def step_toward(log_continuum: Array, target: Array) -> Array:
    """Move to the target, or as far along the way as one step may go."""
    step = target - log_continuum
    return log_continuum + step / jnp.maximum(abs(step).max() / _LONGEST_STEP, 1)


def most_probable(params: Parameters[Array], bins: Bins[Array], has_forest: bool) -> Evidence:
    """Find the most probable continuum by Newton's method, and return the evidence there."""
    if has_forest:
        mixture = transmission_mixture(params.log_scatter, bins.mean_transmission)
    else:
        mixture = unabsorbed_mixture(params.log_scatter)

    def step(log_continuum: Array, slack: Array) -> tuple[Array, Evidence]:
        evidence = weigh(params.factors, bins, mixture, log_continuum, slack)
        z, _ = solve_positive(*normal_equations(params.mean, params.factors, evidence))
        return step_toward(log_continuum, params.mean + matmul(params.factors, z)), evidence

    seen = bins.weights > 0
    level = jnp.where(seen, params.mean, 0).sum() / jnp.maximum(seen.sum(), 1)
    # One more turn weighs the result, so that the program holds a single copy of `weigh`.
    _, history = lax.scan(step, params.mean - level, jnp.array([*_SLACKS, 0.0]))
    return jax.tree.map(lambda steps: steps[-1], history)


class Posterior(NamedTuple):
    """What is known of one spectrum's factors, and how well the model describes it."""

    z: Array  # (rank,)
    root: Array  # R, (rank, rank), with the covariance RᵀR
    chi2: Array
    absorbed: Array  # the share of the continuum that troughs take from each bin
    advantage: Array  # the log odds of this model over its rival


def posterior(params: Parameters[Array], rival: Array, evidence: Evidence) -> Posterior:
    """Return Laplace's approximation. `rival` holds the factors of a model with no lines."""

    def solved(mean: Array, factors: Array) -> tuple[Array, Array, Array]:
        """Return z, R and the log marginal likelihood, less the terms that both models share."""
        M, b = normal_equations(mean, factors, evidence)
        root = inverse_root(M)
        z = matmul(matmul(root, b), root)
        gap = evidence.log_continuum - mean
        chi2_at_mean = (evidence.information * gap**2 - 2 * evidence.gradient * gap).sum()
        return z, root, jnp.log(root.diagonal()).sum() - (chi2_at_mean - matmul(z, b)) / 2

    z, root, log_likelihood = solved(params.mean, params.factors)
    *_, rivals_log_likelihood = solved(jnp.zeros_like(params.mean), rival)
    is_plain = troughs.find(
        evidence.residual, evidence.variance, _DEPTH_TO_REPORT, _SIGMAS_TO_REPORT
    )
    return Posterior(
        z=z,
        root=root,
        chi2=_chi2(z, evidence),
        absorbed=-is_plain * evidence.residual.clip(-1, 1),
        advantage=log_likelihood - rivals_log_likelihood - _COST_OF_MASKING * evidence.trough.sum(),
    )


def _chi2(z: Array, evidence: Evidence) -> Array:
    """Return χ² for each degree of freedom, over stretches: finer detail is mostly noise."""
    weight = 1 / evidence.variance
    pulls = (evidence.residual * weight**0.5).clip(-_LARGEST_PULL, _LARGEST_PULL)
    sums = running_sum(pulls * weight**0.5, troughs.BINS)
    total = running_sum(weight, troughs.BINS)
    squares = divide(sums**2, total + (_LEEWAY * total) ** 2, weight > 0).sum()
    return (squares + troughs.BINS * matmul(z, z)) / jnp.maximum((weight > 0).sum(), 1)
