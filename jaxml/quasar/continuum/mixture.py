"""The distribution of a bin's transmission T, as a mixture of Gaussians.

In the forest T = exp(-τ), with log τ normal. Each component stands for a slice of that normal. Two
more, the strays, allow anywhere for a narrow absorption line or an outlier.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml._core.arrays import matmul

_NODES = np.linspace(-2.4, 2.4, 7)  # of a standard normal, at which log τ is sampled
_SHARES = np.exp(-(_NODES**2) / 2) / np.exp(-(_NODES**2) / 2).sum()
_MEDIANS = np.linspace(-14, 10, 97)  # of log τ: they span mean transmissions from 1 to 0


class Mixture(NamedTuple):
    """The components' probabilities, (components, 1), and means and widths, (components, bins)."""

    shares: Any
    levels: Any
    widths: Any


# A narrow absorption line, and anything else. Levels and widths are relative to the mean flux.
_STRAYS = Mixture(
    shares=np.array([[0.015], [0.003]]),
    levels=np.array([[0.7], [1.0]]),
    widths=np.array([[0.2], [0.6]]),
)


def transmission_mixture(log_scatter: Array, mean_transmission: Array) -> Mixture:
    """Return the mixture for bins of that mean transmission. `log_scatter` is the model's."""
    scatter, sigma = jnp.exp(log_scatter)
    means = matmul(jnp.exp(-jnp.exp(_MEDIANS[:, None] + sigma * _NODES)), _SHARES)
    median = jnp.interp(-mean_transmission, -means, _MEDIANS)
    tau = jnp.exp(median + sigma * _NODES[:, None])
    levels = jnp.exp(-tau)
    levels *= mean_transmission / sum(_SHARES[:, None] * levels)
    in_strays = np.sum(_STRAYS.shares * (1 - _STRAYS.levels))  # absorption that τ_eff counts too
    levels /= jnp.where(mean_transmission < 1, 1 - in_strays, 1)
    widths = levels * tau * sigma * (_NODES[1] - _NODES[0]) / 2  # neighbours just overlap
    return Mixture(
        shares=np.vstack([_SHARES[:, None] * (1 - _STRAYS.shares.sum()), _STRAYS.shares]),
        levels=jnp.vstack([levels, _STRAYS.levels * mean_transmission]),
        widths=jnp.vstack([jnp.sqrt(widths**2 + scatter**2), _STRAYS.widths * mean_transmission]),
    )


def unabsorbed_mixture(log_scatter: Array) -> Mixture:
    """Return the same mixture for bins outside the forest, where all the slices coincide."""
    scatter, _ = jnp.exp(log_scatter)
    return Mixture(
        shares=np.vstack([1 - _STRAYS.shares.sum(), _STRAYS.shares]),
        levels=np.vstack([1, _STRAYS.levels]),
        widths=jnp.vstack([scatter, _STRAYS.widths]),
    )


def relative_variance(mixture: Mixture, mean_transmission: Array) -> Array:
    """Return the variance of T / ⟨T⟩ in each bin, without the strays."""
    shares, levels, widths = (part[: -len(_STRAYS.shares)] for part in mixture)
    return sum(shares * ((levels - mean_transmission) ** 2 + widths**2)) / mean_transmission**2
