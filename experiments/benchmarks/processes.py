"""Whole processes, for start-up and memory, and the reading of survey files."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import jaxml
from harness import Case, duration

FIRST_CALL = """
import time, numpy as np
x, y = np.arange(450.0), np.random.default_rng(0).normal(size=(250, 450))
import jax, jaxml
start = time.perf_counter(); jaxml.smooth(x, y, 5); print(time.perf_counter() - start)
"""
SURVEY = """
import time; from jaxml import quasar
spectra = quasar.simulate(10_000, snr=5, redshift=(2.2, 3.5))[0]
model = quasar.load_model()
start = time.perf_counter(); {work}; seconds = time.perf_counter() - start
assert 0.5 < model.predict(spectra[:99]).chi2.mean() < 1.5
print(seconds)
"""
LARGE_FIT = """
import numpy as np, jaxml
rng = np.random.default_rng(0); X = rng.normal(size=(10**6, 50)); y = rng.random(10**6) < 0.5
assert jaxml.fit_glm(X[:{rows}], y[:{rows}], "logistic").converged
"""
NUMPY_SCRIPT = """
import numpy as np
table = np.loadtxt("in.csv", delimiter=",")
d = table[0] - table[0][:, None]; k = np.exp(-d * d / 50)
s0, s1, s2 = ((k * d**p).sum(1, keepdims=True) for p in range(3))
smoothed = table[1:] @ (k * (s2 - d * s1) / (s0 * s2 - s1**2)).T
np.savetxt("peer.csv", [table[0], *smoothed], delimiter=",")
"""
# A small parent, so that the child's peak memory is its own.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def reading() -> Iterator[Case]:
    from astropy.io import fits

    files = sorted((Path(os.environ.get("JAXML_DATA", "data")) / "boss").glob("spec-*.fits"))

    def by_astropy() -> np.ndarray:
        results = []
        for path in files:
            with fits.open(path) as file:
                flux, _, ivar = (
                    file[1].data[name].astype(float) for name in ("flux", "loglam", "ivar")
                )
                ivar[file[1].data["and_mask"] & (2**23 | 2**25) > 0] = 0
                results.append([flux.sum(), ivar.sum(), file[2].data["Z"][0]])
        return np.array(results)

    def ours() -> np.ndarray:
        spectra = jaxml.read_spectra(files)
        return np.c_[np.nansum(spectra.flux, 1), spectra.weights.sum(1), spectra.redshift]

    if files:
        yield Case(f"read_spectra, {len(files)} BOSS files", ours, {"astropy": by_astropy}, 1e-6)


class Meter:
    """Runs Python in a folder with a compilation cache of its own, and prints a table."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        print("\n| Process | Time | Peak memory |\n|---|--:|--:|")

    def measure(
        self, name: str, *arguments: str, repeats: int = 3, timed_inside: bool = False
    ) -> None:
        command, runs = [sys.executable, "-c", MEASURE, sys.executable, *arguments], []
        settings = os.environ | {"XDG_CACHE_HOME": str(self.folder)}
        for _ in range(repeats):
            start = time.perf_counter()
            *lines, memory = subprocess.check_output(command, cwd=self.folder, env=settings).split()
            runs.append((float(lines[-1]) if timed_inside else time.perf_counter() - start, memory))
        seconds, memory = min(runs)
        print(f"| {name} | {duration(seconds)} | {int(memory) * 1024 / 1e6:,.0f} MB |", flush=True)


def report() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        measure = Meter(folder).measure
        spectra, _ = jaxml.quasar.simulate(250, wavelength=np.arange(1150, 1600))
        np.savetxt(folder / "in.csv", [spectra.wavelength, *spectra.flux], "%.6f", ",")
        measure("`import jax`", "-c", "import jax")
        measure("`import jax, jaxml`", "-c", "import jax, jaxml")
        measure("`from jaxml import smooth`", "-c", "from jaxml import smooth")
        measure("the first `smooth` call at 250 × 450, alone", "-c", FIRST_CALL, timed_inside=True)
        measure("`jaxml --help`", "-m", "jaxml", "--help")
        for name, arguments in (
            ("smooth` of 250 × 450", "smooth in.csv -o out.csv"),
            ("continuum --demo`", "continuum --demo"),
        ):
            measure(f"`jaxml {name}, first run", "-m", "jaxml", *arguments.split(), repeats=1)
            measure(f"`jaxml {name}, later runs", "-m", "jaxml", *arguments.split())
        measure("a NumPy script for the same smoothing", "-c", NUMPY_SCRIPT)
        ours, theirs = (
            np.loadtxt(folder / name, delimiter=",") for name in ("out.csv", "peer.csv")
        )
        np.testing.assert_allclose(ours, theirs, atol=1e-9)
        for rows in (20_000, 1_000_000):
            measure(
                f"hold a 400 MB X, and fit {rows:,} of its rows",
                "-c",
                LARGE_FIT.format(rows=rows),
                repeats=1,
            )
        for name, work in (
            ("fit_continuum", "model = quasar.fit_continuum(spectra)"),
            ("predict", "model.predict(spectra)"),
        ):
            name, code = f"`{name}` alone, 10,000 × 4,600", SURVEY.format(work=work)
            measure(name, "-c", code, repeats=1, timed_inside=True)

        x, slab = np.arange(4600.0), np.random.default_rng(0).normal(size=(1090, 4600))
        np.save(folder / "x.npy", x)
        np.lib.format.open_memmap(folder / "y.npy", "w+", float, (100, *slab.shape))[:] = slab
        measure(
            "`jaxml smooth` of a 4 GB .npy file",
            "-m",
            "jaxml",
            "smooth",
            "y.npy",
            "--x",
            "x.npy",
            "-o",
            "out.npy",
            repeats=1,
        )
        np.testing.assert_allclose(
            np.load(folder / "out.npy", "r")[-1], jaxml.smooth(x, slab, 5), atol=1e-12
        )
