"""Locally weighted regression.

`direct.py` has the definition. A call goes from `smoother.py` through `driver.py` to the task in
`fitting.py`, whose every fit is one of `engine.py`: the `sums/` over each window, the solve, and
any repairs.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
