"""The Lyman-α forest's mean transmission."""

from collections.abc import Callable

import numpy as np

LYMAN_ALPHA, LYMAN_BETA = 1215.67, 1025.72  # Å
OpticalDepth = Callable[[np.ndarray], np.ndarray]


def becker_2013(z: np.ndarray) -> np.ndarray:
    """τ_eff(z) of Becker et al. (2013), measured over 2 < z < 5; zero below z = 1.47.

    Example:
        >>> becker_2013(np.array([1.0, 3.5])).round(3)
        array([0.   , 0.619])
    """
    return np.maximum(0.751 * ((1 + z) / 4.5) ** 2.90 - 0.132, 0)


def mean_transmission(rest: np.ndarray, redshift: np.ndarray, tau_eff: OpticalDepth) -> np.ndarray:
    """exp(-τ_eff) at the redshift of the gas that absorbs each pixel; 1 redward of Lyman α."""
    absorber = rest * (1 + redshift[:, None]) / LYMAN_ALPHA - 1
    forest, result = (rest < LYMAN_ALPHA) & np.isfinite(absorber), np.ones(absorber.shape)
    result[forest] = np.exp(-np.asarray(tau_eff(absorber[forest])))
    if not (np.isfinite(result) & (result > 0)).all():
        raise ValueError("tau_eff must give a finite optical depth at every redshift of the forest")
    return result
