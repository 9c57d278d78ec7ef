"""CS229 2: Poisson as an exponential family, and the stochastic rule of every family."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special, stats

from jaxml import fit_glm, losses, plots
from study import Result, legend, main, shown, with_ones

EPOCHS = 200
FIRST_RATE = 0.01
RESPONSES: dict[str, Callable[..., float]] = {
    "gaussian": lambda eta: eta,
    "logistic": lambda eta: 1 / (1 + np.exp(-eta)),
    "poisson": np.exp,
}
LOG_PARTITIONS = {
    "gaussian": lambda eta: eta**2 / 2,
    "logistic": losses.softplus,
    "poisson": jnp.exp,
}


def stochastic_ascent(x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply θ := θ + α (y − exp θ·x) x to one example at a time, from zero, with a falling α."""
    X = with_ones(x)
    theta = np.zeros(2)
    for epoch in range(EPOCHS):
        alpha = FIRST_RATE / (1 + epoch)
        for i in rng.permutation(len(y)):
            theta += alpha * (y[i] - np.exp(theta @ X[i])) * X[i]
    return theta


def study() -> Result:
    rng = np.random.default_rng(0)
    counts, eta = np.arange(20.0), np.log(3.5)
    density = np.exp(eta * counts - np.exp(eta)) / special.factorial(counts)
    numbers = {
        "gap between b(y) exp(ηy − a(η)) and the Poisson law": abs(
            density - stats.poisson.pmf(counts, 3.5)
        ).max()
    }

    theta, x, y, alpha = rng.normal(size=3), rng.normal(size=3), 1.0, 0.1
    for name, h in RESPONSES.items():
        gradient = jax.grad(losses.exponential_family)(theta, x[None], [y], LOG_PARTITIONS[name])
        numbers[f"gap between α(h(x) − y)x and the autodiff step, {name}"] = float(
            abs(alpha * (h(theta @ x) - y) * x - alpha * gradient).max()
        )

    x = np.sort(rng.uniform(0, 2, 200))
    observed = rng.poisson(np.exp(0.3 + x))
    figure, axes = plots.figure()
    axes.plot(x, observed, ".", color=plots.GREY, label="counts")
    for name, style, fitted in (
        ("Newton", "-", fit_glm(x, observed, "poisson").params),
        ("stochastic ascent", "--", stochastic_ascent(x, observed, rng)),
    ):
        numbers[f"θ by {name}"] = fitted
        axes.plot(x, np.exp(with_ones(x) @ fitted), style, label=name)
    axes.set(xlabel="x", ylabel="Count")
    legend(axes)
    answers = {
        "2(a)": "b(y) = 1/y!, η = log λ, T(y) = y and a(η) = exp η.",
        "2(b)": "The response is the mean, a′(η): h(x) = exp θ·x.",
        "2(c)": "θ := θ + α (y − exp θ·x) x. On 200 simulated counts, that rule, with"
        f" α = {FIRST_RATE}/k in pass k of {EPOCHS}, reaches"
        f" θ = {shown(numbers['θ by stochastic ascent'])}, and Newton's method"
        f" {shown(numbers['θ by Newton'])}.",
        "2(d)": "In any such family a′(η) = h(x), so the gradient of log p is (y − h(x)) x."
        " Autodiff gives the same step for the Gaussian, Bernoulli and Poisson families.",
    }
    return Result(numbers, {"poisson_family": figure}, answers=answers)


if __name__ == "__main__":
    main(study)
