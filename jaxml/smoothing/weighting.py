"""Weights for averaging pixels that keep the mean flux.

With photon noise a pixel's variance follows its own flux,

    variance = background + gain × flux,

so inverse variances favour the dark pixels, and an average by them comes out too low. The balanced
weight is the inverse of the variance that the pixel would have at the mean flux around it:

    1 / weight = variance - gain × (flux - mean flux).

The background stays in, so a pixel under a sky line still counts for little. The gain is the slope
of the variance on the flux nearby, by weighted least squares.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxml._core.arrays import ArrayLike, divide
from jaxml._core.checks import as_real
from jaxml._core.units import LIGHT, unit_of, without_unit

_SHORTEST_BLOCK = 64  # pixels; the gain and the mean flux are found from three blocks together
_ORDINARY = 2  # up to this times the geometric mean, variances count alike in the first fit
_PASSES = 2  # each later fit is weighted by the result of the one before
_FLOOR = 0.25  # of the typical variance nearby: what is left where the slope would take it all
_CHUNK = 2**16  # pixels at a time, which stay in the processor's cache


def balanced_weights(flux: ArrayLike, ivar: ArrayLike, width: float = 0) -> np.ndarray:
    """Return inverse variances with the part that follows each pixel's own flux taken out.

    This runs on the host, and returns a NumPy array.

    Args:
        flux: `(..., n)`, in order of wavelength. NaN marks a missing pixel.
        ivar: The inverse variances, of the same shape. Pixels with none keep a weight of zero.
        width: The number of pixels in each average that the weights are for, if that is large.

    Examples:
        >>> flux = np.tile([1, 1, 1, 0.05], 100)
        >>> ivar = 900 / (flux + 0.05)
        >>> [round(float(np.average(flux, weights=w)), 2) for w in (ivar, None)]
        [0.26, 0.76]
        >>> round(float(np.average(flux, weights=balanced_weights(flux, ivar))), 2)
        0.76
    """
    flux = np.asarray(as_real("flux", flux))
    ivar = np.asarray(as_real("ivar", ivar))
    if flux.shape != ivar.shape or flux.ndim == 0 or flux.shape[-1] == 0:
        raise ValueError(
            f"flux has shape {flux.shape} and ivar has {ivar.shape}; both must be (..., pixels)"
        )
    n = flux.shape[-1]
    block = int(max(min(width, n), _SHORTEST_BLOCK))
    flux_rows = flux.reshape(-1, n)
    ivar_rows = ivar.reshape(-1, n)
    weights = np.empty(flux_rows.shape, np.result_type(ivar, np.float32))
    step = max(_CHUNK // n, 1)
    with np.errstate(all="ignore"):
        for start in range(0, len(weights), step):
            rows = slice(start, start + step)
            weights[rows] = _balanced(flux_rows[rows], ivar_rows[rows], block)
    return weights.reshape(flux.shape)


def pixels_averaged(x: np.ndarray, bandwidth: Any) -> float:
    """Return about how many pixels of the grids `x` a kernel averages: those in four bandwidths.

    The bandwidth is in the units of `x`, or is a quantity in km/s or pixels.
    """
    unit = unit_of(bandwidth)
    steps = abs(np.diff(x))
    if unit == "pix":
        steps = np.ones(1)
    elif unit is not None and unit.is_equivalent("km/s"):
        bandwidth = bandwidth.to("km/s")
        steps = LIGHT * steps / x[..., 1:]
    steps = steps[steps > 0]
    return 4 * without_unit(bandwidth) / np.median(steps) if len(steps) else 0


def weighted_means(
    add_up: Callable[[np.ndarray], np.ndarray],
    flux: np.ndarray,
    ivar: np.ndarray,
    weights: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Average groups of pixels, and return the means and their exact inverse variances.

    Both are zero for a group with no data.

    Args:
        add_up: It sums an array shaped like `flux` over each group.
        flux: Finite, even where there are no data.
        ivar: The pixels' inverse variances.
        weights: Their weights in the mean, which are zero wherever `ivar` is.
    """
    total = add_up(weights)
    mean = divide(add_up(weights * flux), total, total > 0)
    # The variance is Σw²σ² / (Σw)², here in an order that stays in range in any units.
    scatter = add_up(weights * divide(weights, ivar, ivar > 0))
    return mean, total * divide(total, scatter, scatter > 0)


def _balanced(flux: np.ndarray, ivar: np.ndarray, block: int) -> np.ndarray:
    """Find the weights of a few spectra, (rows, n), from blocks of that many pixels."""
    rows, n = flux.shape
    present = (ivar > 0) & (ivar < np.inf) & np.isfinite(flux)

    # Blocks start at each row's own first pixel, so that padding a spectrum changes nothing.
    starts = present.argmax(1)
    stops = np.where(present.any(1), n - present[:, ::-1].argmax(1), 1)
    spans = [slice(start, stop) for start, stop in zip(starts, stops, strict=True)]

    def in_blocks(array: np.ndarray) -> np.ndarray:
        blocks = np.zeros((rows, -(-(stops - starts).max() // block) * block), array.dtype)
        for row, span in enumerate(spans):
            blocks[row, : span.stop - span.start] = array[row, span]
        return blocks.reshape(rows, -1, block)

    def nearby(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Sum a product over each block and, at half weight, its two neighbours."""
        own = np.vecdot(first, second)[..., None]
        sums = own.copy()
        sums[:, 1:] += own[:, :-1] / 2
        sums[:, :-1] += own[:, 1:] / 2
        return sums

    used = in_blocks(present)
    counted = used.astype(float)
    values = np.where(used, in_blocks(flux), 0).astype(float, copy=False)
    variance = 1 / np.where(used, in_blocks(ivar), 1).astype(float, copy=False)
    typical = np.exp(nearby(np.log(variance), counted) / nearby(counted, counted))
    balanced = np.fmax(variance, _ORDINARY * typical)
    for _ in range(_PASSES):
        # The scatter of a variance is in proportion to it.
        fit_weights = counted / balanced**2
        total = nearby(fit_weights, counted)
        mean_flux = nearby(fit_weights, values) / total
        mean_variance = nearby(fit_weights, variance) / total
        weighted_values = fit_weights * values
        mean_square = nearby(weighted_values, values) / total
        spread = mean_square - mean_flux**2
        covariance = nearby(weighted_values, variance) / total - mean_flux * mean_variance
        gain = divide(covariance, spread, spread > 1e-10 * mean_square)  # else it is rounding
        floor = np.where(total > 0, _FLOOR * mean_variance, 1)
        balanced = np.fmax(variance - gain * (values - mean_flux), floor)
    # Invalid weights are passed on as they came, for the caller's checks to find.
    weights = ivar.astype(float)
    for row, (span, own) in enumerate(zip(spans, 1 / balanced.reshape(rows, -1), strict=True)):
        np.copyto(weights[row, span], own[: span.stop - span.start], where=present[row, span])
    return weights
