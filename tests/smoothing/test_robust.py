import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxml import lowess, smooth

X = np.arange(300.0)


@pytest.mark.parametrize("slope", [0, 0.01])
@pytest.mark.parametrize("rate", [0.03, 0.1, 0.3, 1])
@pytest.mark.slow
def test_counts_keep_their_errors(rate, slope, rng):
    y = rng.poisson(rate, (20, 300)) + slope * X
    _, plain = smooth(X, y, 10, return_std=True)
    values, std = smooth(X, y, 10, robust=5, return_std=True)
    assert_allclose(std, plain, rtol=0.4)
    assert (abs(values - slope * X - rate) < 2 * std).mean() > 0.88


@pytest.mark.parametrize("bandwidth", [1, 2, 5, 20])
@pytest.mark.parametrize("level", [0, 1])
def test_spikes_leave_a_noise_free_line(bandwidth, level):
    y = np.full((3, 300), float(level))
    y[0, 150] += 10
    y[1, [0, 100, 200, 299]] += [5, -3, 100, 1]
    y[2, 12::25] += 4
    assert_allclose(smooth(X, y, bandwidth, robust=2), level, atol=1e-9)


@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize("width", [3, 5, 10, 20])
def test_clean_peaks_come_out_as_without_robustness(width, degree):
    u = (X - 140) / width
    y = 1 + 5 * np.array([np.exp(-(u**2) / 2), 1 / (1 + u**2), np.sin(u / 2)])
    plain, robust = (smooth(X, y, 5, robust=passes, degree=degree) for passes in (0, 3))
    assert (abs(robust - plain).max(1) < 0.01 * abs(plain - y).max(1)).all()


def test_a_peak_stays_while_noise_and_outliers_go(rng):
    peak = 100 * np.exp(-(((X - 140) / 10) ** 2) / 2)
    y = peak + 0.1 * rng.normal(size=(20, 300))
    y[:, 40:45] += np.linspace(5, 500, 20)[:, None]
    y[:, 150] += 200
    assert abs(smooth(X, y, 5, robust=3) - smooth(X, peak, 5)).max() < 0.5


@pytest.mark.parametrize(
    ("unit", "fill"), [(1, 1e20), (1, -9999), (1e-17, -9999), (1e-17, 1e30), (1, 1e100)]
)
def test_a_fill_value_is_one_more_outlier(unit, fill, rng):
    x, y = X[:200], rng.normal(1, 0.1, (8, 200))
    y[:, 50] = 30
    y *= unit
    y[:, 150] = fill
    assert abs(smooth(x, y, 3, robust=3) / unit - 1).max() < 0.2
    assert abs(lowess(x, y, 0.1) / unit - 1)[:, [50, 150]].max() < 0.2


@pytest.mark.parametrize(("bandwidth", "length"), [(2, 2), (2, 4), (1.5, 4), (3, 6), (5, 10)])
def test_a_run_of_outliers_goes(bandwidth, length, rng):
    y = rng.normal(1, 0.1, (12, 300))
    heights = np.array([30, -30, 1e4, 5])[:, None]
    y[:4, 100 : 100 + length] += heights
    y[4:8, 100 : 100 + length] += 3 * heights * rng.uniform(0.7, 1.3, (4, length))
    y[8:, 100 : 100 + length] += heights
    y[8:, 99] = np.nan
    assert abs(smooth(X, y, bandwidth, robust=3) - 1).max() < 0.35
