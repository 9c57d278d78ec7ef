"""Predict continua with the factor model: from spectra to bins, and from the fit to flux units."""

import operator
from functools import partial
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from jaxml._core.arrays import divide
from jaxml._core.threads import in_threads
from jaxml.io.spectra import Spectra
from jaxml.quasar.binning import grid, within
from jaxml.quasar.continuum import flags, prior
from jaxml.quasar.continuum.factor import FactorModel, FittedContinua
from jaxml.quasar.continuum.prediction import Prediction, to_observed_flux
from jaxml.quasar.continuum.preparation import Binned, Preparation, by_chunks

_UNRESOLVED = 0.01  # of a continuum: detail that is finer than the factors
_STRONG_LINES = (1180, 1275), (1480, 1585)  # Å: Lyα with N V, and C IV, which would sway a slope


class Inference(NamedTuple):
    """The factor model's view of some spectra, on its own bins."""

    binned: Binned
    fit: FittedContinua
    flags: np.ndarray  # or, for a spectrum with no fit, the reason


def infer(
    model: FactorModel, preparation: Preparation, spectra: Spectra, use_forest: bool
) -> Inference:
    """Fit each spectrum, and say what is wrong with it."""
    prepare = partial(preparation.bins, centres=model.wavelength, use_forest=use_forest)
    binned = by_chunks(prepare, spectra)
    usable = binned.reason == ""
    fit = model.fit(binned.bins, usable, (0, np.inf) if use_forest else preparation.given)
    tilt = _tilt(model, fit.log_continuum, binned.bins.weights > 0)
    findings = fit.symptoms.findings()
    findings = flags.with_calibration(findings, spectra.filled("flux_unit"), binned.scale, tilt)
    findings[flags.RED_SIDE_ALONE] = use_forest & preparation.lacks_tau_eff(spectra)
    return Inference(binned, fit, np.where(usable, flags.as_text(findings), binned.reason))


def _tilt(model: FactorModel, log_continuum: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Return each continuum's power-law index less the model's, over the bins that were seen."""
    for line in _STRONG_LINES:
        seen = seen & ~within(model.wavelength, line)
    log_rest = np.log(model.wavelength)
    centre = divide(seen @ log_rest, seen.sum(1), seen.sum(1) > 0)
    lever = seen * (log_rest - centre[:, None])
    spread = np.sum(lever**2, 1)
    return divide(np.sum(lever * (log_continuum - model.params.mean), 1), spread, spread > 0)


def interpolated(model: FactorModel, values: np.ndarray, rest: np.ndarray) -> np.ndarray:
    """Interpolate rows of values on the model's bins, and hold them level past its ends.

    `values` is (count, bins), and `rest` is in Å, (n,) or (count, n).
    """
    last = len(model.wavelength) - 1
    place = np.atleast_2d(np.nan_to_num(rest - model.wavelength[0]).clip(0, last))
    left = np.minimum(place.astype(int), last - 1)
    below = np.take_along_axis(values, left, 1)
    above = np.take_along_axis(values, left + 1, 1)
    return below + (place - left) * (above - below)


def predict(
    model: FactorModel,
    preparation: Preparation,
    spectra: Spectra,
    *,
    use_forest: bool,
    level: float,
    method: str,
    training_objects: int,
) -> Prediction:
    """Return each spectrum's continuum, with an interval that holds it at that `level`."""
    jobs = [
        partial(infer, model, preparation, spectra, use_forest),
        partial(by_chunks, partial(preparation.observed, centres=model.wavelength), spectra),
    ]
    found, observed = in_threads(operator.call, jobs)  # side by side, as is their compiling
    scale = found.binned.scale
    rest = grid(preparation.predict)
    to_flux = to_observed_flux(spectra, rest)
    log_continuum = found.fit.log_continuum + np.log(scale)[:, None]
    continuum = to_flux * np.exp(interpolated(model, log_continuum, rest))

    # From the red side alone, the forest's continuum is a regression on `rank` factors that was
    # fitted to a limited set. The variance of such a prediction is (1 + rank / size) times σ².
    inflation = 1 + model.params.factors.shape[1] / (training_objects + prior.SPECTRA)
    is_red_only = preparation.lacks_tau_eff(spectra) | (not use_forest)
    log_std = found.fit.log_std * np.where(is_red_only, inflation**0.5, 1)[:, None]
    relative_std = np.hypot(interpolated(model, log_std, rest), _UNRESOLVED)
    margin = np.exp(NormalDist().inv_cdf((1 + level) / 2) * relative_std)

    # The baseline is the mean spectrum, at this one's level on the red side.
    is_red = within(model.wavelength, preparation.given)
    red_level = (log_continuum - model.params.mean)[:, is_red].mean(1, keepdims=True)
    baseline = to_flux * np.exp(interpolated(model, model.params.mean + red_level, rest))

    return Prediction(
        wavelength=rest,
        band="posterior",
        level=level,
        ids=spectra.ids,
        continuum=continuum,
        std=continuum * relative_std,
        lower=continuum / margin,
        upper=continuum * margin,
        chi2=found.fit.symptoms.chi2,
        flags=found.flags,
        reasons=found.binned.reason,
        observed=np.where((found.binned.reason == "")[:, None], to_flux * observed, np.nan),
        scale=scale if preparation.normalize else np.ones_like(scale),
        by_method={"mean": baseline, method: continuum},
    )
