"""Exercise 4: a cost c > 1 trades false negatives for false positives."""

import jax
import numpy as np
import optax

from jaxml import fit_glm, losses, minimize, plots
from study import Result, main, with_ones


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
    axes.legend()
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
    return Result(numbers, {"cost_sensitive": figure})


if __name__ == "__main__":
    main(study)
