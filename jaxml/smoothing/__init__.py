"""Local polynomial regression. `local_fit.py` has the mathematics."""

from jaxml.smoothing.bandwidth import select_bandwidth
from jaxml.smoothing.nearest import lowess
from jaxml.smoothing.smoother import smooth

__all__ = ["lowess", "select_bandwidth", "smooth"]
