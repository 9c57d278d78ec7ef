"""The factor model's kernels: pure JAX functions of one binned spectrum.

    log C = mean + F z,    z ~ N(0, I),    flux = C T + noise

The transmission T is exp(-τ) with τ lognormal in the forest, and 1 outside it. The likelihood is
`losses.absorbed_flux`. Newton's method finds the most probable z, and the curvature there gives its
posterior (Laplace's approximation).
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Generic, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxml import losses
from jaxml._core.arrays import A, divide, gram, matmul
from jaxml._core.linalg import inverse_root, solve_positive
from jaxml.quasar.binning import Bins

_NODES = np.linspace(-2.4, 2.4, 7)  # of a standard normal, at which log τ is sampled
_SHARES = np.exp(-(_NODES**2) / 2) / np.exp(-(_NODES**2) / 2).sum()
_AMPLITUDES = np.linspace(-14, 10, 97)  # the median of log τ, for a table of mean transmissions
# Share, level and width, relative to the mean flux: narrow absorption lines, and anything else.
_STRAYS = np.array([[0.015, 0.7, 0.2], [0.003, 1.0, 0.6]])
# The variance of a long mean over the forest is this many times what independent bins would give.
_FOREST_CORRELATION = 2.2
_TROUGH_BINS, _TROUGH_DEPTH = 7, 0.1
_SIGMAS_TO_MASK, _SIGMAS_IN_FOREST, _SIGMAS_TO_REPORT = 3.0, 4.5, 4.5
_LINE_DOUBT = 0.7  # prior standard deviations: a weak emission line is no trough
# How far the continuum may still be from the truth before each step. It makes the first steps
# stiff, so that they cannot bend into a trough, nor give up a strong line as outliers.
SLACK = 0.3, 0.12, 0.05, 0.02, 0.008, 0.0, 0.0
_COST_OF_MASKING = 0.5  # in log odds for each bin, or a missing line would pass as a trough
_LEEWAY = 0.02  # of the continuum; a misfit so small is no fault, however significant
_LONGEST_STEP = 0.7  # in log C


class Parameters(NamedTuple, Generic[A]):
    mean: A  # (bins,)
    factors: A  # (bins, rank); the first is the amplitude
    log_scatter: A  # of a bin about the continuum, relative to it; and of log τ in the forest


class Evidence(NamedTuple):
    """Near the present continuum, each bin acts as a Gaussian measurement of log C."""

    gradient: Array  # of -log p(flux)
    information: Array
    trust: Array  # the power of each bin's likelihood: 0 in a trough, under 1 in the forest
    residual: Array  # flux / (C ⟨T⟩) - 1
    variance: Array  # of that; infinite in an empty bin
    trough: Array


def mixture(log_scatter: Array, mean_transmission: Array) -> tuple[Array, Array, Array]:
    """The shares, levels and widths of the Gaussians that make up each bin's transmission."""
    scatter, sigma = jnp.exp(log_scatter)
    table = matmul(jnp.exp(-jnp.exp(_AMPLITUDES[:, None] + sigma * _NODES)), _SHARES)
    amplitude = jnp.interp(-mean_transmission, -table, _AMPLITUDES)
    tau = jnp.exp(amplitude + sigma * _NODES[:, None])
    levels = jnp.exp(-tau)
    levels *= mean_transmission / sum(_SHARES[:, None] * levels)
    in_strays = _STRAYS[:, 0] @ (1 - _STRAYS[:, 1])  # absorption that τ_eff already counts
    levels /= jnp.where(mean_transmission < 1, 1 - in_strays, 1)
    widths = levels * tau * sigma * (_NODES[1] - _NODES[0]) / 2  # neighbours just overlap
    shares, stray_levels, stray_widths = _STRAYS.T[..., None]
    return (
        jnp.vstack([_SHARES[:, None] * (1 - shares.sum()), shares]),
        jnp.vstack([levels, stray_levels * mean_transmission]),
        jnp.vstack([jnp.sqrt(widths**2 + scatter**2), stray_widths * mean_transmission]),
    )


def relative_variance(mixture: tuple[Array, Array, Array], mean_transmission: Any) -> Array:
    """Of T / ⟨T⟩, without the strays."""
    shares, levels, widths = (part[: len(_NODES)] for part in mixture)
    return sum(shares * ((levels - mean_transmission) ** 2 + widths**2)) / mean_transmission**2


def running_sum(values: Array, width: int) -> Array:
    return lax.reduce_window(values, 0.0, lax.add, (width,), (1,), "SAME")


def elementwise_derivatives(function: Callable[[Array], Array], at: Array) -> tuple[Array, Array]:
    """The first and the second."""
    ones = jnp.ones_like(at)
    return jax.jvp(lambda u: jax.jvp(function, [u], [ones])[1], [at], [ones])


def _troughs(residual: Array, variance: Array, depth: ArrayLike, sigmas: ArrayLike) -> Array:
    """Near 1 in stretches that lie significantly over `depth` below the model, and on their flanks.

    It rises smoothly from 0, so that a small change in the data cannot make the continuum jump.
    """
    weight = running_sum(1 / (variance + _TROUGH_DEPTH**2), _TROUGH_BINS)
    mean = running_sum(residual.clip(-1.5, 1) / (variance + _TROUGH_DEPTH**2), _TROUGH_BINS)
    noise = running_sum(1 / jnp.maximum(variance, 1e-6), _TROUGH_BINS) ** -0.5
    deepness = -divide(mean, weight, weight > 0) / jnp.hypot(depth, sigmas * noise)
    deepest = lax.reduce_window(deepness, -jnp.inf, lax.max, (2 * _TROUGH_BINS - 3,), (1,), "SAME")
    return (1 - jnp.cos(jnp.pi * (deepest - 0.55).clip(0, 0.9) / 0.9)) / 2


def weigh(
    params: Parameters[Array], bins: Bins[Array], log_continuum: Array, slack: Array
) -> Evidence:
    seen, expected = bins.weights > 0, jnp.exp(log_continuum) * bins.mean_transmission
    parts = mixture(params.log_scatter, bins.mean_transmission)
    forest = relative_variance(parts, bins.mean_transmission)
    noise = divide(1, bins.weights, seen, 1.0)
    variance = noise / expected**2 + forest
    correlated = variance + (_FOREST_CORRELATION - 1) * forest

    residual = jnp.where(seen, bins.flux / expected - 1, 0)
    freedom = jnp.linalg.norm(params.factors[:, 1:], axis=1)
    depth = _TROUGH_DEPTH + slack + (_LINE_DOUBT + 10 * slack) * freedom
    sigmas = jnp.where(bins.mean_transmission < 1, _SIGMAS_IN_FOREST, _SIGMAS_TO_MASK)
    trough = _troughs(residual, jnp.where(seen, correlated, jnp.inf), depth, sigmas)
    trust = seen * (1 - trough) * (variance + 4 * slack**2) / (correlated + 20 * slack**2)

    loose = noise + (2 * slack * expected) ** 2
    misfit = partial(losses.absorbed_flux_terms, flux=bins.flux, noise=loose, mixture=parts)
    gradient, curvature = elementwise_derivatives(misfit, log_continuum)
    # One bin's curvature may be negative. So take a Gaussian's, and scale it to match nearby.
    gaussian = trust / (variance + 4 * slack**2)
    nearby, usual_nearby = running_sum(trust * curvature, 15), running_sum(gaussian, 15)
    information = gaussian * divide(nearby, usual_nearby, usual_nearby > 0).clip(0.7, 10)
    variance = jnp.where(seen, correlated, jnp.inf)
    return Evidence(trust * gradient, information, trust, residual, variance, seen * trough)


def normal_equations(
    mean: Array, factors: Array, log_continuum: Array, evidence: Evidence
) -> tuple[Array, Array]:
    """M and b, for which the posterior of z is N(M⁻¹b, M⁻¹)."""
    pull = evidence.information * (log_continuum - mean) - evidence.gradient
    return jnp.eye(factors.shape[1]) + gram(factors, evidence.information), matmul(pull, factors)


def toward(log_continuum: Array, target: Array) -> Array:
    step = target - log_continuum
    return log_continuum + step / jnp.maximum(abs(step).max() / _LONGEST_STEP, 1)


def most_probable(params: Parameters[Array], bins: Bins[Array]) -> Array:
    """The log continuum, by Newton's method from the mean."""

    def step(log_continuum: Array, slack: Array) -> tuple[Array, None]:
        evidence = weigh(params, bins, log_continuum, slack)
        z, _ = solve_positive(*normal_equations(*params[:2], log_continuum, evidence))
        return toward(log_continuum, params.mean + matmul(params.factors, z)), None

    seen = bins.weights > 0
    level = jnp.where(seen, params.mean, 0).sum() / jnp.maximum(seen.sum(), 1)
    return lax.scan(step, params.mean - level, jnp.array(SLACK))[0]


class Posterior(NamedTuple):
    z: Array
    root: Array  # R, with covariance RᵀR
    evidence: Evidence
    chi2: Array
    absorbed: Array  # the share of the continuum that troughs take from each bin
    advantage: Array  # the log odds of this model over its rival


def posterior(
    params: Parameters[Array], rival: Array, bins: Bins[Array], log_continuum: Array
) -> Posterior:
    evidence = weigh(params, bins, log_continuum, jnp.zeros(()))

    def solved(mean: Array, factors: Array) -> tuple[Array, Array, Array]:
        """With the log marginal likelihood, less terms that both models share."""
        M, b = normal_equations(mean, factors, log_continuum, evidence)
        root, gap = inverse_root(M), log_continuum - mean
        z = matmul(matmul(root, b), root)
        misfit = (evidence.information * gap**2 - 2 * evidence.gradient * gap).sum() - matmul(z, b)
        return z, root, jnp.log(root.diagonal()).sum() - misfit / 2

    z, root, ours = solved(params.mean, params.factors)
    advantage = ours - solved(jnp.zeros_like(params.mean), rival)[2]
    advantage -= _COST_OF_MASKING * evidence.trough.sum()
    sure = _troughs(evidence.residual, evidence.variance, 1.5 * _TROUGH_DEPTH, _SIGMAS_TO_REPORT)
    absorbed = -sure * evidence.residual.clip(-1, 1)
    return Posterior(z, root, evidence, _chi2(z, evidence), absorbed, advantage)


def _chi2(z: Array, evidence: Evidence) -> Array:
    """Of stretches of `_TROUGH_BINS`, as finer detail is mostly noise. A bin counts up to 4σ."""
    weight = 1 / evidence.variance
    pulls = running_sum((evidence.residual * weight**0.5).clip(-4, 4) * weight**0.5, _TROUGH_BINS)
    total = running_sum(weight, _TROUGH_BINS)
    squares = divide(pulls**2, total + (_LEEWAY * total) ** 2, weight > 0).sum()
    return (squares + _TROUGH_BINS * matmul(z, z)) / jnp.maximum((weight > 0).sum(), 1)
