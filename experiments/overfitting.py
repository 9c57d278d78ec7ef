"""Exercise 1: an 800/200 split shows overfitting, and a penalty cures it."""

import numpy as np

from jaxml import fit_glm, plots, polynomial_features
from study import Result, legend, main


def study() -> Result:
    rng = np.random.default_rng(0)
    amounts = rng.uniform(-1, 1, (1000, 5))  # of five materials, about their usual values
    risk = amounts @ [12, -9, 6, 0, 0]
    failed = rng.random(1000) < 1 / (1 + np.exp(-risk))
    X, penalties = polynomial_features(amounts, 4), np.logspace(-9, -1, 9)

    # The penalty is chosen on a part of the training set, so the test set stays unseen.
    trial = fit_glm(X[:600], failed[:600], "logistic", l2=penalties).predict(X[600:800])
    best = np.log(np.where(failed[600:800], trial, 1 - trial) + 1e-300).sum(1).argmax()
    wrong = (fit_glm(X[:800], failed[:800], "logistic", l2=penalties).predict(X) > 0.5) != failed
    errors = np.array([wrong[:, :800].mean(1), wrong[:, 800:].mean(1)])
    floor = np.mean((risk > 0)[800:] != failed[800:])

    figure, axes = plots.figure()
    axes.semilogx(
        penalties, 100 * errors.T, "o-", label=["800 training products", "200 test products"]
    )
    axes.axvline(
        penalties[best], color="black", linestyle=":", label="penalty chosen by validation"
    )
    axes.axhline(100 * floor, color="grey", linestyle="--", label="the true rule, on the test set")
    axes.set(xlabel="L2 penalty", ylabel="Misclassified (%)")
    legend(axes)
    numbers = {
        "training and test error, almost no penalty": errors[:, 0],
        "training and test error, chosen penalty": errors[:, best],
    }
    (loose_train, loose_test), (train, test) = (100 * pair for pair in numbers.values())
    numbers["test error of the true rule"] = floor
    answers = {
        "Exercise 1.1": "Supervised learning, as each product has a label; and classification, as"
        " the label is one of two.",
        "Exercise 1.2": "A model has adapted to the noise in the data that it was fitted to, so its"
        " error there flatters it. Only data that played no part in the fit, or in choosing the"
        " model, show how it will do on new products.",
        "Exercise 1.3": f"It has overfitted. On simulated products, {X.shape[1]} monomials"
        f" misclassify {loose_train:.0f}% of the training set and {loose_test:.1f}% of the test"
        f" set. An L2 penalty, chosen on a part of the training set, makes those {train:.0f}% and"
        f" {test:.1f}%, where the true rule itself gets {100 * floor:.1f}% wrong. Fewer features or"
        " more data would help too.",
    }
    return Result(numbers, {"overfitting": figure}, answers=answers)


if __name__ == "__main__":
    main(study)
