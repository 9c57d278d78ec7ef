"""The factor model on batches of spectra: the kernels of `inference.py`, vmapped and compiled."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml._core.arrays import A, matmul
from jaxml._core.boundary import eager_float64
from jaxml._core.compiling import compiled
from jaxml._core.padding import bucket
from jaxml._core.threads import in_threads, single_threaded_blas
from jaxml.quasar import inference, prior
from jaxml.quasar.binning import Bins
from jaxml.quasar.flags import Symptoms
from jaxml.quasar.inference import Parameters

_TRANSMISSIONS = np.linspace(0.01, 1, 200)  # at which the forest's variance is tabulated
_CPU_ROWS = 16  # stay in the cache, and one program serves any number of spectra


def in_chunks(work: Callable[..., Any], *rows: Any) -> list[Any]:
    """`work` on equal chunks of the rows, in threads. The last is filled out with its first row."""
    count = len(jax.tree.leaves(rows)[0])
    size = _CPU_ROWS if jax.default_backend() == "cpu" else min(bucket(count, 256), 4096)

    def chunk(start: int) -> Any:
        index = start + np.arange(size)
        real = index < count
        return jax.device_get(work(real, *jax.tree.map(lambda a: a[index * real], rows)))

    with eager_float64(), single_threaded_blas():
        return in_threads(chunk, range(0, count, size))


def gathered(chunks: list[Any], count: int) -> Any:
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *chunks)


class Fit(NamedTuple, Generic[A]):
    log_continuum: A
    log_std: A
    symptoms: Symptoms


most_probable = compiled(jax.vmap(inference.most_probable, (None, 0)))


@compiled
def _summaries(params: Parameters, rival: Array, wavelength: Array, bins: Bins, at: Array) -> Fit:
    def one(bins: Bins, log_continuum: Array) -> Fit:
        posterior = inference.posterior(params, rival, bins, log_continuum)
        return Fit(
            params.mean + matmul(params.factors, posterior.z),
            jnp.linalg.norm(matmul(posterior.root, params.factors.T), axis=0),
            Symptoms.of(posterior, wavelength),
        )

    return jax.vmap(one)(bins, at)


@dataclass(frozen=True, eq=False)
class FactorModel:
    wavelength: np.ndarray  # of the bins' centres
    params: Parameters

    @cached_property
    def rival(self) -> np.ndarray:
        return prior.anything(self.wavelength)

    def fit(self, bins: Bins, usable: np.ndarray) -> Fit:
        """The posterior of each normalised spectrum's continuum; NaN if it is not `usable`."""

        def work(_: Any, bins: Bins) -> Fit:
            start = most_probable(self.params, bins)
            return _summaries(self.params, self.rival, self.wavelength, bins, start)

        blank = np.full(bins.flux.shape, np.nan)
        unknown = Symptoms(*np.full((len(Symptoms._fields), len(usable)), np.nan))
        fit = Fit(blank, blank.copy(), unknown)
        if usable.any():
            found = gathered(in_chunks(work, bins.take(usable)), usable.sum())
            for whole, part in zip(*map(jax.tree.leaves, (fit, found)), strict=True):
                whole[usable] = part
        return fit

    def forest_variance(self, mean_transmission: np.ndarray) -> np.ndarray:
        """Of δ, in a bin of 1 Å."""
        return np.interp(mean_transmission, _TRANSMISSIONS, self._variances)

    @cached_property
    def _variances(self) -> np.ndarray:
        with eager_float64():
            parts = compiled(inference.mixture)(self.params.log_scatter, _TRANSMISSIONS)
        return np.asarray(inference.relative_variance(jax.device_get(parts), _TRANSMISSIONS))
