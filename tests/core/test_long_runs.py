"""A process may make any number of calls, from any thread, with JAX's cache or without."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

MANY_CALLS = """
import numpy as np, jaxml
from jaxml._core import compiling
compiling.MOST_PROGRAMS = 4
for p in range(1, 25):
    jaxml.smooth(np.arange(9), np.ones(9), 1, kernel=jaxml.Kernel(lambda u: 1 + p * u, 2))
    jaxml.losses.squared(np.ones(p), np.ones((5, p)), np.ones(5))
    print(open("/proc/self/maps").read().count("\\n"))
"""
LATE_THREAD = """
import threading, numpy as np
def late():
    threading.main_thread().join()
    import jaxml
    print(jaxml.smooth(np.arange(900), np.ones((700, 900)), 3).mean().round())
threading.Thread(target=late).start()
"""
COUNT_MISSES = """
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event.split("/")[-1]))
import jaxml
jaxml.smooth(range(40), [1.0] * 20 + [float("nan")] * 20, 1)
print(events.count("compile_requests_use_cache"), events.count("cache_hits"))
"""


def run(code, **options):
    return subprocess.check_output([sys.executable, "-c", code], text=True, **options).split()


@pytest.mark.skipif(sys.platform != "linux", reason="the limit on mappings is Linux's")
@pytest.mark.slow
def test_the_memory_that_programs_map_levels_off():
    mappings = list(map(int, run(MANY_CALLS)))
    assert mappings[-1] - mappings[7] < 100


@pytest.mark.slow
def test_a_thread_may_outlive_the_main_one():
    assert run("import jax, jax.numpy\n" + LATE_THREAD) == ["1.0"]


@pytest.mark.slow
def test_the_manuals_lines_keep_all_our_programs(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/smoothing.md").read_text(encoding="utf-8")
    [lines] = re.findall(r"```py\n(.*?)```", manual, re.DOTALL)
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    first, second = (run(lines + COUNT_MISSES, cwd=tmp_path, env=environment) for _ in range(2))
    assert first == [second[0], "0"]
    assert int(second[0]) == int(second[1]) > 0
