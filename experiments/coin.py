"""Bonus exercise: a coin's maximum likelihood, and logistic loss as negative log-likelihood."""

import numpy as np
from scipy.stats import bernoulli

from jaxml import fit_glm, losses, plots
from study import Result, main, with_ones


def study() -> Result:
    rng = np.random.default_rng(0)
    heads, nothing = rng.random(50) < 0.7, np.empty((50, 0))
    estimate = fit_glm(nothing, heads, "logistic").predict(nothing)[0]

    hours = rng.uniform(0, 10, 100)
    passed = rng.random(100) < 1 / (1 + np.exp(4 - hours))
    fit = fit_glm(hours, passed, "logistic")

    figure, axes = plots.figure()
    p = np.linspace(0.05, 0.95, 200)
    axes.plot(p, -bernoulli.logpmf(heads, p[:, None]).sum(1), label="50 tosses")
    axes.axvline(estimate, color="black", linestyle=":", label="share of heads")
    axes.set(xlabel="Probability of heads", ylabel="Negative log-likelihood")
    axes.legend()
    numbers = {
        "most likely p; the share of heads": [estimate, heads.mean()],
        "N × logistic loss; negative log-likelihood": [
            100 * losses.logistic(fit.params, with_ones(hours), passed),
            -bernoulli.logpmf(passed, fit.predict(hours)).sum(),
        ],
    }
    return Result(numbers, {"coin": figure})


if __name__ == "__main__":
    main(study)
