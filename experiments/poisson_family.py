"""CS229 2: Poisson as an exponential family, and the stochastic rule of every family."""

from collections.abc import Callable

import jax
import numpy as np
import optax
from scipy import stats

from jaxml import fit_glm, losses, plots
from jaxml.models.families import FAMILIES
from study import Result, main

RESPONSES: dict[str, Callable[..., float]] = {
    "gaussian": lambda eta: eta,
    "logistic": lambda eta: 1 / (1 + np.exp(-eta)),
    "poisson": np.exp,
}


def study() -> Result:
    rng, poisson = np.random.default_rng(0), FAMILIES["poisson"]
    counts, eta = np.arange(20.0), np.log(3.5)
    density = np.exp(poisson.log_base(counts, 1) + eta * counts - poisson.log_partition(eta))
    numbers = {
        "gap between b(y) exp(ηy − a(η)) and the Poisson law": abs(
            density - stats.poisson.pmf(counts, 3.5)
        ).max()
    }

    theta, x, y, alpha = rng.normal(size=3), rng.normal(size=3), 1.0, 0.1
    for name, h in RESPONSES.items():
        gradient = jax.grad(losses.exponential_family)(
            theta, x[None], [y], FAMILIES[name].log_partition
        )
        numbers[f"gap between α(h(x) − y)x and the autodiff step, {name}"] = float(
            abs(alpha * (h(theta @ x) - y) * x - alpha * gradient).max()
        )

    x = np.sort(rng.uniform(0, 2, 200))
    observed = rng.poisson(np.exp(0.3 + x))
    figure, axes = plots.figure()
    axes.plot(x, observed, ".", color=plots.GREY, label="counts")
    for name, style, options in (
        ("Newton", "-", {}),
        ("stochastic ascent", "--", {"solver": optax.sgd(0.005), "batch_size": 1}),
    ):
        fit = fit_glm(x, observed, "poisson", **options)
        numbers[f"θ by {name}"] = fit.params
        axes.plot(x, fit.predict(x), style, label=name)
    axes.set(xlabel="x", ylabel="Count")
    axes.legend()
    return Result(numbers, {"poisson_family": figure})


if __name__ == "__main__":
    main(study)
