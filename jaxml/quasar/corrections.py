"""Masks and corrections from the surveys' lists, to apply before a continuum is fitted."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.special import voigt_profile

from jaxml._core.units import LIGHT
from jaxml.io.catalog import Catalog
from jaxml.io.catalog_files import ABSORBERS, TROUGHS
from jaxml.io.complaints import PathLike
from jaxml.io.line_masks import read_line_mask
from jaxml.io.spectra import Spectra
from jaxml.quasar.forest import LYMAN_ALPHA, LYMAN_BETA

# Å. An outflow in C IV may also absorb in Si IV, N V, Lyα, C III*, P V, S IV, O I, O VI and Lyβ.
_OUTFLOW_LINES = np.array([
    1549, 1403, 1394, 1240.81, 1216.1, 1175, 1128, 1117, 1074, 1062, 1039, 1037, 1031, 1025.7
])  # fmt: skip
# The wavelength in Å, the oscillator strength and the damping constant in 1/s.
_LYMAN_LINES = (LYMAN_ALPHA, 0.41641, 6.2648e8), (LYMAN_BETA, 0.079142, 1.6725e8)
_CROSS_SECTION = 0.026540  # π e² / m c, in cm² / s
_THERMAL_SPEED = 20.3  # km/s: the dispersion of hydrogen at 50,000 K
_DEEPEST_WING = 0.8  # a damped absorber's pixels are masked below this transmission


def damped_transmission(wavelength: np.ndarray, z: float, log_column: float) -> np.ndarray:
    """Through 10^log_column atoms of hydrogen per cm² at redshift z."""
    tau = np.zeros(wavelength.shape)
    for centre, strength, damping in _LYMAN_LINES:
        velocity, km = LIGHT * (wavelength / ((1 + z) * centre) - 1), centre * 1e-13
        profile = voigt_profile(velocity, _THERMAL_SPEED, damping * km / (4 * np.pi))
        tau += 10**log_column * _CROSS_SECTION * strength * km * profile
    return np.exp(-tau)


def _inside(wavelength: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    begun, ended = np.sort(ranges, 0).T
    return begun.searchsorted(wavelength, "right") > ended.searchsorted(wavelength)


class Corrections:
    """Call it on spectra to get them masked and corrected.

    Args:
        sky: A list of ranges to mask, in picca's format.
        bal: A catalogue of C IV troughs, with VMIN_CIV_450 and VMAX_CIV_450 in km/s. The same
            velocities are masked in each line that such outflows absorb in.
        dla: A catalogue of damped absorbers, with Z_DLA and NHI. Their cores are masked, and their
            wings divided out.
        dust: If False, forget the spectra's `ebv`. Otherwise the model allows for it.

    Attributes:
        counts: How many spectra have had troughs masked, and how many damped absorbers.

    Example:
        >>> _ = Path("sky.txt").write_text("sky 5570 5590 OBS")
        >>> Corrections("sky.txt")(Spectra([5560, 5580], [1, 9], redshift=3)).flux
        array([[ 1., nan]])
    """

    def __init__(
        self,
        sky: PathLike | None = None,
        bal: PathLike | None = None,
        dla: PathLike | None = None,
        dust: bool = True,
    ) -> None:
        self.sky, self.dust = read_line_mask(Path(sky)) if sky else None, dust
        self.bal = Catalog(Path(bal), TROUGHS) if bal else None
        self.dla = Catalog(Path(dla), ABSORBERS) if dla else None
        self.counts = Counter({name: 0 for name, given in (("bal", bal), ("dla", dla)) if given})

    def __call__(self, spectra: Spectra) -> Spectra:
        spectra = spectra if self.dust else replace(spectra, ebv=None)
        if not (self.sky or self.bal or self.dla):
            return spectra
        if spectra.redshift is None:
            raise ValueError("masks need observed wavelengths, so the spectra need redshifts")
        flux = spectra.flux.copy()
        weights = None if spectra.weights is None else spectra.weights.copy()
        observed = np.broadcast_to(spectra.wavelength, flux.shape)
        masked = np.zeros(flux.shape, bool)
        if self.sky:
            masked |= _inside(spectra.wavelength, self.sky[0])
            masked |= len(self.sky[1]) > 0 and _inside(spectra.rest_wavelength, self.sky[1])
        for row, velocities in _entries(self.bal, spectra, "slowest", "fastest"):
            ranges = np.multiply.outer(_OUTFLOW_LINES, 1 - np.sort(velocities)[:, ::-1] / LIGHT)
            masked[row] |= _inside(
                observed[row] / (1 + spectra.redshift[row]), ranges.reshape(-1, 2)
            )
            self.counts["bal"] += 1
        for row, absorbers in _entries(self.dla, spectra, "z_absorber", "column_density"):
            z, column = absorbers.T
            column = np.where(column > 100, np.log10(column), column)
            passed = np.prod([damped_transmission(observed[row], *a) for a in np.c_[z, column]], 0)
            masked[row] |= passed < _DEEPEST_WING
            flux[row] /= (wing := np.maximum(passed, _DEEPEST_WING))
            if weights is not None:
                weights[row] *= wing**2
            self.counts["dla"] += 1
        flux[masked] = np.nan
        if weights is not None:
            weights[masked] = 0
        return replace(spectra, flux=flux, weights=weights)


def _entries(
    catalog: Catalog | None, spectra: Spectra, first: str, second: str
) -> list[tuple[int, np.ndarray]]:
    """Each listed spectrum's distinct pairs of values. Catalogues pad their arrays with -1."""
    found = []
    for number, rows in enumerate(catalog.rows(spectra) if catalog else ()):
        if catalog and rows:
            pairs = np.stack([catalog.columns[name][rows].ravel() for name in (first, second)], 1)
            if len(pairs := np.unique(pairs[(pairs[:, 0] >= 0) & (pairs[:, 1] > 0)], axis=0)):
                found.append((number, pairs))
    return found
