import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from jaxml import FitError, Status, fit_gda


def classes(rng, m):
    y = rng.random(m) < 0.3
    return rng.normal(size=(m, 3)) @ rng.normal(size=(3, 3)) + y[:, None], y


def test_course_data_match_r(course):
    fit = fit_gda(np.loadtxt(course / "logistic_x.txt"), np.loadtxt(course / "logistic_y.txt"))
    assert_allclose(
        [fit.prior, *fit.params],
        [0.4949494949, -3.4472708878, 0.9934162320, 1.4192811850],
        atol=1e-9,
    )


@pytest.mark.parametrize("m", [100, 200_001])
def test_matches_scikit_learn_in_any_units(m, rng):
    X, y = classes(rng, m)
    peer = LinearDiscriminantAnalysis(solver="lsqr").fit(X, y)
    scale, shift = np.array([1e-6, 1, 1e9]), np.array([0, 1e6, 0])
    fit = fit_gda(X * scale + shift, y)
    assert_allclose((fit.means - shift) / scale, peer.means_, atol=1e-8)
    assert_allclose(fit.covariance / np.outer(scale, scale), peer.covariance_, rtol=1e-8)
    assert_allclose(fit.predict(X * scale + shift), peer.predict_proba(X)[:, 1], atol=1e-7)


def test_batches_and_transformations(rng, x64):
    X, y = classes(rng, 100)
    fit = jax.jit(fit_gda)(X, np.stack([y, y | True]))
    assert fit.status.tolist() == [Status.CONVERGED, Status.ONE_CLASS]
    assert_allclose(fit.params, [fit_gda(X, y).params, [np.nan] * 4])
    assert_allclose(jax.grad(lambda X: fit_gda(X, y).means[1, 0])(X)[:, 0], y / y.sum(), atol=1e-12)


def test_no_answer(rng):
    X, y = classes(rng, 100)
    with pytest.raises(FitError, match=r"singular.*x1, x2, x4 are collinear"):
        fit_gda(np.c_[X, X[:, 0] + X[:, 1]], y)
    with pytest.raises(FitError, match="x4 is constant"):
        fit_gda(np.c_[X, 0.1 + y], y)
    with pytest.raises(FitError, match="one class"):
        fit_gda(X, y * 0)
    with pytest.raises(ValueError, match=r"X\[1, 0\] is inf"):
        fit_gda([1, np.inf, 3, 4], [0, 0, 1, 1])
