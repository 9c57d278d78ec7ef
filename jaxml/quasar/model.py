"""A fitted continuum model: its predictions, and its file."""

import os
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np

from jaxml.io.spectra import Spectra
from jaxml.quasar import binning, storage
from jaxml.quasar.binning import grid, within
from jaxml.quasar.factor import FactorModel
from jaxml.quasar.forest import OpticalDepth
from jaxml.quasar.methods import CurveModel
from jaxml.quasar.prediction import Prediction
from jaxml.quasar.preparation import Binned, Preparation, by_chunks
from jaxml.quasar.response import response

BUNDLED = Path(__file__).with_name("sdss.npz")
_ADJUSTABLE = ("predict", "given", "bandwidth", "normalize", "level")
_UNRESOLVED = 0.01  # of a continuum: detail that is finer than the factors


@dataclass(frozen=True, eq=False)
class ContinuumModel:
    """What `fit_continuum` and `load_model` return.

    Attributes:
        origin: Where it came from: the version that fitted it, and the size of its training set.
        left_out: (id, reason) for each spectrum that it was not trained on.
    """

    method: str
    preparation: Preparation
    level: float
    fitted: FactorModel | CurveModel
    origin: dict[str, Any]
    left_out: list[tuple[str, str]]

    @property
    def tau_eff(self) -> OpticalDepth | None:
        return self.preparation.tau_eff

    def predict(self, spectra: Spectra, use_forest: bool = True) -> Prediction:
        """The continuum of each spectrum.

        Args:
            spectra: Any number, with whatever pixels they have.
            use_forest: If False, only the `given` window is used, as the methods "knn", "ridge"
                and "mean" always do.
        """
        if isinstance(self.fitted, FactorModel):
            return self.by_factors(spectra, use_forest)
        return self._by_curves(self.fitted, spectra)

    def adjusted(self, **options: Any) -> "ContinuumModel":
        """The factor model with another `predict`, `given`, `bandwidth`, `normalize` or `level`."""
        if unknown := options.keys() - set(_ADJUSTABLE):
            raise ValueError(f"{min(unknown)} is fixed in training; fit a new model to change it")
        level = checked_level(options.pop("level", self.level))
        preparation = replace(self.preparation, **options)
        if (preparation, level) == (self.preparation, self.level):
            return self
        if not isinstance(self.fitted, FactorModel):
            raise ValueError(f"the settings of a {self.method} model are fixed in training")
        low, high = self.fitted.wavelength[[0, -1]]
        if not within(np.array(preparation.span), (low, high)).all():
            raise ValueError(f"predict and given must lie in the model's rest {low:g}-{high:g} Å")
        return replace(self, preparation=preparation, level=level)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, for `load_model`."""
        storage.save(Path(path), **vars(self))

    def by_factors(self, spectra: Spectra, use_forest: bool, smoothing: bool = True) -> Prediction:
        """Without `smoothing`, which is a quarter of the work, `observed` is NaN."""
        assert isinstance(self.fitted, FactorModel)
        model, preparation, centres = self.fitted, self.preparation, self.fitted.wavelength
        wavelength, red = grid(preparation.predict), within(centres, preparation.given)

        def prepare(spectra: Spectra) -> tuple[Binned, np.ndarray]:
            bins = binning.binned(spectra, centres, self.tau_eff)
            blank = np.full((len(spectra), len(wavelength)), np.nan)
            observed = preparation.observed(bins, centres) if smoothing else blank
            if not use_forest:
                return preparation.bins(spectra, centres, use_forest), observed
            return preparation.normalised(spectra, bins, centres, use_forest), observed

        def on_grid(values: np.ndarray) -> np.ndarray:
            left, part = np.divmod(wavelength - centres[0], 1)
            left, right = left.astype(int), np.minimum(left + 1, len(centres) - 1).astype(int)
            return values[..., left] * (1 - part) + values[..., right] * part

        (scale, bins, reasons), observed = by_chunks(prepare, spectra)
        fit = model.fit(bins, usable := reasons == "")
        log_continuum = fit.log_continuum + np.log(scale)[:, None]
        factor = _response(spectra, wavelength)
        level = (log_continuum - model.params.mean)[:, red].mean(1, keepdims=True)
        continuum = factor * np.exp(on_grid(log_continuum))
        relative = np.hypot(on_grid(fit.log_std), _UNRESOLVED)
        margin = np.exp(NormalDist().inv_cdf((1 + self.level) / 2) * relative)
        return Prediction(
            wavelength,
            "posterior",
            self.level,
            spectra.ids,
            continuum,
            continuum * relative,
            continuum / margin,
            continuum * margin,
            fit.symptoms.chi2,
            np.where(usable, fit.symptoms.flags(), reasons),
            reasons,
            np.where(usable[:, None], factor * observed, np.nan),
            scale if preparation.normalize else np.ones_like(scale),
            {"mean": factor * np.exp(on_grid(model.params.mean) + level), self.method: continuum},
        )

    def _by_curves(self, model: CurveModel, spectra: Spectra) -> Prediction:
        sample = by_chunks(self.preparation.curves, spectra)
        used = sample.take(usable := sample.reason == "")
        factor = _response(spectra, grid(self.preparation.predict))

        def in_flux_units(curves: np.ndarray) -> np.ndarray:
            rows = np.full(sample.targets.shape, np.nan)
            rows[usable] = curves * used.scale[:, None]
            return rows * factor

        curves = {
            name: in_flux_units(self.preparation.sharpened(regression.predict(used.inputs)))
            for name, regression in (("mean", model.baseline), (self.method, model.regression))
        }
        continuum, margin = curves[self.method], in_flux_units(model.band.half_width(used))
        chi2, flags = second_opinion(spectra)
        return Prediction(
            grid(self.preparation.predict),
            "conformal",
            self.level,
            spectra.ids,
            continuum,
            np.full_like(continuum, np.nan),
            continuum - margin,
            continuum + margin,
            np.where(usable, chi2, np.nan),
            np.where(usable, flags, sample.reason),
            sample.reason,
            in_flux_units(used.targets),
            sample.scale,
            curves,
        )


def _response(spectra: Spectra, rest: np.ndarray) -> Any:
    """The factor that takes a quasar's own continuum to the flux as it was given."""
    z = np.nan_to_num(spectra.filled("redshift"))[:, None]
    return 1.0 if (factor := response(spectra, rest * (1 + z))) is None else factor


def checked_level(level: float) -> float:
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1; got {level!r}")
    return float(level)


def load_model(path: str | os.PathLike[str] | None = None) -> ContinuumModel:
    """A saved model or, with no path, the bundled one, fitted to Sloan Digital Sky Survey data.

    Example:
        >>> spectra, _ = jaxml.quasar.simulate(12, redshift=2.8)
        >>> prediction = load_model().predict(spectra)
        >>> prediction.continuum.shape, prediction.flags[0]
        ((12, 160), '')
    """
    return ContinuumModel(**storage.load(BUNDLED if path is None else Path(path)))


_bundled = cache(load_model)


def second_opinion(spectra: Spectra) -> tuple[np.ndarray, np.ndarray]:
    """χ² and flags from the bundled model's view of the red side, for methods that have none."""
    chi2, flags = np.full(len(spectra), np.nan), np.full(len(spectra), "", object)
    if spectra.redshift is None:
        return chi2, flags
    model = _bundled()
    assert isinstance(model.fitted, FactorModel)
    prepare = partial(model.preparation.bins, centres=model.fitted.wavelength, use_forest=False)
    _, bins, reasons = by_chunks(prepare, spectra)
    symptoms = model.fitted.fit(bins, reasons == "").symptoms
    return symptoms.chi2, np.where(reasons, flags, symptoms.flags())
