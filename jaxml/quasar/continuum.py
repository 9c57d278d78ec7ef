"""`fit_continuum`: learn the continuum in the forest from the red side of each spectrum."""

import math
import numbers
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxml.arrays import FitError, choose, whole_number
from jaxml.io.spectra import Spectra
from jaxml.quasar.forest import LYMAN_BETA, OpticalDepth, becker_2013
from jaxml.quasar.methods import METHODS, Band, Predictor, blend, conformal_band, fit_method, folds
from jaxml.quasar.preparation import Preparation, Sample, grid
from jaxml.units import in_angstroms

FOLDS = 5
MAX_WINDOW = 5000  # Å, across both windows
Progress = Callable[[Iterable[Any]], Iterable[Any]]


@dataclass(frozen=True, eq=False)
class Prediction:
    """A row per spectrum, in its own flux units; NaN for those in `left_out`."""

    wavelength: np.ndarray  # rest-frame
    ids: np.ndarray
    continuum: np.ndarray
    lower: np.ndarray  # the band covers `observed`, not the unseen true continuum
    upper: np.ndarray
    observed: np.ndarray  # the smoothed spectrum over the mean transmission
    scale: np.ndarray  # what each spectrum was normalised by
    by_method: dict[str, np.ndarray]  # the continuum from each method that was fitted
    reasons: np.ndarray  # why a row is NaN; "" for the others

    @property
    def left_out(self) -> list[tuple[str, str]]:
        """(id, reason) for each spectrum with no prediction."""
        return [
            (str(name), reason)
            for name, reason in zip(self.ids, self.reasons, strict=True)
            if reason
        ]

    def coverage(self) -> float:
        """The share of the predicted spectra whose whole `observed` curve is inside the band."""
        inside = ((self.lower <= self.observed) & (self.observed <= self.upper)).all(1)
        return float(inside.sum() / max(np.sum(self.reasons == ""), 1))

    def errors(self) -> dict[str, float]:
        """Each method's mean over spectra of Σ (continuum - observed)², after normalising."""
        used = self.reasons == ""
        return {
            method: float(
                (((curves - self.observed) / self.scale[:, None])[used] ** 2).sum() / used.sum()
            )
            if used.any()
            else math.nan
            for method, curves in self.by_method.items()
        }


@dataclass(frozen=True, eq=False)
class ContinuumModel:
    method: str
    preparation: Preparation
    predictors: dict[str, Predictor]
    shares: dict[str, float]  # of each method in the prediction
    band: Band
    level: float
    left_out: list[tuple[str, str]]  # (id, reason) for each spectrum not trained on

    def predict(self, spectra: Spectra) -> Prediction:
        """The continuum of each spectrum, from its `given` window alone."""
        return self._predict(self.preparation(spectra), spectra.ids)

    def _predict(self, sample: Sample, ids: np.ndarray) -> Prediction:
        usable = sample.reason == ""
        used = sample.take(usable)

        def in_flux_units(curves: np.ndarray) -> np.ndarray:
            rows = np.full(sample.targets.shape, np.nan)
            rows[usable] = curves * used.scale[:, None]
            return rows

        curves = {
            name: in_flux_units(self.preparation.sharpened(predict(used)))
            for name, predict in self.predictors.items()
        }
        continuum = curves[self.method] = _mixed(curves, self.shares)
        margin = in_flux_units(self.band.half_width(used))
        return Prediction(
            grid(self.preparation.predict),
            ids,
            continuum,
            continuum - margin,
            continuum + margin,
            in_flux_units(used.targets),
            sample.scale,
            curves,
            sample.reason,
        )


def _mixed(curves: dict[str, np.ndarray], shares: dict[str, float]) -> np.ndarray:
    return np.sum([share * curves[name] for name, share in shares.items()], 0)


def fit_continuum(
    spectra: Spectra,
    method: str = "auto",
    *,
    predict: tuple[float, float] = (1150, 1199),
    given: tuple[float, float] = (1300, 1599),
    bandwidth: float = 5.0,
    neighbors: int | None = None,
    normalize: bool = True,
    level: float = 0.9,
    tau_eff: OpticalDepth | None = becker_2013,
    progress: Progress = iter,
) -> ContinuumModel:
    """Learn to predict a quasar's continuum in one rest-frame window from another.

    Args:
        spectra: The training set. Those that do not cover the windows are listed in `.left_out`.
        method: "mean", "knn", "ridge", "factor", or "auto" for their cross-validated blend.
        predict, given: The two windows, in rest-frame Å.
        bandwidth: Of the smoother, in rest-frame Å.
        neighbors: For "knn". By default it is cross-validated.
        normalize: Divide each spectrum by its median flux in the `given` window.
        level: The share of whole curves that the band should cover.
        tau_eff: The forest's effective optical depth as a function of redshift, or None to leave
            the spectra as they are. It applies to spectra that have redshifts.
        progress: Wraps the loop over folds, as `tqdm` does.
    """
    recipe = _Recipe.checked(
        spectra, method, predict, given, bandwidth, neighbors, normalize, level, tau_eff
    )
    return recipe.fit(recipe.preparation(spectra), spectra.ids, progress)


def cross_fit(
    spectra: Spectra, method: str = "auto", *, progress: Progress = iter, **options: Any
) -> Prediction:
    """Predict each spectrum by a model that has not seen it. The options are `fit_continuum`'s."""
    settings = {**(fit_continuum.__kwdefaults__ or {}), **options}
    del settings["progress"]
    recipe = _Recipe.checked(spectra, method, **settings)
    sample = recipe.preparation(spectra)
    usable = np.flatnonzero(sample.reason == "")
    if len(set(spectra.ids[usable])) < 3:
        raise FitError(_too_few(sample, spectra.ids, "cross-fitting needs at least 3"))
    groups = [usable[held] for held in folds(spectra.ids[usable], FOLDS)]
    groups[0] = np.union1d(groups[0], np.flatnonzero(sample.reason != ""))
    parts = []
    for held in progress(groups):
        others = np.setdiff1d(usable, held)
        model = recipe.fit(sample.take(others), spectra.ids[others])
        parts.append(model._predict(sample.take(held), spectra.ids[held]))
    order = np.argsort(np.concatenate(groups))

    def joined(pieces: list[Any]) -> Any:
        if isinstance(pieces[0], dict):
            return {name: joined([piece[name] for piece in pieces]) for name in pieces[0]}
        return np.concatenate(pieces)[order]

    per_row = vars(parts[0]).keys() - {"wavelength"}
    return replace(
        parts[0], **{name: joined([getattr(part, name) for part in parts]) for name in per_row}
    )


def _too_few(sample: Sample, ids: np.ndarray, need: str) -> str:
    unusable = np.flatnonzero(sample.reason != "")
    example = (
        f"; {ids[unusable[0]]} is left out as {sample.reason[unusable[0]]}" if len(unusable) else ""
    )
    return f"{len(set(ids[sample.reason == '']))} distinct spectra are usable, and {need}{example}"


@dataclass(frozen=True)
class _Recipe:
    method: str
    preparation: Preparation
    neighbors: int | None
    level: float

    @staticmethod
    def checked(
        spectra: Spectra,
        method: str,
        predict: Any,
        given: Any,
        bandwidth: float,
        neighbors: int | None,
        normalize: bool,
        level: float,
        tau_eff: OpticalDepth | None,
    ) -> "_Recipe":
        choose("method", method, dict.fromkeys(("auto", *METHODS)))
        predict, given = _window("predict", predict), _window("given", given)
        if predict[0] <= given[1] and given[0] <= predict[1]:
            raise ValueError(f"predict {predict} and given {given} overlap; keep them apart")
        if np.ptp([*predict, *given]) > MAX_WINDOW:
            raise ValueError(f"predict and given may span at most {MAX_WINDOW} Å together")
        bandwidth = in_angstroms("bandwidth", bandwidth)
        if not isinstance(bandwidth, numbers.Real) or not 0 < float(bandwidth) < math.inf:
            raise ValueError(f"bandwidth must be a positive number of Å; got {bandwidth!r}")
        if not 0 < level < 1:
            raise ValueError(f"level must be between 0 and 1; got {level!r}")
        rest_frame = getattr(spectra, "redshift", None) is None
        if not rest_frame and tau_eff is not None and min(*predict, *given) < LYMAN_BETA:
            raise ValueError(
                f"the windows must lie redward of Lyβ ({LYMAN_BETA} Å), whose forest is not"
                " modelled"
            )
        preparation = Preparation(
            predict, given, float(bandwidth), normalize, tau_eff, whole=rest_frame
        )
        return _Recipe(
            method,
            preparation,
            neighbors if neighbors is None else whole_number("neighbors", neighbors, 1),
            level,
        )

    def fit(self, everything: Sample, ids: np.ndarray, progress: Progress = iter) -> ContinuumModel:
        usable = everything.reason == ""
        sample, count = everything.take(usable), len(set(ids[usable]))
        if count < 2:
            raise FitError(_too_few(everything, ids, "training needs at least 2"))
        names = METHODS if self.method == "auto" else tuple(dict.fromkeys(("mean", self.method)))
        predictors = {
            name: fit_method(name, sample, self.preparation, self.neighbors) for name in names
        }

        held_out = {name: np.empty_like(sample.targets) for name in names}
        for held in progress(folds(ids[usable], FOLDS)):
            neighbors = self.neighbors and min(self.neighbors, int(np.sum(~held)))
            for name in names:
                predictor = fit_method(name, sample.take(~held), self.preparation, neighbors)
                held_out[name][held] = predictor(sample.take(held))
        shares = blend(held_out, sample) if self.method == "auto" else {self.method: 1.0}
        band = conformal_band(
            sample.targets - self.preparation.sharpened(_mixed(held_out, shares)),
            sample,
            self.level,
        )
        if math.isinf(band.quantile):
            needed = math.ceil(self.level / (1 - self.level) - 1e-9)
            warnings.warn(
                f"too few training spectra for a {100 * self.level:g}% band, which needs {needed};"
                " it is infinite",
                stacklevel=3,
            )
        left_out = list(zip(ids[~usable].tolist(), everything.reason[~usable], strict=True))
        return ContinuumModel(
            self.method, self.preparation, predictors, shares, band, self.level, left_out
        )


def _window(name: str, window: Any) -> tuple[float, float]:
    ends = np.asarray(in_angstroms(name, window), float)
    if ends.shape != (2,) or not 0 < ends[0] <= ends[1] - 4 < math.inf:
        raise ValueError(
            f"{name} must be (low, high) in rest-frame Å, at least 4 Å wide; got {window!r}"
        )
    return float(ends[0]), float(ends[1])
