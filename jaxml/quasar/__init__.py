"""Quasar spectra: simulate them, and predict their continua in the Lyman-α forest."""

from jaxml.quasar.continuum import ContinuumModel, Prediction, cross_fit, fit_continuum
from jaxml.quasar.forest import Transmission, becker_2013, transmission
from jaxml.quasar.simulation import simulate

__all__ = [
    "ContinuumModel",
    "Prediction",
    "Transmission",
    "becker_2013",
    "cross_fit",
    "fit_continuum",
    "simulate",
    "transmission",
]
