"""From spectra as observed to what a method sees, the same way in training and in use."""

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.ndimage import maximum_filter1d

from jaxml._core.arrays import divide
from jaxml._core.units import in_angstroms
from jaxml.io.spectra import Spectra
from jaxml.quasar import binning
from jaxml.quasar.binning import Bins, Window, grid, within
from jaxml.quasar.forest import LYMAN_ALPHA, OpticalDepth, mean_transmission
from jaxml.smoothing import smooth
from jaxml.weighting import balanced_weights, pixels_averaged

MAX_SPAN = 5000  # Å, across both windows
_CHUNK = 256
_TOO_FAINT = "it has too little flux to normalise by"


class Sample(NamedTuple):
    """A row per spectrum, divided by `scale` and by the forest's mean transmission."""

    scale: np.ndarray
    inputs: np.ndarray  # the smoothed `given` window
    targets: np.ndarray  # the smoothed `predict` window
    target_noise: np.ndarray  # its variance from pixel noise; zero if that is unknown
    reason: np.ndarray  # why the spectrum cannot be used; "" if it can

    def take(self, rows: Any) -> "Sample":
        return Sample(*(field[rows] for field in self))


class Binned(NamedTuple):
    """A row per spectrum, for the factor model."""

    scale: np.ndarray
    bins: Bins  # divided by `scale`
    reason: np.ndarray


def checked_window(name: str, window: Any) -> Window:
    ends = np.asarray(in_angstroms(name, window), float)
    if ends.shape != (2,) or not 0 < ends[0] <= ends[1] - 4 < math.inf:
        raise ValueError(
            f"{name} must be (low, high) in rest-frame Å, at least 4 Å wide; got {window!r}"
        )
    return float(ends[0]), float(ends[1])


def by_chunks(work: Callable[[Spectra], Any], spectra: Spectra) -> Any:
    """Arrays with a row for each spectrum, with few spectra's pixels in hand at once."""
    if not isinstance(spectra, Spectra) or len(spectra) == 0:
        raise ValueError(
            "spectra must be a jaxml.Spectra(wavelength, flux, ...) with at least one row"
        )
    with np.errstate(divide="ignore", invalid="ignore"):
        parts = [work(spectra[start : start + _CHUNK]) for start in range(0, len(spectra), _CHUNK)]
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)


@dataclass(frozen=True)
class Preparation:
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
        if predict[0] <= given[1] and given[0] <= predict[1]:
            raise ValueError(f"predict {predict} and given {given} overlap; keep them apart")
        if np.ptp([*predict, *given]) > MAX_SPAN:
            raise ValueError(f"predict and given may span at most {MAX_SPAN} Å together")
        bandwidth = in_angstroms("bandwidth", self.bandwidth)
        if not isinstance(bandwidth, numbers.Real) or not 0 < float(bandwidth) < math.inf:
            raise ValueError(f"bandwidth must be a positive number of Å; got {bandwidth!r}")
        vars(self).update(
            predict=predict, given=given, bandwidth=float(bandwidth), normalize=bool(self.normalize)
        )

    @property
    def span(self) -> Window:
        return min(self.predict[0], self.given[0]), max(self.predict[1], self.given[1])

    def sharpened(self, curves: np.ndarray) -> np.ndarray:
        """Undo the smoothing's leading bias in the forest, where the true continuum is the aim."""
        if self.whole or self.predict[1] > LYMAN_ALPHA:
            return curves
        return 2 * curves - smooth(grid(self.predict), curves, self.bandwidth)

    def bins(self, spectra: Spectra, centres: np.ndarray, use_forest: bool = True) -> Binned:
        bins = binning.binned(spectra, centres, self.tau_eff, None if use_forest else self.given)
        return self.normalised(spectra, bins, centres, use_forest)

    def normalised(
        self, spectra: Spectra, bins: Bins, centres: np.ndarray, use_forest: bool
    ) -> Binned:
        window = (centres[0], centres[-1]) if use_forest else self.given
        used = within(centres, window)
        scaled, scale = binning.normalised(bins, used)
        covered = np.sum(used & (bins.weights > 0), 1) >= binning.FEWEST_BINS
        lack = f"it has under {binning.FEWEST_BINS} Å of data in"
        return Binned(scale, scaled, _reasons(spectra, np.isnan(scale), lack, {window: covered}))

    def observed(self, bins: Bins, centres: np.ndarray) -> np.ndarray:
        """The smoothed `predict` window over the mean transmission, from each row's first bin to
        its last."""
        mean, at = bins.mean_transmission, grid(self.predict)
        weights = bins.weights * mean**2 * (self.whole | within(centres, self.predict))
        weights = balanced_weights(
            bins.flux / mean, weights, pixels_averaged(centres, self.bandwidth)
        )
        curves = smooth(centres, bins.flux / mean, self.bandwidth, weights=weights, at=at)
        seen = np.where(weights > 0, centres, np.nan)
        first, last = np.fmin.reduce(seen, 1)[:, None], np.fmax.reduce(seen, 1)[:, None]
        return np.where((at > first - 1) & (at < last + 1), curves, np.nan)

    def curves(self, spectra: Spectra) -> Sample:
        margin, (low, high) = 8 * self.bandwidth * self.whole, self.span
        rest, flux, weights = _cut(spectra, (low - margin, high + margin))
        if spectra.redshift is not None and self.tau_eff is not None:
            mean = mean_transmission(rest, spectra.redshift, self.tau_eff)
            flux, weights = flux / mean, weights * mean**2

        red = (weights > 0) & within(rest, self.given)
        scale = binning.masked_median(flux, red) if self.normalize else np.ones(len(flux))
        faint = self.normalize & ~binning.is_significant(flux, red)
        divisor = np.where(scale > 0, scale, 1)[:, None]
        flux = flux / divisor
        weights = weights * divisor**2 if spectra.weights is not None else weights

        def smoothed(window: Window, weights: np.ndarray, return_std: bool = False) -> Any:
            x, y, ivar = _pixels_in(rest, flux, weights, (window[0] - margin, window[1] + margin))
            w = balanced_weights(y, ivar, pixels_averaged(x, self.bandwidth))
            variance = divide(1, ivar, ivar > 0)
            noise: Any = {"return_std": True, "variance": variance} if return_std else {}
            return smooth(x, y, self.bandwidth, weights=w, at=grid(window), **noise)

        inputs = smoothed(self.given, weights * ~within(rest, self.predict))
        targets, error = smoothed(self.predict, weights, return_std=True)
        covered = {
            window: self._covers(rest, weights, window) & np.isfinite(curve).all(1)
            for window, curve in ((self.given, inputs), (self.predict, targets))
        }
        noise = error**2 * (spectra.weights is not None)
        return Sample(
            scale, inputs, targets, noise, _reasons(spectra, faint, "it does not cover", covered)
        )

    def _covers(self, rest: np.ndarray, weights: np.ndarray, window: Window) -> np.ndarray:
        """Data lie within a bandwidth of each end of the window, and two of any point in it."""
        size, reach = len(grid(window)), max(int(self.bandwidth), 1)
        inside = weights * within(rest, window)
        held = binning.sum_in_bins(np.round(rest - window[0]), inside, size) > 0
        ends = held[:, : reach + 1].any(1) & held[:, -reach - 1 :].any(1)
        return ends & maximum_filter1d(held, min(4 * reach + 1, 2 * size), axis=1).all(1)


def _reasons(
    spectra: Spectra, faint: np.ndarray, lack: str, covered: dict[Window, np.ndarray]
) -> np.ndarray:
    reason = np.where(faint, _TOO_FAINT, "").astype(object)
    hint = " (with no redshift, its wavelengths count as rest-frame)" * (spectra.redshift is None)
    for (low, high), rows in covered.items():
        reason[~rows] = f"{lack} rest {low:g}-{high:g} Å{hint}"
    if spectra.redshift is not None:
        reason[np.isnan(spectra.redshift)] = "it has no redshift; give one in a catalogue"
    return np.where(spectra.filled("veto") == "", reason, spectra.filled("veto").astype(object))


def _cut(spectra: Spectra, window: Window) -> tuple[np.ndarray, ...]:
    flux, weights = binning.cleaned(spectra)
    return _pixels_in(spectra.rest_wavelength, flux, weights, window)


def _pixels_in(
    rest: np.ndarray, flux: np.ndarray, weights: np.ndarray, window: Window
) -> tuple[np.ndarray, ...]:
    """Each row's pixels in the window, moved to its front and followed by missing data."""
    inside = within(rest, window)
    order = np.argsort(~inside, kind="stable")[..., : max(inside.sum(-1).max(), 1)]
    x, kept = (np.take_along_axis(array, order, -1) for array in (rest, inside))
    y, w = (np.take_along_axis(array, np.atleast_2d(order), -1) for array in (flux, weights))
    return np.where(kept, x, np.nan), y, w * kept
