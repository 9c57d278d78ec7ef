"""Locally weighted regression.

`direct.py` has the definition. A call goes from `smoother.py` through `driver.py` to the task in
`fitting.py`, whose every fit is one of `engine.py`: the `sums/` over each window, the solve, and
any repairs.
"""

from jaxml.smoothing.bandwidth import select_bandwidth
from jaxml.smoothing.cleveland import lowess
from jaxml.smoothing.kernels import Kernel
from jaxml.smoothing.regression import local_regression
from jaxml.smoothing.smoother import smooth

__all__ = ["Kernel", "local_regression", "lowess", "select_bandwidth", "smooth"]
