from dataclasses import replace

import numpy as np
import pytest
from astropy.table import Table
from numpy.testing import assert_allclose, assert_array_equal

import delta_accuracy
from jaxml import quasar
from jaxml.quasar.corrections import damped_transmission


@pytest.fixture
def few(absorbed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return replace(absorbed[0][absorbed[0].redshift > 2.6][:8], object_id=np.arange(1, 9))


def test_deltas_have_no_mean_and_beat_a_mean_continuum_times_a_line():
    means, variance, with_noise, _ = delta_accuracy.on_simulated_spectra(500).values()
    assert np.abs(means).max() < 0.015
    assert variance == pytest.approx(1, abs=0.25)
    assert with_noise[0] < with_noise[1]


def test_the_definition_on_any_grid_and_in_any_company(few):
    found, forest = quasar.deltas(few), quasar.transmission(few, quasar.load_model().predict(few))
    columns, kept = few.wavelength.searchsorted(found.wavelength), found.weights > 0
    expected = forest.value / np.exp(-quasar.becker_2013(few.wavelength / 1215.67 - 1)) - 1
    assert_allclose(found.delta[kept], expected[:, columns][kept], atol=1e-9)
    assert kept.sum() == np.isfinite(expected).sum()
    own_grids = replace(few, wavelength=few.wavelength + 0 * few.flux)
    one, all_, apart = (quasar.deltas(s, rebin=3) for s in (few[0], few, own_grids))
    for other in (all_, apart):
        for name in ("delta", "weights"):
            ours, theirs = (getattr(d, name)[0, d.weights[0] > 0] for d in (one, other))
            assert_allclose(ours, theirs, atol=1e-9)


def test_dust_and_the_flux_unit_leave_the_transmission_alone(few):
    from extinction import fitzpatrick99

    plain, dust = (
        quasar.deltas(few, use_forest=False),
        10 ** (-0.04 * fitzpatrick99(few.wavelength, 3.1)),
    )
    for factor, about in ((dust, {"ebv": 0.1}), (few.wavelength**2, {"flux_unit": "mJy"})):
        seen = replace(few, flux=few.flux * factor, weights=few.weights / factor**2, **about)
        assert_allclose(quasar.deltas(seen, use_forest=False).delta, plain.delta, atol=1e-4)
    assert quasar.Corrections(dust=False)(replace(few, ebv=0.1)).ebv is None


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


def test_beside_picca(surveys):
    numbers = delta_accuracy.beside_picca(surveys)
    assert numbers["forests: ours, picca's and both"][0] >= 38
    assert numbers["correlation of δ"] > 0.85


def test_the_mean_transmission_is_that_of_becker_2013():
    """Their equation 5 has τ = 0.751 ((1 + z) / 4.5)^2.9 - 0.132."""
    assert_allclose(quasar.becker_2013(np.array([0, 2, 3.5])), [0, 0.0997, 0.619], atol=1e-4)
