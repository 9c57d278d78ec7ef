"""Host-side parallelism: while one thread waits for compiled code, the others copy and check."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import jax
import numpy as np

THREADS = min(max(os.cpu_count() or 1, 2), 8)
WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}  # XLA leaves AVX-512 unused by default
# For many tiny operations, which take less time than waking a thread to run them side by side.
IN_SEQUENCE = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One per process, as threads do not survive a fork."""
    return ThreadPoolExecutor(THREADS, thread_name_prefix="jaxml")


def in_threads(work: Callable[[Any], Any], items: Sequence[Any], brief: bool = False) -> list[Any]:
    """`work` on each item, in order, for a caller in `Boundary.computing`.

    It must not spread work over threads itself.

    Ctrl-C reaches a thread that waits for others, but not one that waits for compiled code. So
    the caller's own thread takes an item only if it is the only one, and is known to be `brief`.
    """

    def guarded(item: Any) -> Any:
        with jax.enable_x64(True), np.errstate(all="ignore"):
            return work(item)

    if brief and len(items) == 1:
        with np.errstate(all="ignore"):
            return [work(items[0])]
    return list(_pool(os.getpid()).map(guarded, items))


@cache
def _blas(with_scipy: bool) -> Any:
    """SciPy brings a BLAS of its own, which JAX's factorisations use."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@cache
def _blas_lock(process: int) -> threading.Lock:
    """One per process, as a fork may copy a lock that is held."""
    return threading.Lock()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """For threads that each call BLAS. Callers take turns, so that the setting is restored."""
    libraries = _blas("scipy.linalg" in sys.modules)
    with _blas_lock(os.getpid()), libraries.limit(limits=1, user_api="blas"):
        yield
