"""CS229 3: Gaussian discriminant analysis, against logistic regression."""

import jax
import numpy as np
from scipy.stats import multivariate_normal

from jaxml import fit_gda, fit_glm, losses, plots
from study import Result, draw_classes, main, shown, two_classes


def study() -> Result:
    X, y, remarks = two_classes()
    gda, logistic = fit_gda(X, y), fit_glm(X, y, "logistic")
    gradient = jax.grad(losses.gda)((gda.prior, gda.means, gda.covariance), X, y)
    joint = [
        share * multivariate_normal.pdf(X, mean, gda.covariance)
        for share, mean in zip((1 - gda.prior, gda.prior), gda.means, strict=True)
    ]

    # Where GDA's assumptions hold, it gets more from the same examples. The true θ is (−1, 1, 1).
    rng = np.random.default_rng(0)
    labels = rng.random((500, 60)) < 0.5
    samples = rng.normal(size=(500, 60, 2)) + labels[..., None]
    misses = [
        np.nanmean((fit.params - [-1, 1, 1]) ** 2)
        for fit in (fit_gda(samples, labels), fit_glm(samples, labels, "logistic"))
    ]

    figure, axes = plots.figure(size=(5, 3.8))
    draw_classes(axes, X, y, {"logistic regression": logistic.params, "GDA": gda.params})
    numbers = {
        "φ": gda.prior,
        "θ by GDA": gda.params,
        "θ by logistic regression": logistic.params,
        "largest entry of the likelihood's gradient": max(
            float(abs(part).max()) for part in gradient
        ),
        "gap between Bayes' rule and the logistic form": abs(
            joint[1] / sum(joint) - gda.predict(X)
        ).max(),
        "mean squared error of θ on Gaussian classes: GDA, logistic": misses,
    }
    answers = {
        "3(a)": "The classes share Σ, so the quadratic terms of the log odds cancel, and leave θ·x"
        " + θ₀, with θ = Σ⁻¹(μ₁ − μ₋₁) and θ₀ = log(φ/(1 − φ)) − ½ θ·(μ₁ + μ₋₁). On the data of"
        " problem 1, GDA gives (θ₀, θ) ="
        f" {shown(gda.params)}, and logistic regression {shown(logistic.params)}.",
        "3(b), (c)": "The likelihood's gradient vanishes only at the share of positives, the class"
        f" means and the pooled covariance; here φ = {shown(gda.prior)}. On 60 truly Gaussian"
        f" examples, GDA's θ has a mean squared error of {shown(misses[0], 2)}, and logistic"
        f" regression's {shown(misses[1], 2)}.",
    }
    return Result(numbers, {"gda_vs_logistic": figure}, remarks, answers=answers)


if __name__ == "__main__":
    main(study)
