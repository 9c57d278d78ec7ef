"""What a user's mypy makes of the installed package."""

import os
import re
import shutil
import subprocess
import sys
import zipfile

from hatchling.builders.wheel import WheelBuilder

SCRIPT = """
from typing import assert_type
import jax, jaxml, numpy as np
from jaxml import losses, quasar
x, on_device = np.arange(9.0), jax.numpy.arange(9.0)
assert_type(jaxml.smooth(x, [1, 2], 5, weights=x), np.ndarray)
assert_type(jaxml.smooth(x, on_device, 5, weights=x), jax.Array)
jaxml.smooth(x, x, 5, return_std=len(x) > 3)
assert_type(jaxml.smooth(x, on_device, 5, return_std=True), tuple[jax.Array, jax.Array])
assert_type(jaxml.lowess(x, x, return_std=True), tuple[np.ndarray, np.ndarray])
assert_type(jaxml.select_bandwidth(x, on_device), jax.Array)
fit = jaxml.fit_glm(x, x, "poisson", l2=0.1)
assert_type(fit.stderr, np.ndarray)
assert_type(fit.predict(x, return_std=True), tuple[np.ndarray, np.ndarray])
assert_type(fit.predict(on_device), jax.Array)
assert_type(jaxml.fit_glm(on_device, x, "poisson")[0].residuals(x, x), jax.Array)
assert_type(jaxml.fit_gda(x, x).predict(x), np.ndarray)
assert_type(jaxml.fit_functional(x, x).neighbors, int)
assert_type(jaxml.fit_functional(on_device, x, "ridge").predict(x), jax.Array)
assert_type(jaxml.polynomial_features(x, 2, return_names=True), tuple[np.ndarray, list[str]])
assert_type(losses.poisson(on_device, x, x, link="log"), jax.Array)
jaxml.minimize(losses.logistic, [0, 0], args=(x, x))
spectra = jaxml.Spectra([1, 2], [[3, 4]], redshift=2.5, ids=["a"], ra=[1.0])
assert_type(quasar.load_model().predict(spectra).continuum, np.ndarray)
jaxml.smooth("a", {}, print)  # wrong
jaxml.smooth(x, x, 5).no_such_thing()  # wrong
jaxml.smooth(x, x, 5, return_std=True).mean()  # wrong
jaxml.lowess(x, x, frac=0.1)  # wrong
jaxml.fit_glm(x, x)  # wrong
jaxml.fit_glm(x, x, "poisson", weights="balanced")  # wrong
fit.coef_  # wrong
fit.params.at[0]  # wrong
jaxml.fit_functional(x, x, "ridge").neighbors  # wrong
losses.squared(print, x, x)  # wrong
jaxml.minimize([0, 0], losses.logistic)  # wrong
jaxml.read_spectra(3)  # wrong
spectra.weights.no_such_thing()  # wrong
quasar.load_model().predict(x)  # wrong
"""


def test_misuse_is_caught_and_good_use_is_not(tmp_path, pytestconfig):
    root, site = pytestconfig.rootpath, tmp_path / "site-packages"
    [wheel] = WheelBuilder(str(root)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    if (root / ".mypy_cache").is_dir():  # from `make lint`; it saves reading JAX again
        shutil.copytree(root / ".mypy_cache", tmp_path / ".mypy_cache")
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "mypy", "--config-file", root / "pyproject.toml", "script.py"]
    environment = os.environ | {"PYTHONPATH": str(site)}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    found = set(map(int, re.findall(r"script\.py:(\d+): error", done.stdout)))
    lines = enumerate(SCRIPT.splitlines(), 1)
    assert found == {number for number, line in lines if line.endswith("# wrong")}, done.stdout
    assert (site / "jaxml/py.typed").exists()
