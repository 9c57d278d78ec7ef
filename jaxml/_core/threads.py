"""Host-side parallelism: while one thread waits for compiled code, the others copy and check."""

import contextvars
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import jax
import numpy as np

_MOST_THREADS = 8  # past this they mostly wait for Python's lock


def _usable_cores() -> int:
    """Count the cores that this process was given, which in a batch job is not the machine's."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


THREADS = min(_usable_cores(), _MOST_THREADS)


def in_threads(work: Callable[[Any], Any], items: Sequence[Any], brief: bool = False) -> list[Any]:
    """Return `work` of each item, in order, for a caller in `Boundary.computing`.

    The threads last for this call alone. A pool would refuse work once the main thread has ended.

    Ctrl-C reaches a thread that waits for others, but not one that waits for compiled code. So
    the caller's own thread takes items only if each is known to be `brief`.
    """
    results: list[Any] = [None] * len(items)
    errors: dict[int, BaseException] = {}
    waiting = iter(range(len(items)))

    def take_items() -> None:
        with jax.enable_x64(True), np.errstate(all="ignore"):
            while not errors and (number := next(waiting, None)) is not None:
                try:
                    results[number] = work(items[number])
                except BaseException as error:
                    errors[number] = error

    threads = []
    with suppress(RuntimeError):  # Python 3.12 starts no thread once the main one has ended
        for _ in range(min(THREADS, len(items)) - brief):
            thread = threading.Thread(target=contextvars.copy_context().run, args=[take_items])
            thread.start()
            threads.append(thread)
    if brief or not threads:
        take_items()
    try:
        for thread in threads:
            thread.join()
    except BaseException as interrupt:
        errors[-1] = interrupt  # the threads take no more items
    if errors:
        raise errors[min(errors)]
    return results


@cache
def _blas(with_scipy: bool) -> Any:
    """SciPy brings a BLAS of its own, which JAX's factorisations use."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@cache
def _blas_lock(process: int) -> threading.Lock:
    """Return one lock for each process, as a fork may copy a lock that is held."""
    return threading.Lock()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold BLAS to one thread, for threads that each call it. Callers take turns at this."""
    libraries = _blas("scipy.linalg" in sys.modules)
    with _blas_lock(os.getpid()), libraries.limit(limits=1, user_api="blas"):
        yield
