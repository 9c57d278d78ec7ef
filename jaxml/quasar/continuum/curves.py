"""The smoothed curves that the course's methods regress, one on the other."""

from typing import Any, NamedTuple

import numpy as np

from jaxml._core.arrays import divide
from jaxml.io.spectra import Spectra
from jaxml.quasar import binning
from jaxml.quasar.binning import Window, grid, within
from jaxml.quasar.continuum.preparation import Preparation, reasons
from jaxml.quasar.forest import LYMAN_ALPHA, mean_transmission
from jaxml.smoothing import smooth
from jaxml.smoothing.weighting import balanced_weights, pixels_averaged

_REACH = 8  # bandwidths, past which the Gaussian kernel has no weight


class CurvePairs(NamedTuple):
    """A row for each spectrum, divided by `scale` and by the forest's mean transmission."""

    scale: np.ndarray
    inputs: np.ndarray  # the smoothed `given` window
    targets: np.ndarray  # the smoothed `predict` window
    target_noise: np.ndarray  # its variance from pixel noise; zero if that is unknown
    reason: np.ndarray  # why the spectrum cannot be used; "" if it can

    def take(self, rows: Any) -> "CurvePairs":
        """Return some of the rows."""
        return CurvePairs(*(field[rows] for field in self))


def smoothed_pairs(preparation: Preparation, spectra: Spectra) -> CurvePairs:
    """Normalise the spectra, and smooth both windows onto grids of 1 Å."""
    bandwidth = preparation.bandwidth
    margin = _REACH * bandwidth if preparation.whole else 0

    def widened(window: Window) -> Window:
        return window[0] - margin, window[1] + margin

    pixels = spectra.rest_wavelength, *binning.cleaned(spectra)
    rest, flux, weights = _pixels_in(*pixels, widened(preparation.span))
    if spectra.redshift is not None and preparation.tau_eff is not None:
        mean = mean_transmission(rest, spectra.redshift, preparation.tau_eff)
        flux = flux / mean
        weights = weights * mean**2

    is_red = (weights > 0) & within(rest, preparation.given)
    scale = binning.masked_median(flux, is_red) if preparation.normalize else np.ones(len(flux))
    is_faint = preparation.normalize & ~binning.is_significant(flux, is_red)
    divisor = np.where(scale > 0, scale, 1)[:, None]
    flux = flux / divisor
    if spectra.weights is not None:
        weights = weights * divisor**2

    def smoothed(window: Window, weights: np.ndarray, return_std: bool = False) -> Any:
        x, y, ivar = _pixels_in(rest, flux, weights, widened(window))
        balanced = balanced_weights(y, ivar, pixels_averaged(x, bandwidth))
        noise: dict[str, Any] = {}
        if return_std:
            noise = {"return_std": True, "variance": divide(1, ivar, ivar > 0)}
        return smooth(x, y, bandwidth, weights=balanced, at=grid(window), **noise)

    inputs = smoothed(preparation.given, weights * ~within(rest, preparation.predict))
    targets, error = smoothed(preparation.predict, weights, return_std=True)
    covered = {
        window: _covers(rest, weights, window, bandwidth) & np.isfinite(curve).all(1)
        for window, curve in ((preparation.given, inputs), (preparation.predict, targets))
    }
    return CurvePairs(
        scale=scale,
        inputs=inputs,
        targets=targets,
        target_noise=error**2 * (spectra.weights is not None),
        reason=reasons(spectra, is_faint, "it does not cover", covered),
    )


def sharpened(preparation: Preparation, curves: np.ndarray) -> np.ndarray:
    """Undo the smoothing's leading bias in the forest, where the true continuum is the aim."""
    if preparation.whole or preparation.predict[1] > LYMAN_ALPHA:
        return curves
    return 2 * curves - smooth(grid(preparation.predict), curves, preparation.bandwidth)


def _covers(rest: np.ndarray, weights: np.ndarray, window: Window, bandwidth: float) -> np.ndarray:
    """Mark the rows with data within a bandwidth of each end, and within two of any point."""
    from scipy.ndimage import maximum_filter1d

    size = len(grid(window))
    reach = max(int(bandwidth), 1)
    inside = weights * within(rest, window)
    has_data = binning.bin_adder(np.round(rest - window[0]), size)(inside) > 0
    has_ends = has_data[:, : reach + 1].any(1) & has_data[:, -reach - 1 :].any(1)
    return has_ends & maximum_filter1d(has_data, min(4 * reach + 1, 2 * size), axis=1).all(1)


def _pixels_in(
    rest: np.ndarray, flux: np.ndarray, weights: np.ndarray, window: Window
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Move each row's pixels in the window to its front, and follow them with missing data."""
    inside = within(rest, window)
    order = np.argsort(~inside, kind="stable")[..., : max(inside.sum(-1).max(), 1)]
    kept = np.take_along_axis(inside, order, -1)
    return (
        np.where(kept, np.take_along_axis(rest, order, -1), np.nan),
        np.take_along_axis(flux, np.atleast_2d(order), -1),
        np.take_along_axis(weights, np.atleast_2d(order), -1) * kept,
    )
