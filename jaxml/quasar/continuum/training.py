"""Fit the factor model by expectation-maximisation, with a Newton step for each part.

A round takes one step for each spectrum's z, and then one for each of the model's parameters.
The prior of `prior.py` counts as a few more spectra, so whatever the training set leaves open stays
uncertain.
"""

import math
from functools import partial
from typing import Any, Generic, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml import losses
from jaxml._core.arrays import A, divide, matmul
from jaxml._core.compiling import compiled
from jaxml.io.inputs import Progress
from jaxml.quasar.binning import Bins
from jaxml.quasar.continuum import flags, inference, prior, repeats
from jaxml.quasar.continuum.factor import FactorModel, map_in_float64, most_probable, rows_in_chunk
from jaxml.quasar.continuum.flags import Symptoms
from jaxml.quasar.continuum.inference import Parameters
from jaxml.quasar.continuum.mixture import transmission_mixture

_FIRST_SCATTER = np.log([0.02, 1.0])
_SCATTER_LIMITS = np.log([[0.005, 0.1], [0.5, 2.0]])
_STAGES = 3  # each finds the troughs and the flags afresh
_ROUNDS = 7  # in a stage; a large set, which needs its last stage only for polish, gets half
_SAMPLE = 1024  # spectra, at most, in every stage but the last


class _Totals(NamedTuple, Generic[A]):
    """Sums over the spectra."""

    z: A  # E[z] and E[z zᵀ], without the amplitude
    zz: A
    gradient: A  # of the loss in each bin's log continuum, and its curvature
    information: A
    scatter_gradient: A  # the same in the two log scatters
    scatter_curvature: A


class _TrainingRows(NamedTuple):
    """The training spectra, as a round takes them."""

    bins: Bins
    log_continuum: Any  # (count, bins), from the round before
    weights: Any  # (count,)


class _Expectations(NamedTuple):
    """What a round finds."""

    log_continuum: Any
    symptoms: Symptoms
    totals: _Totals


@compiled
def _expect_chunk(
    params: Parameters, rival: Array, wavelength: Array, axis: Array, spectra: _TrainingRows
) -> _Expectations:
    """Do the E step. `axis`, (2,), picks the one of the two scatters to take derivatives in."""

    def of_one(bins: Bins, start: Array) -> _Expectations:
        mixture = transmission_mixture(params.log_scatter, bins.mean_transmission)
        evidence = inference.weigh(params.factors, bins, mixture, start, slack=0.0)
        posterior = inference.posterior(params, rival, evidence)
        new = inference.step_toward(start, params.mean + matmul(params.factors, posterior.z))

        def terms(change: Array) -> Array:
            changed = transmission_mixture(
                params.log_scatter + change * axis, bins.mean_transmission
            )
            noise = divide(1, bins.weights, bins.weights > 0, 1.0)
            return losses.absorbed_flux_terms(new, bins.flux, noise, changed)

        slopes, curvatures = inference.elementwise_derivatives(terms, jnp.zeros(()))
        z = posterior.z[1:]
        root = posterior.root[:, 1:]
        own_terms = _Totals(
            z=z,
            zz=jnp.outer(z, z) + matmul(root.T, root),
            gradient=evidence.gradient + evidence.information * (new - start),
            information=evidence.information,
            scatter_gradient=matmul(evidence.trust, slopes) * axis,
            scatter_curvature=matmul(evidence.trust, curvatures) * axis,
        )
        return _Expectations(new, Symptoms.of(posterior, wavelength), own_terms)

    each = jax.vmap(of_one)(spectra.bins, spectra.log_continuum)
    add_up = partial(jnp.tensordot, spectra.weights, axes=1, precision="highest")
    return each._replace(totals=jax.tree.map(add_up, each.totals))


def _expect(model: FactorModel, rival: Any, axis: Any, spectra: _TrainingRows) -> _Expectations:
    """Do the E step a chunk at a time. The last chunk is filled out with rows of no weight."""
    count = len(spectra.weights)
    size = rows_in_chunk(count)
    chunks = np.arange(math.ceil(count / size) * size).reshape(-1, size)

    def work(one_chunk: np.ndarray) -> _Expectations:
        [rows] = one_chunk
        some = jax.tree.map(lambda array: array[np.minimum(rows, count - 1)], spectra)
        some = some._replace(weights=some.weights * (rows < count))
        found = _expect_chunk(model.params, rival, model.wavelength, axis, some)
        return jax.tree.map(lambda array: np.asarray(array)[None], found)

    found = map_in_float64(work, chunks, size=1)
    return _Expectations(
        log_continuum=np.concatenate(found.log_continuum)[:count],
        symptoms=jax.tree.map(lambda array: array.ravel()[:count], found.symptoms),
        totals=jax.tree.map(lambda array: array.sum(0), found.totals),
    )


class _Population(NamedTuple):
    """The coefficients of the prior's basis are N(0, root rootᵀ) about the mean."""

    mean: np.ndarray
    root: np.ndarray
    log_scatter: np.ndarray

    def params(self, belief: prior.Prior) -> Parameters:
        """Return it as the model's parameters, with the amplitude as the first factor."""
        factors = np.c_[np.ones(len(self.mean)), belief.basis @ self.root]
        return Parameters(self.mean, factors, self.log_scatter)

    def improved(self, belief: prior.Prior, totals: _Totals, count: float) -> "_Population":
        """Do the M step, from the totals over `count` objects."""
        shift = self.root @ totals.z / count
        scatter = self.root @ totals.zz @ self.root.T - count * np.outer(shift, shift)
        covariance = (scatter + prior.SPECTRA * np.eye(len(shift))) / (count + prior.SPECTRA)

        # The mean takes over what the spectra have in common, and then any finer detail. Here and
        # below, 1 is added to the curvature so that what no spectrum sees stays where it is.
        mean = self.mean + belief.basis @ shift
        slope = totals.gradient + belief.roughness @ (mean - belief.mean)
        mean -= np.linalg.solve(np.diag(totals.information + 1) + belief.roughness, slope)

        slope = totals.scatter_gradient
        curvature = np.maximum(abs(totals.scatter_curvature), 2 * abs(slope))  # steps under ½
        log_scatter = self.log_scatter - slope / (curvature + 1)
        return _Population(mean, np.linalg.cholesky(covariance), log_scatter.clip(*_SCATTER_LIMITS))


def _log_continua(params: Parameters, bins: Bins) -> Array:
    return most_probable(params, bins, True).log_continuum


def train(
    wavelength: np.ndarray, bins: Bins, objects: np.ndarray, progress: Progress = iter
) -> tuple[FactorModel, np.ndarray]:
    """Fit the model to normalised spectra. Return it, and the flags of those that it left out.

    `objects`, (count,), numbers the quasars, so that each counts once however often it was seen.
    """
    belief = prior.quasars(wavelength)
    rival = prior.anything(wavelength)
    population = _Population(belief.mean, np.eye(belief.basis.shape[1]), _FIRST_SCATTER)
    model = FactorModel(wavelength, population.params(belief))
    for stage in progress(range(_STAGES)):
        stride = 1 if stage == _STAGES - 1 else math.ceil(len(objects) / _SAMPLE)
        some = bins.take(slice(None, None, stride))
        count = len(some.flux)
        start = map_in_float64(partial(_log_continua, model.params), some, rows_in_chunk(count))
        spectra = _TrainingRows(some, start, weights=np.zeros(count))
        for number in range(_ROUNDS if count <= _SAMPLE else _ROUNDS // 2):
            found = _expect(model, rival, np.eye(2)[number % 2], spectra)
            spectra = spectra._replace(log_continuum=found.log_continuum)
            if number == 0:  # this round only decides which spectra to learn from
                barred = flags.screened(flags.as_text(found.symptoms.findings()))
                spectra = spectra._replace(weights=repeats.shares(objects[::stride], barred == ""))
            else:
                population = population.improved(belief, found.totals, spectra.weights.sum())
                model = FactorModel(wavelength, population.params(belief))
    return model, barred
