"""CS229 5(a): the weighted normal equations are maximum likelihood with unequal variances."""

import numpy as np
from jax.scipy.stats import norm

from jaxml import fit_glm, losses, minimize, plots
from study import Result, legend, main, shown, with_ones


def study() -> Result:
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 10, 40))
    sigma = 0.2 + 0.08 * x**2
    X, y, w = with_ones(x), rng.normal(1 + 0.5 * x, sigma), sigma**-2
    weighted = fit_glm(x, y, "gaussian", weights=w)
    numbers = {
        "(XᵀWX)⁻¹XᵀWy": np.linalg.solve((X.T * w) @ X, (X.T * w) @ y),
        "minimum of the weighted loss": minimize(
            losses.weighted_squared, np.zeros(2), args=(X, y, w)
        ).params,
        "maximum of the likelihood": minimize(
            lambda theta: -norm.logpdf(y, X @ theta, sigma).sum(), np.zeros(2)
        ).params,
        "fit_glm": weighted.params,
    }
    figure, axes = plots.figure()
    axes.errorbar(x, y, sigma, fmt=".", color=plots.GREY, label="data ± σ", zorder=0)
    axes.plot(x, weighted.predict(x), label="weights 1/σ²")
    axes.plot(x, fit_glm(x, y, "gaussian").predict(x), label="unweighted")
    axes.plot(x, 1 + 0.5 * x, "k:", label="truth")
    axes.set(xlabel="x", ylabel="y")
    legend(axes, 4)
    answers = {
        "5(a) i": "W is diagonal, with Wᵢᵢ = wᵢ/2.",
        "5(a) ii": "∇J = 2XᵀW(Xθ − y) vanishes at θ = (XᵀWX)⁻¹XᵀWy.",
        "5(a) iii": "The log-likelihood is −Σ (y − θ·x)²/2σ² and a constant, so w = 1/σ². The"
        f" normal equations and the likelihood both give θ = {shown(weighted.params)} for the data"
        " shown.",
    }
    return Result(numbers, {"weighted_regression": figure}, answers=answers)


if __name__ == "__main__":
    main(study)
