"""`fit_continuum` and `cross_fit`: learn quasars' continua from a set of spectra."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np

import jaxml
from jaxml._core.checks import FitError, choose, whole_number
from jaxml.io.spectra import Spectra
from jaxml.quasar import repeats
from jaxml.quasar.binning import Window
from jaxml.quasar.factor import FactorModel
from jaxml.quasar.flags import screened
from jaxml.quasar.forest import LYMAN_BETA, OpticalDepth, becker_2013
from jaxml.quasar.methods import METHODS, CurveModel, fit_curves
from jaxml.quasar.model import ContinuumModel, checked_level, second_opinion
from jaxml.quasar.prediction import Prediction, joined, listed
from jaxml.quasar.preparation import Binned, Preparation, Sample, by_chunks
from jaxml.quasar.training import Progress, train

FOREST = 1040, 1199  # Å: the default window
_BLUEST = 1030  # Å: the factor model starts just redward of Lyβ, if the spectra do


def fit_continuum(
    spectra: Spectra,
    method: str = "auto",
    *,
    predict: Window | None = None,
    given: Window = (1300, 1599),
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
        given: The red side.
        bandwidth: Of the smoother, in rest-frame Å. The factor model uses it for `observed` alone.
        neighbors: For "knn". By default it is cross-validated.
        normalize: Divide each spectrum by its median flux on the red side. The factor model's
            continua do not depend on it.
        level: The probability that the band should hold.
        tau_eff: The forest's effective optical depth as a function of redshift, or None to leave
            the spectra as they are. It applies to spectra that have redshifts.
        progress: Wraps the loop over the stages of the fit, as `tqdm` does.

    Example:
        >>> spectra, _ = jaxml.quasar.simulate(12, redshift=2.8)
        >>> fit_continuum(spectra).origin["objects"]
        12
    """
    options = predict, given, bandwidth, neighbors, normalize, level, tau_eff
    return _Training.of(spectra, method, *options).fit(np.ones(len(spectra), bool), progress)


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

    Example:
        >>> spectra, _ = jaxml.quasar.simulate(20)
        >>> cross_fit(spectra, "ridge").continuum.shape
        (20, 160)
    """
    settings = {**(fit_continuum.__kwdefaults__ or {}), **options}
    del settings["progress"]
    training = _Training.of(spectra, method, **settings)
    usable = training.reasons == ""
    training.require(usable, 3, "cross-fitting")
    objects = training.objects
    groups = [np.isin(objects, objects[usable][held]) for held in repeats.folds(objects[usable])]
    groups[0] |= ~np.any(groups, 0)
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
    prepared: Binned | Sample
    reasons: np.ndarray
    ids: np.ndarray
    objects: np.ndarray

    @staticmethod
    def of(
        spectra: Spectra,
        method: str,
        predict: Window | None,
        given: Window,
        bandwidth: float,
        neighbors: int | None,
        normalize: bool,
        level: float,
        tau_eff: OpticalDepth | None,
    ) -> "_Training":
        choose("method", method, dict.fromkeys(("auto", "factor", *METHODS)))
        neighbors = neighbors if neighbors is None else whole_number("neighbors", neighbors, 1)
        level, by_curves = checked_level(level), method in METHODS
        ends = by_chunks(_rest_range, spectra)
        window = _covered(ends, FOREST, by_curves) if predict is None else predict
        rest_frame = spectra.redshift is None
        preparation = Preparation(window, given, bandwidth, normalize, tau_eff, whole=rest_frame)
        low, high = preparation.span
        if not rest_frame and tau_eff is not None and low < LYMAN_BETA:
            raise ValueError(
                f"the windows must lie redward of Lyβ ({LYMAN_BETA} Å), whose forest is not"
                " modelled"
            )

        bluest = min(low, _covered(ends, (_BLUEST, FOREST[1]), False)[0])
        centres = np.arange(math.floor(bluest), math.ceil(high) + 1.0)
        if by_curves:
            prepared = by_chunks(preparation.curves, spectra)
            flags = screened(second_opinion(spectra)[1])
            reasons = np.where(prepared.reason == "", flags, prepared.reason)
        else:
            prepared = by_chunks(partial(preparation.bins, centres=centres), spectra)
            reasons = prepared.reason
        objects = repeats.objects(spectra)
        return _Training(
            method, preparation, neighbors, level, centres, prepared, reasons, spectra.ids, objects
        )

    def require(self, rows: np.ndarray, least: int, purpose: str) -> None:
        if (count := len(set(self.objects[rows]))) < least:
            unusable = listed(self.ids, self.reasons)[:1]
            raise FitError(
                f"{count} distinct spectra are usable, and {purpose} needs at least {least}"
                + "".join(f"; {name} is left out: {reason}" for name, reason in unusable)
            )

    def fit(self, rows: np.ndarray, progress: Progress = iter) -> ContinuumModel:
        reasons, used = self.reasons.copy(), rows & (self.reasons == "")
        self.require(used, 2, "training")
        prepared, objects = jax.tree.map(lambda array: array[used], (self.prepared, self.objects))
        fitted: FactorModel | CurveModel
        if isinstance(prepared, Binned):
            self._require_windows(prepared)
            fitted, reasons[used] = train(self.centres, prepared.bins, objects, progress)
        else:
            settings = self.preparation, self.neighbors, self.level, progress
            fitted = fit_curves(self.method, prepared, objects, *settings)
        used &= reasons == ""
        origin = {
            "jaxml": jaxml.__version__,
            "spectra": int(used.sum()),
            "objects": len(set(self.objects[used])),
        }
        left_out = listed(self.ids[rows], reasons[rows])
        return ContinuumModel(self.method, self.preparation, self.level, fitted, origin, left_out)

    def _require_windows(self, prepared: Binned) -> None:
        """The prior alone would give a continuum, but not one that these spectra taught."""
        seen = self.centres[prepared.bins.weights.any(0)]
        low, high = self.preparation.predict
        margin = self.preparation.bandwidth
        if seen[0] > low + margin or seen[-1] < high - margin:
            raise FitError(
                f"no training spectrum covers all of predict, {low:g}-{high:g} Å; together they"
                f" cover {seen[0]:g}-{seen[-1]:g} Å"
            )


def _rest_range(spectra: Spectra) -> np.ndarray:
    rest = np.where(spectra.present, spectra.rest_wavelength, np.nan)
    return np.c_[np.fmin.reduce(rest, 1), np.fmax.reduce(rest, 1)]


def _covered(ends: np.ndarray, window: Window, by_most: bool) -> Window:
    """The part of the window that the spectra cover; all of it if they cover none.

    The course's methods drop a spectrum that misses any of it, so nine in ten must cover it. For
    the factor model five spectra are enough, which leaves some to each fold of a cross-fit.
    """
    steps = np.arange(window[0], window[1] + 1.0)
    counts = ((ends[:, :1] <= steps + 0.5) & (steps - 0.5 <= ends[:, 1:])).sum(0)
    held = steps[counts >= (0.9 * counts.max() if by_most else min(5, counts.max()))]
    return (held[0], held[-1]) if held[-1] - held[0] >= 4 else window
