"""CS229 1: logistic regression by Newton's method, against gradient descent."""

import jax
import numpy as np
import optax

from jaxml import losses, minimize, plots
from study import Result, draw_classes, legend, main, shown, two_classes, with_ones


def study() -> Result:
    X, y, remarks = two_classes()
    data = with_ones(X), y
    newton, descent = (
        minimize(losses.logistic, np.zeros(3), solver, args=data, history=True)
        for solver in ("newton", optax.sgd(0.5))
    )
    anywhere = np.random.default_rng(0).normal(0, 2, (200, 3))
    hessians = jax.vmap(lambda theta: jax.hessian(losses.logistic)(theta, *data))(anywhere)

    figure, (left, right) = plots.figure(1, 2)
    draw_classes(left, X, y, {"h(x) = 0.5": newton.params})
    for name, run in (("Newton", newton), ("gradient descent, α = 0.5", descent)):
        right.loglog(
            np.arange(1, int(run.steps) + 1),
            np.linalg.norm(run.history[:-1] - newton.params, axis=1),
            label=name,
        )
    right.set(xlabel="Iterate", ylabel="Distance from the minimum")
    legend(right, 2)
    numbers = {
        "θ": newton.params,
        "Newton steps": newton.steps,
        "gradient descent steps": descent.steps,
        "least Hessian eigenvalue at 200 random θ": np.linalg.eigvalsh(hessians).min(),
    }
    answers = {
        "1(a)": "H = mean σ(z)σ(−z) xxᵀ, so vᵀHv = mean σ(z)σ(−z)(x·v)² ≥ 0, and J is convex. At"
        f" 200 random θ its least eigenvalue is {shown(np.linalg.eigvalsh(hessians).min(), 2)}.",
        "1(b)": f"θ = {shown(newton.params, 4)}, with the intercept first. Newton's method takes"
        f" {newton.steps} steps from zero, and gradient descent {descent.steps:,}.",
        "1(c)": "The boundary is the line θ·x = 0, on the left of the figure.",
    }
    return Result(numbers, {"logistic_newton": figure}, remarks, answers=answers)


if __name__ == "__main__":
    main(study)
