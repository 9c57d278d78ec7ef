import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

from jaxml import fit_glm


def test_ridge_errors_use_effective_degrees_of_freedom(rng):
    X, y = rng.normal(size=(30, 5)), rng.normal(size=30)
    Z = sm.add_constant(X)
    inverse = np.linalg.inv(Z.T @ Z + 30 * 0.5 * np.diag([0, 1, 1, 1, 1, 1]))
    hat = Z @ inverse @ Z.T
    freedom = 30 - np.trace(hat)
    stderr = np.sqrt(np.diag(inverse) * np.sum((y - hat @ y) ** 2) / freedom)
    fit = fit_glm(X, y, "gaussian", l2=0.5)
    assert_allclose(fit.stderr, stderr)
    assert_allclose(fit.pvalues, 2 * stats.t.sf(abs(fit.params / stderr), freedom))
    assert "effective parameters" in fit.summary()


@pytest.mark.parametrize("family", ["gaussian", "logistic"])
def test_pure_noise_is_rarely_significant(family, rng):
    fit = fit_glm(rng.normal(size=(60, 800)), rng.integers(0, 2, 60), family, l2=1 / 60)
    assert np.isfinite(fit.pvalues).all()
    assert (fit.pvalues < 0.05).mean() <= 0.05


def test_tests_keep_their_level_under_a_cost(rng):
    X, y = rng.normal(size=(200, 2)), rng.random((2000, 200)) < 0.3
    rejected = fit_glm(X, y, "logistic", cost=5).pvalues[:, 1:] < 0.05
    assert 0.035 < rejected.mean() < 0.065


@pytest.mark.slow
def test_errors_are_continuous_with_counts_as_weights():
    data = sm.datasets.star98.load_pandas()
    X, counts = np.tile(data.exog.iloc[:, :4], (2, 1)), data.endog.to_numpy().T.ravel()
    y = np.repeat([1, 0], len(data.exog))
    expected = sm.GLM(y, sm.add_constant(X), sm.families.Binomial(), freq_weights=counts).fit().bse
    for options in ({}, {"l2": 1e-12}, {"cost": 1 + 1e-9}):
        assert_allclose(fit_glm(X, y, "logistic", weights=counts, **options).stderr, expected, 1e-6)


def test_no_member_depends_on_another(rng):
    X, y = rng.normal(size=(8, 2)), rng.normal(size=8)
    alone = [fit_glm(X, y, "gaussian", l2=l2).conf_int() for l2 in (0, 1)]
    assert_allclose(fit_glm(X, y, "gaussian", l2=[0, 1]).conf_int(), alone)
    assert_allclose(alone[0], sm.OLS(y, sm.add_constant(X)).fit().conf_int())


@pytest.mark.parametrize("l2", [0, 1e-9])
def test_an_interpolant_has_no_errors_and_says_why(l2, rng):
    fit = fit_glm(rng.normal(size=(3, 2)), rng.normal(size=3), "gaussian", l2=l2)
    assert np.isnan([fit.stderr, fit.pvalues]).all()
    assert "no degrees of freedom" in fit.summary()


def test_predicting_needs_an_offset_if_fitting_had_one(rng):
    X, offset = rng.normal(size=(200, 3)), rng.uniform(4, 7, 200)
    y = rng.poisson(0.01 * np.exp(offset))
    fit = fit_glm(X, y, "poisson", offset=offset)
    with pytest.raises(ValueError, match="fitted with an offset"):
        fit.predict(X)
    assert fit.predict(X, offset=offset).mean() == pytest.approx(y.mean())
    assert fit.predict(X, offset=0).mean() == pytest.approx(0.01, rel=0.1)
