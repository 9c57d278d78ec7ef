"""From spectra as observed to means over rest-frame bins of 1 Å."""

from functools import partial
from typing import Any, Generic, NamedTuple

import numpy as np

from jaxml._core.arrays import A
from jaxml.io.spectra import Spectra
from jaxml.quasar.forest import OpticalDepth, becker_2013, mean_transmission
from jaxml.quasar.response import response
from jaxml.weighting import balanced_weights, weighted_means

FEWEST_BINS = 20  # with data; fewer say too little to set a continuum by
_SPIKE = 10  # times its neighbours, and times its noise
_BRIGHT = 5  # times the spectrum's median, which its continuum seldom reaches
_MEDIAN_OF_CHI2 = 0.455  # with one degree of freedom
_LEAST_VARIANCE = 1e-8  # so that a noiseless mock gets finite weights, at a signal-to-noise of 10⁴
Window = tuple[float, float]


class Bins(NamedTuple, Generic[A]):
    """A row for each spectrum, or one spectrum. An empty bin has zero flux and weight."""

    flux: A
    weights: A
    mean_transmission: A

    def take(self, rows: Any) -> "Bins":
        return Bins(*(field[rows] for field in self))


def grid(window: Window) -> np.ndarray:
    """Steps of 1 Å, with both ends."""
    return np.append(np.arange(window[0], window[1] - 1e-9), float(window[1]))


def within(rest: np.ndarray, window: Window) -> np.ndarray:
    return (rest >= window[0]) & (rest <= window[1])


def sum_in_bins(index: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    """For each row. Values whose index is out of range, or NaN, are dropped."""
    column = np.where((index >= 0) & (index < size), index, size).astype(int)
    flat = column + (size + 1) * np.arange(len(values))[:, None]
    sums = np.bincount(flat.ravel(), values.ravel(), len(values) * (size + 1))
    return sums.reshape(len(values), -1)[:, :size]


def cleaned(spectra: Spectra) -> tuple[np.ndarray, np.ndarray]:
    """The quasars' own f_λ and its weights, in float64; both zero where there are no data."""
    present, weights = spectra.present, 1.0 if spectra.weights is None else spectra.weights
    y, w = (np.where(present, a, 0).astype(float, copy=False) for a in (spectra.flux, weights))
    if (factor := response(spectra, spectra.wavelength)) is not None:
        y /= factor
        w *= factor**2
    return y, w


def binned(
    spectra: Spectra, centres: np.ndarray, tau_eff: OpticalDepth | None, only: Window | None = None
) -> Bins:
    """Average the pixels in each bin. Spectra with no redshifts count as unabsorbed.

    With `only`, the bins outside that window are empty, and their pixels affect no others.
    """
    (y, w), index = cleaned(spectra), np.rint(spectra.rest_wavelength - centres[0])
    w[_spikes(y, w)] = 0
    first, last = np.flatnonzero(within(centres, only or (0, np.inf)))[[0, -1]]
    w *= (index >= first) & (index <= last)
    add_up = partial(sum_in_bins, index, size=len(centres))
    flux, weights = weighted_means(add_up, y, w, balanced_weights(y, w))
    if spectra.redshift is None:
        return Bins(flux, weights, np.ones_like(flux))
    mean = mean_transmission(centres, spectra.redshift, tau_eff or becker_2013)
    if tau_eff is None:  # the forest still scatters, but about the continuum and not below it
        flux, weights = flux * mean, weights / mean**2
    return Bins(flux, weights, mean)


def _spikes(y: np.ndarray, w: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places of lone pixels far above both neighbours, which would spoil their whole bins."""
    size = abs(y)
    row, column = np.nonzero(size[:, 1:-1] > _SPIKE * np.maximum(size[:, :-2], size[:, 2:]))
    places = row, column + 1
    beside_data = (w[row, column] > 0) | (w[row, column + 2] > 0)
    sure = beside_data & (w[places] * size[places] ** 2 > _SPIKE**2)
    row, column = row[sure], column[sure] + 1
    # Between two dark lines, the continuum itself stands far above its neighbours.
    rows, which = np.unique(row, return_inverse=True)
    is_bright = size[row, column] > _BRIGHT * masked_median(size[rows], w[rows] > 0)[which]
    return row[is_bright], column[is_bright]


def resampled(spectra: Spectra, values: np.ndarray, rest: np.ndarray) -> np.ndarray:
    """From the spectra's pixels to rest-frame wavelengths, by linear interpolation."""
    grids = np.broadcast_to(spectra.rest_wavelength, values.shape)
    return np.array(
        [np.interp(rest, x, y, np.nan, np.nan) for x, y in zip(grids, values, strict=True)]
    )


def masked_median(values: np.ndarray, used: np.ndarray) -> np.ndarray:
    """Of each row; NaN if none of it is used."""
    return np.ma.median(np.ma.masked_array(values, ~used), 1).filled(np.nan)


def is_significant(flux: np.ndarray, used: np.ndarray) -> np.ndarray:
    """Whether each row's median is above zero by more than three standard errors: a sign test."""
    count, positive = used.sum(1), (used & (flux > 0)).sum(1)
    return (positive == count) | (2 * positive - count > 3 * np.sqrt(count))


def normalised(bins: Bins, used: np.ndarray) -> tuple[Bins, np.ndarray]:
    """The `used` bins at a level near 1, weighted by the noise that they show; and the divisor.

    Where a spectrum has enough outside the forest, that part alone sets both.
    """
    seen = used & (bins.weights > 0)
    clear = seen & (bins.mean_transmission == 1)
    judged = np.where(clear.sum(1, keepdims=True) >= FEWEST_BINS, clear, seen)
    flux = bins.flux / bins.mean_transmission
    scale = masked_median(flux, judged)
    usable = (scale > 0) & is_significant(flux, judged) & (seen.sum(1) >= FEWEST_BINS)
    scale, seen = np.where(usable, scale, np.nan), seen & usable[:, None]

    flux = np.where(seen, bins.flux / scale[:, None], 0)
    weights = np.where(seen, bins.weights / masked_median(bins.weights, judged)[:, None], 0)
    weights = np.where(seen, weights / _noise_variance(flux, weights, judged)[:, None], 0)
    return Bins(flux, weights, bins.mean_transmission), scale


def _noise_variance(flux: np.ndarray, weights: np.ndarray, used: np.ndarray) -> np.ndarray:
    """At unit weight, from second differences: stated errors are often off, or there are none."""
    order = np.argsort(~used, kind="stable")
    flux, weights, used = (np.take_along_axis(a, order, 1) for a in (flux, weights, used))
    noise = 1 / np.where(weights > 0, weights, 1)
    jitter = np.diff(flux, 2) ** 2 / (noise[:, :-2] + 4 * noise[:, 1:-1] + noise[:, 2:])
    return np.maximum(masked_median(jitter, used[:, 2:]) / _MEDIAN_OF_CHI2, _LEAST_VARIANCE)
