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
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.neighbors import KNeighborsRegressor
from sklearn.preprocessing import PolynomialFeatures

import jaxml
from harness import Case
from jaxml import hand_derived, losses

rng = np.random.default_rng(0)


def examples(*shape: int, family: str = "logistic") -> tuple[ndarray, ndarray]:
    X = rng.normal(size=shape)
    eta = X @ rng.normal(size=shape[-1]) / np.sqrt(shape[-1])
    y = (
        rng.random(eta.shape) < 1 / (1 + np.exp(-eta))
        if family == "logistic"
        else rng.poisson(np.exp(eta / 2))
    )
    return X, y.astype(float)


def ours(X: Any, y: Any, family: str = "logistic") -> Any:
    return jaxml.fit_glm(X, y, family).params


def with_errors(X: ndarray, y: ndarray) -> ndarray:
    fit = jaxml.fit_glm(X, y, "logistic")
    return np.stack([fit.params, fit.stderr], -2)


def coefficients(model: Any, X: Any, y: Any) -> ndarray:
    return np.append(model.fit(X, y).intercept_, model.coef_)


def by_statsmodels(design: ndarray, y: ndarray) -> ndarray:
    fit = sm.Logit(y, design, check_rank=False).fit(disp=False)
    return np.array([fit.params, fit.bse])


def large_peers(X: Any, y: ndarray, family: str, reference: ndarray) -> dict[str, Any]:
    """Each peer at the loosest tolerance that still gives six decimals."""
    from glum import GeneralizedLinearRegressor

    scikit = (
        partial(LogisticRegression, C=np.inf)
        if family == "logistic"
        else partial(PoissonRegressor, alpha=0)
    )
    makers = {
        "newton-cholesky": lambda tol: scikit(solver="newton-cholesky", tol=tol),
        "lbfgs": lambda tol: scikit(solver="lbfgs", tol=tol),
        "glum": lambda tol: GeneralizedLinearRegressor(
            family=family.replace("logistic", "binomial"), alpha=0, gradient_tol=tol
        ),
    }
    peers = {}
    for name, make in makers.items():
        calls = (partial(coefficients, make(10.0**-digits), X, y) for digits in range(4, 10))
        peers[name] = next((call for call in calls if abs(call() - reference).max() < 1e-6), None)
    return {name: call for name, call in peers.items() if call}


def targets() -> Iterator[Case]:
    X, y = examples(99, 2)
    yield Case(
        "logistic, 99 × 2",
        partial(with_errors, X, y),
        {"statsmodels": partial(by_statsmodels, sm.add_constant(X), y)},
        1e-6,
    )
    for family, m, p in (("logistic", 10**5, 20), ("poisson", 10**5, 20), ("logistic", 10**6, 50)):
        X, y = examples(m, p, family=family)
        yield Case(
            f"{family}, {m:,} × {p}",
            partial(ours, X, y, family),
            large_peers(X, y, family, ours(X, y, family)),
            1e-6,
        )
    peer = partial(coefficients, LinearDiscriminantAnalysis(solver="lsqr"), X, y)
    yield Case("GDA, 1,000,000 × 50", lambda: jaxml.fit_gda(X, y).params, {"LDA": peer})
    X, y = examples(2000, 200, 4)
    designs = np.insert(X, 0, 1, -1)
    yield Case(
        "2,000 logistic fits of 200 × 4",
        partial(with_errors, X, y),
        {"statsmodels": lambda: list(map(by_statsmodels, designs, y))},
        1e-6,
    )


def interfaces() -> Iterator[Case]:
    """Other shapes, types and ways of calling."""
    X, y = examples(5003, 7)
    peers = large_peers(X, y, "logistic", ours(X, y))
    single = jax.device_put((X.astype(np.float32), y.astype(np.float32)))
    for name, call in (
        ("NumPy", partial(ours, X, y)),
        ("data frame", partial(ours, pd.DataFrame(X), pd.Series(y))),
        ("JAX", partial(ours, *single)),
        ("`jit`", partial(jax.jit(ours), *single)),
    ):
        yield Case(f"logistic, 5,003 × 7, {name}", call, peers, tolerance=1e-5)
    peer = partial(coefficients, LinearDiscriminantAnalysis(solver="lsqr"), X, y)
    yield Case("GDA, 5,003 × 7", lambda: jaxml.fit_gda(X, y).params, {"LDA": peer})
    yield Case(
        "polynomial_features, 5,003 × 7, degree 3",
        partial(jaxml.polynomial_features, X, 3),
        {"scikit-learn": lambda: PolynomialFeatures(3, include_bias=False).fit_transform(X)},
    )

    def by_scipy() -> ndarray:
        def loss(theta: ndarray, X: ndarray, y: ndarray) -> float:
            return np.logaddexp(0, (1 - 2 * y) * (X @ theta)).mean()

        derivatives = {"jac": hand_derived.logistic_grad, "hess": hand_derived.logistic_hessian}
        return optimize.minimize(
            loss, np.zeros(7), (X, y), "trust-exact", tol=1e-7, **derivatives
        ).x

    yield Case(
        "minimize, logistic loss, 5,003 × 7",
        lambda: jaxml.minimize(losses.logistic, np.zeros(7), args=(X, y)).params,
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
