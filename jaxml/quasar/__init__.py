"""Quasar spectra: simulate them, and predict their continua in the Lyman-α forest."""

from jaxml.quasar.continuum import cross_fit, fit_continuum
from jaxml.quasar.corrections import Corrections
from jaxml.quasar.fluctuations import Deltas, deltas
from jaxml.quasar.forest import becker_2013
from jaxml.quasar.model import ContinuumModel, load_model
from jaxml.quasar.prediction import Prediction, Transmission, transmission
from jaxml.quasar.simulation import simulate

__all__ = [
    "ContinuumModel",
    "Corrections",
    "Deltas",
    "Prediction",
    "Transmission",
    "becker_2013",
    "cross_fit",
    "deltas",
    "fit_continuum",
    "load_model",
    "simulate",
    "transmission",
]
