"""Exercise 3: the best constant is the mean under squared loss, the median under absolute loss."""

import jax
import numpy as np

from jaxml import losses, minimize, plots
from study import Result, main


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
    axes.legend()
    return Result(numbers, {"constant_predictor": figure})


if __name__ == "__main__":
    main(study)
