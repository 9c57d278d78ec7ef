"""CS229 4: Newton's method is invariant to linear reparameterisation; gradient descent is not."""

import numpy as np
import optax

from jaxml import losses, minimize, plots
from study import Result, main, shown


def study() -> Result:
    rng = np.random.default_rng(0)
    X, A = rng.normal(size=(200, 2)), np.array([[2, 0.8], [0, 0.4]])
    y = rng.random(200) < 1 / (1 + np.exp(-X @ [1, 2]))
    figure, panels = plots.figure(1, 2, sharex=True, sharey=True)
    numbers = {}
    for axes, (name, solver) in zip(
        panels, (("Newton", "newton"), ("Gradient descent", optax.sgd(1.0))), strict=True
    ):
        # With f(x) the loss on X, g(z) = f(Az) is the loss on XA.
        x, z = (
            minimize(
                losses.logistic, np.zeros(2), solver, args=(design, y), max_steps=5, history=True
            ).history
            for design in (X, X @ A)
        )
        numbers[f"{name}: largest gap between x and Az"] = abs(x - z @ A.T).max()
        axes.plot(*x.T, "o-", label="x, minimising f(x)")
        axes.plot(*(z @ A.T).T, "x--", label="Az, minimising f(Az)")
        axes.set(title=name, xlabel="$x_1$")
    panels[0].set(ylabel="$x_2$")
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False
    )
    by_newton, by_descent = numbers.values()
    answers = {
        "4(a)": "g has the gradient Aᵀ∇f and the Hessian AᵀHA, so Newton's step in z is A⁻¹ times"
        f" its step in x. Over five steps, x and Az differ by at most {shown(by_newton, 1)}.",
        "4(b)": "No. A gradient step moves Az by −αAAᵀ∇f, which is the step in x only if A is"
        f" orthogonal. Here the two paths part by {shown(by_descent, 2)}.",
    }
    return Result(numbers, {"invariance": figure}, answers=answers)


if __name__ == "__main__":
    main(study)
