"""`local_regression`, against a plain NumPy solve, statsmodels and the smoother."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.preprocessing import PolynomialFeatures

from jaxml import Kernel, fit_glm, local_regression, smooth
from tests.smoothing.reference import PROFILES

BANDWIDTHS = np.array([0.5, 8.0])


@pytest.fixture
def X(rng):
    return rng.normal([0, 1000], [1, 10], (150, 2))


def signal(X):
    return np.sin(X[:, 0]) + (X[:, 1] - 1000) / 20


def window(X, query, degree, bandwidth=BANDWIDTHS, kernel="gaussian"):
    """The design matrix about a query, and the kernel's weights."""
    weights = PROFILES[kernel](np.linalg.norm((X - query) / bandwidth, axis=1))
    return PolynomialFeatures(degree).fit_transform(X - query), weights


def hat_matrix(X, w, at, *options):
    rows = []
    for query in at:
        design, kernel = window(X, query, *options)
        root = np.sqrt(kernel * w)
        rows.append(np.linalg.pinv(design * root[:, None])[0] * root)
    return np.array(rows)


@pytest.mark.parametrize(
    ("degree", "kernel", "width"),
    [(0, "gaussian", 1), (1, "gaussian", 1), (2, "gaussian", 1), (1, "tricube", 5)],
)
def test_values_and_errors_equal_a_plain_solve(degree, kernel, width, X, rng):
    y = signal(X) + 0.2 * rng.normal(size=(2, 1, 150))
    w = rng.uniform(0.5, 2, 150)
    options = {"degree": degree, "kernel": kernel, "weights": w, "return_std": True}
    values, std = local_regression(X, y, width * BANDWIDTHS, at=X[:9] + 0.1, **options)
    L, at_data = (
        hat_matrix(X, w, at, degree, width * BANDWIDTHS, kernel) for at in (X[:9] + 0.1, X)
    )
    assert_allclose(values, y @ L.T, atol=1e-9)
    freedom = np.sum(1 - 2 * np.diag(at_data) + w * (at_data**2 @ (1 / w)))
    noise = (w * (y - y @ at_data.T) ** 2).sum(-1, keepdims=True) / freedom
    assert_allclose(std**2, noise * (L**2 @ (1 / w)), rtol=1e-7)


@pytest.mark.parametrize(("degree", "kind"), [(0, "lc"), (1, "ll")])
def test_equals_kernel_reg(degree, kind, X, rng):
    y = signal(X) + 0.2 * rng.normal(size=150)
    expected = sm.nonparametric.KernelReg(y, X, "cc", kind, BANDWIDTHS, rng=0).fit()[0]
    assert_allclose(local_regression(X, y, BANDWIDTHS, degree=degree), expected, atol=1e-7)


@pytest.mark.parametrize("degree", [1, 2])
@given(seed=st.integers(0, 2**32 - 1))
@pytest.mark.slow
def test_one_predictor_gives_the_smoother(degree, seed):
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(0, 100, 100).round(1), rng.normal(size=(2, 100))
    y[rng.random(y.shape) < 0.2] = np.nan
    x[7] = np.nan
    bandwidth = 10 ** rng.uniform(-2, 3)
    expected = smooth(x, y, bandwidth, degree=degree)
    found = local_regression(x, y, bandwidth, degree=degree)
    assert_allclose(found[~np.isnan(y)], expected[~np.isnan(y)], atol=1e-7)
    assert (np.isnan(found) == np.isnan(expected)).all()


@pytest.mark.parametrize("family", ["logistic", "poisson", "gamma"])
def test_local_likelihood_equals_a_weighted_glm(family, X, rng):
    eta = signal(X)
    y, theirs = {
        "logistic": (1.0 * (rng.logistic(size=150) < eta), sm.families.Binomial()),
        "poisson": (rng.poisson(np.exp(eta)), sm.families.Poisson()),
        "gamma": (rng.gamma(3, np.exp(eta)), sm.families.Gamma(sm.families.links.Log())),
    }[family]
    at = [[0, 1000], [0.5, 995], [-1, 1004]]
    values, std = local_regression(X, y, BANDWIDTHS, at=at, family=family, return_std=True)
    for query, value, error in zip(at, values, std, strict=True):
        design, K = window(X, query, 1)
        fit = sm.GLM(y, design, theirs, var_weights=K + 1e-300).fit(tol=1e-13)
        mean = theirs.link.inverse(fit.params[0])
        assert value == pytest.approx(mean, rel=1e-6)
        fisher = theirs.weights(fit.mu)
        a = np.linalg.inv(design.T * K * fisher @ design)[0]
        expected = np.sqrt(np.sum(K**2 * fisher * (design @ a) ** 2)) / theirs.link.deriv(mean)
        if family == "gamma":  # its dispersion is estimated, and is 1/3
            assert error == pytest.approx(expected / 3**0.5, rel=0.15)
        else:
            assert error == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(("family", "degree"), [("gaussian", 1), ("gaussian", 2), ("logistic", 1)])
@pytest.mark.slow
def test_the_penalty_is_that_of_fit_glm(family, degree, X, rng):
    y = 1.0 * (rng.logistic(size=150) < signal(X))
    design, K = window(X, X[3], degree)
    expected = fit_glm(design[:, 1:], y, family, weights=K, l2=0.05).predict(0 * design[0, 1:])
    options = {"family": family, "degree": degree, "l2": 0.05}
    assert local_regression(X, y, BANDWIDTHS, at=X[3], **options) == pytest.approx(expected)


def test_one_class_and_separated_classes_give_their_limits(X):
    labels = np.where(X[:, 0] > 0, "yes", "no")
    at = [[-2.5, 1000], [-0.3, 1000], [0.3, 1000], [2.5, 1000], [50, 1000]]
    values, std = local_regression(X, labels, [0.2, 8], at=at, family="logistic", return_std=True)
    assert_allclose(values, [0, 0, 1, 1, np.nan], atol=1e-6)
    assert (values[0], values[3], std[0]) == (0, 1, 0)


def test_missing_data_and_redundant_columns_change_nothing(X, rng):
    y = signal(X) + 0.2 * rng.normal(size=150)
    expected = local_regression(X[3:], y[3:], BANDWIDTHS, at=X)
    w = np.ones(150)
    wider = np.c_[X, np.full(150, 7.0)]
    wider[0, 0], y[1], y[2], w[2] = np.nan, np.nan, np.inf, 0
    found = local_regression(wider, y, [*BANDWIDTHS, 1], weights=w)
    assert_allclose(found, [np.nan, *expected[1:]], atol=1e-9)


def test_data_frames_are_matched_by_name(X):
    frame = pd.DataFrame(X, columns=["a", "b"])
    y = pd.Series(signal(X))
    found = local_regression(frame, y, pd.Series({"b": 8.0, "a": 0.5}), at=frame[["b", "a"]][:5])
    assert_allclose(found, local_regression(X, signal(X), BANDWIDTHS)[:5])
    with pytest.raises(ValueError, match="index of y"):
        local_regression(frame, y[::-1], 1)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.slow
def test_gradients_match_finite_differences(family, X, rng, x64):
    X = X[:40].copy()
    X[0] += [3.5, 0]  # a query that is left to the definition
    y = 1.0 + rng.poisson(5, 40)
    y[5] = np.nan
    point = X, y, rng.uniform(1, 2, 40), BANDWIDTHS

    def total(X, y, w, bandwidth):
        return local_regression(X, y, bandwidth, weights=w, family=family).sum()

    value, gradients = jax.jit(jax.value_and_grad(total, (0, 1, 2, 3)))(*point)
    assert float(value) == pytest.approx(total(*point))
    for i, gradient in enumerate(gradients):
        step = 1e-6 * rng.normal(size=np.shape(gradient))
        ahead, behind = (total(*point[:i], point[i] + s * step, *point[i + 1 :]) for s in (1, -1))
        assert float(np.vdot(gradient, step)) == pytest.approx((ahead - behind) / 2, rel=1e-4)


def test_float32_under_jit_with_a_kernel_of_ones_own_and_a_bad_member(X):
    y = np.stack([signal(X), np.r_[np.inf, np.zeros(149)]])
    cauchy = Kernel(lambda u: 1 / (1 + u**2), np.inf)
    found = jax.jit(lambda y: local_regression(X + 1e9, y, BANDWIDTHS, kernel=cauchy))(y)
    assert found.dtype == jnp.float32
    assert_allclose(found[0], local_regression(X, y[0], BANDWIDTHS, kernel=cauchy), atol=1e-4)
    assert np.isnan(found[1]).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": np.ones((3, 1))}, "examples last"),
        ({"bandwidth": [1, 2, 3]}, "one per column"),
        ({"bandwidth": [1, 0]}, r"bandwidth\[1\] is 0"),
        ({"at": [[1, 2, 3]]}, r"\(queries, 2\)"),
        ({"weights": [1, -1, 1]}, r"weights\[1\] is -1"),
        ({"family": "logistic"}, r"y\[1\] is 2"),
        ({"family": "negative_binomial"}, "poisson"),
        ({"degree": 3}, "degree"),
        ({"X": np.ones((3, 400))}, "past the limit"),
        ({"X": np.ones((10**6, 2)), "y": np.ones(10**6)}, "past the limit"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        local_regression(**{"X": np.eye(3, 2), "y": [1, 2, 3], "bandwidth": 1, **changes})


def test_smooth_points_here_for_several_predictors(X):
    with pytest.raises(ValueError, match="local_regression"):
        smooth(X, signal(X), 1)
