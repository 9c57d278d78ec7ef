"""GLMs, GDA and the other fits, beside statsmodels, scikit-learn, glum and SciPy."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd
import statsmodels.api as sm
from numpy import ndarray
from scipy import optimize
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neighbors import KNeighborsRegressor
from sklearn.preprocessing import PolynomialFeatures

import jaxml
from fitting_peers import (
    by_glmax,
    by_pydeseq2,
    by_statsmodels,
    coefficients,
    large_peers,
    negative_binomials,
)
from harness import Case
from jaxml import hand_derived, losses

rng = np.random.default_rng(0)


def examples(*shape: int, family: str = "logistic") -> tuple[ndarray, ndarray]:
    """Neighbouring columns have a correlation of 0.7."""
    X, p = rng.normal(size=shape), shape[-1]
    X = X @ np.linalg.cholesky(0.7 ** abs(np.subtract.outer(range(p), range(p)))).T
    eta = X @ rng.normal(size=p) / np.sqrt(p)
    draws = {
        "logistic": lambda: rng.logistic(eta) > 0,
        "probit": lambda: rng.normal(eta) > 0,
        "poisson": lambda: rng.poisson(np.exp(eta / 2)),
        "gamma": lambda: rng.gamma(3, np.exp(eta / 2) / 3),
    }
    return X, draws[family]().astype(float)


def ours(X: Any, y: Any, family: str = "logistic") -> Any:
    if family == "probit":
        return jaxml.fit_glm(X, y, "logistic", link="probit").params
    return jaxml.fit_glm(X, y, family).params


def with_errors(X: ndarray, y: ndarray) -> ndarray:
    fit = jaxml.fit_glm(X, y, "logistic")
    return np.stack([fit.params, fit.stderr], -2)


def single_fits() -> Iterator[Case]:
    sizes = [(family, 10**5, 20) for family in ("logistic", "poisson", "gamma", "probit")]
    sizes += [("poisson", 10**5, 3), ("logistic", 10**6, 3), ("logistic", 10**6, 50)]
    for family, m, p in sizes:
        X, y = examples(m, p, family=family)
        call = partial(ours, X, y, family)
        yield Case(f"{family}, {m:,} × {p}", call, large_peers(X, y, family, call()), 1e-6)
    peer = partial(coefficients, LinearDiscriminantAnalysis(solver="lsqr"), X, y)
    yield Case("GDA, 1,000,000 × 50", lambda: jaxml.fit_gda(X, y).params, {"LDA": peer})


def batches() -> Iterator[Case]:
    X, y = examples(2000, 200, 4)
    designs = np.insert(X, 0, 1, -1)
    peers = {
        "statsmodels": lambda: list(map(by_statsmodels, designs, y)),
        "glmax": by_glmax("logistic", designs, y),
    }
    yield Case("2,000 logistic fits of 200 × 4", partial(with_errors, X, y), peers, 1e-6)

    X = np.c_[np.arange(24) % 2, examples(24, 1)[0]]
    X[:, 1] += X[:, 0]
    means = np.exp(rng.uniform(2, 7, (20_000, 1)) + rng.normal(0, 0.4, (20_000, 2)) @ X.T)
    alpha = 10 ** rng.uniform(-1.3, -0.3, (20_000, 1))
    counts = rng.poisson(means * rng.gamma(1 / alpha, alpha, means.shape))
    design = sm.add_constant(X)
    fit = partial(jaxml.fit_glm, X, counts, "negative_binomial")
    reference = fit().params
    peers = {
        "statsmodels": partial(negative_binomials, design, counts),
        "PyDESeq2": partial(by_pydeseq2, design, counts),
    }
    # Each peer's optimiser gives up on a few responses, so nineteen in twenty must agree.
    # PyDESeq2 fits the dispersions once, which leaves its coefficients good to about 0.002.
    yield Case(
        "negative binomial, 20,000 responses × 24",
        lambda: fit().params,
        peers,
        5e-3,
        lambda params: np.nanquantile(abs(params - reference).max(1), 0.95),
    )


def interfaces() -> Iterator[Case]:
    """Other shapes, types and ways of calling."""
    X, y = examples(70_010, 11)
    peers = large_peers(X, y, "logistic", ours(X, y))
    single = jax.device_put((X.astype(np.float32), y.astype(np.float32)))
    for name, call in (
        ("NumPy", partial(ours, X, y)),
        ("data frame", partial(ours, pd.DataFrame(X), pd.Series(y))),
        ("JAX", partial(ours, *single)),
        ("`jit`", partial(jax.jit(ours), *single)),
    ):
        yield Case(f"logistic, 70,010 × 11, {name}", call, peers, tolerance=1e-5)
    peer = partial(coefficients, LinearDiscriminantAnalysis(solver="lsqr"), X, y)
    yield Case("GDA, 70,010 × 11", lambda: jaxml.fit_gda(X, y).params, {"LDA": peer})
    yield Case(
        "polynomial_features, 70,010 × 11, degree 3",
        partial(jaxml.polynomial_features, X, 3),
        {"scikit-learn": lambda: PolynomialFeatures(3, include_bias=False).fit_transform(X)},
    )

    def by_scipy() -> ndarray:
        def loss(theta: ndarray, X: ndarray, y: ndarray) -> float:
            return np.logaddexp(0, (1 - 2 * y) * (X @ theta)).mean()

        derivatives = {"jac": hand_derived.logistic_grad, "hess": hand_derived.logistic_hessian}
        return optimize.minimize(
            loss, np.zeros(11), (X, y), "trust-exact", tol=1e-7, **derivatives
        ).x

    yield Case(
        "minimize, logistic loss, 70,010 × 11",
        lambda: jaxml.minimize(losses.logistic, np.zeros(11), args=(X, y)).params,
        {"SciPy": by_scipy},
        tolerance=1e-6,
    )

    def nearest(inputs: ndarray, curves: ndarray, queries: ndarray) -> ndarray:
        return jaxml.fit_functional(inputs, curves, neighbors=1).predict(queries)

    def by_scikit(inputs: ndarray, curves: ndarray, queries: ndarray) -> ndarray:
        return KNeighborsRegressor(1).fit(inputs, curves).predict(queries)

    for m, count in ((200, 50), (100_000, 1000)):
        data = rng.normal(size=(m, 300)), rng.normal(size=(m, 50)), rng.normal(size=(count, 300))
        yield Case(
            f"fit_functional, {m:,} curves, {count:,} queries",
            partial(nearest, *data),
            {"scikit-learn": partial(by_scikit, *data)},
        )
