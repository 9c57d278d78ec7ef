"""Time a public call beside its peers, check that they agree, and print a table row."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import jax
import numpy as np

Call = Callable[[], Any]
HEADER = """\
| Work | First call | Warm | Peers | Speed-up |
|---|--:|--:|---|--:|"""


@dataclass
class Case:
    name: str
    ours: Call
    peers: Mapping[str, Call] = field(default_factory=dict)
    tolerance: float = 1e-9
    # Picks what to compare, where a peer does only part of the job or treats the edges otherwise.
    compared: Callable[[Any], Any] = np.asarray
    checked: bool = True  # False where the peer is a yardstick that does another job
    flops: float = 0  # of the job as matrix products
    traffic: float = 0  # bytes that must be read and written


def once(call: Call) -> tuple[float, Any]:
    start = time.perf_counter()
    result = jax.block_until_ready(call())
    return time.perf_counter() - start, result


def warm(*calls: Call) -> list[float]:
    """Each call's median time in its best of three rounds. They take turns, to share any noise."""
    best = [np.inf] * len(calls)
    for _ in range(3):
        for i, call in enumerate(calls):
            if best[i] < np.inf and best[i] > 3:
                continue
            time.sleep(0.15)  # the threads of the library before may still be spinning
            times = [once(call)[0]]
            while sum(times) < 0.3:
                times.append(once(call)[0])
            best[i] = min(best[i], float(np.median(times)))
    return best


@cache
def limits() -> tuple[float, float]:
    """The default device's float64 matrix-product rate (flop/s) and copy bandwidth (bytes/s)."""
    with jax.enable_x64(True):
        square, long = jax.numpy.ones((2000, 2000)), [jax.numpy.ones(2**25)]
        rewrite = jax.jit(lambda array: array + 1, donate_argnums=0)

        def copy() -> Any:
            long[0] = rewrite(long[0])
            return long[0]

        product_time, copy_time = warm(lambda: square @ square, copy)
    return 2 * 2000**3 / product_time, 2 * long[0].nbytes / copy_time


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1e3 * seconds:.3g} ms"


def report(case: Case) -> None:
    jax.clear_caches()
    first, answer = once(case.ours)
    # A peer that takes this long has nothing to warm up, so the run that checks it also times it.
    slow: dict[str, float] = {}
    for name, peer in case.peers.items() if case.checked else ():
        seconds, other = once(peer)
        np.testing.assert_allclose(
            case.compared(answer), case.compared(other), rtol=0, atol=case.tolerance, err_msg=name
        )
        slow |= {name: seconds} if seconds > 10 else {}
    quick = {name: peer for name, peer in case.peers.items() if name not in slow}
    ours, *times = warm(case.ours, *quick.values())
    theirs = [(slow | dict(zip(quick, times, strict=True)))[name] for name in case.peers]
    cells = [
        case.name,
        duration(first),
        duration(ours),
        "; ".join(
            f"{name} {duration(seconds)}" for name, seconds in zip(case.peers, theirs, strict=True)
        ),
        f"{min(theirs) / ours:.2f}×" if theirs else "",
    ]
    if case.flops:
        least = max(case.flops / limits()[0], case.traffic / limits()[1])
        cells[2] += f", {ours / least:.1f}× the longer of its arithmetic and its memory traffic"
    print(f"| {' | '.join(cells)} |", flush=True)
