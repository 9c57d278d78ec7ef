"""Optimisation. `newton.py` has the Newton step."""

from jaxml.optimize.loop import Minimum, minimize

__all__ = ["Minimum", "minimize"]
