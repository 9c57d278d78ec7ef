"""`fit_continuum` and `cross_fit`: learn quasars' continua from a set of spectra."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np

import jaxml
from jaxml._core.checks import FitError, choose, whole_number
from jaxml.io.inputs import Progress
from jaxml.io.spectra import Spectra
from jaxml.quasar.binning import Window
from jaxml.quasar.continuum import methods, repeats
from jaxml.quasar.continuum.curves import CurvePairs, smoothed_pairs
from jaxml.quasar.continuum.factor import FactorModel
from jaxml.quasar.continuum.flags import screened
from jaxml.quasar.continuum.methods import METHODS, CurveModel
from jaxml.quasar.continuum.model import ContinuumModel, checked_level, second_opinion
from jaxml.quasar.continuum.prediction import Prediction, joined, listed
from jaxml.quasar.continuum.preparation import (
    COURSE_RED_SIDE,
    FOREST,
    Binned,
    Preparation,
    by_chunks,
    red_side_for,
)
from jaxml.quasar.continuum.training import train
from jaxml.quasar.forest import LYMAN_BETA, OpticalDepth, becker_2013

_BLUEST = 1030  # Å: the factor model starts just redward of Lyβ, if the spectra do
# Of the training spectra, so many must cover a wavelength for the default window to hold it.
_MOST_SPECTRA = 0.9  # for the course's methods, which drop a spectrum that misses any of it
_ENOUGH_SPECTRA = 5  # for the factor model; that leaves some to each fold of a cross-fit


def fit_continuum(
    spectra: Spectra,
    method: str = "auto",
    *,
    predict: Window | None = None,
    given: Window | None = None,
    bandwidth: float = 5.0,
    neighbors: int | None = None,
    normalize: bool = True,
    level: float = 0.9,
    tau_eff: OpticalDepth | None = becker_2013,
    progress: Progress = iter,
) -> ContinuumModel:
    """Learn to predict quasars' continua.

    Args:
        spectra: The training set. Those that are unusable or flagged are listed in `.left_out`.
        method: "factor" or "auto" for the probabilistic model of the whole spectrum; "knn",
            "ridge" or "mean" for the course's regression from the red side.
        predict: The window to predict, in rest-frame Å. By default 1040 to 1199, or the part of
            that which the spectra cover.
        given: The red side. By default 1230 to 1599, or from 1300 for the course's methods.
        bandwidth: Of the smoother, in rest-frame Å. The factor model uses it for `observed` alone.
        neighbors: For "knn". By default it is cross-validated.
        normalize: Divide each spectrum by its median flux on the red side. The factor model's
            continua do not depend on it.
        level: The probability that the band should hold.
        tau_eff: The forest's effective optical depth as a function of redshift, or None to leave
            the spectra as they are. It applies to spectra that have redshifts.
        progress: Wraps the loop over the stages of the fit, as `tqdm` does.

    Examples:
        >>> spectra, _ = jaxml.quasar.simulate(12, redshift=2.8)
        >>> fit_continuum(spectra).origin["objects"]
        12
    """
    training = _Training.of(
        spectra,
        method,
        predict=predict,
        given=given,
        bandwidth=bandwidth,
        neighbors=neighbors,
        normalize=normalize,
        level=level,
        tau_eff=tau_eff,
    )
    return training.fit(np.ones(len(spectra), bool), progress)


def default_settings() -> dict[str, Any]:
    """Return the options of `fit_continuum` that shape a model, with their defaults."""
    defaults = fit_continuum.__kwdefaults__ or {}
    return {name: value for name, value in defaults.items() if name != "progress"}


def default_given(method: str, predict: Window) -> Window:
    """Return the red side that a method uses unless it is told another."""
    return COURSE_RED_SIDE if method in METHODS else red_side_for(predict)


def cross_fit(
    spectra: Spectra,
    method: str = "auto",
    *,
    use_forest: bool = True,
    progress: Progress = iter,
    **options: Any,
) -> Prediction:
    """Predict each spectrum by a model that has seen no spectrum of that object.

    The options are `fit_continuum`'s, and `use_forest` is `ContinuumModel.predict`'s.

    Examples:
        >>> spectra, _ = jaxml.quasar.simulate(20)
        >>> cross_fit(spectra, "ridge").continuum.shape
        (20, 160)
    """
    training = _Training.of(spectra, method, **default_settings() | options)
    usable = training.reasons == ""
    training.require(usable, 3, "cross-fitting")
    objects = training.objects
    groups = [np.isin(objects, objects[usable][held]) for held in repeats.folds(objects[usable])]
    groups[0] |= ~np.any(groups, 0)  # spectra that cannot be trained on still get their rows
    parts = [training.fit(~held).predict(spectra[held], use_forest) for held in progress(groups)]
    return joined(parts, np.argsort(np.concatenate([np.flatnonzero(held) for held in groups])))


@dataclass(frozen=True)
class _Training:
    """Checked settings and prepared spectra, for a fit to any subset of them."""

    method: str
    preparation: Preparation
    neighbors: int | None
    level: float
    centres: np.ndarray
    prepared: Binned | CurvePairs
    reasons: np.ndarray
    ids: np.ndarray
    objects: np.ndarray

    @staticmethod
    def of(
        spectra: Spectra,
        method: str,
        *,
        predict: Window | None,
        given: Window | None,
        bandwidth: float,
        neighbors: int | None,
        normalize: bool,
        level: float,
        tau_eff: OpticalDepth | None,
    ) -> "_Training":
        """Check the settings, which are those of `fit_continuum`, and prepare the spectra."""
        choose("method", method, dict.fromkeys(("auto", "factor", *METHODS)))
        if neighbors is not None:
            neighbors = whole_number("neighbors", neighbors, 1)
        level = checked_level(level)
        by_curves = method in METHODS
        ends = by_chunks(_rest_range, spectra)
        if predict is None:
            predict = _covered(ends, FOREST, by_most=by_curves)
        if given is None:
            given = default_given(method, predict)
        rest_frame = spectra.redshift is None
        preparation = Preparation(predict, given, bandwidth, normalize, tau_eff, whole=rest_frame)
        low, high = preparation.span
        if not rest_frame and tau_eff is not None and low < LYMAN_BETA:
            raise ValueError(
                f"the windows must lie redward of Lyβ ({LYMAN_BETA} Å), whose forest is not"
                " modelled"
            )

        bluest = min(low, _covered(ends, (_BLUEST, FOREST[1]), by_most=False)[0])
        centres = np.arange(math.floor(bluest), math.ceil(high) + 1.0)
        if by_curves:
            prepared = by_chunks(partial(smoothed_pairs, preparation), spectra)
            _, flags = second_opinion(spectra)
            reasons = np.where(prepared.reason == "", screened(flags), prepared.reason)
        else:
            prepared = by_chunks(partial(preparation.bins, centres=centres), spectra)
            reasons = prepared.reason
        objects = repeats.objects(spectra)
        return _Training(
            method, preparation, neighbors, level, centres, prepared, reasons, spectra.ids, objects
        )

    def require(self, rows: np.ndarray, least: int, purpose: str) -> None:
        """Raise unless those rows hold enough distinct objects."""
        if (count := len(set(self.objects[rows]))) < least:
            unusable = listed(self.ids, self.reasons)[:1]
            raise FitError(
                f"{count} distinct spectra are usable, and {purpose} needs at least {least}"
                + "".join(f"; {name} is left out: {reason}" for name, reason in unusable)
            )

    def fit(self, rows: np.ndarray, progress: Progress = iter) -> ContinuumModel:
        """Fit a model to the spectra that `rows` marks."""
        reasons = self.reasons.copy()
        used = rows & (reasons == "")
        self.require(used, 2, "training")
        prepared = jax.tree.map(lambda array: array[used], self.prepared)
        objects = self.objects[used]
        fitted: FactorModel | CurveModel
        if isinstance(prepared, Binned):
            self._require_windows(prepared)
            fitted, reasons[used] = train(self.centres, prepared.bins, objects, progress)
        else:
            fitted = methods.fit(
                prepared,
                objects,
                self.preparation,
                method=self.method,
                neighbors=self.neighbors,
                level=self.level,
                progress=progress,
            )
        used &= reasons == ""
        origin = {
            "jaxml": jaxml.__version__,
            "spectra": int(used.sum()),
            "objects": len(set(self.objects[used])),
        }
        left_out = listed(self.ids[rows], reasons[rows])
        return ContinuumModel(self.method, self.preparation, self.level, fitted, origin, left_out)

    def _require_windows(self, prepared: Binned) -> None:
        """Raise if no spectrum covers `predict`, where the prior alone would then answer."""
        seen = self.centres[prepared.bins.weights.any(0)]
        low, high = self.preparation.predict
        margin = self.preparation.bandwidth
        if seen[0] > low + margin or seen[-1] < high - margin:
            raise FitError(
                f"no training spectrum covers all of predict, {low:g}-{high:g} Å; together they"
                f" cover {seen[0]:g}-{seen[-1]:g} Å"
            )


def _rest_range(spectra: Spectra) -> np.ndarray:
    """Return each spectrum's first and last rest wavelength with data, (count, 2)."""
    rest = np.where(spectra.present, spectra.rest_wavelength, np.nan)
    return np.c_[np.fmin.reduce(rest, 1), np.fmax.reduce(rest, 1)]


def _covered(ends: np.ndarray, window: Window, by_most: bool) -> Window:
    """Return the part of the window that enough spectra cover, or all of it if there is none."""
    steps = np.arange(window[0], window[1] + 1.0)
    counts = ((ends[:, :1] <= steps + 0.5) & (steps - 0.5 <= ends[:, 1:])).sum(0)
    needed = _MOST_SPECTRA * counts.max() if by_most else min(_ENOUGH_SPECTRA, counts.max())
    held = steps[counts >= needed]
    return (held[0], held[-1]) if held[-1] - held[0] >= 4 else window
