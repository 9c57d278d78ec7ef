"""From spectra as observed to what a method sees, the same way in training and in use."""

import math
import numbers
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxml._core.units import in_angstroms
from jaxml.io.spectra import Spectra
from jaxml.quasar import binning
from jaxml.quasar.binning import Bins, Window, grid, within
from jaxml.quasar.forest import LAST_MEASURED_REDSHIFT, OpticalDepth, becker_2013
from jaxml.smoothing import smooth
from jaxml.smoothing.weighting import balanced_weights, pixels_averaged

FOREST = 1040.0, 1199.0  # Å: the default window
RED_SIDE = 1230.0, 1599.0  # Å; it starts past the gas around the quasar, which absorbs in Lyα
COURSE_RED_SIDE = 1300.0, 1599.0
NO_REDSHIFT = "it has no redshift; give one in a catalogue, or with --redshift"
TOO_FAINT = "it has too little flux to normalise by"
_NARROWEST = 4  # Å in a window
_WIDEST_SPAN = 5000  # Å, across both windows
_CHUNK = 256  # spectra whose pixels are in hand at once


class Binned(NamedTuple):
    """A row for each spectrum, as the factor model takes it."""

    scale: np.ndarray
    bins: Bins  # divided by `scale`
    reason: np.ndarray  # why the spectrum cannot be used; "" if it can


def checked_window(name: str, window: Any) -> Window:
    """Return a window's two ends in Å, or raise if they are none."""
    ends = np.asarray(in_angstroms(name, window), float)
    if ends.shape != (2,) or not 0 < ends[0] <= ends[1] - _NARROWEST < math.inf:
        raise ValueError(
            f"{name} must be (low, high) in rest-frame Å, at least {_NARROWEST} Å wide; got"
            f" {window!r}"
        )
    return float(ends[0]), float(ends[1])


def overlap(first: Window, second: Window) -> bool:
    """Say whether two windows have any wavelength in common."""
    return first[0] <= second[1] and second[0] <= first[1]


def red_side_for(predict: Any) -> Window:
    """Return the factor model's default `given`, which makes way for the window to predict."""
    return COURSE_RED_SIDE if overlap(checked_window("predict", predict), RED_SIDE) else RED_SIDE


def in_chunks(spectra: Spectra) -> Iterator[Spectra]:
    """Yield the spectra a few at a time, so that the work on their pixels needs little memory."""
    if not isinstance(spectra, Spectra) or len(spectra) == 0:
        raise ValueError(
            "spectra must be a jaxml.Spectra(wavelength, flux, ...) with at least one row"
        )
    return (spectra[start : start + _CHUNK] for start in range(0, len(spectra), _CHUNK))


def by_chunks(work: Callable[[Spectra], Any], spectra: Spectra) -> Any:
    """Do `work` on each chunk, and join its arrays, which have a row for each spectrum."""
    with np.errstate(divide="ignore", invalid="ignore"):
        parts = list(map(work, in_chunks(spectra)))
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)


@dataclass(frozen=True)
class Preparation:
    """The settings that a model shares between training and use; `fit_continuum` explains them."""

    predict: Window
    given: Window
    bandwidth: float
    normalize: bool
    tau_eff: OpticalDepth | None
    # Smooth across the windows' edges, as suits unabsorbed spectra. Otherwise each window is
    # smoothed from its own pixels, so that neither the forest nor Lyα leaks into the other.
    whole: bool

    def __post_init__(self) -> None:
        predict = checked_window("predict", self.predict)
        given = checked_window("given", self.given)
        if overlap(predict, given):
            raise ValueError(f"predict {predict} and given {given} overlap; keep them apart")
        if np.ptp([*predict, *given]) > _WIDEST_SPAN:
            raise ValueError(f"predict and given may span at most {_WIDEST_SPAN} Å together")
        bandwidth = in_angstroms("bandwidth", self.bandwidth)
        if not isinstance(bandwidth, numbers.Real) or not 0 < float(bandwidth) < math.inf:
            raise ValueError(f"bandwidth must be a positive number of Å; got {bandwidth!r}")
        vars(self).update(
            predict=predict, given=given, bandwidth=float(bandwidth), normalize=bool(self.normalize)
        )

    @property
    def span(self) -> Window:
        """The window that holds both `predict` and `given`."""
        return min(self.predict[0], self.given[0]), max(self.predict[1], self.given[1])

    def lacks_tau_eff(self, spectra: Spectra) -> np.ndarray:
        """Mark the quasars in whose forests the default τ_eff would be an extrapolation."""
        is_default = self.tau_eff is becker_2013
        return is_default & (spectra.filled("redshift") > LAST_MEASURED_REDSHIFT)

    def bins(self, spectra: Spectra, centres: np.ndarray, use_forest: bool = True) -> Binned:
        """Average the spectra in bins of 1 Å with those centres, and normalise them."""
        is_red_only = self.lacks_tau_eff(spectra) | (not use_forest)
        used = within(centres, self.given) | ~is_red_only[:, None]
        bins = binning.binned(spectra, centres, self.tau_eff, used)
        scaled, scale = binning.normalised(bins)
        is_covered = np.sum(bins.weights > 0, 1) >= binning.FEWEST_BINS
        covered = {(centres[0], centres[-1]): is_covered | is_red_only}
        covered[self.given] = is_covered | ~is_red_only
        lack = f"it has under {binning.FEWEST_BINS} Å of data in"
        return Binned(scale, scaled, reasons(spectra, np.isnan(scale), lack, covered))

    def observed(self, spectra: Spectra, centres: np.ndarray) -> np.ndarray:
        """Smooth flux / mean transmission over `predict`. It is NaN past each row's last bins."""
        used = self.whole | within(centres, self.predict)
        bins = binning.binned(spectra, centres, self.tau_eff, used)
        flux = bins.flux / bins.mean_transmission
        ivar = bins.weights * bins.mean_transmission**2
        weights = balanced_weights(flux, ivar, pixels_averaged(centres, self.bandwidth))
        at = grid(self.predict)
        curves = smooth(centres, flux, self.bandwidth, weights=weights, at=at)
        seen = np.where(weights > 0, centres, np.nan)
        first = np.fmin.reduce(seen, 1, keepdims=True)
        last = np.fmax.reduce(seen, 1, keepdims=True)
        return np.where((at > first - 1) & (at < last + 1), curves, np.nan)


def reasons(
    spectra: Spectra, is_faint: np.ndarray, lack: str, covered: dict[Window, np.ndarray]
) -> np.ndarray:
    """Say why each spectrum cannot be used, or "". Of several reasons, the most basic is given.

    Args:
        spectra: They may have vetoes, or lack redshifts.
        is_faint: Marks those with no significant flux.
        lack: How the reason starts for one that misses a window.
        covered: For each window, marks on the spectra that cover it.
    """
    reason = np.where(is_faint, TOO_FAINT, "").astype(object)
    hint = ""
    if spectra.redshift is None:
        hint = " (with no redshift, its wavelengths count as rest-frame)"
    for (low, high), rows in covered.items():
        reason[~rows] = f"{lack} rest {low:g}-{high:g} Å{hint}"
    if spectra.redshift is not None:
        reason[np.isnan(spectra.redshift)] = NO_REDSHIFT
    vetoes = spectra.filled("veto").astype(object)
    return np.where(vetoes == "", reason, vetoes)
