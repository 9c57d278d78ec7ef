"""The Lyman-α forest's mean transmission, exp(-τ_eff)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

LYMAN_ALPHA = 1215.67  # Å
LYMAN_BETA = 1025.72  # Å
LAST_MEASURED_REDSHIFT = 5  # of `becker_2013`; the true τ_eff rises much faster past it
OpticalDepth = Callable[[np.ndarray], np.ndarray]


def becker_2013(z: np.ndarray) -> np.ndarray:
    """Return τ_eff(z) of Becker et al. (2013), measured over 2 < z < 5. It is zero below z = 1.47.

    Examples:
        >>> becker_2013(np.array([1.0, 3.5])).round(3)
        array([0.   , 0.619])
    """
    return np.maximum(0.751 * ((1 + z) / 4.5) ** 2.90 - 0.132, 0)


class PowerLaw(NamedTuple):
    """The optical depth τ_eff = amplitude (1 + z)^exponent."""

    amplitude: float
    exponent: float

    def __call__(self, z: np.ndarray) -> np.ndarray:
        return self.amplitude * (1 + z) ** self.exponent


def mean_transmission(rest: np.ndarray, redshift: np.ndarray, tau_eff: OpticalDepth) -> np.ndarray:
    """Return exp(-τ_eff) at the redshift of the gas that absorbs each pixel, (count, n).

    It is 1 redward of Lyman α. `rest` is in Å, (n,) or (count, n), and `redshift` is (count,).
    """
    z_absorber = rest * (1 + redshift[:, None]) / LYMAN_ALPHA - 1
    in_forest = (rest < LYMAN_ALPHA) & np.isfinite(z_absorber)
    result = np.ones(z_absorber.shape)
    result[in_forest] = np.exp(-np.asarray(tau_eff(z_absorber[in_forest])))
    if not (np.isfinite(result) & (result > 0)).all():
        raise ValueError("tau_eff must give a finite optical depth at every redshift of the forest")
    return result
