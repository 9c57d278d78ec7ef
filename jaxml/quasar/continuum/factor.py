"""The factor model on batches of spectra: the functions of `inference.py`, vmapped and compiled."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Generic, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml._core.arrays import A, matmul
from jaxml._core.batching import default_devices, map_from_host
from jaxml._core.boundary import eager_float64
from jaxml._core.compiling import Effort, compiled, compiling_with, program
from jaxml._core.padding import bucket
from jaxml._core.threads import single_threaded_blas
from jaxml.quasar.binning import Bins, Window, within
from jaxml.quasar.continuum import inference, prior
from jaxml.quasar.continuum.flags import Symptoms
from jaxml.quasar.continuum.inference import Evidence, Parameters
from jaxml.quasar.continuum.mixture import relative_variance, transmission_mixture
from jaxml.quasar.forest import LYMAN_ALPHA

_TRANSMISSIONS = np.linspace(0.01, 1, 200)  # at which the forest's variance is tabulated
_CPU_ROWS = 16  # stay in the cache, and one program serves any number of spectra
_ACCELERATOR_ROWS = 4096


def rows_in_chunk(count: int) -> int:
    """Choose how many of `count` spectra to work on at once."""
    if default_devices()[0].platform == "cpu":
        return _CPU_ROWS
    return min(bucket(count, 256), _ACCELERATOR_ROWS)


def map_in_float64(work: Callable[[Any], Any], rows: Any, size: int) -> Any:
    """Do `map_from_host`, with the settings that this model's programs need."""
    with eager_float64(), single_threaded_blas(), compiling_with(Effort.LESS):
        return map_from_host(work, rows, size)


class FittedContinua(NamedTuple, Generic[A]):
    """The posterior mean and standard deviation of log C, (count, bins), and each fit's health."""

    log_continuum: A
    log_std: A
    symptoms: Symptoms


@program("has_forest")
def most_probable(params: Parameters, bins: Bins, has_forest: bool) -> Evidence:
    """Do `inference.most_probable` for each row of the bins."""
    return jax.vmap(partial(inference.most_probable, params, has_forest=has_forest))(bins)


class _SeenBins(NamedTuple):
    """The model on the bins that a fit may use."""

    wavelength: Any
    params: Parameters
    rival: Any  # the factors of a model with no emission lines, to compare each fit with


@compiled
def _summaries(params: Parameters, view: _SeenBins, evidence: Evidence) -> FittedContinua:
    def of_one(evidence: Evidence) -> FittedContinua:
        posterior = inference.posterior(view.params, view.rival, evidence)
        return FittedContinua(
            log_continuum=params.mean + matmul(params.factors, posterior.z),
            log_std=jnp.linalg.norm(matmul(posterior.root, params.factors.T), axis=0),
            symptoms=Symptoms.of(posterior, view.wavelength),
        )

    return jax.vmap(of_one)(evidence)


@compiled
def _tabulated_variance(log_scatter: Array, transmissions: Array) -> Array:
    return relative_variance(transmission_mixture(log_scatter, transmissions), transmissions)


@dataclass(frozen=True, eq=False)
class FactorModel:
    """A trained model, on bins of 1 Å whose rest-frame centres are `wavelength`."""

    wavelength: np.ndarray
    params: Parameters

    @cached_property
    def _rival(self) -> np.ndarray:
        return prior.anything(self.wavelength)

    def fit(self, bins: Bins, usable: np.ndarray, window: Window) -> FittedContinua:
        """Infer each normalised spectrum's whole continuum, from its bins in a window.

        Rows that are not `usable` are NaN.
        """
        seen = within(self.wavelength, window)
        params = self.params._replace(
            mean=self.params.mean[seen], factors=self.params.factors[seen]
        )
        view = _SeenBins(self.wavelength[seen], params, self._rival[seen])

        def work(chunk: Bins) -> FittedContinua:
            return _summaries(
                self.params, view, most_probable(view.params, chunk, window[0] < LYMAN_ALPHA)
            )

        def unknown(*shape: int) -> np.ndarray:
            return np.full((len(usable), *shape), np.nan)

        size = len(self.wavelength)
        symptoms = Symptoms(chi2=unknown(), equivalent_width=unknown(), advantage=unknown())
        result = FittedContinua(unknown(size), unknown(size), symptoms)
        if usable.any():
            found = map_in_float64(
                work, bins.take(np.ix_(usable, seen)), rows_in_chunk(int(usable.sum()))
            )
            for whole, part in zip(jax.tree.leaves(result), jax.tree.leaves(found), strict=True):
                whole[usable] = part
        return result

    def forest_variance(self, mean_transmission: np.ndarray) -> np.ndarray:
        """Return the variance of δ in a bin of 1 Å, at each mean transmission."""
        return np.interp(mean_transmission, _TRANSMISSIONS, self._variances)

    @cached_property
    def _variances(self) -> np.ndarray:
        with eager_float64(), compiling_with(Effort.LEAST):
            return np.asarray(_tabulated_variance(self.params.log_scatter, _TRANSMISSIONS))
