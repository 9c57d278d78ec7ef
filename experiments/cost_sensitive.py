"""Exercise 4: a cost c > 1 trades false negatives for false positives."""

import jax
import numpy as np
import optax

from jaxml import fit_glm, losses, minimize, plots
from study import Result, legend, main, shown, with_ones


def study() -> Result:
    rng, loss = np.random.default_rng(0), losses.cost_sensitive_logistic
    fault = rng.random(1000) < 0.25
    X, costs = rng.normal(size=(1000, 2)) + fault[:, None], np.array([0.25, 0.5, 1, 2, 4, 8])
    fits = fit_glm(X, fault, "logistic", cost=costs)
    alarm = fits.predict(X) > 0.5
    missed, false = (~alarm & fault).sum(1), (alarm & ~fault).sum(1)

    args = with_ones(X), fault, 4.0
    hessians = jax.vmap(lambda theta: jax.hessian(loss)(theta, *args))(rng.normal(0, 2, (200, 3)))
    figure, axes = plots.figure()
    axes.semilogx(
        costs, np.c_[missed, false], "o-", base=2, label=["false negatives", "false positives"]
    )
    axes.set(xlabel="Cost c of a false negative", ylabel="Errors in 1,000 examples")
    legend(axes)
    numbers = {
        "c": costs,
        "false negatives": missed,
        "false positives": false,
        "θ at c = 4, by gradient descent": minimize(
            loss, rng.normal(size=3), optax.sgd(1.0), args=args
        ).params,
        "θ at c = 4, by Newton": fits.params[4],
        "least Hessian eigenvalue at 200 random θ": np.linalg.eigvalsh(hessians).min(),
    }
    answers = {
        "Exercise 4.1": "c > 1, as c multiplies the term that a missed fault pays. From c = 1 to 4,"
        f" missed faults go from {missed[2]} to {missed[4]}, and false alarms from {false[2]} to"
        f" {false[4]}.",
        "Exercise 4.2": "∇L = mean ((1 − y)σ(z) − cyσ(−z)) x, with x₀ = 1 for b. Repeating"
        f" θ := θ − α∇L from a random start reaches {shown(fits.params[4])} at c = 4.",
        "Exercise 4.3": "The Hessian is mean (cy + 1 − y)σ(z)σ(−z) xxᵀ, a sum of positive"
        " multiples of xxᵀ. So it is positive semidefinite everywhere, and L is convex.",
    }
    return Result(numbers, {"cost_sensitive": figure}, answers=answers)


if __name__ == "__main__":
    main(study)
