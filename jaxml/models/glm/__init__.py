"""Generalised linear models. `fitting.py` takes the arguments, and `ladder.py` runs the solvers."""

from jaxml.models.glm.families import Family
from jaxml.models.glm.fitting import fit_glm
from jaxml.models.glm.result import GLM

__all__ = ["GLM", "Family", "fit_glm"]
