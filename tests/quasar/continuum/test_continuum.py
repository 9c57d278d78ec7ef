"""The simulator, and the course's methods."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxml import FitError, Spectra, quasar, read_spectra
from jaxml.quasar.binning import resampled
from jaxml.quasar.continuum.repeats import objects


def test_simulator_is_seeded_varied_and_has_the_stated_noise():
    spectra, truth = quasar.simulate(400, seed=3)
    assert_array_equal(spectra.flux, quasar.simulate(400, seed=3)[0].flux)
    assert ((spectra.flux - truth) * np.sqrt(spectra.weights)).std() == pytest.approx(1, abs=0.01)
    assert spectra.wavelength[truth.mean(0).argmax()] == pytest.approx(1216, abs=1)
    singular = np.linalg.svd(np.log(truth) - np.log(truth).mean(0), compute_uv=False)
    assert singular[11] > 0.01 * singular[0]


def test_simulated_forest_has_the_published_mean_and_is_correlated(absorbed):
    spectra, truth = absorbed
    forest, ratio = spectra.rest_wavelength < 1200, spectra.flux / truth
    expected = np.exp(-quasar.becker_2013(spectra.wavelength / 1215.67 - 1))
    excess = (ratio - expected) * forest
    assert excess.sum() / forest.sum() == pytest.approx(0, abs=0.002)
    assert (excess[:, 1:] * excess[:, :-1]).sum() > 0.4 * (excess**2).sum()
    assert ratio[spectra.rest_wavelength > 1220].mean() == pytest.approx(1, abs=0.002)


def test_course_recipe(course):
    train, test = (read_spectra(course / f"quasar_{name}.csv") for name in ("train", "test"))
    model = quasar.fit_continuum(train, "knn", neighbors=3, normalize=False)
    assert model.predict(train).errors()["knn"] == pytest.approx(1.0663958024, abs=1e-9)
    assert model.predict(test).errors() == pytest.approx(
        {"knn": 2.7099695794, "mean": 2.2656583779}, abs=1e-9
    )


@pytest.fixture(scope="module")
def model(absorbed):
    return quasar.fit_continuum(absorbed[0][:1000], "ridge", predict=(1150, 1199))


def test_ridge_beats_the_mean_and_its_band_covers(absorbed, model):
    spectra = absorbed[0][1000:]
    prediction = model.predict(spectra)
    truth = resampled(spectra, absorbed[1][1000:], prediction.wavelength)
    errors = {name: np.median(abs(c / truth - 1)) for name, c in prediction.by_method.items()}
    assert errors["ridge"] < 2 / 3 * errors["mean"]
    assert abs(np.median(prediction.continuum / truth - 1)) < 0.02
    assert (prediction.band, prediction.coverage()) == ("conformal", pytest.approx(0.9, abs=0.03))


@pytest.mark.slow
def test_repeats_do_not_leak_into_the_choice_of_penalty(absorbed):
    once = absorbed[0][:40]
    thrice = replace(once[np.arange(120) % 40], ids=None)
    single, repeated = (
        quasar.fit_continuum(spectra, "ridge", predict=(1150, 1199)).predict(absorbed[0][-20:])
        for spectra in (once, thrice)
    )
    assert_allclose(repeated.continuum, single.continuum)


def test_unusable_spectra_are_listed(absorbed, model):
    spectra = absorbed[0][np.arange(5)]
    spectra.redshift[:2] = np.nan, 1.0
    spectra.weights[2, abs(spectra.rest_wavelength[2] - 1400) < 30] = 0
    spectra.flux[3] *= -1
    prediction = model.predict(spectra)
    for (_, reason), words in zip(
        prediction.left_out,
        ["no redshift", "1150-1199", "1300-1599", "too little flux"],
        strict=True,
    ):
        assert words in reason
    assert np.isnan(prediction.continuum).all(1).tolist() == [True] * 4 + [False]
    assert np.isnan(model.predict(spectra[0]).upper).all()
    with pytest.raises(FitError, match="no redshift"):
        quasar.fit_continuum(spectra, "ridge", predict=(1150, 1199))


@pytest.mark.slow
def test_the_mean_transmission_is_an_input(absorbed):
    spectra = absorbed[0][:40]
    plain, doubled = (
        quasar.fit_continuum(spectra, "mean", tau_eff=tau).predict(spectra).continuum
        for tau in (None, lambda z: 0 * z + np.log(2))
    )
    assert_allclose(doubled, 2 * plain)


def test_too_few_spectra_for_the_level_is_said(absorbed):
    with pytest.warns(UserWarning, match="needs 9"):
        model = quasar.fit_continuum(absorbed[0][:8], "ridge", predict=(1150, 1199))
    assert np.isinf(model.predict(absorbed[0][8]).upper).all()


def test_cross_fitting_never_sees_the_spectrum_or_its_twin(absorbed):
    spectra = absorbed[0][np.arange(60) % 30]
    spectra.flux[30:] += 1e-6
    spectra = replace(spectra, ids=None, object_id=spectra.ids)
    prediction = quasar.cross_fit(spectra, "knn", neighbors=1, predict=(1150, 1199))
    assert_array_equal(prediction.ids, spectra.ids)
    assert abs(prediction.continuum / prediction.observed - 1).mean(1).min() > 0.03


@pytest.mark.parametrize(
    "options",
    [
        {"method": "pca"},
        {"predict": (1199, 1150)},
        {"predict": (1250, 1350)},
        {"level": 90},
        {"bandwidth": 0},
        {"neighbors": 99, "method": "knn"},
    ],
)
def test_bad_options(absorbed, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        quasar.fit_continuum(absorbed[0][:20], **options)


def test_repeats_are_known_by_id_object_position_or_contents(rng):
    flux = rng.normal(size=(10, 5))
    flux[7] = flux[6]
    spectra = Spectra(
        np.arange(5),
        flux,
        ids=list("aabcdefghi"),
        object_id=["", "", "7", "7", *[""] * 6],
        ra=[*[np.nan] * 4, 359.9999, 0.0001, 5, 6, 0.003, np.nan],
        dec=np.full(10, 30),
    )
    assert objects(spectra).tolist() == [0, 0, 1, 1, 2, 2, 3, 3, 4, 5]
