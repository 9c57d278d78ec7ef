"""What to say of a spectrum that the factor model does not describe."""

from typing import Generic, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml._core.arrays import A, AnyArray
from jaxml.quasar.inference import Posterior

_OUTFLOWS = np.array([[1220, 1238], [1420, 1546]])  # Å: where they absorb in N V and C IV
_BROAD = 7.0  # Å of equivalent width, which narrow doublets seldom reach
_HIGHEST_CHI2 = 4.5
_LEAST_ADVANTAGE = 0.0


class Symptoms(NamedTuple, Generic[A]):
    chi2: A
    equivalent_width: A
    advantage: A

    @staticmethod
    def of(posterior: Posterior, wavelength: Array) -> "Symptoms":
        outflows = ((wavelength >= _OUTFLOWS[:, :1]) & (wavelength <= _OUTFLOWS[:, 1:])).any(0)
        width = jnp.where(outflows, posterior.absorbed, 0).sum()
        return Symptoms(posterior.chi2, width, posterior.advantage)

    def findings(self) -> dict[str, AnyArray]:
        return {
            "broad absorption": self.equivalent_width > _BROAD,
            "wrong redshift or not a quasar": self.advantage < _LEAST_ADVANTAGE,
            "poor fit": ~(self.chi2 < _HIGHEST_CHI2),
        }

    def flags(self) -> np.ndarray:
        names, found = zip(*self.findings().items(), strict=True)
        return np.array(["; ".join(np.compress(row, names)) for row in np.transpose(found)], object)


def screened(flags: np.ndarray) -> np.ndarray:
    """The flags that bar a spectrum from training. If most have one, the fault is the model's."""
    return flags if np.mean(flags != "") <= 0.5 else np.full(len(flags), "", object)
