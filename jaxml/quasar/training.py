"""Fit the factor model by expectation-maximisation, with a Newton step for each part.

A round takes one step for each spectrum's z, and then one for each of the model's parameters.
The prior of `prior.py` counts as a few more spectra, so whatever the training set leaves open stays
uncertain.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Generic, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml import losses
from jaxml._core.arrays import A, divide, matmul
from jaxml._core.compiling import compiled
from jaxml.quasar import inference, prior
from jaxml.quasar.binning import Bins
from jaxml.quasar.factor import FactorModel, gathered, in_chunks, most_probable
from jaxml.quasar.flags import Symptoms, screened
from jaxml.quasar.inference import Parameters
from jaxml.quasar.repeats import shares

Progress = Callable[[Iterable[Any]], Iterable[Any]]
PRIOR_SPECTRA = 30.0
_FIRST_SCATTER, _SCATTER_LIMITS = np.log([0.02, 1.0]), np.log([[0.005, 0.1], [0.5, 2.0]])
# Each stage finds the troughs and flags afresh. All but the last look at a sample of a large set.
_STAGES, _ROUNDS, _SAMPLE = 3, 7, 1024


class _Totals(NamedTuple, Generic[A]):
    """Sums over the spectra."""

    z: A  # E[z] and E[z zᵀ], without the amplitude
    zz: A
    gradient: A  # of the loss in each bin's log continuum, and its curvature
    information: A
    scatter_gradient: A
    scatter_curvature: A


@compiled
def _expectations(
    params: Parameters,
    rival: Array,
    wavelength: Array,
    axis: Array,
    bins: Bins,
    start: Array,
    weights: Array,
) -> tuple[tuple[Array, Symptoms], _Totals]:
    """`axis` picks the one of the two scatters to take derivatives in."""

    def one(bins: Bins, start: Array) -> tuple[tuple[Array, Symptoms], _Totals]:
        posterior = inference.posterior(params, rival, bins, start)
        z, root, evidence = posterior.z, posterior.root[:, 1:], posterior.evidence
        new = inference.toward(start, params.mean + matmul(params.factors, z))

        def misfit(change: Array) -> Array:
            mixture = inference.mixture(params.log_scatter + change * axis, bins.mean_transmission)
            noise = divide(1, bins.weights, bins.weights > 0, 1.0)
            return losses.absorbed_flux_terms(new, bins.flux, noise, mixture)

        slopes = inference.elementwise_derivatives(misfit, jnp.zeros(()))
        totals = _Totals(
            z[1:],
            jnp.outer(z[1:], z[1:]) + matmul(root.T, root),
            evidence.gradient + evidence.information * (new - start),
            evidence.information,
            *(matmul(evidence.trust, slope) * axis for slope in slopes),
        )
        return (new, Symptoms.of(posterior, wavelength)), totals

    each, terms = jax.vmap(one)(bins, start)
    return each, jax.tree.map(partial(jnp.tensordot, weights, axes=1, precision="highest"), terms)


class _Estimate(NamedTuple):
    """The coefficients of the prior's basis are N(0, root rootᵀ) about the mean."""

    mean: np.ndarray
    root: np.ndarray
    log_scatter: np.ndarray

    def params(self, belief: prior.Prior) -> Parameters:
        factors = np.c_[np.ones(len(self.mean)), belief.basis @ self.root]
        return Parameters(self.mean, factors, self.log_scatter)

    def improved(self, belief: prior.Prior, totals: _Totals, count: float) -> "_Estimate":
        shift, identity = self.root @ totals.z / count, np.eye(len(self.root))
        scatter = self.root @ totals.zz @ self.root.T - count * np.outer(shift, shift)
        covariance = (scatter + PRIOR_SPECTRA * identity) / (count + PRIOR_SPECTRA)

        # The mean takes over what the spectra have in common, and then any finer detail.
        mean = self.mean + belief.basis @ shift
        slope = totals.gradient + belief.roughness @ (mean - belief.mean)
        mean -= np.linalg.solve(np.diag(totals.information + 1) + belief.roughness, slope)

        slope, curvature = totals.scatter_gradient, abs(totals.scatter_curvature)
        log_scatter = self.log_scatter - slope / (np.maximum(curvature, 2 * abs(slope)) + 1)
        return _Estimate(mean, np.linalg.cholesky(covariance), log_scatter.clip(*_SCATTER_LIMITS))


def train(
    wavelength: np.ndarray, bins: Bins, objects: np.ndarray, progress: Progress = iter
) -> tuple[FactorModel, np.ndarray]:
    """From normalised spectra. It also returns the flags of those that it left out."""
    belief, rival = prior.quasars(wavelength), prior.anything(wavelength)
    estimate = _Estimate(belief.mean, np.eye(belief.basis.shape[1]), _FIRST_SCATTER)

    def start(_: Any, bins: Bins) -> Array:
        return most_probable(params, bins)

    def expect(real: Array, bins: Bins, log_continuum: Array, weights: Array) -> Any:
        return _expectations(params, rival, wavelength, axis, bins, log_continuum, weights * real)

    for stage in progress(range(_STAGES)):
        rows = slice(None, None, 1 if stage == _STAGES - 1 else -(-len(objects) // _SAMPLE))
        some, count, params = bins.take(rows), len(objects[rows]), estimate.params(belief)
        log_continuum, weights = gathered(in_chunks(start, some), count), np.zeros(count)
        for number in range(_ROUNDS if count <= _SAMPLE else _ROUNDS // 2):
            axis = np.eye(2)[number % 2]
            each, totals = zip(*in_chunks(expect, some, log_continuum, weights), strict=True)
            log_continuum, symptoms = gathered(list(each), count)
            if number == 0:
                flags = screened(symptoms.flags())
                weights = shares(objects[rows], flags == "")
            else:
                total = jax.tree.map(lambda *parts: sum(parts), *totals)
                estimate = estimate.improved(belief, total, weights.sum())
                params = estimate.params(belief)
    return FactorModel(wavelength, params), flags
