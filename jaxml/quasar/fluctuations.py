"""δ = flux / (continuum × mean transmission) - 1, and its weights."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxml._core.arrays import divide
from jaxml._core.checks import whole_number
from jaxml._core.units import LIGHT
from jaxml.io.spectra import Spectra
from jaxml.quasar.binning import within
from jaxml.quasar.factor import FactorModel
from jaxml.quasar.forest import becker_2013, mean_transmission
from jaxml.quasar.model import ContinuumModel, load_model
from jaxml.quasar.prediction import transmission
from jaxml.weighting import balanced_weights, weighted_means

BLUEST = 3600.0  # Å, observed; below it BOSS's calibration is poor, and DESI has no pixels
FEWEST_PIXELS = 50
_COHERENCE = 230.0  # km/s; a mean over a width v has a variance ∝ 1 / √(v² + this²)


class Deltas(NamedTuple):
    """A row for each spectrum. Outside its forest, and if it is rejected, all are zero."""

    wavelength: np.ndarray  # observed; shared, or a row for each
    delta: np.ndarray
    weights: np.ndarray  # 1 / (the noise's variance + the forest's own)
    expected: np.ndarray  # continuum × mean transmission
    chi2: np.ndarray
    rejected: np.ndarray  # why; "" for the rest


def deltas(
    spectra: Spectra,
    model: ContinuumModel | None = None,
    *,
    use_forest: bool = True,
    rebin: int = 1,
    keep_flagged: bool = False,
) -> Deltas:
    """The forest's fluctuations, over the model's window.

    Args:
        spectra: With redshifts and errors.
        model: A factor model; by default the bundled one.
        use_forest: As in `ContinuumModel.predict`.
        rebin: Average this many pixels into one.
        keep_flagged: Do not reject the spectra that the model flags.

    Example:
        >>> spectra, _ = jaxml.quasar.simulate(12, redshift=2.8)
        >>> found = deltas(spectra)
        >>> abs(float(np.average(found.delta, weights=found.weights))) < 0.03
        True
    """
    model, rebin = model or load_model(), whole_number("rebin", rebin, 1, 1000)
    if not isinstance(model.fitted, FactorModel):
        raise ValueError(f"deltas need the forest's variance, which a {model.method} model lacks")
    if spectra.weights is None:
        raise ValueError("deltas need errors to weigh the pixels by, and these spectra have none")
    spectra = replace(spectra, redshift=spectra.filled("redshift"))
    prediction = model.by_factors(_cropped(spectra, model.preparation.span), use_forest, False)
    spectra = _cropped(spectra, model.preparation.predict, rebin)
    continuum, rest = transmission(spectra, prediction).continuum, spectra.rest_wavelength
    mean = mean_transmission(rest, spectra.redshift, model.tau_eff or becker_2013)
    expected = continuum if model.tau_eff is None else continuum * mean
    used = spectra.present & (expected > 0) & (spectra.wavelength >= BLUEST)

    def summed(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, np.arange(0, values.shape[-1], rebin), -1)

    ivar, pixels = np.where(used, spectra.weights, 0), summed(np.ones(used.shape[1]))
    flux = np.where(used, spectra.flux, 0)
    weights = balanced_weights(flux, ivar, 2 * rebin) if rebin > 1 else ivar
    flux, total = weighted_means(summed, flux, ivar, weights)
    expected, mean = (
        divide(summed(np.where(used, weights * values, 0)), summed(weights), total > 0)
        for values in (expected, mean)
    )
    wavelength = summed(spectra.wavelength) / pixels
    steps = np.diff(np.log(spectra.wavelength), append=np.nan)
    width = LIGHT * rebin * np.nan_to_num(abs(steps[..., ::rebin]))
    bin_width = LIGHT / np.mean(model.preparation.predict)
    forest = model.fitted.forest_variance(mean) * np.hypot(bin_width, _COHERENCE)
    forest /= np.hypot(width, _COHERENCE)

    rejected = prediction.reasons.copy() if keep_flagged else prediction.flags.copy()
    short = (rejected == "") & (np.sum(total > 0, 1) < FEWEST_PIXELS)
    rejected[short] = f"its forest has under {FEWEST_PIXELS} pixels redward of {BLUEST:g} Å"
    kept, precision = (total > 0) & (rejected == "")[:, None], total * expected**2
    return Deltas(
        wavelength,
        divide(flux - expected, expected, kept),
        kept * precision / (1 + precision * forest),
        kept * expected,
        prediction.chi2,
        rejected,
    )


def _cropped(spectra: Spectra, window: tuple[float, float], multiple: int = 1) -> Spectra:
    """To the columns in which some spectrum is near that rest-frame window."""
    grid, z = spectra.wavelength, spectra.redshift[spectra.filled("veto") == ""]
    if grid.ndim > 1 or np.isnan(z).all():
        return spectra
    ends = (window[0] - 15) * (1 + np.nanmin(z)), (window[1] + 1) * (1 + np.nanmax(z))
    if not len(near := np.flatnonzero(within(grid, ends))):
        return spectra
    keep = slice(near[0] // multiple * multiple, near[-1] + multiple)
    flux, weights = spectra.flux[:, keep], spectra.weights[:, keep]
    return replace(spectra, wavelength=grid[keep], flux=flux, weights=weights)
