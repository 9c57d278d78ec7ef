import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from scipy.signal import lfilter

from jaxml import FitError, select_bandwidth


def left_out_error(h, x, y, w, leave_out=0):
    """Refit a line without each point in turn."""
    total = 0.0
    for i in np.flatnonzero(w):
        kernel = (
            np.exp(-((x - x[i]) ** 2) / (2 * h**2)) * w * (abs(np.arange(len(x)) - i) > leave_out)
        )
        total += (
            w[i] * ((np.polyfit(x - x[i], y.T, 1, w=np.sqrt(kernel))[1] - y[..., i]) ** 2).sum()
        )
    return total


def best_by_refitting(*data):
    return minimize_scalar(left_out_error, bounds=(1, 20), args=data, method="bounded").x


def test_course_training_set(course_spectra):
    assert select_bandwidth(*course_spectra) == pytest.approx(4.0386, abs=2e-4)


@pytest.mark.parametrize("tied", [False, True])
def test_pooled_choice_minimises_the_refitted_error(tied, rng):
    x = rng.permutation(
        np.arange(100.0) // 2 * 2 if tied else np.arange(100) + rng.uniform(0, 0.5, 100)
    )
    y, w = np.sin(x / 8) + 0.5 * rng.normal(size=(20, 100)), rng.uniform(0, 2, 100).round(1)
    assert select_bandwidth(x, y, weights=w) == pytest.approx(best_by_refitting(x, y, w), rel=1e-3)


def test_per_curve_choice(rng):
    x = np.arange(100.0)
    y = np.sin(x / [[5], [10], [15], [7]]) + 0.4 * rng.normal(size=(4, 100))
    y[3, 1:] = np.nan
    expected = [best_by_refitting(x, row, np.ones(100)) for row in y[:3]]
    assert_allclose(select_bandwidth(x, y, per_curve=True), [*expected, np.nan], rtol=2e-3)


def test_absent_points_trends_and_units_do_not_move_the_choice(rng):
    x = np.arange(100.0)
    y, w = np.sin(x / 8) + 0.3 * rng.normal(size=100), np.r_[np.ones(99), 0]
    expected = best_by_refitting(x, y, w)
    for moved_x, moved_y in [
        (x, np.r_[1e-17 * y[:-1], -1]),
        (np.r_[x[:-1], 1e12], np.r_[y[:-1], 1e300]),
        (x, (y + 1000 * x).astype(np.float32)),
    ]:
        assert select_bandwidth(moved_x, moved_y, weights=w) == pytest.approx(expected, rel=0.02)


@pytest.mark.slow
def test_leaving_out_neighbours_sees_through_correlated_noise(rng):
    x, white = np.arange(450.0), rng.normal(size=(40, 450))
    signal, correlated = np.sin(x / 60), lfilter([0.91**0.5], [1, -0.3], white)
    expected = select_bandwidth(x, signal + white)
    assert select_bandwidth(x, signal + correlated) < expected / 5
    assert 1 / 1.5 < select_bandwidth(x, signal + correlated, leave_out=3) / expected < 1.5
    y, w = np.sin(x[:100] / 8) + 0.5 * correlated[:20, :100], rng.uniform(0, 2, 100).round(1)
    found = select_bandwidth(x[:100], y.T, weights=w, leave_out=3, axis=0)
    assert found == pytest.approx(best_by_refitting(x[:100], y, w, 3), rel=1e-3)


def test_optimum_at_either_extreme():
    x = np.arange(100.0)
    assert select_bandwidth(x, np.sin(x / 5)) == pytest.approx(0.4, rel=0.01)
    assert select_bandwidth(x, x + (-1) ** x) == pytest.approx(990, rel=0.01)
    assert select_bandwidth(x, 2 * x) == pytest.approx(990, rel=0.01)


@pytest.mark.parametrize("x", [[1, 1, 1, 1], [1, 1, 2, 2]])
def test_too_few_distinct_points(x):
    with pytest.raises(FitError, match="3 distinct"):
        select_bandwidth(x, [1, 2, 3, 4])
