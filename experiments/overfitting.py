"""Exercise 1: an 800/200 split shows overfitting, and a penalty cures it."""

import numpy as np

from jaxml import fit_glm, plots, polynomial_features
from study import Result, main


def study() -> Result:
    rng = np.random.default_rng(0)
    amounts = rng.uniform(-1, 1, (1000, 5))  # of five materials, about their usual values
    risk = amounts @ [2, -1.5, 1, 0, 0] + 2 * amounts[:, 0] * amounts[:, 3]
    failed = rng.random(1000) < 1 / (1 + np.exp(-risk))
    X, penalties = polynomial_features(amounts, 5), np.logspace(-6, 0, 13)

    # The penalty is chosen on a part of the training set, so the test set stays unseen.
    trial = fit_glm(X[:600], failed[:600], "logistic", l2=penalties).predict(X[600:800])
    best = np.log(np.where(failed[600:800], trial, 1 - trial) + 1e-300).sum(1).argmax()
    wrong = (fit_glm(X[:800], failed[:800], "logistic", l2=penalties).predict(X) > 0.5) != failed
    errors = np.array([wrong[:, :800].mean(1), wrong[:, 800:].mean(1)])

    figure, axes = plots.figure()
    axes.semilogx(
        penalties, 100 * errors.T, "o-", label=["800 training products", "200 test products"]
    )
    axes.axvline(
        penalties[best], color="black", linestyle=":", label="penalty chosen by validation"
    )
    axes.set(xlabel="L2 penalty", ylabel="Misclassified (%)")
    axes.legend()
    numbers = {
        "training and test error, almost no penalty": errors[:, 0],
        "training and test error, chosen penalty": errors[:, best],
    }
    return Result(
        numbers,
        {"overfitting": figure},
        [f"Supervised classification of simulated failures, on {X.shape[1]} monomials."],
    )


if __name__ == "__main__":
    main(study)
