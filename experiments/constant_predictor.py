"""Exercise 3: the best constant is the mean under squared loss, the median under absolute loss."""

from typing import Any

import numpy as np

from jaxml import losses, minimize, plots
from study import Result, legend, main, shown


def squared(w: Any, X: Any, y: Any) -> Any:
    """Return the exercise's loss, mean (w − y)². The library's has a factor of ½."""
    return 2 * losses.squared(w, X, y)


def study() -> Result:
    y = np.random.default_rng(0).lognormal(size=101)
    data = np.ones((101, 1)), y
    constants = np.linspace(0, 3, 200)
    figure, axes = plots.figure()
    numbers = {}
    for loss, statistic in ((squared, np.mean), (losses.absolute, np.median)):
        # The absolute loss has a kink at its minimum, where the line search comes to rest.
        [best] = minimize(loss, [0.0], args=data).params
        numbers[f"best constant under {loss.__name__} loss; the {statistic.__name__}"] = [
            best,
            statistic(y),
        ]
        [curve] = axes.plot(
            constants,
            [loss([constant], *data) for constant in constants],
            label=f"{loss.__name__} loss",
        )
        axes.axvline(statistic(y), color=curve.get_color(), linestyle=":", label=statistic.__name__)
    axes.set(xlabel="Constant prediction", ylabel="Loss")
    legend(axes, 4)
    answers = {
        "Exercise 3.1": "With the one feature 1, the loss is L(w) = mean (w − y)².",
        "Exercise 3.2": f"L′ = 2(w − ȳ) vanishes at the mean, {shown(y.mean())} for this skewed"
        f" sample, where L is {shown(y.var())}. The absolute loss is least at the median,"
        f" {shown(np.median(y))}.",
    }
    return Result(numbers, {"constant_predictor": figure}, answers=answers)


if __name__ == "__main__":
    main(study)
