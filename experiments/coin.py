"""Bonus exercise: a coin's maximum likelihood, and logistic loss as negative log-likelihood."""

import numpy as np
from scipy.stats import bernoulli

from jaxml import fit_glm, losses, plots
from study import Result, legend, main, shown, with_ones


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
    legend(axes)
    numbers = {
        "most likely p; the share of heads": [estimate, heads.mean()],
        "N × logistic loss; negative log-likelihood": [
            100 * losses.logistic(fit.params, with_ones(hours), passed),
            -bernoulli.logpmf(passed, fit.predict(hours)).sum(),
        ],
    }
    answers = {
        "Bonus 1": "A toss has the probability pʸ(1 − p)¹⁻ʸ, and independent tosses multiply. The"
        " logarithm is increasing, so the most likely p minimises −Σ y log p + (1 − y) log(1 − p)."
        f" That is the share of heads: {shown(estimate)} here.",
        "Bonus 2": "σ(z) and σ(−z) are positive and sum to 1. With p = σ(wx + b), that negative"
        " log-likelihood is N times the logistic loss, so the two have the same minimum.",
    }
    return Result(numbers, {"coin": figure}, answers=answers)


if __name__ == "__main__":
    main(study)
