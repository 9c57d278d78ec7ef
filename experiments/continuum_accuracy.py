"""The continuum's accuracy: on two kinds of mock beside its peers, and on real quasars held out."""

import csv
from dataclasses import replace
from typing import Any

import numpy as np
from astropy.io import fits
from sklearn.linear_model import RidgeCV

import qfa
import suzuki
from jaxml import Spectra, plots, quasar, read_spectra, smooth
from jaxml.quasar.binning import resampled
from jaxml.quasar.continuum.curves import smoothed_pairs
from study import Result, main
from train_bundled_model import DATA, training_set

MODES = {"whole spectrum": True, "red side": False}


def _score(continuum: np.ndarray, truth: np.ndarray) -> float:
    """The median over quasars of the mean error, in per cent."""
    return 100 * np.median(abs(continuum / truth - 1).mean(1))


def _interval(prediction: quasar.Prediction, truth: np.ndarray) -> np.ndarray:
    """Its coverage and its median half-width, in per cent."""
    inside = (prediction.lower <= truth) & (truth <= prediction.upper)
    width = (prediction.upper - prediction.lower) / (2 * prediction.continuum)
    return 100 * np.array([inside.mean(), np.median(width)])


def on_suzuki_mocks(count: int = 2000) -> dict[str, Any]:
    spectra, continua = suzuki.mocks(DATA / "suzuki/table3.txt", count)
    numbers: dict[str, Any] = {}
    for mode, use_forest in MODES.items():
        prediction = quasar.load_model().predict(spectra, use_forest)
        at = prediction.wavelength
        truth = resampled(spectra, continua, at)
        numbers[f"Suzuki, {mode}: error (%)"] = _score(prediction.continuum, truth)
        numbers[f"Suzuki, {mode}: coverage, half-width (%)"] = _interval(prediction, truth)
    for bluest in (1030, 1216):
        theirs = qfa.continua(DATA / "qfa/model_parameters.npz", spectra, at, bluest)
        numbers[f"Suzuki, QFA from {bluest} Å on: error (%)"] = _score(theirs, truth)
    return numbers


def on_simulated_spectra() -> tuple[dict[str, Any], Any]:
    """Trained on 2,000. The error is the median over quasars and wavelengths of 1150-1199 Å."""
    spectra, continua = quasar.simulate(3000, snr=5, redshift=(2.2, 3.5), redshift_error=100)
    train, test, at = spectra[:2000], spectra[2000:], np.arange(1150, 1200)
    truth = resampled(test, continua[2000:], at)
    model, numbers, curves = quasar.fit_continuum(train).adjusted(predict=(1150, 1199)), {}, {}
    for mode, use_forest in MODES.items():
        prediction = model.predict(test, use_forest)
        curves[mode] = prediction.continuum
        numbers[f"simulated, {mode}: coverage, half-width (%)"] = _interval(prediction, truth)
    for method in ("ridge", "knn", "mean"):
        model = quasar.fit_continuum(train, method, predict=(1150, 1199))
        curves[method] = model.predict(test).continuum
    known, new = (smoothed_pairs(model.preparation, some) for some in (train, test))
    peer = RidgeCV(np.logspace(-3, 4, 29)).fit(known.inputs, known.targets)
    curves["scikit-learn ridge"] = peer.predict(new.inputs) * new.scale[:, None]

    figure, axes = plots.figure()
    for name, curve in curves.items():
        errors = 100 * (curve / truth - 1)
        numbers[f"simulated, {name}: error, bias (%)"] = np.median([abs(errors), errors], (1, 2))
        axes.plot(at, np.median(abs(errors), 0), label=name)
    axes.set(xlabel=plots.WAVELENGTH, ylabel="Median error of the continuum (%)", ylim=0)
    figure.legend(ncols=3, loc="outside upper center", frameon=False)
    return numbers, figure


def _boss_quasars() -> list[str]:
    rows = {path: fits.getdata(path, 2)[0] for path in sorted(DATA.glob("boss/spec-*.fits"))}
    return [
        path.stem
        for path, row in rows.items()
        if row["CLASS"].strip() == "QSO" and row["ZWARNING"] == 0 and row["Z"] > 2.1
    ]


def on_boss_quasars(known: Spectra) -> dict[str, Any]:
    """The bundled model's fit, made again without each quasar in turn."""
    ratios, misses = [], []
    for row in np.flatnonzero(np.isin(known.ids, _boss_quasars())):
        one, model = known[row], quasar.fit_continuum(known[known.ids != known.ids[row]])
        forest = quasar.transmission(one, model.predict(one))
        ratio = forest.value / np.exp(-quasar.becker_2013(one.wavelength / 1215.67 - 1))
        ratios.append(ratio[np.isfinite(ratio)])
        # The forest has no ground truth, but 1220-1280 Å is barely absorbed.
        red = model.adjusted(predict=(1220, 1280), given=(1300, 1599)).predict(
            one, use_forest=False
        )
        rest = one.rest_wavelength
        weights = one.weights * (abs(rest - 1250) <= 30)
        misses.append(red.continuum / smooth(rest, one.flux, 5, weights=weights, at=red.wavelength))
    return {
        "BOSS: quasars, and those with a continuum": [len(ratios), sum(map(np.any, ratios))],
        "BOSS: flux / continuum / mean transmission; median of pixels, and of quasars' means": [
            np.median(np.concatenate(ratios)),
            np.median(list(map(np.mean, ratios))),
        ],
        "BOSS: error over 1220-1280 Å (%)": 100 * np.median(abs(np.array(misses) - 1)),
    }


def flags_and_outliers(known: Spectra) -> dict[str, Any]:
    with (DATA / "quasars-catalog.csv").open() as file:
        fibres = [int(row["FIBERID"]) for row in csv.DictReader(file) if row["BAL"] == "1"]
    marked = np.isin(known.ids, [f"spec-7102-56666-{fibre:04d}" for fibre in fibres])
    model, numbers = quasar.load_model(), dict[str, Any]()
    flagged = quasar.cross_fit(known).flags != ""
    numbers["flags: of the marked BALs"] = [flagged[marked].sum(), marked.sum()]
    numbers["flags: of the rest, cross-fitted (%)"] = 100 * flagged[~marked].mean()
    fibre_110 = read_spectra(DATA / "boss/spec-3655-55240-0110.fits")
    numbers["flags: fibre 110"] = model.predict(fibre_110).flags[0]
    for error in (-0.4, 0.4):
        wrong = model.predict(replace(known, redshift=known.redshift + error)).flags
        numbers[f"flags: of redshifts off by {error} (%)"] = 100 * np.mean(wrong != "")

    unitless = replace(known, flux_unit=None)
    throughput = np.exp(-(((known.wavelength - 6500) / 3000) ** 2))
    for name, factor in (
        ("f_λ", 1),
        ("f_ν", known.wavelength**2),
        ("counts", known.wavelength**2 * throughput),
    ):
        seen = replace(unitless, flux=known.flux * factor, weights=known.weights / factor**2)
        found = ["not flux-calibrated" in flags for flags in model.predict(seen).flags]
        numbers[f"not flux-calibrated: {name} with no unit (%)"] = 100 * np.mean(found)

    before, moves = model.predict(known), []
    for place in (1120, 1240, 1450, 1598):
        flux, pixel = known.flux.copy(), abs(known.rest_wavelength - place).argmin(1)
        flux[np.arange(len(flux)), pixel] = 300 * before.scale
        moves.append(model.predict(replace(known, flux=flux)).continuum / before.continuum - 1)
    largest = 100 * abs(np.array(moves)).max(-1)
    worst = [np.median(largest), largest[:, before.flags == ""].max(), largest.max()]
    numbers["hot pixel: largest move; median, worst unflagged, and worst (%)"] = worst
    return numbers


def study() -> Result:
    numbers, figure = on_simulated_spectra()
    if not (DATA / "quasars").is_dir():
        return Result(numbers, {"continuum_accuracy": figure}, [f"{DATA} has no real spectra."])
    known = training_set()
    numbers |= on_suzuki_mocks() | on_boss_quasars(known) | flags_and_outliers(known)
    return Result(numbers, {"continuum_accuracy": figure})


if __name__ == "__main__":
    main(study)
