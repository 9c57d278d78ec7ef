"""Host-side parallelism: while one thread waits for compiled code, the others copy and check."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from jaxml.arrays import eager_float64

THREADS = min(max(os.cpu_count() or 1, 2), 8)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One per process, as threads do not survive a fork."""
    return ThreadPoolExecutor(THREADS, thread_name_prefix="jaxml")


def in_threads(work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """`work` on each item, in order. It must not spread work over threads itself."""

    def guarded(item: Any) -> Any:
        with eager_float64(), np.errstate(all="ignore"):
            return work(item)

    return list((map if len(items) == 1 else _pool(os.getpid()).map)(guarded, items))


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


_blas_lock = threading.Lock()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """For threads that each call BLAS. Callers take turns, so that the setting is restored."""
    with _blas_lock, _blas().limit(limits=1, user_api="blas"):
        yield
