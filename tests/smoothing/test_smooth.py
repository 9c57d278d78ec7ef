import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from jaxml import smooth
from tests.smoothing.reference import smooth_directly, smoother_matrix

N = 100
seeds = st.integers(0, 2**32 - 1)


def grid(kind, rng, rows=5):
    return {
        "even": lambda: 1500 + np.arange(N, dtype=float),
        "uneven": lambda: 1500 + rng.uniform(0, N, N),
        "tied": lambda: 1500 + rng.integers(0, N // 3, N) * 3.0,
        "clustered": lambda: 1500 + np.r_[rng.uniform(0, N, N // 2), rng.normal(50, 1e-4, N // 2)],
        "own": lambda: 1500 + rng.uniform(0, N, (rows, N)),
    }[kind]()


@pytest.mark.parametrize(
    ("degree", "kernel", "solver", "kinds"),
    [
        (0, "gaussian", "auto", "tied"),
        (1, "gaussian", "auto", "even uneven tied clustered"),
        (1, "gaussian", "direct", "even uneven tied clustered"),
        (2, "epanechnikov", "direct", "even"),
        (3, "gaussian", "auto", "even clustered"),
        (1, "tricube", "direct", "own"),
    ],
)
def test_equals_an_independent_solve_at_every_bandwidth(degree, kernel, solver, kinds, rng):
    options = {"degree": degree, "kernel": kernel}
    for kind in kinds.split():
        x, y = grid(kind, rng), rng.normal(size=(5, N))
        w = rng.uniform(0.1, 3, y.shape) * (rng.random(y.shape) > 0.1)
        w[:, 40:62] = 0
        for h in (1e-3, 0.21, 4.1, 30, 1e7):
            expected = smooth_directly(np.broadcast_to(x, y.shape)[-1], y[-1], h, w[-1], **options)
            found = smooth(x, y, h, weights=w, solver=solver, **options)[-1]
            assert_allclose(found[w[-1] > 0], expected[w[-1] > 0], rtol=0, atol=1e-9)
            assert_allclose(found, expected, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(("degree", "kind"), [(1, "even"), (1, "own"), (3, "uneven")])
def test_float32_keeps_four_digits_on_unix_times(degree, kind, rng):
    x, y = grid(kind, rng) + 1.7e9, rng.normal(size=(5, N)).astype(np.float32)
    y[:, 30:45] = np.nan
    for h in (0.21, 4.1, 1e7):
        found = smooth(x, y, h, degree=degree)
        expected = smooth_directly(np.broadcast_to(x, y.shape)[0], y[0], h, degree=degree)
        assert found.dtype == np.float32
        assert_allclose(found[0][~np.isnan(y[0])], expected[~np.isnan(y[0])], rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("tau", "expected"),
    [
        (1, [0.7849184705, 1.8758817133, 0.2862034968]),
        (5, [1.3545775100, 2.6849558829, 0.6188077688]),
        (10, [1.4807599572, 2.4971654507, 0.8409794446]),
        (100, [1.496174564, 1.428789180, 1.163869080]),
        (1000, [1.3898038855, 1.3224784244, 0.9477089177]),
    ],
)
def test_course_spectrum_matches_r(course_spectra, tau, expected):
    wavelength, flux = course_spectra
    assert_allclose(smooth(wavelength, flux, tau)[0, [0, 66, -1]], expected, rtol=0, atol=1e-9)


def test_query_points_and_bandwidths_per_curve(rng):
    x, y, h = grid("uneven", rng), rng.normal(size=(2, 3, N)), rng.uniform(1, 9, (2, 3))
    at = rng.uniform(1460, 1640, (2, 3, 17))
    found = smooth(x, y, h, at=at)
    for i in np.ndindex(2, 3):
        assert_allclose(found[i], smooth_directly(x, y[i], h[i], at=at[i]), atol=1e-7)
    assert np.isnan(found).any()
    assert_allclose(smooth(x, y, 3, at=1550), smooth(x, y, 3, at=[np.nan, 1550])[..., 1])


@pytest.mark.parametrize(("kind", "degree", "order"), [("even", 1, 1), ("uneven", 3, 2)])
def test_derivatives_are_in_the_units_of_x(kind, degree, order, rng):
    x, y = grid(kind, rng) * 0.5, rng.normal(size=(5, N))
    options = {"degree": degree, "derivative": order}
    for h in (0.01, 2.0):
        expected = smooth_directly(x, y[0], h, **options)
        assert_allclose(smooth(x, y, h, **options)[0], expected, rtol=1e-7, atol=1e-9)


def test_every_way_to_say_missing_agrees(rng):
    x, y = grid("even", rng), rng.normal(size=N)
    gone = rng.random(N) < 0.2
    expected = smooth(x[~gone], y[~gone], 3, return_std=True)
    for found in [
        smooth(x, np.where(gone, np.nan, y), 3, return_std=True),
        smooth(np.where(gone, np.nan, x), y, 3, return_std=True),
        smooth(x, np.ma.masked_array(y, gone), 3, return_std=True),
        smooth(x, np.where(gone, np.inf, y), 3, weights=~gone, return_std=True),
        smooth(pd.Series(x), pd.Series(y, dtype="Float64").mask(gone), 3, return_std=True),
    ]:
        assert_allclose(np.array(found)[:, ~gone], expected, atol=1e-12)


@pytest.mark.parametrize("kind", ["even", "uneven", "own"])
def test_absolute_errors_are_exact(kind, rng):
    x, y, w = grid(kind, rng), rng.normal(size=(5, N)), rng.uniform(1e7, 9e7, (5, N))
    w[:, 30:60] = 0
    _, std = smooth(x, y, 2.1, weights=w, return_std=True, absolute_weights=True)
    matrix = smoother_matrix(np.broadcast_to(x, y.shape)[0], 2.1, w[0])
    assert_allclose(std[0], np.sqrt(matrix**2 @ (1 / np.where(w[0] > 0, w[0], np.inf))), rtol=1e-7)


@pytest.mark.parametrize("robust", [0, 3])
@pytest.mark.parametrize("absolute", [False, True])
@pytest.mark.slow
def test_errors_are_calibrated(robust, absolute, rng):
    x, sigma = np.arange(300.0), rng.uniform(0.5, 2, 300)
    y = 0.1 * x + sigma * rng.normal(size=(400, 300))
    weights = np.broadcast_to((1 if absolute else 7) / sigma**2, y.shape)
    values, std = smooth(
        x, y, 5, weights=weights, robust=robust, return_std=True, absolute_weights=absolute
    )
    z = (values - 0.1 * x) / std
    assert z.std() == pytest.approx(1, abs=0.04)
    assert (abs(z) < 1.96).mean() == pytest.approx(0.95, abs=0.01)


def test_slope_errors_at_other_points_are_calibrated(rng):
    x = rng.uniform(0, N, N)
    slope, std = smooth(
        x, 2 * x + rng.normal(size=(1000, N)), 6, at=[20, 50, 80], derivative=1, return_std=True
    )
    assert ((slope - 2) / std).std() == pytest.approx(1, abs=0.05)


def test_robust_passes_ignore_spikes_and_survive_a_perfect_fit(rng):
    x = np.arange(300.0)
    y = np.stack([x + rng.normal(size=300), x, 0 * x])
    y[:2, [50, 200]] += 1000
    values, std = smooth(x, y, 5, robust=3, return_std=True)
    assert abs(smooth(x, y, 5)[0] - x).max() > 50
    assert abs(values[0] - x).max() < 1.5
    assert_allclose(values[1:], [x, 0 * x], atol=1e-6)
    assert np.isfinite(std).all()
    assert_allclose(smooth(x, y, 5, robust=3, at=x[::7])[0], values[0, ::7], atol=1e-9)


@given(seeds, st.sampled_from([0, 1, 3]), st.floats(0.05, 1e3))
def test_reproduces_polynomials_up_to_its_degree(seed, degree, h):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, N)
    y = np.polyval(rng.normal(size=degree + 1), x)
    assert_allclose(smooth(x, y, h, degree=degree), y, atol=1e-9)


@given(seeds, st.floats(-1e3, 1e3), st.floats(1e-3, 1e3), st.integers(-200, 200))
def test_shifting_scaling_and_permuting_change_nothing(seed, shift, scale, exponent):
    rng = np.random.default_rng(seed)
    x, y, w, order = (
        rng.uniform(0, N, N),
        rng.normal(size=N),
        rng.uniform(0.1, 1, N),
        rng.permutation(N),
    )
    moved = smooth(
        ((x + shift) * scale)[order],
        (y * scale + shift)[order],
        3 * scale,
        weights=w[order] * 10.0**exponent,
    )
    assert_allclose((moved - shift) / scale, smooth(x, y, 3, weights=w)[order], atol=1e-7)


@given(seeds, st.sampled_from(["even", "uneven"]))
def test_batched_equals_one_by_one(seed, kind):
    rng = np.random.default_rng(seed)
    x, y = grid(kind, rng), rng.normal(size=(5, N))
    y[rng.random(y.shape) < rng.choice([0, 0.3])] = np.nan
    each = [smooth(p, q, 2.1) for p, q in zip(np.broadcast_to(x, y.shape), y, strict=True)]
    assert_allclose(smooth(x, y, 2.1), each, atol=1e-9)


def test_many_chunks_from_a_memory_map(tmp_path, rng):
    x, y = (
        np.arange(1000.0),
        np.lib.format.open_memmap(tmp_path / "y.npy", "w+", ">f8", (700, 1000)),
    )
    y[:] = rng.normal(size=y.shape)
    assert_allclose(smooth(x, y, 5), y @ smoother_matrix(x, 5).T, atol=1e-12)
    y[650, 3] = np.inf
    with pytest.raises(ValueError, match=r"y\[650, 3\] is inf"):
        smooth(x, y, 5)


@pytest.mark.parametrize("bandwidth", [5, 1e5, 1e8])
@pytest.mark.slow
def test_a_million_points(bandwidth, rng):
    x, y = np.cumsum(rng.uniform(0.5, 1.5, 10**6)), rng.normal(size=10**6)
    some = [0, 400_000, -1]
    expected = smooth_directly(x, y, bandwidth, at=x[some])
    assert_allclose(smooth(x, y, bandwidth)[some], expected, atol=1e-9)


def test_tied_queries_share_their_repairs(rng):
    x, y = np.repeat([0.0, 100, 200], 100_000), rng.normal(size=300_000)
    assert_allclose(smooth(x, y, 1), y.reshape(3, -1).mean(1).repeat(100_000), atol=1e-9)


def test_degenerate_input():
    assert smooth([3.0], [7.0], 1) == [7.0]
    assert_allclose(smooth([1, 1, 1], [1, 2, 6], 1), [3, 3, 3])
    assert np.isnan(smooth([1, 2, 3], [np.nan] * 3, 1)).all()
    assert np.isnan(smooth([np.nan] * 3, [1, 2, 3], 1)).all()
    assert smooth([1, 2], np.empty((0, 2)), 1).shape == (0, 2)
    assert_allclose(smooth([0, 1, 2], [1, 5, 3], 1e-300), [1, 5, 3])
    assert_allclose(smooth([0, 1, 2], [1, 5, 3], 1e300), [2, 3, 4])
    assert_allclose(smooth([0, 1, 2], [1e300, 5e300, 3e300], 1e9), [2e300, 3e300, 4e300])
    nanoseconds = 1_700_000_000_000_000_000 + np.arange(3)
    assert_allclose(smooth(nanoseconds, [1, 5, 3], 1e6), [2, 3, 4])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bandwidth": 0}, "bandwidth is 0"),
        ({"bandwidth": [1, 2]}, "one per curve"),
        ({"x": [1, 2]}, r"x has shape \(2,\)"),
        ({"x": [1, np.inf, 3]}, r"x\[1\] is inf"),
        ({"y": []}, "at least one point"),
        ({"y": ["a", "b", "c"]}, "real numbers"),
        ({"y": [[1, 2, 3], [1]]}, "rectangular"),
        ({"weights": [1, -1, 1]}, r"weights\[1\] is -1"),
        ({"weights": [1, 1, np.nan]}, r"weights\[2\] is nan"),
        ({"degree": 4}, "degree"),
        ({"derivative": 2}, "derivative"),
        ({"solver": "fast"}, "'direct'"),
        ({"axis": 1}, "axis"),
        ({"kernel": "box"}, "'tricube'"),
        ({"absolute_weights": True}, "needs weights"),
        ({"x": np.arange(10**6), "y": np.zeros(10**6), "solver": "direct"}, "past the limit"),
        ({"y": np.broadcast_to(0.0, (10**13, 3))}, "GB"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        smooth(**{"x": [1, 2, 3], "y": [1, 2, 3], "bandwidth": 1, **changes})


def test_a_column_is_not_taken_for_curves_of_one_point(rng):
    x, y = np.arange(50.0)[:, None], rng.normal(size=(50, 1))
    with pytest.raises(ValueError, match="pass axis=0"):
        smooth(x, y, 3)
    assert_allclose(smooth(x, y, 3, axis=0)[:, 0], smooth(x[:, 0], y[:, 0], 3))


@pytest.mark.parametrize(
    ("kernel", "bandwidth", "solver"),
    [
        ("gaussian", 2, "auto"),
        ("gaussian", 2, "direct"),
        ("gaussian", 60, "auto"),
        ("gaussian", 3000, "auto"),
        ("tricube", 700, "auto"),
    ],
)
def test_errors_are_exact_for_a_given_variance(kernel, bandwidth, solver, rng):
    x, at = rng.uniform(0, 1000, 1000), rng.uniform(0, 1000, 200)
    weights, variance = rng.uniform(0.1, 3, (2, 2, 1000))
    weights[:, (x > 300) & (x < 312)] = 0
    variance[weights == 0] = np.inf
    y = rng.normal(size=(2, 1000))
    options = {"at": at, "kernel": kernel, "solver": solver, "return_std": True}
    values, std = smooth(x, y, bandwidth, weights=weights, variance=variance, **options)
    for row in range(2):
        L = smoother_matrix(x, bandwidth, weights[row], at, kernel=kernel)
        assert_allclose(values[row], L @ y[row], atol=1e-8)
        assert_allclose(std[row] ** 2, L**2 @ np.nan_to_num(variance[row], posinf=0), rtol=1e-6)
    with pytest.raises(ValueError, match=r"variance\[0, \d+\] is inf"):
        smooth(x, y, bandwidth, variance=variance, **options)
