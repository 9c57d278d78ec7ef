import numpy as np
import pytest
from numpy.testing import assert_allclose
from statsmodels.nonparametric.smoothers_lowess import lowess as peer

from jaxml import lowess


@pytest.mark.parametrize("robust", [0, 3])
@pytest.mark.parametrize("fraction", [0.06, 0.29, 2 / 3, 1.0])
@pytest.mark.parametrize("shape", [(200,), (4, 200)])
def test_matches_statsmodels(robust, fraction, shape, rng):
    x = rng.uniform(0, 10, shape).round(2)
    y = np.sin(x) + 0.3 * rng.standard_t(3, (4, 200))
    pairs = zip(np.broadcast_to(x, y.shape), y, strict=True)
    expected = [peer(q, p, fraction, robust, return_sorted=False) for p, q in pairs]
    assert_allclose(lowess(x, y, fraction, robust=robust), expected, rtol=0, atol=1e-8)


def test_missing_points_and_other_queries_match_statsmodels(rng):
    x, y, at = rng.uniform(0, 10, 200), rng.normal(size=(4, 200)), rng.uniform(-1, 11, 30)
    y[rng.random(y.shape) < 0.2] = np.nan
    assert_allclose(lowess(x, y, 0.2, at=at), [peer(row, x, 0.2, xvals=at) for row in y], atol=1e-8)


@pytest.mark.parametrize("robust", [1, 2, 3])
@pytest.mark.parametrize("level", [0, 1])
def test_spikes_leave_a_flat_line(level, robust):
    x, y = np.arange(200.0), np.full((3, 200), float(level))
    y[0, [19, 120]] = 50
    y[1, [0, 199]] = -50
    y[2, 100:103] = 50
    assert_allclose(lowess(x, y, 0.06, robust=robust), level, atol=1e-9)


@pytest.mark.parametrize("noise", [0, 0.03])
def test_an_exponential_over_14_decades_matches_statsmodels(noise, rng):
    x = np.linspace(0, 14, 200)
    y = 10**x * rng.normal(1, noise, 200)
    assert_allclose(lowess(x, y, 0.1), peer(y, x, 0.1, return_sorted=False), rtol=1e-7)


def test_a_long_curve_matches_statsmodels(rng):
    x = rng.lognormal(size=3000)
    y = np.log(x) + rng.standard_t(3, 3000)
    assert_allclose(lowess(x, y), peer(y, x, return_sorted=False), rtol=0, atol=1e-8)


@pytest.mark.parametrize("robust", [0, 3])
@pytest.mark.slow
def test_errors_are_calibrated(robust, rng):
    x = rng.uniform(0, 10, 200)
    y = x + 0.5 * rng.normal(size=(250, 200))
    values, std = lowess(x, y.T, 0.15, robust=robust, return_std=True, axis=0)
    assert ((values.T - x) / std.T).std() == pytest.approx(1, abs=0.05)


def test_weights_enter_the_local_line(rng):
    x, y, w = np.arange(50.0), rng.normal(size=50), rng.uniform(0.1, 2, 50)
    kernel = (1 - (x / 49) ** 3) ** 3
    expected = np.polyfit(x, y, 1, w=np.sqrt(w * kernel))[1]
    assert lowess(x, y, 1.0, robust=0, weights=w)[0] == pytest.approx(expected)


def test_heavy_ties_and_tiny_fractions(rng):
    x, y = np.repeat([0.0, 1, 2, 3], 50), rng.normal(size=200)
    means = y.reshape(4, 50).mean(1)
    assert_allclose(lowess(x, y, 0.1, robust=0), means.repeat(50))
    assert np.isfinite(lowess(x, y, 1e-9, robust=0, at=[0.2, 0.5, 3, 9])).all()
    assert_allclose(lowess(np.arange(200), y, 1e-9), y)
    assert lowess([1], [2]) == [2]
    assert np.isnan(lowess([1, 2], [np.nan, np.nan])).all()


@pytest.mark.parametrize("fraction", [0, 1.5, np.nan, "half"])
def test_bad_fraction(fraction):
    with pytest.raises(ValueError, match="fraction"):
        lowess([1, 2], [1, 2], fraction)
