"""Generalised linear models.

Read `objective.py` first: it goes from a family's loss to the gradient and the Hessian that
`optimize/newton.py` steps on. `fitting.py` takes the arguments, and `driver.py` runs the fits.
"""

from jaxml.models.glm.families import Family
from jaxml.models.glm.fitting import fit_glm
from jaxml.models.glm.result import GLM

__all__ = ["GLM", "Family", "fit_glm"]
