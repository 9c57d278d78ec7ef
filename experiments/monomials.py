"""Exercise 2: the seven monomials of degree two that are linear in each of three variables."""

import numpy as np

from jaxml import fit_glm, plots, polynomial_features
from study import Result, legend, main


def study() -> Result:
    rng = np.random.default_rng(0)
    features, names = polynomial_features(
        rng.normal(size=(100, 3)), 2, max_power=1, constant=True, return_names=True
    )
    true = np.array([1, 2, 0, -1, 1.5, 0, -2])
    fit = fit_glm(features, features @ true + rng.normal(size=100), "gaussian", intercept=False)
    figure, axes = plots.figure()
    axes.errorbar(names, fit.params, 2 * fit.stderr, fmt="o", label="estimate ± 2 standard errors")
    axes.plot(names, true, "x", label="truth", zorder=3)
    axes.set(xlabel="Monomial", ylabel="Coefficient")
    legend(axes)
    answers = {"Exercise 2": f"Φ has {len(names)} entries: {', '.join(names)}."}
    return Result(
        {"monomials": names, "coefficients": fit.params}, {"monomials": figure}, answers=answers
    )


if __name__ == "__main__":
    main(study)
