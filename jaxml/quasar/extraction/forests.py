"""Cut each forest out of its spectrum, and divide it by a first guess at its expected flux.

Forests lie at different columns of the spectra. Here each is moved to the start of its row, so that
arrays are (count, width), with the width of the longest forest.
"""

from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from jaxml._core.arrays import divide
from jaxml._core.checks import whole_number
from jaxml._core.units import LIGHT
from jaxml.io.spectra import Spectra
from jaxml.quasar.binning import Window, first_and_last, in_columns, within
from jaxml.quasar.continuum import flags, posterior
from jaxml.quasar.continuum.factor import FactorModel
from jaxml.quasar.continuum.model import ContinuumModel, load_model
from jaxml.quasar.continuum.preparation import NO_REDSHIFT, TOO_FAINT, checked_window, overlap
from jaxml.quasar.forest import becker_2013, mean_transmission
from jaxml.quasar.response import response
from jaxml.smoothing.weighting import balanced_weights, weighted_means

BLUEST = 3600.0  # Å, observed; below it BOSS's calibration is poor, and DESI has no pixels
FEWEST_PIXELS = 50
_LEAST_SIGNIFICANCE = 5  # standard errors in a forest's mean flux, for it to set an amplitude
_COHERENCE = 230.0  # km/s; a mean over a width v has a variance ∝ 1 / √(v² + this²)


class Continuum(Enum):
    """What a forest's continuum comes from."""

    LINE = "a line, times the run's mean shape and some of the red side's"
    POSTERIOR = "the model's posterior, from the whole spectrum"
    RED_SIDE = "the model's posterior, from the red side alone"


@dataclass(frozen=True)
class Recipe:
    """How deltas are to be made."""

    model: ContinuumModel
    factors: FactorModel  # the model's
    window: Window
    continuum: Continuum
    rebin: int
    keep_flagged: bool

    @staticmethod
    def of(
        model: ContinuumModel | None,
        predict: Window | None,
        use_forest: bool,
        flexible: bool,
        rebin: int,
        keep_flagged: bool,
    ) -> "Recipe":
        """Check the arguments of `deltas`."""
        model = model or load_model()
        if not isinstance(model.fitted, FactorModel):
            raise ValueError(
                f"deltas need the forest's variance, which a {model.method} model lacks"
            )
        if flexible and not use_forest:
            raise ValueError("a flexible continuum follows the forest, so it cannot be red-only")
        continuum = (
            Continuum.POSTERIOR
            if flexible
            else Continuum.LINE
            if use_forest
            else Continuum.RED_SIDE
        )
        window = (
            model.preparation.predict if predict is None else checked_window("predict", predict)
        )
        factors = model.fitted
        if continuum is not Continuum.LINE:
            model = model.adjusted(predict=window)
        rebin = whole_number("rebin", rebin, 1, 1000)
        return Recipe(model, factors, window, continuum, rebin, keep_flagged)

    def may_have_a_forest(self, spectra: Spectra) -> np.ndarray:
        """Mark the spectra whose pixels are worth reading."""
        reddest = self.window[1] * (1 + spectra.filled("redshift"))
        return (spectra.filled("veto") == "") & (reddest > BLUEST)


class Forests(NamedTuple):
    """The pixels of some forests, (count, width). All are finite, even where they are not used."""

    used: np.ndarray
    log_wavelength: np.ndarray  # log₁₀ of the observed Å
    log_quasar_shift: np.ndarray  # log₁₀(1 + z), (count, 1)
    ratio: np.ndarray  # flux / first guess
    noise: np.ndarray  # the variance of that ratio, as the errors state it
    forest_variance: np.ndarray  # that of δ without noise, as the model has it
    own_shape: np.ndarray  # log(the red side's prediction / the model's mean continuum)

    @property
    def rest(self) -> np.ndarray:
        """The rest wavelengths, in Å."""
        return np.exp(np.log(10) * (self.log_wavelength - self.log_quasar_shift))


class Cut(NamedTuple):
    """Some spectra's forests, and what is needed to put them back on the spectra's grid."""

    forests: Forests
    first_guess: np.ndarray  # in the flux's unit, (count, width)
    first_column: np.ndarray  # of each forest on the rebinned grid, (count,)
    chi2: np.ndarray
    rejected: np.ndarray  # why; "" for the rest


def rebinned_grid(wavelength: np.ndarray, rebin: int) -> np.ndarray:
    """Average each `rebin` wavelengths, from the first column on."""
    starts = np.arange(0, wavelength.shape[-1], rebin)
    return np.add.reduceat(wavelength, starts, -1) / np.diff(starts, append=wavelength.shape[-1])


def cut_forests(recipe: Recipe, spectra: Spectra) -> Cut:
    """Cut out the forests, and reject those that cannot give deltas."""
    if spectra.weights is None:
        raise ValueError("deltas need errors to weigh the pixels by, and these spectra have none")
    redshift = spectra.filled("redshift")
    spectra = replace(spectra, wavelength=spectra.vacuum_wavelength, redshift=redshift, in_air=None)
    use_forest = recipe.continuum is Continuum.POSTERIOR
    found = posterior.infer(recipe.factors, recipe.model.preparation, spectra, use_forest)
    rejected = _rejections(recipe, spectra, found)

    inside = within(spectra.rest_wavelength, recipe.window) & (spectra.wavelength >= BLUEST)
    inside &= spectra.present & (rejected == "")[:, None]
    first_column, columns = _columns(inside, recipe.rebin)
    used = _taken(inside, columns) & (columns < inside.shape[1])
    wavelength = np.where(used, _taken(spectra.wavelength, columns), BLUEST)
    flux = np.where(used, _taken(spectra.flux, columns), 0).astype(float)
    ivar = np.where(used, _taken(spectra.weights, columns), 0).astype(float)

    z = np.nan_to_num(spectra.redshift)
    rest = wavelength / (1 + z[:, None])
    log_continuum, own_shape = _shapes(recipe, found, rest)
    mean = mean_transmission(rest, z, recipe.model.tau_eff or becker_2013)
    guess = np.exp(log_continuum) * response(spectra, wavelength)
    if recipe.model.tau_eff is not None:  # or else the continuum runs through the forest
        guess *= mean

    if recipe.rebin > 1:
        others = wavelength, guess, mean, own_shape
        flux, ivar, (wavelength, guess, mean, own_shape) = _rebinned(
            flux, ivar, others, recipe.rebin
        )
    is_short = np.sum(ivar > 0, 1) < FEWEST_PIXELS
    rejected[(rejected == "") & is_short] = (
        f"its forest has under {FEWEST_PIXELS} pixels redward of {BLUEST:g} Å"
    )
    if recipe.continuum is Continuum.LINE:  # start from the forest's own level
        information = np.sum(ivar * guess**2, 1)
        level = divide(np.sum(ivar * guess * flux, 1), information, information > 0)
        rejected[(rejected == "") & (level * information**0.5 < _LEAST_SIGNIFICANCE)] = TOO_FAINT
        guess *= np.where(rejected == "", level, 1)[:, None]

    used = (ivar > 0) & (rejected == "")[:, None]
    steps = abs(np.diff(np.log(spectra.wavelength), append=np.nan))
    velocity_width = (
        LIGHT * recipe.rebin * np.nan_to_num(_taken(steps, columns[:, :: recipe.rebin]))
    )
    forests = Forests(
        used=used,
        log_wavelength=np.log10(np.where(used, wavelength, BLUEST)),
        log_quasar_shift=np.log10(1 + z[:, None]),
        ratio=divide(flux, guess, used, 1),
        noise=divide(1, ivar * guess**2, used, 1),
        forest_variance=_forest_variance(recipe, mean, velocity_width),
        own_shape=own_shape * used,
    )
    return Cut(forests, guess, first_column, found.fit.symptoms.chi2, rejected)


def _rejections(recipe: Recipe, spectra: Spectra, found: posterior.Inference) -> np.ndarray:
    """Say why the model's view of each spectrum rules it out, or ""."""
    reasons = found.binned.reason
    flagged = np.where((reasons != "") | recipe.keep_flagged, "", found.flags)
    if recipe.continuum is Continuum.LINE:
        # The line needs no red side, and takes out any tilt that the flux's unit gives it.
        is_barred = (spectra.filled("veto") != "") | (reasons == NO_REDSHIFT)
        reasons = np.where(is_barred, reasons, "")
        only_tilted = (flagged == flags.UNCALIBRATED) & (found.fit.symptoms.advantage >= 0)
        flagged = np.where(only_tilted, "", flagged)
    return np.where(reasons == "", flagged, reasons).astype(object)


def _columns(inside: np.ndarray, rebin: int) -> tuple[np.ndarray, np.ndarray]:
    """Return where each forest starts after rebinning, and the columns that it has before that."""
    first, last = (column // rebin for column in first_and_last(inside))
    width = (last - first).max() + 1
    return first, rebin * first[:, None] + np.arange(rebin * width)


def _taken(array: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Take each row's own columns. The last stands in for those past the end."""
    return in_columns(array, np.minimum(columns, array.shape[-1] - 1))


def _shapes(
    recipe: Recipe, found: posterior.Inference, rest: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log of the first guess at the continuum, and each quasar's own shape beside it."""
    model = recipe.factors
    if recipe.continuum is not Continuum.LINE:
        log_continuum = found.fit.log_continuum + np.log(found.binned.scale)[:, None]
        return posterior.interpolated(model, np.nan_to_num(log_continuum), rest), np.zeros_like(
            rest
        )
    log_mean = np.interp(rest, model.wavelength, model.params.mean)
    if overlap(recipe.window, recipe.model.preparation.given):  # that fit has seen these pixels
        return log_mean, np.zeros_like(rest)
    own = np.nan_to_num(found.fit.log_continuum - model.params.mean)
    nearest = np.abs(model.wavelength - np.mean(recipe.window)).argmin()
    return log_mean, posterior.interpolated(model, own - own[:, [nearest]], rest)


def _rebinned(
    flux: np.ndarray, ivar: np.ndarray, others: tuple[np.ndarray, ...], rebin: int
) -> tuple[np.ndarray, np.ndarray, list[Any]]:
    """Average each `rebin` pixels so as to keep the mean flux, and the `others` in the same way."""

    def summed(values: np.ndarray) -> np.ndarray:
        return values.reshape(len(values), -1, rebin).sum(2)

    weights = balanced_weights(flux, ivar, 2 * rebin)
    total = summed(weights)
    means = [divide(summed(weights * values), total, total > 0, 1) for values in others]
    return *weighted_means(summed, flux, ivar, weights), means


def _forest_variance(recipe: Recipe, mean: np.ndarray, velocity_width: np.ndarray) -> np.ndarray:
    """Scale the model's variance of δ, which is for bins of 1 Å, to pixels of that many km/s."""
    bin_width = LIGHT / np.mean(recipe.window)
    ratio = np.hypot(bin_width, _COHERENCE) / np.hypot(velocity_width, _COHERENCE)
    return recipe.factors.forest_variance(mean) * ratio
