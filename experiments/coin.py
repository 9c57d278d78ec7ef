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
        "Bonus 1(a)": "pʸ(1 − p)¹⁻ʸ is p at y = 1 and 1 − p at y = 0, so it gives both outcomes.",
        "Bonus 1(b)": "The tosses are independent, so their chances multiply: Π pʸ(1 − p)¹⁻ʸ.",
        "Bonus 1(c) i": "The logarithm is increasing and a minus sign reverses the order, so the p"
        " with the highest likelihood has the lowest negative log-likelihood.",
        "Bonus 1(c) ii": "The logarithm of the product is a sum, which gives"
        " −Σ (y log p + (1 − y) log(1 − p)). It is least at the share of heads:"
        f" {shown(estimate)} for these 50 tosses.",
        "Bonus 2(a)": "Its entries are σ(z) and σ(−z). Both are positive, and they sum to"
        " (1 + e⁻ᶻ)/(1 + e⁻ᶻ) = 1.",
        "Bonus 2(b) i": "Each student is a coin of their own, so P(yᵢ) = pᵢ^yᵢ (1 − pᵢ)^(1 − yᵢ).",
        "Bonus 2(b) ii": "With pᵢ = σ(wxᵢ + b), that is σ(wxᵢ + b)^yᵢ (1 − σ(wxᵢ + b))^(1 − yᵢ).",
        "Bonus 2(b) iii": "Given their hours the students are independent: the terms multiply.",
        "Bonus 2(b) iv": "Its negative logarithm is Σ y log(1/σ) + (1 − y) log(1/(1 − σ)), which is"
        " N times the logistic loss. So logistic regression is maximum likelihood. For 100"
        f" simulated students both come to {shown(-fit.log_likelihood, 4)}.",
    }
    return Result(numbers, {"coin": figure}, answers=answers)


if __name__ == "__main__":
    main(study)
