"""The Lyman-α forest: its mean transmission, and the transmission of each pixel."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxml.io.spectra import Spectra

if TYPE_CHECKING:
    from jaxml.quasar.continuum import Prediction

LYMAN_ALPHA, LYMAN_BETA = 1215.67, 1025.72  # Å
OpticalDepth = Callable[[np.ndarray], np.ndarray]


def becker_2013(z: np.ndarray) -> np.ndarray:
    """τ_eff(z) of Becker et al. (2013), measured over 2 < z < 5; zero below z = 1.47."""
    return np.maximum(0.751 * ((1 + z) / 4.5) ** 2.90 - 0.132, 0)


def mean_transmission(rest: np.ndarray, redshift: np.ndarray, tau_eff: OpticalDepth) -> np.ndarray:
    """exp(-τ_eff) at the redshift of the gas that absorbs each pixel; 1 redward of Lyman α."""
    forest, result = rest < LYMAN_ALPHA, np.ones(rest.shape)
    absorber = (rest * (1 + redshift[:, None]))[forest] / LYMAN_ALPHA - 1
    result[forest] = np.exp(-np.asarray(tau_eff(absorber)))
    if not (np.isfinite(result) & (result > 0)).all():
        raise ValueError("tau_eff must give a finite optical depth at every redshift of the forest")
    return result


class Transmission(NamedTuple):
    """On the pixels of the spectra; NaN outside the predicted window and where data are missing."""

    continuum: np.ndarray
    value: np.ndarray  # flux / continuum
    error: np.ndarray  # from the pixel's noise alone; NaN if that is unknown


def transmission(spectra: Spectra, prediction: "Prediction") -> Transmission:
    """Divide each spectrum by its predicted continuum."""
    if not np.array_equal(spectra.ids, prediction.ids):
        raise ValueError("the prediction is not for these spectra: their ids differ")
    continuum = np.empty(spectra.flux.shape)
    for row, rest, curve in zip(
        continuum,
        np.broadcast_to(spectra.rest_wavelength, continuum.shape),
        prediction.continuum,
        strict=True,
    ):
        row[:] = np.interp(rest, prediction.wavelength, curve, left=np.nan, right=np.nan)
    divisor = np.where(spectra.present & (continuum > 0), continuum, np.nan)
    root_weight = np.nan if spectra.weights is None else np.sqrt(spectra.weights)
    return Transmission(continuum, spectra.flux / divisor, 1 / (root_weight * divisor))
