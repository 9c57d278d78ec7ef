"""Exercise 3: the best constant is the mean under squared loss, the median under absolute loss."""

import jax
import numpy as np

from jaxml import losses, minimize, plots
from study import Result, legend, main, shown


def study() -> Result:
    y = np.random.default_rng(0).lognormal(size=101)
    data, constants = (np.ones((101, 1)), y), np.linspace(0, 3, 200)
    figure, axes = plots.figure()
    numbers = {}
    for loss, statistic in ((losses.squared, np.mean), (losses.absolute, np.median)):
        # The absolute loss has a kink at its minimum, where the line search comes to rest.
        [best] = minimize(loss, [0.0], args=data).params
        numbers[f"best constant under {loss.__name__} loss; the {statistic.__name__}"] = [
            best,
            statistic(y),
        ]
        [curve] = axes.plot(
            constants,
            jax.vmap(loss, (0, None, None))(constants[:, None], *data),
            label=f"{loss.__name__} loss",
        )
        axes.axvline(statistic(y), color=curve.get_color(), linestyle=":", label=statistic.__name__)
    axes.set(xlabel="Constant prediction", ylabel="Loss")
    legend(axes, 4)
    answers = {
        "Exercise 3.1": "With the one feature 1, the loss is L(w) = mean (w − y)².",
        "Exercise 3.2": f"L′ = 2(w − ȳ) vanishes at the mean, {shown(y.mean())} for this skewed"
        f" sample. The absolute loss is least at the median, {shown(np.median(y))}.",
    }
    return Result(numbers, {"constant_predictor": figure}, answers=answers)


if __name__ == "__main__":
    main(study)
