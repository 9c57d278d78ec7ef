"""Data frames as people have them: with gaps, categories and string labels."""

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from jaxml import Status, fit_gda, fit_glm


@pytest.fixture
def frame(rng):
    dose = rng.normal(size=90)
    site = rng.choice(["a", "b", "c"], 90)
    outcome = np.where(rng.logistic(dose) > 0, "sick", "healthy")
    count = rng.poisson(np.exp(1 + dose / 2)) * 1.0
    return pd.DataFrame({"dose": dose, "site": site, "outcome": outcome, "count": count})


def test_rows_with_a_gap_are_dropped_as_statsmodels_drops_them(frame):
    frame.loc[[3, 4], "dose"] = np.nan
    frame.loc[[4, 9], "site"] = None
    frame.loc[20, "count"] = np.nan
    X = frame[["dose", "site"]]
    with pytest.raises(ValueError, match=r'dose.*missing="drop"'):
        fit_glm(X, frame["count"], "poisson")
    fit = fit_glm(X, frame["count"], "poisson", missing="drop")
    expected = smf.poisson("count ~ dose + site", frame).fit(disp=False)
    order = ["Intercept", "dose", "site[T.b]", "site[T.c]"]
    table = fit.coefficients()
    assert list(table.index) == ["intercept", "dose", "site[b]", "site[c]"]
    assert list(table) == ["estimate", "stderr", "statistic", "pvalue", "lower", "upper"]
    columns = expected.params, expected.bse, expected.tvalues, expected.pvalues, expected.conf_int()
    assert_allclose(table, pd.concat(columns, axis=1).loc[order], rtol=1e-5)
    assert (fit.dropped, fit.count) == (4, 86)
    assert "4 " in next(line for line in fit.summary().splitlines() if "gap" in line)


def test_a_missing_label_is_a_gap_and_a_level_goes_with_its_rows(frame):
    frame.loc[frame.site == "a", "outcome"] = None
    fit = fit_glm(frame[["dose", "site"]], frame.outcome, "logistic", missing="drop")
    kept = frame.dropna()
    expected = fit_glm(kept[["dose", "site"]], kept.outcome, "logistic")
    pd.testing.assert_frame_equal(fit.coefficients(), expected.coefficients())


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.slow
def test_each_member_drops_its_own_rows(traced, rng, x64):
    X = rng.normal(size=(40, 2))
    y = rng.poisson(3, (3, 40)) * 1.0
    y[0, :5] = y[2] = np.nan

    def fit(y):
        return fit_glm(X, y, "poisson", missing="drop")

    found = jax.jit(fit)(y) if traced else fit(y)
    assert list(found.dropped) == [5, 0, 40]
    assert list(found.status) == [Status.CONVERGED, Status.CONVERGED, Status.INVALID_DATA]
    for member, first in (0, 5), (1, 0):
        alone = fit_glm(X[first:], y[member, first:], "poisson")
        assert_allclose(found.params[member], alone.params, rtol=1e-7)
        assert_allclose(found.stderr[member], alone.stderr, rtol=1e-7)


def test_gaps_in_weights_offsets_and_clusters(frame, rng):
    frame = frame.assign(w=rng.uniform(1, 2, 90), offset=rng.uniform(0, 1, 90))
    frame.loc[1, "w"] = frame.loc[2, "offset"] = frame.loc[3, "site"] = np.nan

    def fit(rows, **options):
        options |= {"weights": rows.w, "offset": rows.offset, "clusters": rows.site}
        return fit_glm(rows[["dose"]], rows["count"], "poisson", **options).coefficients()

    pd.testing.assert_frame_equal(fit(frame, missing="drop"), fit(frame.dropna()))


def test_a_gap_in_a_row_of_no_weight_is_no_error(frame):
    frame.loc[0, "dose"] = frame.loc[1, "count"] = np.nan
    fit = fit_glm(frame.dose, frame["count"], "poisson", weights=np.arange(90) > 1)
    assert_allclose(fit.params, fit_glm(frame.dose[2:], frame["count"][2:], "poisson").params)


def test_an_infinity_is_not_a_gap(frame):
    frame.loc[7, "dose"] = np.inf
    with pytest.raises(ValueError, match="inf"):
        fit_glm(frame[["dose"]], frame["count"], "poisson", missing="drop")


def test_gda_takes_strings_and_categories(frame):
    X = frame[["dose", "site"]]
    fit = fit_gda(X, frame.outcome)
    numbers = pd.get_dummies(X, drop_first=True, dtype=float)
    expected = LinearDiscriminantAnalysis("lsqr").fit(numbers, frame.outcome)
    assert list(fit.classes) == list(expected.classes_)
    assert_allclose(fit.predict(X[["site", "dose"]]), expected.predict_proba(numbers)[:, 1])
