"""What the factor model believes of a log continuum before it has seen any spectrum."""

from typing import NamedTuple

import numpy as np

from jaxml._core.units import LIGHT
from jaxml.quasar.emission import LINES, SLOPE

RANK = 48  # of the covariance, with the amplitude
# Standard deviations of the log continuum, chosen by the held-out likelihood of real quasars.
_TILT = 1.0  # of the power law's index
_WAVES = {120.0: 0.05, 40.0: 0.035, 10.0: 0.018}  # by their length in Å
_ALL_LINES, _EACH_LINE, _LINE_SHAPE = 0.28, 0.25, 0.15  # as shares of the lines' flux
_SHAPE_LENGTH, _SHIFT = 6.0, 500 / LIGHT
_BEND, _BEND_IN_LINES = 0.001, 0.03  # of the mean, per Å²


class Prior(NamedTuple):
    mean: np.ndarray
    basis: np.ndarray  # (bins, rank - 1); their coefficients are independent standard normals
    roughness: np.ndarray  # the precision of the true mean about `mean`


def _waves(wavelength: np.ndarray, length: float) -> np.ndarray:
    return np.exp(-(((wavelength[:, None] - wavelength) / length) ** 2) / 2)


def _leading(covariance: np.ndarray, rank: int) -> np.ndarray:
    variances, axes = np.linalg.eigh(covariance)
    return axes[:, -rank:] * np.sqrt(np.maximum(variances[-rank:], 0))


def quasars(wavelength: np.ndarray) -> Prior:
    """A power law with emission lines, free to tilt and wave, and its lines to grow and shift."""
    centre, equivalent_width, velocity = LINES.T[:3, :, None]
    width, log_ratio = centre * velocity / LIGHT, np.log(wavelength / 1300)
    lines = np.exp(-(((wavelength - centre) / width) ** 2) / 2)
    lines *= equivalent_width / (width * np.sqrt(2 * np.pi))
    profile = np.log1p(lines.sum(0))
    each = lines / np.exp(profile)
    share = each.sum(0)

    shift = np.gradient(profile, log_ratio)
    modes = np.vstack([_TILT * log_ratio, _ALL_LINES * share, _SHIFT * shift, _EACH_LINE * each])
    covariance = modes.T @ modes
    covariance += _LINE_SHAPE**2 * np.outer(share, share) * _waves(wavelength, _SHAPE_LENGTH)
    covariance += sum(size**2 * _waves(wavelength, length) for length, size in _WAVES.items())

    allowed = _BEND + _BEND_IN_LINES * share[1:-1, None] ** 2
    bend = np.diff(np.eye(len(wavelength)), 2, 0) / allowed
    return Prior(SLOPE * log_ratio + profile, _leading(covariance, RANK - 1), bend.T @ bend)


def anything(wavelength: np.ndarray) -> np.ndarray:
    """Factors for a rival with no lines of its own, which suits any other object or redshift."""
    tilt = 2 * np.log(wavelength / 1300)
    covariance = 1 + np.outer(tilt, tilt) + 0.15**2 * _waves(wavelength, 60.0)
    covariance += 0.06**2 * _waves(wavelength, 12.0)
    return _leading(covariance, RANK)
