"""CS229 5(b) and 5(c): smoothing quasar spectra, and predicting their continua."""

from typing import Any

import numpy as np

from jaxml import fit_functional, fit_glm, plots, quasar, read_spectra, smooth
from study import SIMULATED, Result, course_files, legend, main, shown

STYLES: dict[str, dict[str, Any]] = {
    "τ = 1 Å": {"linewidth": 0.5},
    "τ = 1000 Å": {"color": "black", "linestyle": "--"},
}
LABELS = {"xlabel": plots.WAVELENGTH, "ylabel": "Relative flux"}


def study() -> Result:
    if files := course_files("quasar_train.csv", "quasar_test.csv"):
        train, test = map(read_spectra, files)
    else:
        spectra, _ = quasar.simulate(250, snr=3, wavelength=np.arange(1150, 1600))
        train, test = spectra[:200], spectra[200:]
    x, first = train.wavelength, train.flux[0]

    line = fit_glm(x, first, "gaussian")
    numbers = {"straight line θ": line.params}
    curves = {f"τ = {tau} Å": smooth(x, first, tau) for tau in (1, 5, 10, 100, 1000)}
    numbers |= {
        f"{name}, at 1150, 1216 and 1599 Å": curve[np.isin(x, (1150, 1216, 1599))]
        for name, curve in curves.items()
    }
    figures = {}
    for name, drawn in (
        ("line", {"straight line": line.predict(x)}),
        ("smoothed", {"τ = 5 Å": curves["τ = 5 Å"]}),
        ("bandwidths", curves),
    ):
        figures[f"quasar_{name}"], axes = plots.figure()
        axes.plot(x, first, ".", color=plots.GREY, markersize=3, label="training spectrum 1")
        for label, curve in drawn.items():
            axes.plot(x, curve, label=label, **STYLES.get(label, {}))
        axes.set(**LABELS)
        legend(axes)

    left, right = x < 1200, x >= 1300
    known, new = smooth(x, train.flux, 5), smooth(x, test.flux, 5)
    model = fit_functional(known[:, right], known[:, left], neighbors=3)
    for name, flux, predicted in (
        ("training error", known, model.predict(known[:, right])),
        ("test error", new, model.predict(new[:, right])),
        ("test error of the training mean", new, known[:, left].mean(0)),
    ):
        numbers[name] = ((predicted - flux[:, left]) ** 2).sum(1).mean()
    for number in (1, 6):
        figures[f"quasar_test_{number}"], axes = plots.figure()
        axes.plot(x, new[number - 1], label=f"test spectrum {number}, smoothed")
        axes.plot(
            x[left],
            model.predict(new[number - 1, right]),
            linewidth=2,
            label="predicted from 1300–1599 Å",
        )
        axes.set(**LABELS)
        legend(axes)
    scatter = known[:, left].var(0).sum()
    answers = {
        "5(b) i": f"θ = {shown(line.params, 4)}, with the intercept first.",
        "5(b) ii": "At τ = 5 Å the noise averages out, and the Lyman-α peak survives.",
        "5(b) iii": "At τ = 1 Å each fit rests on a few pixels, so the curve follows the noise. At"
        " 10 Å the peak starts to drop. At 100 Å only a broad bend is left, and by 1000 Å the"
        " curve is nearly the straight line.",
        "5(c) i, ii": "With every spectrum smoothed, the training error is"
        f" {numbers['training error']:.4f}. It flatters the estimator, as each spectrum is its own"
        " nearest neighbour.",
        "5(c) iii": f"The test error is {numbers['test error']:.4f}. Predicting the training mean"
        f" for every quasar scores {numbers['test error of the training mean']:.4f}."
        + (
            " The mean wins because these spectra are one template plus independent noise, so the"
            " right side says nothing of the left. A target's own noise costs any predictor about"
            f" {scatter:.1f}, and an average of three neighbours adds a third as much again, where"
            " a mean of 200 adds almost nothing."
            if files
            else ""
        ),
    }
    return Result(numbers, figures, [SIMULATED] * (not files), answers=answers)


if __name__ == "__main__":
    main(study)
