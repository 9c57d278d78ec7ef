"""From spectra as observed to means over rest-frame bins of 1 Å."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Generic, NamedTuple

import numpy as np

from jaxml._core.arrays import A
from jaxml.io.spectra import Spectra
from jaxml.quasar.forest import OpticalDepth, becker_2013, mean_transmission
from jaxml.quasar.response import response
from jaxml.smoothing.weighting import balanced_weights, weighted_means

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
        """Return some of the rows."""
        return Bins(*(field[rows] for field in self))


def grid(window: Window) -> np.ndarray:
    """Return steps of 1 Å across a window, with both its ends."""
    return np.append(np.arange(window[0], window[1] - 1e-9), float(window[1]))


def within(rest: np.ndarray, window: Window) -> np.ndarray:
    """Mark the wavelengths that lie in a window."""
    return (rest >= window[0]) & (rest <= window[1])


def first_and_last(marks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first and the last marked column of each row, or zeros if it has none."""
    last = marks.shape[1] - 1 - marks[:, ::-1].argmax(1)
    return marks.argmax(1), np.where(marks.any(1), last, 0)


def in_columns(array: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Take each row's own columns, from an array that has rows or from one that they share."""
    if array.ndim == 1:
        return array[columns]
    return array.ravel()[columns + array.shape[1] * np.arange(len(array))[:, None]]


def bin_adder(index: np.ndarray, size: int) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that sums values, (rows, n), by their index, to (rows, size).

    Values whose index is out of range, or NaN, are dropped.
    """
    column = np.where((index >= 0) & (index < size), index, size).astype(int)

    def add_up(values: np.ndarray) -> np.ndarray:
        places = column + (size + 1) * np.arange(len(values))[:, None]
        sums = np.bincount(places.ravel(), values.ravel(), len(values) * (size + 1))
        return sums.reshape(len(values), -1)[:, :size]

    return add_up


def cleaned(spectra: Spectra) -> tuple[np.ndarray, np.ndarray]:
    """Return the quasars' own f_λ and its weights, in float64; both are zero with no data."""
    present = spectra.present
    flux = np.where(present, spectra.flux, 0).astype(float, copy=False)
    weights = np.where(present, 1.0 if spectra.weights is None else spectra.weights, 0)
    factor = response(spectra, spectra.wavelength)
    return flux / factor, weights.astype(float, copy=False) * factor**2


def binned(
    spectra: Spectra, centres: np.ndarray, tau_eff: OpticalDepth | None, used: Any = True
) -> Bins:
    """Average the pixels in each bin. Spectra with no redshifts count as unabsorbed.

    `used` marks one run of bins, for all rows or for each. The rest are left empty, and their
    pixels affect no others.
    """
    first, last = first_and_last(np.broadcast_to(used, (len(spectra), len(centres))))
    spectra = _cropped(spectra, (centres[first.min()] - 1, centres[last.max()] + 1))
    y, w = cleaned(spectra)
    w[_spikes(y, w)] = 0
    index = np.rint(spectra.rest_wavelength - centres[0])
    w *= (index >= first[:, None]) & (index <= last[:, None])
    add_up = bin_adder(index, len(centres))
    flux, weights = weighted_means(add_up, y, w, balanced_weights(y, w))
    if spectra.redshift is None:
        return Bins(flux, weights, np.ones_like(flux))
    mean = mean_transmission(centres, spectra.redshift, tau_eff or becker_2013)
    if tau_eff is None:  # the forest still scatters, but about the continuum and not below it
        return Bins(flux * mean, weights / mean**2, mean)
    return Bins(flux, weights, mean)


def _cropped(spectra: Spectra, window: Window) -> Spectra:
    """Keep a run of each spectrum's own pixels that holds the rest-frame window."""
    inside = np.broadcast_to(within(spectra.rest_wavelength, window), spectra.flux.shape)
    first, last = first_and_last(inside)
    length = inside.shape[1]
    width = min((last - first).max() + 3, length)  # a spike is told by its neighbours
    columns = (first - 1).clip(0, length - width)[:, None] + np.arange(width)
    return replace(
        spectra,
        wavelength=in_columns(spectra.wavelength, columns),
        flux=in_columns(spectra.flux, columns),
        weights=None if spectra.weights is None else in_columns(spectra.weights, columns),
    )


def _spikes(y: np.ndarray, w: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find lone pixels far above both neighbours, which would spoil their whole bins."""
    size = abs(y)
    row, column = np.nonzero(size[:, 1:-1] > _SPIKE * np.maximum(size[:, :-2], size[:, 2:]))
    places = row, column + 1
    beside_data = (w[row, column] > 0) | (w[row, column + 2] > 0)
    sure = beside_data & (w[places] * size[places] ** 2 > _SPIKE**2)
    row = row[sure]
    column = column[sure] + 1
    # Between two dark lines, the continuum itself stands far above its neighbours.
    rows, which = np.unique(row, return_inverse=True)
    is_bright = size[row, column] > _BRIGHT * masked_median(size[rows], w[rows] > 0)[which]
    return row[is_bright], column[is_bright]


def resampled(spectra: Spectra, values: np.ndarray, rest: np.ndarray) -> np.ndarray:
    """Interpolate values on the spectra's pixels, (count, n), to other rest wavelengths."""
    grids = np.broadcast_to(spectra.rest_wavelength, values.shape)
    return np.array(
        [np.interp(rest, x, y, np.nan, np.nan) for x, y in zip(grids, values, strict=True)]
    )


def masked_median(values: np.ndarray, used: np.ndarray) -> np.ndarray:
    """Return the median of the `used` values in each row, or NaN if there are none."""
    ordered = np.sort(np.where(used, values, np.nan), 1)  # NaN goes last
    count = used.sum(1, keepdims=True)
    return np.take_along_axis(ordered, np.c_[(count - 1) // 2, count // 2], 1).mean(1)


def is_significant(flux: np.ndarray, used: np.ndarray) -> np.ndarray:
    """Mark the rows whose median is over three standard errors above zero, by a sign test."""
    count = used.sum(1)
    positive = (used & (flux > 0)).sum(1)
    return (positive == count) | (2 * positive - count > 3 * np.sqrt(count))


def normalised(bins: Bins) -> tuple[Bins, np.ndarray]:
    """Return the bins at a level near 1, weighted by the noise that they show, and the divisor.

    Where a spectrum has enough outside the forest, that part alone sets both.
    """
    seen = bins.weights > 0
    clear = seen & (bins.mean_transmission == 1)
    judged = np.where(clear.sum(1, keepdims=True) >= FEWEST_BINS, clear, seen)
    flux = bins.flux / bins.mean_transmission
    scale = masked_median(flux, judged)
    usable = (scale > 0) & is_significant(flux, judged) & (seen.sum(1) >= FEWEST_BINS)
    scale = np.where(usable, scale, np.nan)
    seen &= usable[:, None]

    flux = np.where(seen, bins.flux / scale[:, None], 0)
    weights = np.where(seen, bins.weights / masked_median(bins.weights, judged)[:, None], 0)
    weights = np.where(seen, weights / _noise_variance(flux, weights, judged)[:, None], 0)
    return Bins(flux, weights, bins.mean_transmission), scale


def _noise_variance(flux: np.ndarray, weights: np.ndarray, used: np.ndarray) -> np.ndarray:
    """Estimate it at unit weight from second differences, as stated errors are often off."""
    order = np.argsort(~used, kind="stable")
    flux, weights, used = (np.take_along_axis(a, order, 1) for a in (flux, weights, used))
    noise = 1 / np.where(weights > 0, weights, 1)
    jitter = np.diff(flux, 2) ** 2 / (noise[:, :-2] + 4 * noise[:, 1:-1] + noise[:, 2:])
    return np.maximum(masked_median(jitter, used[:, 2:]) / _MEDIAN_OF_CHI2, _LEAST_VARIANCE)
