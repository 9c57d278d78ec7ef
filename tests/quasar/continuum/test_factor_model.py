import json
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import qfa
import suzuki
from jaxml import FitError, Spectra, quasar, read_spectra
from jaxml.quasar.binning import resampled


@pytest.fixture(scope="module")
def bundled():
    return quasar.load_model()


@pytest.fixture(scope="module")
def few(absorbed):
    return absorbed[0][:32]


def scaled(spectra, window, factor):
    rest = spectra.rest_wavelength
    inside = (rest > window[0]) & (rest < window[1])
    return replace(spectra, flux=spectra.flux * np.where(inside, factor, 1))


@pytest.fixture(scope="module")
def trained(absorbed):
    spectra = absorbed[0][:400]
    spectra = replace(spectra, flux=spectra.flux.copy())
    spectra.flux[:40] = scaled(spectra[:40], (1470, 1530), 0.3).flux
    return quasar.fit_continuum(spectra)


@pytest.mark.parametrize(("use_forest", "most"), [(True, 0.022), (False, 0.055)])
def test_the_truth_is_recovered_within_its_interval(absorbed, trained, use_forest, most):
    spectra = absorbed[0][1000:]
    prediction = trained.predict(spectra, use_forest)
    truth = resampled(spectra, absorbed[1][1000:], prediction.wavelength)
    assert prediction.wavelength[[0, -1]].tolist() == [1040, 1199]
    assert np.nanmedian(abs(prediction.continuum / truth - 1)) < most
    assert abs(np.nanmedian(prediction.continuum / truth - 1)) < 0.012
    assert (
        0.85
        < np.mean((prediction.lower < truth) & (truth < prediction.upper), where=truth > 0)
        < 0.998  # the prior is far wider than the simulator
    )
    assert_allclose((prediction.upper - prediction.lower) / prediction.std, 2 * 1.645, rtol=0.03)
    assert prediction.band == "posterior"
    assert np.mean(prediction.flags != "") < 0.02

    forest = quasar.transmission(spectra, prediction)
    expected = np.exp(-quasar.becker_2013(spectra.wavelength / 1215.67 - 1))
    assert np.nanmean(forest.value / expected) == pytest.approx(1, abs=0.015)
    assert np.nanmax(abs(forest.error * forest.continuum * np.sqrt(spectra.weights) - 1)) < 1e-12


@pytest.mark.slow
def test_flagged_spectra_do_not_shape_training(absorbed, trained):
    assert {name for name, _ in trained.left_out} >= set(absorbed[0].ids[:40])
    clean, test = quasar.fit_continuum(absorbed[0][40:400]), absorbed[0][-16:]
    assert_allclose(trained.predict(test).continuum, clean.predict(test).continuum, rtol=0.01)


def test_no_spectrum_depends_on_another_or_on_its_flux_unit(bundled, few):
    together = bundled.predict(few).continuum
    alone = replace(few[17], flux=few.flux[17] * 1e-17, weights=few.weights[17] * 1e34)
    assert_allclose(bundled.predict(alone).continuum * 1e17, together[17:18], rtol=1e-7)


def test_red_only_never_looks_at_the_forest(bundled, few):
    changed = bundled.predict(scaled(few, (0, 1229), 0.1), use_forest=False)
    same = bundled.predict(few, use_forest=False)
    assert_array_equal(changed.continuum, same.continuum)
    assert_array_equal(changed.chi2, same.chi2)


def test_any_pixels_will_do(bundled, few):
    whole = bundled.predict(few)
    for window in ((0, 1170), (1109, 1131), (1216, 9999)):
        part = bundled.predict(scaled(few, window, np.nan))
        assert np.median(abs(part.continuum / whole.continuum - 1)) < 0.06
        assert part.std.mean() > whole.std.mean()
        assert (part.lower > 0).all()


@pytest.mark.parametrize("place", [1120, 1450, 1598])
@pytest.mark.parametrize("height", [300, -300])
def test_a_hot_pixel_does_not_pull(bundled, few, place, height):
    before, flux = bundled.predict(few), few.flux.copy()
    flux[np.arange(len(few)), abs(few.rest_wavelength - place).argmin(1)] = height * before.scale
    assert_allclose(bundled.predict(replace(few, flux=flux)).continuum, before.continuum, rtol=0.01)


def test_a_trough_is_flagged_and_acts_like_a_gap(bundled, few):
    trough, gap = (bundled.predict(scaled(few, (1490, 1535), t)) for t in (0.3, np.nan))
    assert all("broad absorption" in flags for flags in trough.flags)
    assert np.median(abs(trough.continuum / gap.continuum - 1)) < 0.005


@pytest.mark.parametrize("method", ["bundled", "mean"])
def test_a_wrong_redshift_and_a_featureless_object_are_flagged(bundled, few, method, rng):
    model = (
        bundled
        if method == "bundled"
        else quasar.fit_continuum(few, "mean", predict=(1170, 1199), given=(1300, 1500))
    )
    wrong = replace(few, redshift=few.redshift + 0.4)
    featureless = replace(few, flux=1 + rng.normal(size=few.flux.shape) / np.sqrt(few.weights))
    for spectra in (wrong, featureless):
        assert np.mean(model.predict(spectra).flags != "") > 0.9
    assert set(model.predict(replace(few, flux_unit="erg/(s cm2 Angstrom)")).flags) == {""}


def test_what_has_no_continuum_says_why(bundled, absorbed):
    spectra = absorbed[0][np.arange(4)]
    spectra.redshift[:2] = np.nan, 0.5
    spectra.flux[2] *= -1
    prediction = bundled.predict(spectra)
    for flags, words in zip(prediction.flags, ["no redshift", "20 Å", "little flux"], strict=False):
        assert words in flags
    assert np.isnan(prediction.continuum).all(1).tolist() == [True, True, True, False]
    with pytest.raises(FitError, match="no redshift"):
        quasar.fit_continuum(spectra)
    with pytest.raises(ValueError, match="1030-1599"):
        bundled.adjusted(predict=(1027, 1100))


@pytest.mark.slow
def test_noiseless_rest_frame_spectra_set_the_window():
    spectra, truth = quasar.simulate(60)
    clean = Spectra(spectra.wavelength, np.where(spectra.wavelength >= 1030, truth, np.nan))
    prediction = quasar.fit_continuum(clean[:50]).predict(clean[50:])
    assert_allclose(prediction.continuum, truth[50:, 40:200], rtol=0.02)
    short = scaled(clean, (0, 1150), np.nan)
    assert quasar.fit_continuum(short, "mean").preparation.predict == (1150, 1199)
    with pytest.raises(FitError, match="1150-1599"):
        quasar.fit_continuum(short, predict=(1040, 1199))


def test_with_no_tau_eff_the_continuum_runs_through_the_forest(absorbed):
    spectra = absorbed[0][:48]
    prediction = quasar.fit_continuum(spectra, tau_eff=None).predict(spectra)
    assert np.nanmean(quasar.transmission(spectra, prediction).value) == pytest.approx(1, abs=0.02)


def bounded_depth(z):
    if np.min(z) < 1:
        raise ValueError("out of range")
    return 0.002 * (1 + z) ** 3.7


@pytest.mark.parametrize("method", ["factor", "knn", "ridge"])
def test_a_saved_model_predicts_the_same(few, method, tmp_path):
    model = quasar.fit_continuum(few, method, level=0.8, bandwidth=4, tau_eff=bounded_depth)
    model.save(tmp_path / "model")
    loaded = quasar.load_model(tmp_path / "model")
    assert (loaded.origin, loaded.left_out) == (model.origin, model.left_out)
    before, after = model.predict(few), loaded.predict(few)
    for name in ("continuum", "lower", "observed", "chi2"):
        assert_allclose(getattr(after, name), getattr(before, name), rtol=1e-5, atol=1e-5)


def test_a_file_that_is_no_model_of_this_version_is_refused(bundled, tmp_path):
    bundled.save(path := tmp_path / "model.npz")
    arrays = dict(np.load(path, allow_pickle=False))
    newer = json.dumps(json.loads(str(arrays["header"])) | {"version": 2})
    for change, words in (
        ({"header": newer}, "version 2"),
        ({"mean": np.ones(3)}, "damaged"),
        ({"factors": arrays["factors"] * np.nan}, "factors holds NaN"),
        ({"log_scatter": np.ones(1)}, "damaged"),
        ({"mean": np.array([print], object)}, "allow_pickle"),
    ):
        np.savez(path, **arrays | change)
        with pytest.raises(ValueError, match=words):
            quasar.load_model(path)


def test_a_damaged_model_is_refused_or_unharmed(bundled, tmp_path, rng):
    bundled.save(path := tmp_path / "model.npz")
    whole = path.read_bytes()
    for place in [*range(0, 200, 5), *range(-400, 0, 3), *rng.integers(len(whole), size=20)]:
        damaged = bytearray(whole)
        damaged[place] ^= 0x41
        path.write_bytes(damaged)
        with suppress(ValueError):
            assert_array_equal(
                quasar.load_model(path).fitted.params.mean, bundled.fitted.params.mean
            )


@pytest.mark.parametrize("method", ["factor", "knn"])
def test_released_models_still_predict(method, surveys):
    spectra, truth = quasar.simulate(8, seed=5, redshift=2.8)
    prediction = quasar.load_model(surveys / f"released/model-1-{method}.npz").predict(spectra)
    truth = resampled(spectra, truth, prediction.wavelength)
    assert np.median(abs(prediction.continuum / truth - 1)) < 0.1


def test_past_the_measured_optical_depth_the_red_side_is_used_alone(bundled):
    grid = np.arange(6500, 11500, 2.0)
    spectra, _ = quasar.simulate(
        8, redshift=6.1, wavelength=grid, tau_eff=lambda z: 0.85 * ((1 + z) / 5) ** 4.3
    )
    prediction = bundled.predict(spectra)
    assert_allclose(
        prediction.continuum, bundled.predict(spectra, use_forest=False).continuum, 1e-3
    )
    assert all("red side alone" in flags for flags in prediction.flags)


def test_flux_that_is_not_calibrated_is_flagged(bundled, absorbed):
    spectra, truth = absorbed[0][:64], absorbed[1][:64]
    throughput = np.exp(-(((spectra.wavelength - 6500) / 3000) ** 2))
    for factor, least in (
        (spectra.wavelength**2, 0.8),
        (spectra.wavelength * throughput, 0.95),
        (1 / truth, 1),
    ):
        seen = replace(spectra, flux=spectra.flux * factor, weights=spectra.weights / factor**2)
        flags = bundled.predict(seen).flags
        assert np.mean(flags == "not flux-calibrated") >= least
    assert set(bundled.predict(replace(spectra, flux_unit="counts")).flags) == {
        "not flux-calibrated"
    }


def test_the_red_side_beats_qfa_with_an_honest_interval(bundled, surveys):
    spectra, continua = suzuki.mocks(surveys / "suzuki/table3.txt", 400)
    prediction = bundled.predict(spectra, use_forest=False)
    at = prediction.wavelength
    truth = resampled(spectra, continua, at)
    theirs = qfa.continua(surveys / "qfa/model_parameters.npz", spectra, at, bluest=1216)
    ours, theirs = (np.median(abs(c / truth - 1).mean(1)) for c in (prediction.continuum, theirs))
    assert ours < theirs
    assert 0.85 < np.mean((prediction.lower < truth) & (truth < prediction.upper)) < 0.95


def test_the_bundled_model_beats_qfa_on_other_continua(bundled, surveys):
    spectra, continua = suzuki.mocks(surveys / "suzuki/table3.txt", 100)
    prediction = bundled.predict(spectra)
    truth = resampled(spectra, continua, prediction.wavelength)
    theirs = qfa.continua(surveys / "qfa/model_parameters.npz", spectra, prediction.wavelength)
    ours, theirs = (np.median(abs(c / truth - 1).mean(1)) for c in (prediction.continuum, theirs))
    assert ours < 0.033 < theirs < 0.05


@pytest.mark.slow
def test_real_quasars_cross_fitted(surveys):
    spectra = read_spectra(surveys / "boss", catalog=surveys / "boss-catalog.fits.gz")
    spectra = spectra[spectra.redshift > 2.1]
    assert (spectra.object_id[0], round(spectra.ra[0], 3)) == ("432118404", 112.055)
    prediction = quasar.cross_fit(spectra)
    assert not prediction.left_out
    expected = np.exp(-quasar.becker_2013(spectra.wavelength / 1215.67 - 1))
    ratio = quasar.transmission(spectra, prediction).value / expected
    assert np.nanmedian(ratio) == pytest.approx(1, abs=0.05)
