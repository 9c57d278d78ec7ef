"""Masks and corrections from the surveys' lists, to apply before a continuum is fitted."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import voigt_profile

from jaxml._core.units import LIGHT
from jaxml.io.catalog import Catalog
from jaxml.io.catalog_files import ABSORBERS, TROUGHS
from jaxml.io.errors import PathLike
from jaxml.io.line_masks import LineMask, read_line_mask
from jaxml.io.spectra import Spectra
from jaxml.quasar.forest import LYMAN_ALPHA, LYMAN_BETA


class _Transition(NamedTuple):
    wavelength: float  # Å
    strength: float  # the oscillator strength
    damping: float  # 1/s


# Å. An outflow in C IV may also absorb in Si IV, N V, Lyα, C III*, P V, S IV, O I, O VI and Lyβ.
_OUTFLOW_LINES = np.array([
    1549, 1403, 1394, 1240.81, 1216.1, 1175, 1128, 1117, 1074, 1062, 1039, 1037, 1031, 1025.7
])  # fmt: skip
_LYMAN_LINES = (
    _Transition(LYMAN_ALPHA, 0.41641, 6.2648e8),
    _Transition(LYMAN_BETA, 0.079142, 1.6725e8),
)
_CROSS_SECTION = 0.026540  # π e² / m c, in cm² / s
_KM_PER_ANGSTROM = 1e-13
_THERMAL_SPEED = 20.3  # km/s: the dispersion of hydrogen at 50,000 K
_DEEPEST_WING = 0.8  # a damped absorber's pixels are masked below this transmission
_HIGHEST_LOG_COLUMN = 100  # anything above is the column density itself
_AT_THE_QUASAR = 3000  # km/s; two catalogues' redshifts of one quasar differ by less


def damped_transmission(wavelength: np.ndarray, z: float, log_column: float) -> np.ndarray:
    """Return the share of light that passes 10^log_column atoms of hydrogen per cm² at z."""
    tau = np.zeros(wavelength.shape)
    for line in _LYMAN_LINES:
        velocity = LIGHT * (wavelength / ((1 + z) * line.wavelength) - 1)
        km = line.wavelength * _KM_PER_ANGSTROM
        profile = voigt_profile(velocity, _THERMAL_SPEED, line.damping * km / (4 * np.pi))
        tau += 10**log_column * _CROSS_SECTION * line.strength * km * profile
    return np.exp(-tau)


def _inside(wavelength: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    """Mark the wavelengths that lie in any of the ranges, (count, 2)."""
    starts, ends = np.sort(ranges, 0).T
    return starts.searchsorted(wavelength, "right") > ends.searchsorted(wavelength)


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

    Examples:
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
        given = {"sky_mask": sky, "bal": bal, "dla": dla}
        self.files = {name: Path(path) for name, path in given.items() if path}
        self.dust = dust
        self.lines = read_line_mask(Path(sky)) if sky else LineMask()
        self.bal = Catalog(Path(bal), TROUGHS) if bal else None
        self.dla = Catalog(Path(dla), ABSORBERS) if dla else None
        self.counts = Counter({name: 0 for name in ("bal", "dla") if name in self.files})
        self._has_seen_an_absorber = False

    @property
    def settings(self) -> dict[str, str | bool]:
        """What an output records of these corrections."""
        names: dict[str, str | bool] = {name: path.name for name, path in self.files.items()}
        return names if self.dust else names | {"no_dust": True}

    def remarks(self) -> list[str]:
        """Say in how many spectra each catalogue has masked something."""
        counts = self.counts.items()
        return [f"{self.files[name]} has absorbers in {count} spectra" for name, count in counts]

    def __call__(self, spectra: Spectra) -> Spectra:
        if not self.dust:
            spectra = replace(spectra, ebv=None)
        if not self.files:
            return spectra
        if spectra.redshift is None:
            raise ValueError("masks need observed wavelengths, so the spectra need redshifts")
        observed = np.broadcast_to(spectra.vacuum_wavelength, spectra.flux.shape)
        rest = spectra.rest_wavelength
        masked = _inside(observed, self.lines.observed) | _inside(rest, self.lines.rest)
        for row, velocities in _entries(self.bal, spectra, "slowest", "fastest"):
            ranges = np.multiply.outer(_OUTFLOW_LINES, np.sort(1 - velocities / LIGHT))
            masked[row] |= _inside(rest[row], ranges.reshape(-1, 2))
            self.counts["bal"] += 1

        wings = np.ones_like(spectra.flux)
        for row, absorbers in self._absorbers(spectra):
            for z, column in absorbers:
                log_column = np.log10(column) if column > _HIGHEST_LOG_COLUMN else column
                wings[row] *= damped_transmission(observed[row], z, log_column)
                masked[row] |= _inside(observed[row] / (1 + z), self.lines.at_absorbers)
            self.counts["dla"] += 1
        masked |= wings < _DEEPEST_WING

        flux = np.where(masked, np.nan, spectra.flux / np.maximum(wings, _DEEPEST_WING))
        if spectra.weights is None:
            return replace(spectra, flux=flux)
        return replace(spectra, flux=flux, weights=np.where(masked, 0, spectra.weights * wings**2))

    def _absorbers(self, spectra: Spectra) -> list[tuple[int, np.ndarray]]:
        """Return the damped absorbers' `_entries`, unless their redshifts are the quasars' own."""
        if self.dla is None:
            return []
        is_named_for_absorbers = self.dla.names["z_absorber"] not in ("z", "redshift")
        is_trusted = is_named_for_absorbers or self._has_seen_an_absorber
        columns = self.dla.columns
        if columns["z_absorber"].shape == columns["column_density"].shape:
            found = list(_entries(self.dla, spectra, "z_absorber", "column_density"))
            if is_trusted or not found:
                return found
            ratios = [(1 + pairs[:, 0]) / (1 + spectra.redshift[row]) for row, pairs in found]
            if np.mean(LIGHT * abs(np.concatenate(ratios) - 1) < _AT_THE_QUASAR) <= 0.5:
                self._has_seen_an_absorber = True
                return found
        raise ValueError(
            f"{self.dla.path}: its Z is the quasars' own redshift; give each absorber's in a column"
            " named Z_DLA"
        )


def _entries(
    catalog: Catalog | None, spectra: Spectra, first: str, second: str
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each listed spectrum's row, and its distinct pairs of those two columns, (pairs, 2)."""
    if catalog is None:
        return
    for row, entries in enumerate(catalog.rows(spectra)):
        if entries:
            pairs = np.stack(
                [catalog.columns[name][entries].ravel() for name in (first, second)], 1
            )
            is_real = (pairs[:, 0] >= 0) & (pairs[:, 1] > 0)  # catalogues pad their arrays with -1
            if is_real.any():
                yield row, np.unique(pairs[is_real], axis=0)
