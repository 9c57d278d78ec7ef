"""Continuum accuracy on real BOSS quasars, and on simulated spectra beside scikit-learn."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression, RidgeCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from jaxml import plots, quasar, read_spectra, smooth
from study import Result, main


def on_real_quasars(folder: Path) -> dict[str, Any]:
    """Predict the barely absorbed rest 1220-1280 Å, leaving one quasar out at a time."""
    rows = {path: fits.getdata(path, 2)[0] for path in sorted(folder.glob("spec-*.fits"))}
    spectra = read_spectra(
        [
            path
            for path, row in rows.items()
            if row["CLASS"].strip() == "QSO" and row["ZWARNING"] == 0 and row["Z"] > 2.1
        ]
    )
    rest = spectra.rest_wavelength
    inside = (rest >= 1220) & (rest <= 1280)
    targets = smooth(
        rest, spectra.flux, 5, weights=spectra.weights * inside, at=np.arange(1220, 1281)
    )
    predictions = [
        quasar.fit_continuum(spectra[np.arange(len(spectra)) != i], predict=(1220, 1280))
        .predict(spectra[i])
        .by_method
        for i in range(len(spectra))
    ]
    misses = {
        name: abs(np.concatenate([p[name] for p in predictions]) / targets - 1)
        for name in predictions[0]
    }
    resamples = np.random.default_rng(0).integers(len(spectra), size=(2000, len(spectra)))
    gaps = np.median(misses["auto"][resamples], (1, 2)) - np.median(
        misses["knn"][resamples], (1, 2)
    )
    return {
        "real: quasars": len(spectra),
        **{f"real: {name} (%)": 100 * np.median(miss) for name, miss in misses.items()},
        "real: auto − knn, 95% paired bootstrap interval (points)": 100
        * np.percentile(gaps, [2.5, 97.5]),
    }


def on_simulated_spectra() -> tuple[dict[str, Any], Any]:
    spectra, truth = quasar.simulate(3000, snr=5, redshift=(2.2, 3.5), redshift_error=100)
    model = quasar.fit_continuum(spectra[:2000])
    prediction = model.predict(spectra[2000:])
    true = np.array(
        [
            np.interp(prediction.wavelength, *pair)
            for pair in zip(spectra[2000:].rest_wavelength, truth[2000:], strict=True)
        ]
    )

    curves, train, test = (
        dict(prediction.by_method),
        model.preparation(spectra[:2000]),
        model.preparation(spectra[2000:]),
    )
    for name, peer in (
        ("scikit-learn ridge", RidgeCV(np.logspace(-3, 4, 29))),
        (
            "scikit-learn PCA",
            GridSearchCV(
                make_pipeline(PCA(), LinearRegression()),
                {"pca__n_components": [3, 5, 8, 12, 20, 30, 50]},
            ),
        ),
    ):
        curves[name] = (
            peer.fit(train.inputs, train.targets).predict(test.inputs) * test.scale[:, None]
        )
    errors = {name: curve / true - 1 for name, curve in curves.items()}
    baseline = quasar.fit_continuum(spectra[:2000], "mean").predict(spectra[2000:])

    figure, axes = plots.figure()
    for name in ("mean", "knn", "scikit-learn ridge", "auto"):
        axes.plot(prediction.wavelength, 100 * np.median(abs(errors[name]), 0), label=name)
    axes.set(xlabel=plots.WAVELENGTH, ylabel="Median error of the continuum (%)", ylim=0)
    axes.legend(ncols=4, loc="lower center")
    return {
        **{
            f"simulated: {name}, median error and bias (%)": 100 * np.median([abs(e), e], (1, 2))
            for name, e in errors.items()
        },
        "simulated: coverage of the 90% band": prediction.coverage(),
        "simulated: its width over the mean method's": np.mean(prediction.upper - prediction.lower)
        / np.mean(baseline.upper - baseline.lower),
    }, figure


def study() -> Result:
    numbers, figure = on_simulated_spectra()
    boss = Path(os.environ.get("JAXML_DATA", "data")) / "boss"
    if not boss.is_dir():
        return Result(
            numbers, {"continuum_accuracy": figure}, [f"There are no real spectra in {boss}."]
        )
    return Result(numbers | on_real_quasars(boss), {"continuum_accuracy": figure})


if __name__ == "__main__":
    main(study)
