"""Host-side parallelism: while one thread waits for compiled code, the others copy and check."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np

from jaxml.arrays import eager_float64


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One per process, as threads do not survive a fork."""
    return ThreadPoolExecutor(min(max(os.cpu_count() or 1, 2), 8), thread_name_prefix="jaxml")


def in_threads(work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """`work` on each item, in order. It must not spread work over threads itself."""

    def guarded(item: Any) -> Any:
        with eager_float64(), np.errstate(all="ignore"):
            return work(item)

    return list((map if len(items) == 1 else _pool(os.getpid()).map)(guarded, items))
