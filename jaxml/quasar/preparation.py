"""From spectra as observed to curves on rest-frame grids, the same way in training and in use."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d

from jaxml.io.spectra import Spectra
from jaxml.quasar.forest import LYMAN_ALPHA, OpticalDepth, mean_transmission
from jaxml.smoothing import smooth

BIN = 2.0  # Å; the factor model sees means over bins this wide
_CHUNK = 512


class Sample(NamedTuple):
    """A row per spectrum, divided by `scale` and by the forest's mean transmission."""

    scale: np.ndarray
    inputs: np.ndarray  # the smoothed `given` window
    targets: np.ndarray  # the smoothed `predict` window
    target_noise: np.ndarray  # its variance from pixel noise; zero if that is unknown
    bins: np.ndarray  # means over bins across both windows, unsmoothed
    bin_weights: np.ndarray
    reason: np.ndarray  # why the spectrum cannot be used; "" if it can

    def take(self, rows: Any) -> "Sample":
        return Sample(*(field[rows] for field in self))


def grid(window: tuple[float, float]) -> np.ndarray:
    """Steps of 1 Å, with both ends."""
    return np.append(np.arange(window[0], window[1] - 1e-9), float(window[1]))


@dataclass(frozen=True)
class Preparation:
    predict: tuple[float, float]
    given: tuple[float, float]
    bandwidth: float
    normalize: bool
    tau_eff: OpticalDepth | None
    # Smooth across the windows' edges, as suits unabsorbed spectra. Otherwise each window is
    # smoothed from its own pixels, so that neither the forest nor Lyα leaks into the other.
    whole: bool

    @property
    def bin_edges(self) -> np.ndarray:
        """No bin straddles the end of a window."""
        ends = sorted((*self.predict, *self.given))
        pieces = [
            np.linspace(a, b, int(np.ceil((b - a) / BIN)), endpoint=False)
            for a, b in pairwise(ends)
        ]
        return np.concatenate([*pieces, ends[-1:]])

    def bins_in(self, window: tuple[float, float]) -> np.ndarray:
        return (self.bin_edges[:-1] >= window[0]) & (self.bin_edges[1:] <= window[1])

    def sharpened(self, curves: np.ndarray) -> np.ndarray:
        """Undo the smoothing's leading bias in the forest, where the true continuum is the aim."""
        if self.whole or self.predict[1] > LYMAN_ALPHA:
            return curves
        return 2 * curves - smooth(grid(self.predict), curves, self.bandwidth)

    def __call__(self, spectra: Spectra) -> Sample:
        if not isinstance(spectra, Spectra) or len(spectra) == 0:
            raise ValueError(
                "spectra must be a jaxml.Spectra(wavelength, flux, ...) with at least one row"
            )
        with np.errstate(divide="ignore", invalid="ignore"):
            parts = [
                self._prepare(spectra[start : start + _CHUNK])
                for start in range(0, len(spectra), _CHUNK)
            ]
        return Sample(*map(np.concatenate, zip(*parts, strict=True)))

    def _prepare(self, spectra: Spectra) -> Sample:
        margin, edges = 8 * self.bandwidth * self.whole, self.bin_edges
        rest, flux, weights = _cut(spectra, (edges[0] - margin, edges[-1] + margin))
        if spectra.redshift is not None and self.tau_eff is not None:
            mean = mean_transmission(rest, spectra.redshift, self.tau_eff)
            flux, weights = flux / mean, weights * mean**2

        scale, significant = _red_level(flux, (weights > 0) & _within(rest, self.given))
        scale = scale if self.normalize else np.ones(len(flux))
        divisor = np.where(scale > 0, scale, 1)[:, None]
        flux = flux / divisor
        weights = weights * divisor**2 if spectra.weights is not None else weights

        def smoothed(window: tuple[float, float], weights: np.ndarray, **options: Any) -> Any:
            x, y, w = _pixels_in(rest, flux, weights, (window[0] - margin, window[1] + margin))
            return smooth(x, y, self.bandwidth, weights=w, at=grid(window), **options)

        inputs = smoothed(self.given, weights * ~_within(rest, self.predict))
        targets, error = smoothed(self.predict, weights, return_std=True, absolute_weights=True)
        reason = np.full(len(flux), "", object)
        if self.normalize:
            reason[~significant] = "its red side has too little flux to normalise by"
        for window, curve in ((self.given, inputs), (self.predict, targets)):
            covered = self._covers(rest, weights, window) & np.isfinite(curve).all(1)
            hint = (
                ""
                if spectra.redshift is not None
                else " (with no redshift, its wavelengths count as rest-frame)"
            )
            reason[~covered] = f"it does not cover rest {window[0]:g}-{window[1]:g} Å{hint}"
        if spectra.redshift is not None:
            reason[np.isnan(spectra.redshift)] = "it has no redshift; give one in a catalogue"
        noise = error**2 * (spectra.weights is not None)
        return Sample(scale, inputs, targets, noise, *self._binned(rest, flux, weights), reason)

    def _covers(
        self, rest: np.ndarray, weights: np.ndarray, window: tuple[float, float]
    ) -> np.ndarray:
        """Data lie within a bandwidth of each end of the window, and two of any point in it."""
        size, reach = len(grid(window)), max(int(self.bandwidth), 1)
        held = _sum_in_bins(np.round(rest - window[0]), weights * _within(rest, window), size) > 0
        ends = held[:, : reach + 1].any(1) & held[:, -reach - 1 :].any(1)
        return ends & maximum_filter1d(held, min(4 * reach + 1, 2 * size), axis=1).all(1)

    def _binned(
        self, rest: np.ndarray, flux: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        edges = self.bin_edges
        index = edges.searchsorted(rest, "right") - 1
        for window in (self.given, self.predict):  # windows include their upper ends
            index[rest == window[1]] = edges.searchsorted(window[1]) - 1
        total, weighted = (
            _sum_in_bins(index, values, len(edges) - 1) for values in (weights, weights * flux)
        )
        return np.where(total > 0, weighted / total, 0), total


def _within(rest: np.ndarray, window: tuple[float, float]) -> np.ndarray:
    return (rest >= window[0]) & (rest <= window[1])


def _cut(spectra: Spectra, window: tuple[float, float]) -> tuple[np.ndarray, ...]:
    present = spectra.present
    weights = np.where(present, 1.0 if spectra.weights is None else spectra.weights, 0).astype(
        float
    )
    return _pixels_in(
        spectra.rest_wavelength, np.where(present, spectra.flux, 0).astype(float), weights, window
    )


def _pixels_in(
    rest: np.ndarray, flux: np.ndarray, weights: np.ndarray, window: tuple[float, float]
) -> tuple[np.ndarray, ...]:
    """Each row's pixels in the window, moved to its front and followed by missing data."""
    inside = _within(rest, window)
    order = np.argsort(~inside, kind="stable")[..., : max(inside.sum(-1).max(), 1)]
    x, kept = (np.take_along_axis(array, order, -1) for array in (rest, inside))
    y, w = (np.take_along_axis(array, np.atleast_2d(order), -1) for array in (flux, weights))
    return np.where(kept, x, np.nan), y, w * kept


def _red_level(flux: np.ndarray, used: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The median flux, and whether it is above zero by more than three standard errors."""
    count, ordered = used.sum(1, keepdims=True), np.sort(np.where(used, flux, np.inf))
    median = np.take_along_axis(ordered, np.c_[(count - 1) // 2, count // 2], 1).mean(1)
    positive = (used & (flux > 0)).sum(1, keepdims=True)
    significant = (positive == count) | (2 * positive - count > 3 * np.sqrt(count))  # a sign test
    return np.where(count[:, 0] > 0, median, np.nan), significant[:, 0]


def _sum_in_bins(index: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    column = np.where((index >= 0) & (index < size), index, size).astype(int)
    flat = column + (size + 1) * np.arange(len(values))[:, None]
    return np.bincount(flat.ravel(), values.ravel(), len(values) * (size + 1)).reshape(
        len(values), -1
    )[:, :size]
