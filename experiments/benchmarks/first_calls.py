"""The first call, in a new process with no compilation cache, beside the time of `import jax`."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from harness import duration
from smoothers import real

RUNS = 3
SCRIPT = """
import time
start = time.perf_counter()
import jax
importing = time.perf_counter() - start

import numpy as np
from jaxml import fit_glm, local_regression, losses, lowess, minimize, select_bandwidth, smooth
from jaxml import Spectra, quasar
globals().update(np.load("boss.npz"))
rng = np.random.default_rng(0)
def uneven(n): return np.sort(rng.uniform(0, n, n)), rng.normal(size=n)
short, long, small = uneven(500), uneven(100_000), rng.normal(size=(16, 256)).astype("f")
X = rng.normal(size=(500, 3))
labels, counts = rng.logistic(X[:, 0]) > 0, rng.negative_binomial(2, 1 / (1 + np.exp(X[:, 0])))
in_tau = jax.jit(jax.grad(lambda tau, y: (smooth(np.arange(256), y, tau) ** 2).sum()))
in_all = jax.jit(jax.grad(lambda *args: (smooth(*args) ** 2).sum(), (0, 1, 2)))

times = []
for _ in range(2):
    start = time.perf_counter()
    result = jax.block_until_ready({call})
    times.append(time.perf_counter() - start)
assert all(np.isfinite(part).any() for part in jax.tree.leaves(result))
print(importing, *times)
"""
CALLS = {
    "`smooth`, 500 uneven points": "smooth(*short, 5)",
    "`lowess`, 500 points": "lowess(*short)",
    "`local_regression`, 500 × 3": "local_regression(X, short[1], 0.5)",
    "`fit_glm`, logistic, 500 × 3": "fit_glm(X, labels, 'logistic').params",
    "`fit_glm`, negative binomial, 500 × 3": "fit_glm(X, counts, 'negative_binomial').params",
    "`minimize` by Newton's method, 500 × 3": (
        "minimize(losses.logistic, np.zeros(3), args=(X, labels)).params"
    ),
    "`jit(grad(...))` in τ, 16 × 256": "in_tau(5.0, small)",
    "`jit(grad(...))` in x, y and τ, 100,000 points": "in_all(*long, 5.0)",
}
ON_SPECTRA = {
    "68 BOSS spectra, τ = 5 Å": "smooth(x, y, 5, weights=w)",
    "68 BOSS spectra, τ = 50 Å": "smooth(x, y, 50, weights=w)",
    "68 BOSS spectra, in the rest frame": "smooth(rest, y, 5, weights=w)",
    "68 BOSS spectra, `robust=3`": "smooth(x, y, 5, weights=w, robust=3)",
    "68 BOSS spectra, `select_bandwidth`": "select_bandwidth(x, y, weights=w)",
    "68 BOSS spectra, their continua": "quasar.load_model().predict(Spectra(x, y, w, z)).continuum",
}


def report() -> None:
    print("\n| Call | First call | Times `import jax` | Second call |\n|---|--:|--:|--:|")
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    boss = real("boss", 68)
    with tempfile.TemporaryDirectory() as folder:
        arrays: dict[str, Any] = {}
        if boss is not None:
            arrays = {"x": boss.wavelength, "y": boss.flux, "w": boss.weights}
            arrays |= {"rest": boss.rest_wavelength, "z": boss.redshift}
        np.savez(Path(folder) / "boss.npz", **arrays)
        for name, call in ((ON_SPECTRA if arrays else {}) | CALLS).items():
            command = [sys.executable, "-c", SCRIPT.format(call=call)]
            runs = [
                subprocess.check_output(command, cwd=folder, env=environment) for _ in range(RUNS)
            ]
            importing, first, second = np.array([run.split() for run in runs], float).min(0)
            cells = name, duration(first), f"{first / importing:.1f}", duration(second)
            print(f"| {' | '.join(cells)} |", flush=True)
