"""Local polynomial regression. `direct.py` has the definition."""

from jaxml.smoothing.bandwidth import select_bandwidth
from jaxml.smoothing.cleveland import lowess
from jaxml.smoothing.smoother import smooth

__all__ = ["lowess", "select_bandwidth", "smooth"]
