"""What the factor model believes of a log continuum before it has seen any spectrum."""

from typing import NamedTuple

import numpy as np

from jaxml._core.units import LIGHT
from jaxml.quasar.emission import LINES, SLOPE

RANK = 48  # of the covariance, with the amplitude
SPECTRA = 30.0  # in training, the prior counts as this many
_PIVOT = 1300  # Å, about which a continuum tilts

# Standard deviations of the log continuum, chosen by the held-out likelihood of real quasars.
_TILT = 1.0  # of the power law's index
_WAVES = {120.0: 0.05, 40.0: 0.035, 10.0: 0.018}  # by their length in Å
_ALL_LINES = 0.28  # this and the next two are shares of the lines' flux
_EACH_LINE = 0.25
_LINE_SHAPE = 0.15
_SHAPE_LENGTH = 6.0  # Å, over which a line's shape may change
_SHIFT = 500 / LIGHT  # of all the lines together, as by an error in the redshift
_BEND = 0.001  # the second derivative of the mean, per Å²
_BEND_IN_LINES = 0.03

# The rival is freer, so that it suits any smooth spectrum.
_RIVAL_TILT = 2.0
_RIVAL_WAVES = {60.0: 0.15, 12.0: 0.06}


class Prior(NamedTuple):
    """A Gaussian belief about log C."""

    mean: np.ndarray  # (bins,)
    basis: np.ndarray  # (bins, rank - 1); their coefficients are independent standard normals
    roughness: np.ndarray  # (bins, bins): the precision of the true mean about `mean`


def _waves(wavelength: np.ndarray, sizes: dict[float, float]) -> np.ndarray:
    """Return the covariance of smooth random curves, given their sizes by their lengths."""
    gaps = wavelength[:, None] - wavelength
    return np.sum([size**2 * np.exp(-((gaps / each) ** 2) / 2) for each, size in sizes.items()], 0)


def _leading(covariance: np.ndarray, rank: int) -> np.ndarray:
    """Return the F, (bins, rank), for which F Fᵀ is nearest to a covariance."""
    variances, axes = np.linalg.eigh(covariance)
    return axes[:, -rank:] * np.sqrt(np.maximum(variances[-rank:], 0))


def quasars(wavelength: np.ndarray) -> Prior:
    """Return a power law that may tilt and wave, with emission lines that may grow and shift."""
    log_ratio = np.log(wavelength / _PIVOT)
    centre = LINES.centre[:, None]
    width = centre * LINES.velocity[:, None] / LIGHT
    lines = np.exp(-(((wavelength - centre) / width) ** 2) / 2)
    lines *= LINES.equivalent_width[:, None] / (width * np.sqrt(2 * np.pi))
    profile = np.log1p(lines.sum(0))
    share_of_each = lines / np.exp(profile)
    share = share_of_each.sum(0)

    shift = np.gradient(profile, log_ratio)
    modes = np.vstack(
        [_TILT * log_ratio, _ALL_LINES * share, _SHIFT * shift, _EACH_LINE * share_of_each]
    )
    covariance = modes.T @ modes + _waves(wavelength, _WAVES)
    covariance += np.outer(share, share) * _waves(wavelength, {_SHAPE_LENGTH: _LINE_SHAPE})

    allowed = _BEND + _BEND_IN_LINES * share[1:-1, None] ** 2
    bend = np.diff(np.eye(len(wavelength)), 2, 0) / allowed
    return Prior(SLOPE * log_ratio + profile, _leading(covariance, RANK - 1), bend.T @ bend)


def anything(wavelength: np.ndarray) -> np.ndarray:
    """Return the factors of a rival with no lines, which suits any other object or redshift."""
    tilt = _RIVAL_TILT * np.log(wavelength / _PIVOT)
    return _leading(1 + np.outer(tilt, tilt) + _waves(wavelength, _RIVAL_WAVES), RANK)
