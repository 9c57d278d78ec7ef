from dataclasses import replace

import numpy as np
import pytest
from astropy.table import Table
from numpy.testing import assert_allclose, assert_array_equal

import delta_accuracy
import suzuki
from jaxml import quasar
from jaxml.io.spectra import stack
from jaxml.quasar.corrections import damped_transmission
from jaxml.quasar.response import dust_transmission


@pytest.fixture
def few(absorbed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return replace(absorbed[0][absorbed[0].redshift > 2.6][:8], object_id=np.arange(1, 9))


@pytest.fixture(scope="module")
def mocks():
    return delta_accuracy.simulated(2000)


@pytest.mark.parametrize("count", [40, 200])
def test_long_modes_survive(mocks, count):
    shares = delta_accuracy.surviving_shares(mocks[0][:count], periods=(120, 40))
    assert_allclose(shares, 1, atol=0.02)


def test_the_error_is_no_larger_than_that_of_piccas_method(mocks):
    ours, theirs = delta_accuracy.errors_without_noise(mocks[0][:300], mocks[1][:300])
    assert ours < theirs


@pytest.mark.slow
def test_that_holds_on_other_continua(surveys):
    ours, theirs = delta_accuracy.errors_without_noise(
        *suzuki.mocks(surveys / "suzuki/table3.txt", 300)
    )
    assert ours < theirs


def test_a_ripple_and_understated_errors_are_calibrated_out(mocks):
    found = quasar.deltas(delta_accuracy.with_bad_calibration(mocks[0]))
    assert abs(delta_accuracy.by_wavelength(found, 30)[0]).max() < 0.005
    assert_allclose(delta_accuracy.by_wavelength(found, 300)[1], 1, atol=0.05)


def test_the_noises_scale_is_measured_from_spectra_of_different_depths():
    parts = [quasar.simulate(100, seed=snr, snr=snr, redshift=(2.3, 3))[0] for snr in (2, 8)]
    calibration = quasar.deltas(delta_accuracy.with_bad_calibration(stack(parts))).calibration
    eta = np.average(calibration.noise_scale.values, weights=calibration.pixels)
    assert eta == pytest.approx(0.8**-2, rel=0.05)


def test_one_forest_falls_back_on_the_model(few):
    found = quasar.deltas(few[0])
    calibration = found.calibration
    assert_allclose([*calibration.stack.values, *calibration.shape.values], 0, atol=1e-12)
    assert_allclose([calibration.noise_scale.values, calibration.forest_scale.values], 1)
    assert abs(np.average(found.delta, weights=found.weights)) < 0.005


@pytest.mark.parametrize(("window", "redshift"), [((920, 1020), 3.4), ((1600, 1850), 2.5)])
def test_windows_that_the_model_does_not_cover(window, redshift):
    spectra, _ = quasar.simulate(40, redshift=(redshift, redshift + 0.3))
    rest = spectra.rest_wavelength
    line = 1 + 0.3 * np.exp(-(((rest - np.mean(window)) / 12) ** 2))
    found = quasar.deltas(replace(spectra, flux=spectra.flux * line), predict=window)
    rest = found.wavelength / (1 + spectra.redshift[:, None])
    assert_allclose([rest[found.weights > 0].min(), rest[found.weights > 0].max()], window, atol=1)
    in_line = found.weights * (abs(rest - np.mean(window)) < 10)
    assert abs(np.average(found.delta, weights=in_line)) < 0.02
    assert np.mean((found.weights * found.delta**2)[found.weights > 0]) == pytest.approx(1, abs=0.1)
    with pytest.raises(ValueError, match="1030-1599"):
        quasar.deltas(spectra, predict=window, flexible=True)


def test_the_line_needs_no_red_side_and_rejects_what_has_no_flux(few):
    flux = np.where(few.rest_wavelength < 1210, few.flux, np.nan)
    flux[3] *= 0
    rejected = quasar.deltas(replace(few, flux=flux)).rejected
    assert [bool(reason) for reason in rejected] == [row == 3 for row in range(8)]


def test_flexible_deltas_by_their_definition_on_any_grid_and_in_any_company(few):
    found = quasar.deltas(few, flexible=True)
    forest = quasar.transmission(few, quasar.load_model().predict(few))
    columns, kept = few.wavelength.searchsorted(found.wavelength), found.weights > 0
    expected = forest.value / np.exp(-quasar.becker_2013(few.wavelength / 1215.67 - 1)) - 1
    assert_allclose(
        found.delta[kept], expected[:, columns][kept], atol=1e-3
    )  # log C is interpolated
    assert kept.sum() == np.isfinite(expected).sum()
    own_grids = replace(few, wavelength=few.wavelength + 0 * few.flux)
    one, all_, apart = (quasar.deltas(s, rebin=3, flexible=True) for s in (few[0], few, own_grids))
    for other in (all_, apart):
        for name in ("delta", "weights"):
            ours, theirs = (getattr(d, name)[0, d.weights[0] > 0] for d in (one, other))
            assert_allclose(ours, theirs, atol=1e-9)


def test_dust_and_the_flux_unit_leave_the_transmission_alone(few):
    plain = quasar.deltas(few, use_forest=False)
    dust = dust_transmission(few.wavelength, 0.1)
    for factor, about in ((dust, {"ebv": 0.1}), (few.wavelength**2, {"flux_unit": "mJy"})):
        seen = replace(few, flux=few.flux * factor, weights=few.weights / factor**2, **about)
        assert_allclose(quasar.deltas(seen, use_forest=False).delta, plain.delta, atol=1e-4)
    assert quasar.Corrections(dust=False)(replace(few, ebv=0.1)).ebv is None


def test_dust_matches_desiutil():
    passed = dust_transmission(np.array([3600.0, 4500, 6000, 9000]), 0.1)
    assert_allclose(passed, [0.67804707, 0.72481688, 0.80410724, 0.89242231], rtol=1e-7)


def test_wavelengths_in_air_give_the_same_deltas(few):
    in_air = few.wavelength / 1.00028
    for _ in range(3):
        in_air *= few.wavelength / replace(few, wavelength=in_air, in_air=True).vacuum_wavelength
    ours = quasar.deltas(replace(few, wavelength=in_air, in_air=True))
    assert_allclose(ours.wavelength, quasar.deltas(few).wavelength)
    assert_allclose(ours.delta, quasar.deltas(few).delta, atol=1e-6)


def test_a_veto_is_the_reason(few):
    vetoed = replace(few, veto=["its fibre is of type SKY", *[""] * 7])
    assert quasar.load_model().predict(vetoed).left_out == [(few.ids[0], vetoed.veto[0])]
    assert quasar.deltas(vetoed).rejected[0] == vetoed.veto[0]


def test_masks(few, tmp_path):
    (tmp_path / "sky.txt").write_text("# a title\nsky 4353.1 4365.1 OBS\nFeIII 1120 1125 rf\n")
    Table({"THING_ID": [2], "VMIN_CIV_450": [[3e3, -1]], "VMAX_CIV_450": [[6e3, -1]]}).write(
        "bal.fits"
    )
    masked, rest = ~quasar.Corrections("sky.txt", "bal.fits")(few).present, few.rest_wavelength
    lines = (abs(few.wavelength - 4359.1) <= 6) | (abs(rest - 1122.5) <= 2.5)
    assert_array_equal(masked[0], lines[0])
    at = dict(zip((1525, 1540, 1510, 1222, 1157), (True, False, False, True, True), strict=True))
    assert {place: masked[1, abs(rest[1] - place).argmin()] for place in at} == at
    with pytest.raises(ValueError, match="needs Z_DLA and NHI"):
        quasar.Corrections(dla="bal.fits")


def test_a_damped_absorber_is_masked_and_divided_out(few):
    z = 1130 * (1 + few.redshift[0]) / 1215.67 - 1
    passed = damped_transmission(few.wavelength, z, 20.8)
    # The square-root part of the curve of growth: W = 7.3 Å √(N / 10²⁰).
    beside = abs(few.wavelength / (1 + z) - 1215.67) < 110
    width = np.trapezoid(1 - passed[beside], few.wavelength[beside] / (1 + z))
    assert width == pytest.approx(7.3 * 10**0.4, rel=0.04)
    Table({"THING_ID": [1], "Z": [9.0], "Z_DLA": [[z, -1]], "NHI_DLA": [[20.8, -1]]}).write(
        "dla.fits"
    )
    absorbed = replace(few[0], flux=few.flux[0] * passed)
    restored = quasar.Corrections(dla="dla.fits")(absorbed)
    assert_array_equal(restored.present[0], passed >= 0.8)
    assert_allclose(restored.flux[restored.present], few.flux[0, passed >= 0.8])
    assert_allclose(restored.weights[restored.present], (few.weights[0] * passed**2)[passed >= 0.8])


def test_a_table_of_the_quasars_own_redshifts_puts_no_absorbers_at_them(few, tmp_path):
    Table({"THING_ID": [1, 2], "Z": few.redshift[:2] + 0.004, "NHI": [20.5, 21]}).write("own.fits")
    with pytest.raises(ValueError, match="quasars' own redshift"):
        quasar.Corrections(dla="own.fits")(few)
    Table({"THING_ID": [1], "Z": [2.3], "NHI": [20.5]}).write("absorbers.fits")
    (tmp_path / "mask.txt").write_text("SiII 1525 1528 RF_DLA\n")
    masked = ~quasar.Corrections("mask.txt", dla="absorbers.fits")(few).present
    assert masked[:, abs(few.wavelength / 3.3 - 1526.7).argmin()].tolist() == [True] + [False] * 7


def test_beside_picca(surveys):
    numbers = delta_accuracy.beside_picca(surveys)
    assert numbers["forests: ours, picca's and both"][0] >= 38
    assert numbers["correlation of δ"] > 0.85


def test_the_mean_transmission_is_that_of_becker_2013():
    """Their equation 5 has τ = 0.751 ((1 + z) / 4.5)^2.9 - 0.132."""
    assert_allclose(quasar.becker_2013(np.array([0, 2, 3.5])), [0, 0.0997, 0.619], atol=1e-4)
