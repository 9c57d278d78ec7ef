"""A fitted continuum model: its predictions, and its file."""

import os
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from jaxml.io.spectra import Spectra
from jaxml.quasar.binning import within
from jaxml.quasar.continuum import methods, posterior, storage
from jaxml.quasar.continuum.factor import FactorModel
from jaxml.quasar.continuum.methods import CurveModel
from jaxml.quasar.continuum.prediction import Prediction
from jaxml.quasar.continuum.preparation import RED_SIDE, Preparation, red_side_for
from jaxml.quasar.forest import OpticalDepth

BUNDLED = Path(__file__).with_name("sdss.npz")
_ADJUSTABLE = {"predict", "given", "bandwidth", "normalize", "level"}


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
        """The forest's effective optical depth that it was trained with."""
        return self.preparation.tau_eff

    def predict(self, spectra: Spectra, use_forest: bool = True) -> Prediction:
        """Predict the continuum of each spectrum.

        Args:
            spectra: Any number, with whatever pixels they have.
            use_forest: If False, only the `given` window is used, as the methods "knn", "ridge"
                and "mean" always do.
        """
        settings: dict[str, Any] = {"method": self.method, "level": self.level}
        if isinstance(self.fitted, FactorModel):
            settings |= {"use_forest": use_forest, "training_objects": self.origin["objects"]}
            return posterior.predict(self.fitted, self.preparation, spectra, **settings)
        prediction = methods.predict(self.fitted, self.preparation, spectra, **settings)
        chi2, flags = second_opinion(spectra)
        usable = prediction.reasons == ""
        chi2 = np.where(usable, chi2, np.nan)
        return replace(prediction, chi2=chi2, flags=np.where(usable, flags, prediction.reasons))

    def adjusted(self, **options: Any) -> "ContinuumModel":
        """Return a factor model with another predict, given, bandwidth, normalize or level."""
        if unknown := options.keys() - _ADJUSTABLE:
            raise ValueError(f"{min(unknown)} is fixed in training; fit a new model to change it")
        level = checked_level(options.pop("level", self.level))
        if "predict" in options and self.preparation.given == RED_SIDE:
            options.setdefault("given", red_side_for(options["predict"]))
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


def checked_level(level: float) -> float:
    """Return the probability that a band should hold, or raise if it is none."""
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1; got {level!r}")
    return float(level)


def load_model(path: str | os.PathLike[str] | None = None) -> ContinuumModel:
    """Load a saved model or, with no path, the one fitted to Sloan Digital Sky Survey data.

    Examples:
        >>> spectra, _ = jaxml.quasar.simulate(12, redshift=2.8)
        >>> prediction = load_model().predict(spectra)
        >>> prediction.continuum.shape, prediction.flags[0]
        ((12, 160), '')
    """
    return ContinuumModel(**storage.load(BUNDLED if path is None else Path(path)))


_bundled = cache(load_model)


def second_opinion(spectra: Spectra) -> tuple[np.ndarray, np.ndarray]:
    """Return χ² and flags from the bundled model's view of the red side, for methods with none."""
    if spectra.redshift is None:
        return np.full(len(spectra), np.nan), np.full(len(spectra), "", object)
    model = _bundled()
    assert isinstance(model.fitted, FactorModel)
    found = posterior.infer(model.fitted, model.preparation, spectra, use_forest=False)
    return found.fit.symptoms.chi2, np.where(found.binned.reason == "", found.flags, "")
