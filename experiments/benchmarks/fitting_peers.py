"""Other libraries' GLMs, each at its best."""

import os
import warnings
from functools import partial
from typing import Any

import jax
import numpy as np
import statsmodels.api as sm
from numpy import ndarray
from sklearn.linear_model import GammaRegressor, LogisticRegression, PoissonRegressor

from harness import Call

_SCIKIT = {
    "logistic": partial(LogisticRegression, C=np.inf),
    "poisson": partial(PoissonRegressor, alpha=0),
    "gamma": partial(GammaRegressor, alpha=0),
}


def coefficients(model: Any, X: Any, y: Any) -> ndarray:
    return np.append(model.fit(X, y).intercept_, model.coef_)


def by_statsmodels(design: ndarray, y: ndarray) -> ndarray:
    fit = sm.Logit(y, design, check_rank=False).fit(disp=False)
    return np.array([fit.params, fit.bse])


def _one_by_statsmodels(family: str, design: ndarray, y: ndarray, tol: float) -> ndarray:
    if family == "gamma":
        return sm.GLM(y, design, sm.families.Gamma(sm.families.links.Log())).fit(tol=tol).params
    model = {"logistic": sm.Logit, "probit": sm.Probit, "poisson": sm.Poisson}[family]
    return model(y, design, check_rank=False).fit(disp=False, tol=tol).params


def by_glmax(family: str, design: ndarray, y: ndarray, tol: float = 1e-8) -> Call:
    """Compiled; for a batch, vmapped and with standard errors."""
    before = jax.enable_x64.value
    import glmax

    jax.config.update("jax_enable_x64", before)
    distribution = {
        "logistic": glmax.Binomial(),
        "probit": glmax.Binomial(glmax.ProbitLink()),
        "poisson": glmax.Poisson(),
        "gamma": glmax.Gamma(glmax.LogLink()),
    }[family]

    def one(design: Any, y: Any) -> Any:
        return glmax.fit(distribution, design, y, fitter=glmax.IRLSFitter(tol=tol))

    def with_errors(design: Any, y: Any) -> Any:
        fitted = one(design, y)
        return jax.numpy.stack([fitted.params.beta, glmax.infer(fitted).se])

    compiled = jax.jit(
        jax.vmap(with_errors) if y.ndim > 1 else lambda *data: one(*data).params.beta
    )

    def call() -> ndarray:
        with jax.enable_x64(True):
            return np.asarray(compiled(design, y))

    return call


def large_peers(X: ndarray, y: ndarray, family: str, reference: ndarray) -> dict[str, Call]:
    """Each at the loosest tolerance that still gives six decimals, if any does."""
    from glum import GeneralizedLinearRegressor

    def scikit(solver: str, tol: float) -> Call:
        return partial(coefficients, _SCIKIT[family](solver=solver, tol=tol, max_iter=1000), X, y)

    def glum(tol: float) -> Call:
        name = family.replace("logistic", "binomial")
        model = GeneralizedLinearRegressor(family=name, alpha=0, gradient_tol=tol)
        return partial(coefficients, model, X, y)

    design, peers = sm.add_constant(X), {}
    makers: dict[str, Any] = {
        "statsmodels": lambda tol: partial(_one_by_statsmodels, family, design, y, tol),
        "glmax": partial(by_glmax, family, design, y),
    }
    if family in _SCIKIT:
        makers |= {name: partial(scikit, name) for name in ("newton-cholesky", "lbfgs")}
        makers["glum"] = glum
    for name, make in makers.items():
        calls = (make(10.0**-digits) for digits in range(3, 10))
        peers[name] = next((call for call in calls if abs(call() - reference).max() < 1e-6), None)
    return {name: call for name, call in peers.items() if call}


def negative_binomials(design: ndarray, counts: ndarray) -> ndarray:
    with warnings.catch_warnings(action="ignore"):
        models = (sm.NegativeBinomial(y, design, check_rank=False) for y in counts)
        return np.array([model.fit(disp=False, maxiter=100).params[:-1] for model in models])


def by_pydeseq2(design: ndarray, counts: ndarray) -> ndarray:
    """Its steps for each gene alone, on all cores: means, then dispersions, then coefficients."""
    from pydeseq2.default_inference import DefaultInference

    steps, sizes, counts = DefaultInference(n_cpus=os.cpu_count()), np.ones(len(design)), counts.T
    rough = steps.fit_rough_dispersions(counts, design).clip(1e-3, 10)
    means = steps.irls(counts, sizes, design, rough, 0.5, 1e-8)[1]
    alpha = steps.alpha_mle(counts, design, means, rough, 1e-8, 24, cr_reg=False)[0]
    return steps.irls(counts, sizes, design, alpha, 0.5, 1e-8)[0]
