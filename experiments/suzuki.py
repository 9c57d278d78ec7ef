"""Mock spectra from the principal components of Suzuki et al. (2005): a second generator."""

from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter1d

from jaxml import Spectra, quasar

SIGMAS = 7.563, 3.604, 2.351, 2.148, 1.586, 1.479, 1.137, 0.778, 0.735, 0.673  # Suzuki (2006)
GRID = 10 ** (np.arange(35520, 38300) / 1e4)
_NOISE, _SCATTER, _PIXELS = 0.2, 1.4, 1.5


def mocks(table: Path, count: int, seed: int = 0) -> tuple[Spectra, np.ndarray]:
    """Absorbed, noisy spectra on the BOSS lattice at z = 2.5 to 3.2, and their true continua."""
    rng = np.random.default_rng(seed)
    lines = [line for line in table.read_text().splitlines() if line[:4].isdigit()]
    wavelength, mean, _, *components = np.loadtxt(lines).T
    drawn = mean + (rng.normal(size=(2 * count, 10)) * SIGMAS) @ components
    drawn, z = drawn[drawn.min(1) > 0.2][:count], rng.uniform(2.5, 3.2, count)
    rest = GRID / (1 + z[:, None])
    truth = np.array(
        [np.interp(x, wavelength, y, np.nan, np.nan) for x, y in zip(rest, drawn, strict=True)]
    )

    field = gaussian_filter1d(rng.normal(size=rest.shape), _PIXELS)
    depth = np.exp(_SCATTER * field / field.std())
    amplitudes = np.geomspace(1e-3, 10, 100)
    effective = [-np.log(np.exp(-a * depth[:100]).mean()) for a in amplitudes]
    amplitude = np.interp(quasar.becker_2013(GRID / 1215.67 - 1), effective, amplitudes)
    flux = truth * np.where(rest < 1215.67, np.exp(-amplitude * depth), 1)
    flux += _NOISE * rng.normal(size=rest.shape)
    return Spectra(GRID, flux, np.isfinite(flux) / _NOISE**2, z), truth
