"""Locally weighted regression, Newton fits and gradient checks on JAX, for whole batches.

Names load on first use, so that importing the package, or asking the command for help, is quick.
"""

import lazy_loader

from jaxml._core import forks  # noqa: F401  (it must be watching before any fork)

__version__ = "0.3.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
