"""Each option through each interface, at a small size and at ten times that.

There are no peers here: the interfaces must agree, and time should grow no faster than the data.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd
from astropy import units
from numpy import ndarray

import jaxml
from harness import duration, once, warm
from jaxml import fit_glm, losses, quasar, smooth

Feature = tuple[str, Callable[..., Any], tuple[Any, ...]]
HEADER = """
| Work | Size | NumPy | JAX | `jit` | First call; under `jit` |
|---|--:|--:|--:|--:|--:|"""


def smoothers(curves: int, rng: np.random.Generator) -> Iterator[Feature]:
    x = 4000 * np.exp(np.arange(1311) * 3e-4)
    y = rng.normal(np.sin(x / 90), 0.3, (curves, len(x)))
    days = np.datetime64("2020-01-01") + np.arange(len(x))
    yield "`axis=0`", lambda y: smooth(x, y, 7, axis=0), (y.T.copy(),)
    yield "dates", lambda y: smooth(days, y, np.timedelta64(9, "D")), (y,)
    yield "km/s", lambda y: smooth(x, y, 700 * units.km / units.s), (y,)
    yield "pixels", lambda y: smooth(x, y, 4 * units.pix), (y,)
    yield "wide tricube", lambda y: smooth(x, y, 600, kernel="tricube"), (y,)
    yield "direct solver", lambda y: smooth(x, y, 7, at=x[::100], solver="direct"), (y,)
    yield "`lowess` errors", lambda y: jaxml.lowess(x, y, 0.07, return_std=True)[1], (y,)
    yield "`leave_out=2`", lambda y: jaxml.select_bandwidth(x, y, leave_out=2), (y,)


def fits(rows: int, rng: np.random.Generator) -> Iterator[Feature]:
    X = rng.normal(size=(rows, 11))
    mean, groups = np.exp(X @ rng.normal(0, 0.15, 11)), rng.integers(37, size=rows)
    counts = rng.poisson(mean * rng.gamma(2, 0.5, rows)) + 0.0
    shares = rng.binomial(9, mean / (1 + mean)) / 9

    def errors(family: str, **options: Any) -> Callable[..., Any]:
        return lambda X, y: fit_glm(X, y, family, **options).stderr

    def with_aux(theta: jax.Array, X: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
        return losses.poisson(theta, X, y), X @ theta

    def minimum(X: Any, y: Any) -> Any:
        return jaxml.minimize(with_aux, np.zeros(11), args=(X, y), has_aux=True).params

    trials = np.full(rows, 9)
    yield "binomial, cloglog", errors("binomial", link="cloglog", weights=trials), (X, shares)
    yield "Gamma", errors("gamma"), (X, rng.gamma(2, mean))
    yield "negative binomial", errors("negative_binomial"), (X, counts)
    yield "robust errors", errors("poisson", errors="robust"), (X, counts)
    yield "clustered errors", errors("poisson", clusters=groups), (X, counts)
    fit = fit_glm(X, counts, "poisson", dispersion="estimate")
    yield "errors of predictions", lambda X: fit.predict(X, return_std=True)[1], (X,)
    yield "residuals", fit.residuals, (X, counts)
    yield "`minimize`, `has_aux`", minimum, (X, counts)
    frame = pd.DataFrame(X).assign(group=groups.astype(str))
    yield "a column of 37 strings", lambda: fit_glm(frame, counts, "poisson").stderr, ()


def continua(count: int, _: np.random.Generator) -> Iterator[Feature]:
    spectra, model = quasar.simulate(count, redshift=(2.3, 3.1), seed=7)[0], quasar.load_model()
    yield "`model.predict`", lambda: model.predict(spectra).continuum, ()
    yield "`deltas`", lambda: quasar.deltas(spectra, model).delta, ()
    yield "`fit_continuum`", lambda: quasar.fit_continuum(spectra).level, ()


def _row(name: str, size: int, function: Callable[..., Any], data: tuple[ndarray, ...]) -> str:
    """With no data to pass, the work is for the host alone."""
    calls = [partial(function, *data)]
    if data:
        on_device = jax.device_put(data)
        calls += [partial(function, *on_device), partial(jax.jit(function), *on_device)]
    firsts, answers = zip(*map(once, calls), strict=True)
    for answer in answers[1:]:
        np.testing.assert_allclose(answer, answers[0], 1e-3 if np.ndim(answer) == 0 else 1e-6, 1e-8)
    times = [*map(duration, warm(*calls)), "", ""][:3]
    return f"| {name} | {size:,} | {' | '.join(times)} | {'; '.join(map(duration, firsts[::2]))} |"


def report() -> None:
    print(HEADER)
    for features, small in ((smoothers, 53), (fits, 7001), (continua, 53)):
        for size in (small, 10 * small):
            with jax.enable_x64(True):
                for name, function, data in features(size, np.random.default_rng(size)):
                    jax.clear_caches()
                    print(_row(name, size, function, data), flush=True)
