"""What an input says about itself is honoured or refused."""

import astropy.units as u
import numpy as np
import pandas as pd
import pytest
from astropy import constants
from astropy.table import MaskedColumn
from astropy.utils.masked import Masked
from numpy.testing import assert_allclose

import jaxml
from jaxml import losses

X = np.arange(4000.0, 4100)
Y = np.sin(X / 8) + np.cos(X * X)


@pytest.fixture
def frame(rng):
    return pd.DataFrame(rng.normal(size=(100, 2)), columns=["a", "b"])


def test_smoothers_convert_units():
    values, std = jaxml.smooth(X, Y, 5, weights=4 + 0 * X, return_std=True, absolute_weights=True)
    assert_allclose(jaxml.smooth(X * u.AA, Y, 0.5 * u.nm), values)
    assert_allclose(jaxml.smooth(X * u.AA, Y, 5, at=X / 10 * u.nm), values)
    assert_allclose(jaxml.lowess(X * u.AA, Y, at=X / 10 * u.nm), jaxml.lowess(X, Y))
    weights = (4e-6 + 0 * X) / u.mJy**2
    found = jaxml.smooth(X, Y * u.Jy, 5, weights=weights, return_std=True, absolute_weights=True)
    assert_allclose([array.to_value(u.Jy) for array in found], [values, std])
    slope = jaxml.smooth(X / 10 * u.nm, Y * u.Jy, 5 * u.AA, derivative=1)
    assert_allclose(slope.to_value(u.Jy / u.AA), jaxml.smooth(X, Y, 5, derivative=1))
    chosen = jaxml.select_bandwidth(X / 10 * u.nm, Y)
    assert chosen.to_value(u.AA) == pytest.approx(jaxml.select_bandwidth(X, Y), rel=1e-3)


def test_bandwidths_in_velocity_and_in_pixels():
    x = 4000 * 1.001 ** np.arange(100)
    expected = jaxml.smooth(np.arange(100), Y, 3)
    assert_allclose(jaxml.smooth(x[::-1], Y[::-1], 3 * u.pix), expected[::-1])
    assert_allclose(jaxml.smooth(x * u.AA, Y, 3 * u.pix, at=x[5] / 10 * u.nm), expected[5])
    assert_allclose(jaxml.smooth(x * u.AA, Y, 3 * np.log(1.001) * constants.c), expected)


def test_dates():
    days, week = pd.date_range("2020-01-01", periods=100, tz="UTC"), pd.Timedelta("7D")
    expected = jaxml.smooth(X, Y, 7)
    assert_allclose(jaxml.smooth(days, Y, week), expected)
    assert_allclose(jaxml.smooth(pd.Series(days), Y, 1 * u.week, at=days[9]), expected[9])
    assert_allclose(jaxml.lowess(days, Y), jaxml.lowess(X, Y))
    plain = np.datetime64("1500-01-01") + np.arange(100)
    assert_allclose(jaxml.smooth(plain, Y, np.timedelta64(1, "W"), at=plain[:3]), expected[:3])
    per_second = jaxml.smooth(plain, Y, week.to_pytimedelta(), derivative=1)
    assert_allclose(86400 * per_second, jaxml.smooth(X, Y, 7, derivative=1))
    chosen = jaxml.select_bandwidth(days, Y) / np.timedelta64(1, "D")
    assert chosen == pytest.approx(jaxml.select_bandwidth(X, Y), rel=1e-3)
    plain[50] = "NaT"
    assert np.isnan(jaxml.smooth(plain, Y, week)).nonzero()[0].tolist() == [50]
    for bandwidth, at, message in ((7, None, "a span"), (week, plain, "zone"), (week, 3, "times")):
        with pytest.raises(ValueError, match=message):
            jaxml.smooth(days, Y, bandwidth, at=at)


def test_axis(rng):
    y = rng.normal(size=(2, 100, 3))
    expected = np.moveaxis(jaxml.smooth(X, np.moveaxis(y, 1, 2), 5, weights=1 + Y**2), 2, 1)
    weights = np.broadcast_to(1 + Y[:, None] ** 2, y.shape)
    assert_allclose(jaxml.smooth(X, y, 5, weights=weights, axis=1), expected)
    frame = pd.DataFrame(y[0], index=X)
    assert_allclose(jaxml.smooth(frame.index, frame, 5, weights=1 + Y**2, axis=0), expected[0])


def test_astropys_masks_count():
    bad = X == 4050
    expected = jaxml.smooth(X, np.where(bad, np.nan, Y), 5)
    for masked in (Masked(Y * u.Jy, bad), MaskedColumn(Y, mask=bad, unit="Jy")):
        assert_allclose(jaxml.smooth(X, masked, 5).to_value(u.Jy), expected)


def test_spectra_are_in_angstroms():
    spectra = jaxml.Spectra([400, 401] * u.nm, [1, 2] * u.Jy, [1, 1] / u.mJy**2)
    assert_allclose([spectra.wavelength, spectra.weights[0]], [[4000, 4010], [1e6, 1e6]])
    simulated, _ = jaxml.quasar.simulate(1, wavelength=[115, 116] * u.nm)
    assert_allclose(simulated.wavelength, [1150, 1160])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jaxml.smooth(X, Y, 0.5 * u.nm), "x has no unit"),
        (lambda: jaxml.smooth(X * u.AA, Y, 3 * u.s), "bandwidth is in s"),
        (lambda: jaxml.fit_glm(X * u.AA, Y, "gaussian"), "X has the unit Angstrom"),
        (lambda: jaxml.fit_glm([X * u.AA], Y, "gaussian"), "X has the unit Angstrom"),
        (lambda: jaxml.Spectra(X * u.Hz, Y), "wavelength is in Hz"),
    ],
)
def test_other_units_are_refused_by_name(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    "call",
    [
        lambda X, y: jaxml.fit_glm(X, y, "gaussian"),
        lambda X, y: jaxml.fit_glm(X, np.asarray(y), "gaussian", weights=y**2),
        lambda X, y: jaxml.fit_glm(X, y.to_frame().T, "gaussian"),
        lambda X, y: jaxml.fit_glm(X, X.a, "gaussian").predict(X, offset=y),
        lambda X, y: jaxml.fit_gda(X, y > 0),
        lambda X, y: jaxml.fit_functional(X, y.to_frame()),
        lambda X, y: jaxml.smooth(X.a, y, 1),
        lambda X, y: jaxml.smooth(X.a.values, [X.b, y], 1),
        lambda X, y: jaxml.lowess(X.a, X.b, weights=y**2),
        lambda X, y: jaxml.select_bandwidth(X.a, y),
        lambda X, y: jaxml.Spectra(X.a, y),
        lambda X, y: losses.squared(np.zeros(2), X, y),
        lambda X, y: jaxml.minimize(losses.squared, np.zeros(2), args=(X, y)),
    ],
)
def test_a_mismatched_index_is_refused(call, frame):
    with pytest.raises(ValueError, match=r"index of .* does not match"):
        call(frame.sort_values("a"), 2 * frame.a)


def test_rows_and_columns_are_matched_by_name(frame):
    y = frame.a + np.sin(9 * frame.b) > 0
    for model in (
        jaxml.fit_glm(frame, y, "logistic"),
        jaxml.fit_gda(frame, y),
        jaxml.fit_functional(frame, frame**2),
    ):
        expected, other = model.predict(frame.to_numpy()), frame[["b", "a"]].assign(note="x")
        assert_allclose(model.predict(other), expected)
        assert_allclose(model.predict(other.iloc[3]), expected[3])
        with pytest.raises(ValueError, match="lacks the columns a"):
            model.predict(other.iloc[3].drop("a"))


@pytest.mark.parametrize(
    ("column", "kind"),
    [
        (pd.Categorical([10, 20, 50, 10]), "categories"),
        (["02139", "10001", "02139", "94110"], "text"),
        (np.array(["1", 2, 3, 4], object), "text"),
        (pd.date_range("2020", periods=4), "dates"),
    ],
)
def test_categories_and_text_are_not_slopes(column, kind):
    frame = pd.DataFrame({"a": [1, 3, 2, 5], "zone": column})
    with pytest.raises(ValueError, match=f"column zone of X holds {kind}"):
        jaxml.polynomial_features(frame, 2)
    with pytest.raises(ValueError, match=f"X holds {kind}"):
        jaxml.polynomial_features(frame.zone, 2)
