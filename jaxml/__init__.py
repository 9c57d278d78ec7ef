"""Exact, differentiable, batched regression on JAX.

Names load on first use, so that importing the package, or asking the command for help, is quick.
"""

import lazy_loader

from jaxml._core import forks  # noqa: F401  (it must be watching before any fork)

__version__ = "0.2.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
