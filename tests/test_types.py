"""What a user's mypy makes of the package."""

import re
import subprocess
import sys

SCRIPT = """
from typing import assert_type
import jax, jaxml, numpy as np
x, on_device = np.arange(9.0), jax.numpy.arange(9.0)
assert_type(jaxml.smooth(x, [1, 2], 5, weights=x), np.ndarray)
assert_type(jaxml.smooth(x, on_device, 5, weights=x), jax.Array)
jaxml.smooth(x, x, 5, return_std=len(x) > 3)
assert_type(jaxml.smooth(x, on_device, 5, return_std=True), tuple[jax.Array, jax.Array])
assert_type(jaxml.lowess(x, x, return_std=True), tuple[np.ndarray, np.ndarray])
assert_type(jaxml.select_bandwidth(x, on_device), jax.Array)
jaxml.smooth("a", {}, print)  # wrong
jaxml.smooth(x, x, 5).no_such_thing()  # wrong
jaxml.smooth(x, x, 5, return_std=True).mean()  # wrong
jaxml.lowess(x, x, frac=0.1)  # wrong
jaxml.fit_glm(x, x, "poisson").coef_  # wrong
"""


def test_misuse_is_caught_and_good_use_is_not(tmp_path, pytestconfig):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    # From the root, mypy has its settings and the cache that `make lint` left.
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", script]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    found = set(map(int, re.findall(r"script\.py:(\d+): error", done.stdout)))
    lines = enumerate(SCRIPT.splitlines(), 1)
    assert found == {number for number, line in lines if line.endswith("# wrong")}, done.stdout
