"""A low-rank Gaussian model of the whole spectrum, conditioned on its red side to predict.

    flux = mean + F z + noise,    z ~ N(0, I),    var(noise) = gain / weight + scatter

`scatter` is what each wavelength adds of its own, above all through the forest.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxml import losses
from jaxml.arrays import Array, bucket, eager_float64, namespace, padded
from jaxml.optimize.first_order import optax_step
from jaxml.quasar.preparation import Preparation, Sample, grid
from jaxml.smoothing import smooth

_RATE = 0.03  # Adam's, in units of the typical scatter between spectra
_ROUGHNESS = 300.0  # the precision of a prior on the factors' second differences, in those units


class _Parameters(NamedTuple):
    mean: Array
    factors: Array
    log_scatter: Array
    log_gain: Array

    def precision(self, weights: Array) -> Array:
        xp = namespace(self.mean)
        return weights / (xp.exp(self.log_gain) + weights * xp.exp(self.log_scatter))


@dataclass(frozen=True)
class FactorModel:
    params: _Parameters  # on the bins of the `given` window, in units of `unit`
    unit: float
    given: np.ndarray
    mean: np.ndarray  # on the output grid
    factors: np.ndarray

    def __call__(self, sample: Sample) -> np.ndarray:
        """mean + F E[z | red side]."""
        F, w = (
            self.params.factors,
            self.params.precision(sample.bin_weights[:, self.given] * self.unit**2),
        )
        residual = sample.bins[:, self.given] / self.unit - self.params.mean
        precision, pull = losses.factor_posterior(F, residual, w)
        return self.mean + np.linalg.solve(precision, pull[..., None])[..., 0] @ self.factors


def fit_factors(sample: Sample, preparation: Preparation) -> FactorModel:
    count, edges = len(sample.bins), preparation.bin_edges
    unit = float(np.median(abs(sample.inputs - np.median(sample.inputs, 0)))) / 0.6745 or 1.0
    values, weights = sample.bins / unit, sample.bin_weights * unit**2
    rank, batch, steps = (
        (6, 32, 300) if count < 150 else (12, 64, 600) if count < 1000 else (16, 128, 900)
    )
    start = _principal_components(values, weights, rank)
    shape = bucket(count, 4096), values.shape[1]
    with eager_float64():
        trained = _train(start, padded(values, shape), padded(weights, shape), count, batch, steps)
    params = jax.tree.map(np.asarray, trained)

    # The targets are smoothed spectra, and smoothing is linear.
    inside, given = preparation.bins_in(preparation.predict), preparation.bins_in(preparation.given)
    centres, curves = (edges[1:] + edges[:-1]) / 2, unit * np.c_[params.mean, params.factors].T
    inside &= weights.any(0)
    curves = smooth(
        centres[inside],
        curves[:, inside],
        max(preparation.bandwidth, 1.0),
        at=grid(preparation.predict),
    )
    red = jax.tree.map(lambda field: field[given] if field.ndim else field, params)
    return FactorModel(red, unit, given, curves[0], curves[1:])


def _principal_components(values: np.ndarray, weights: np.ndarray, rank: int) -> _Parameters:
    """A start, with the noisiest pixels shrunk towards the mean."""
    # Second differences show the true noise, whatever the weights claim.
    seen = (weights[:, 2:] > 0) & (weights[:, 1:-1] > 0) & (weights[:, :-2] > 0)
    jitter = (np.diff(values, 2) ** 2 * weights[:, 1:-1] / 6)[seen]
    gain = (
        max(np.median(jitter) / 0.455, 1e-6 * np.median(weights[weights > 0]))
        if seen.any()
        else 1.0
    )
    trust = weights / (gain + 4 * weights) * 4
    mean = (trust * values).sum(0) / np.maximum(trust.sum(0), 1e-300)
    residual = trust * (values - mean)
    variances, axes = np.linalg.eigh(residual.T @ residual / len(values))
    variances, axes = variances[::-1][:rank], axes[:, ::-1][:, :rank]
    left = ((residual - residual @ axes @ axes.T) ** 2).mean(0)
    return _Parameters(
        mean, axes * np.sqrt(np.maximum(variances, 1e-6)), np.log(left / 2 + 1e-3), np.log(gain)
    )


@partial(jax.jit, static_argnames=("batch", "steps"))
def _train(
    start: _Parameters, values: Array, weights: Array, count: Array, batch: int, steps: int
) -> _Parameters:
    import optax

    solver, key = optax.adam(optax.cosine_decay_schedule(_RATE, steps)), jax.random.key(0)

    def step(number: Array, carry: tuple[_Parameters, Array]) -> tuple[_Parameters, Array]:
        rows = jax.random.randint(jax.random.fold_in(key, number), (batch,), 0, count)

        def loss(params: _Parameters) -> Array:
            misfit = losses.factor_model(params[:2], values[rows], params.precision(weights[rows]))
            return misfit + losses.l2_penalty(
                jnp.diff(params.factors, 2, axis=0), _ROUGHNESS / count
            )

        return optax_step(solver, loss, *carry)[:2]

    return lax.fori_loop(0, steps, step, (start, solver.init(start)))[0]
