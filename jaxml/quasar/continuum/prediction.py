"""Predicted continua, and the transmission that follows from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from jaxml.io.spectra import Spectra
from jaxml.quasar.response import response


@dataclass(frozen=True, eq=False)
class Prediction:
    """A row for each spectrum, in its own flux units; NaN for those in `left_out`.

    Attributes:
        wavelength: The rest-frame grid, in Å.
        band: What `lower` and `upper` hold, with probability `level`. "posterior": the true
            continuum, at each wavelength. "conformal": the whole `observed` curve.
        std: Of the true continuum; NaN with a conformal band.
        chi2: χ² for each degree of freedom: about 1 if the model describes the spectrum.
        flags: What is wrong with each spectrum; "" if nothing is.
        reasons: Why a row is NaN; "" for the others.
        observed: The smoothed spectrum over the mean transmission; NaN where it has no data.
        scale: What each spectrum was normalised by.
        by_method: The continuum, and that of the method "mean" as a baseline.
    """

    wavelength: np.ndarray
    band: str
    level: float
    ids: np.ndarray
    continuum: np.ndarray
    std: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    chi2: np.ndarray
    flags: np.ndarray
    reasons: np.ndarray
    observed: np.ndarray
    scale: np.ndarray
    by_method: dict[str, np.ndarray]

    @property
    def left_out(self) -> list[tuple[str, str]]:
        """(id, reason) for each spectrum with no prediction."""
        return listed(self.ids, self.reasons)

    def coverage(self) -> float:
        """Return the share of whole `observed` curves inside a conformal band, or else NaN."""
        if self.band != "conformal":
            return math.nan
        inside = ((self.lower <= self.observed) & (self.observed <= self.upper)).all(1)
        return float(inside.sum() / max(np.sum(self.reasons == ""), 1))

    def squared_errors(self) -> dict[str, np.ndarray]:
        """Return each spectrum's Σ (continuum - observed)², normalised, for the whole window."""
        return {
            name: len(self.wavelength)
            * known_mean(((curves - self.observed) / self.scale[:, None]) ** 2)
            for name, curves in self.by_method.items()
        }

    def errors(self) -> dict[str, float]:
        """Return each method's mean of `squared_errors`, which is the course's score."""
        return {name: float(known_mean(each)) for name, each in self.squared_errors().items()}


def known_mean(values: np.ndarray) -> np.ndarray:
    """Average along the last axis, leaving out NaN. If nothing is left, the mean is NaN."""
    count = np.sum(~np.isnan(values), -1)
    return np.nansum(values, -1) / np.where(count > 0, count, np.nan)


def to_observed_flux(spectra: Spectra, rest: np.ndarray) -> np.ndarray | float:
    """Return the factor from each quasar's own continuum, at rest Å, to its flux as given."""
    z = np.nan_to_num(spectra.filled("redshift"))
    return response(spectra, rest * (1 + z[:, None]))


def listed(ids: np.ndarray, reasons: np.ndarray) -> list[tuple[str, str]]:
    """Return (id, reason) for each spectrum that has a reason."""
    return [(str(name), reason) for name, reason in zip(ids, reasons, strict=True) if reason]


def joined(parts: Sequence[Prediction], order: Any = slice(None)) -> Prediction:
    """Join the rows of all the parts, and put them in that order."""

    def join(pieces: list[Any]) -> Any:
        if isinstance(pieces[0], dict):
            return {name: join([piece[name] for piece in pieces]) for name in pieces[0]}
        return np.concatenate(pieces)[order]

    per_row = vars(parts[0]).keys() - {"wavelength", "band", "level"}
    return replace(parts[0], **{name: join([vars(p)[name] for p in parts]) for name in per_row})


class Transmission(NamedTuple):
    """Arrays shaped like the flux. They are NaN outside the window, and where data are missing."""

    continuum: np.ndarray
    value: np.ndarray  # flux / continuum
    error: np.ndarray  # from the pixel's noise alone; NaN if that is unknown


def transmission(spectra: Spectra, prediction: Prediction) -> Transmission:
    """Divide each spectrum by its predicted continuum.

    Examples:
        >>> spectra, _ = jaxml.quasar.simulate(12, redshift=2.8)
        >>> forest = transmission(spectra, jaxml.quasar.load_model().predict(spectra))
        >>> round(float(np.nanmean(forest.value)), 1)
        0.8
    """
    if not np.array_equal(spectra.ids, prediction.ids):
        raise ValueError("the prediction is not for these spectra: their ids differ")
    continuum = np.empty(spectra.flux.shape)
    rests = np.broadcast_to(spectra.rest_wavelength, continuum.shape)
    for row, rest, curve in zip(continuum, rests, prediction.continuum, strict=True):
        row[:] = np.interp(rest, prediction.wavelength, curve, left=np.nan, right=np.nan)
    divisor = np.where(spectra.present & (continuum > 0), continuum, np.nan)
    root_weight = np.nan if spectra.weights is None else np.sqrt(spectra.weights)
    return Transmission(continuum, spectra.flux / divisor, 1 / (root_weight * divisor))
