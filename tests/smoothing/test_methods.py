"""Every fast method against the definition, on every curve of a batch."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from jaxml import Kernel, read_spectra, smooth
from jaxml.smoothing import driver, fitting, hat, sums
from jaxml.smoothing.kernels import GAUSSIAN, KERNELS
from jaxml.smoothing.local_fit import LocalModel
from jaxml.smoothing.sums import Band, Lattice, RunningSums, Series
from jaxml.smoothing.sums.method import Geometry, Job

N, CURVES = 200, 3
# The method, its kernel, and the range of log₁₀ bandwidth that its shapes allow. The band is too
# narrow for some tiles, which must be repaired.
METHODS = {
    "band": (Band(16, (64,)), "gaussian", (-1, 1)),
    "lattice": (Lattice(31, 8, 128), "gaussian", (0.6, 2.5)),
    "lattice by points": (Lattice(42), "gaussian", (-2, 3)),
    "series": (Series(), "gaussian", (1.9, 6)),
    "running sums": (RunningSums(), "tricube", (-0.5, 4)),
}


def curves(rng, own_grids):
    shape = (CURVES, N) if own_grids else N
    x = [
        np.arange(N) + rng.choice([0, 1e-9, 1e-5, 0.1]) * rng.normal(size=shape),
        rng.uniform(0, N, shape),
        3.0 * rng.integers(0, N // 3, shape),
        np.where(rng.random(shape) < 0.5, rng.uniform(0, N, shape), rng.normal(50, 1e-3, shape)),
    ][rng.integers(4)] + rng.choice([0, -100, 1e4])
    w = 10 ** rng.uniform(-rng.choice([0.3, 4]), 0, (CURVES, N)) * (rng.random((CURVES, N)) > 0.1)
    w[:, 70:100] = 0
    return x, rng.normal(size=(CURVES, N)), w


@pytest.mark.parametrize(
    ("name", "degree", "own_grids", "elsewhere"),
    [
        ("band", 1, False, False),
        pytest.param("band", 2, True, True, marks=pytest.mark.slow),
        ("lattice", 1, False, False),
        ("lattice", 1, True, True),
        ("lattice by points", 2, True, True),
        ("series", 2, True, True),
        ("running sums", 1, False, False),
        pytest.param("running sums", 2, True, True, marks=pytest.mark.slow),
    ],
)
@given(seed=st.integers(0, 2**32 - 1))
def test_values_and_errors(name, degree, own_grids, elsewhere, seed):
    rng, (method, kernel, exponents) = np.random.default_rng(seed), METHODS[name]
    x, y, w = curves(rng, own_grids)
    h = 10 ** rng.uniform(*exponents, CURVES if own_grids else ())
    at = x.min() + rng.uniform(-10, N + 10, N) if elsewhere else None
    options = {"weights": w, "at": at, "degree": degree, "kernel": kernel}
    options |= {"return_std": True, "absolute_weights": True}
    values, std = smooth(x, y, h, solver="direct", **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fitting, "choose_method", lambda job: method)
        found, found_std = smooth(x, y, h, **options)
    assert_allclose(found, values, rtol=1e-6, atol=1e-7)
    assert_allclose(found_std, std, rtol=1e-5)
    if not elsewhere:
        assert_allclose(found[w > 0], values[w > 0], rtol=0, atol=1e-9)


@given(seed=st.integers(0, 2**32 - 1))
def test_float32_keeps_its_tolerance(seed):
    rng = np.random.default_rng(seed)
    x, y, w = curves(rng, own_grids=False)
    y, w, h = y.astype(np.float32), w.astype(np.float32), 10 ** rng.uniform(-1, 1)
    expected = smooth(x, y.astype(float), h, weights=w, solver="direct")
    found = smooth(x, y, h, weights=w)
    assert_allclose(found[w > 0], expected[w > 0], rtol=0, atol=1e-4 * abs(y).max())
    assert_allclose(found, expected, rtol=1e-2, atol=1e-2)  # in the gaps too


@pytest.mark.parametrize("bandwidth", [5, 50, 300])
@pytest.mark.slow
def test_real_spectra_as_planned(surveys, bandwidth):
    spectra = read_spectra(surveys / "boss")
    x, y, w = spectra.wavelength, *(np.tile(a, (4, 1)) for a in (spectra.flux, spectra.weights))
    some = np.r_[:60:7, 60:4600:397, 4600:4640:6]
    expected = smooth(x, y[:68], bandwidth, weights=w[:68], at=x[some], solver="direct")
    scale = abs(np.where(w > 0, y, 0)).max(1, keepdims=True)
    errors = (smooth(x, y, bandwidth, weights=w)[:, some] - np.tile(expected, (4, 1))) / scale
    assert abs(errors[w[:, some] > 0]).max() < 1e-9
    assert np.nanmax(abs(errors)) < 1e-6
    assert (np.isnan(errors) == np.tile(np.isnan(expected), (4, 1))).all()


def test_the_cost_of_a_point_does_not_grow_with_the_bandwidth(rng):
    x = np.sort(rng.uniform(0, 1e5, (1, 100_000)))
    job = Job(LocalModel(GAUSSIAN, 1), x.size, x.size, 1, 1, 5, np.dtype(float), None, True, True)
    for bandwidth in 10.0 ** np.arange(1, 9):
        known = job._replace(geometry=Geometry(x, x, np.full((1, 1), bandwidth)))
        assert sums.choose_method(known).cost(known) < 200 * x.size


def test_only_the_band_takes_a_kernel_that_it_does_not_know():
    lookalike = Kernel(GAUSSIAN.profile, GAUSSIAN.support)
    assert [method for method in sums.METHODS if method.supports(lookalike)] == [Band]
    for name in ("gaussian", "tricube", "epanechnikov"):
        assert sum(method.supports(KERNELS[name]) for method in sums.METHODS) > 1


@pytest.mark.parametrize("place", [0, 47, N - 1])
@pytest.mark.slow
def test_one_hole_among_many_whole_curves(rng, place, monkeypatch):
    monkeypatch.setattr(hat, "_FEWEST_POINTS", 0)
    x, y = np.arange(N), rng.normal(size=(3000, N))
    assert_allclose(smooth(x, y, 2)[::99], smooth(x, y[::99], 2, solver="direct"), atol=1e-9)
    y[-1, place] = np.nan
    assert_allclose(smooth(x, y, 2)[-2:], smooth(x, y[-2:], 2, solver="direct"), atol=1e-9)
    y[-1, place] = np.inf
    with pytest.raises(ValueError, match=rf"y\[2999, {place}\]"):
        smooth(x, y, 2)


@pytest.mark.parametrize("degree", [2, 3])
@pytest.mark.slow
def test_high_degrees_keep_their_tolerance_among_clusters(degree, rng, monkeypatch):
    """A cluster just past the kernel's end is where the lattice errs most."""
    monkeypatch.setattr(fitting, "choose_method", lambda job: Lattice(42))
    for distance in np.linspace(8, 8.6, 7):
        x = np.r_[np.linspace(0, 1.5, 9), rng.normal(distance, 0.01, 600)]
        y = rng.normal(size=len(x))
        expected = smooth(x, y, 1, degree=degree, at=x[:9], solver="direct")
        assert_allclose(smooth(x, y, 1, degree=degree)[:9], expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    ("degree", "derivative", "kernel"), [(1, 0, "gaussian"), (2, 1, "tricube")]
)
def test_the_hat_matrix_equals_the_program(degree, derivative, kernel, rng, monkeypatch):
    x, w = np.arange(N) + rng.uniform(0, 0.9, N), rng.uniform(0.1, 9, N)
    y = rng.normal(size=(2, 500, N))
    options = {"weights": w, "degree": degree, "derivative": derivative, "kernel": kernel}
    expected = smooth(x, y, 4, **options)
    monkeypatch.setattr(hat, "_FEWEST_POINTS", 0)
    by_matrix = []

    def recorded(*args):
        by_matrix.append(hat.by_hat_matrix(*args))
        return by_matrix[-1]

    monkeypatch.setattr(driver, "by_hat_matrix", recorded)
    found = smooth(x, y, 4, **options)
    assert_allclose(found, expected, rtol=0, atol=1e-11)
    assert np.shares_memory(found, by_matrix[-1])
