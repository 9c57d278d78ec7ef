"""Exercise 5: shifting and scaling the sigmoid, and eight points that no threshold separates."""

import numpy as np
from scipy.special import expit

from jaxml import fit_glm, plots
from study import Result, legend, main, shown

X = np.array([20, 5, 25, 10, 7.5, 22.5, 17.5, 12.5])
Y = np.array([1, 0, 1, 0, 1, 0, 1, 0])


def study() -> Result:
    figure, (moved, scaled, fitted) = plots.figure(1, 3, size=(9, 3.4), sharey=True)
    x = np.linspace(-6, 8, 281)
    for label, z in (
        ("σ(x)", x),
        ("σ(x − 2)", x - 2),
        ("σ(2x − 4)", 2 * x - 4),
        ("σ(−2x + 4)", 4 - 2 * x),
    ):
        moved.plot(x, expit(z), label=label)
    for w in (0.5, 1, 2):
        scaled.plot(x, expit(w * x), label=f"σ({w}x)")
    fit, span = fit_glm(X, Y, "logistic"), np.linspace(0, 30, 100)
    for y, marker in ((0, "o"), (1, "x")):
        fitted.plot(X[y == Y], Y[y == Y], marker, fillstyle="none", label=f"y = {y}")
    fitted.plot(span, fit.predict(span), label="fit")
    for axes in figure.axes:
        axes.set(xlabel="x")
        legend(axes, 2)
    moved.set(ylabel="P(y = 1 | x)")

    wrong = ((np.r_[0, X][:, None] < X) != Y).sum(1)
    numbers = {
        "σ(−2x + 4) at x = 1, 2, 3": expit(4 - 2 * np.arange(1.0, 4)),
        "σ(1 + b) at b = 0, −2": expit([1.0, -1.0]),
        "fewest errors of any threshold": np.minimum(wrong, len(X) - wrong).min(),
        "b, w": fit.params,
    }
    answers = {
        "Exercise 5.1": "σ(−2x + 4) is σ moved to x = 2, narrowed by a factor of 2, and mirrored.",
        "Exercise 5.2": "It falls as x grows, and is ½ at x = −b/w = 2.",
        "Exercise 5.3": f"The probability falls from {expit(1):.2f} to {expit(-1):.2f}.",
        "Exercise 5.4": "As w → 0 it flattens to ½; as w → ∞ it becomes a step at x = 0.",
        "Exercise 5.5": "No: in order of x the labels change five times, and a threshold allows one"
        f" change. The best threshold gets {numbers['fewest errors of any threshold']} of 8 wrong,"
        " and is as sure of those as of the rest. A probabilistic model still has one best fit,"
        f" (b, w) = {shown(fit.params)}, and says how little x tells: its probabilities run only"
        f" from {fit.predict(X).min():.2f} to {fit.predict(X).max():.2f}. A decision can then weigh"
        " them against the cost of each mistake.",
    }
    return Result(numbers, {"sigmoid": figure}, answers=answers)


if __name__ == "__main__":
    main(study)
