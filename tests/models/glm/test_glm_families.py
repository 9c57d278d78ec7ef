"""Links, families, diagnostics and data frames, against statsmodels and R's conventions."""

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from statsmodels.genmod.families import Binomial, Gamma, Gaussian, NegativeBinomial, Poisson, links

from jaxml import FitError, Status, fit_glm
from jaxml._core.links import LINKS
from jaxml.models.glm import streaming

pytestmark = pytest.mark.filterwarnings("ignore:The .* link function does not respect")


def bundled(name):
    data = getattr(sm.datasets, name).load_pandas()
    return data.exog, data.endog


def peer(X, y, family, cov_type="nonrobust", **options):
    return sm.GLM(y, sm.add_constant(X), family, **options).fit(tol=1e-13, cov_type=cov_type)


@pytest.mark.parametrize(
    ("name", "family", "link", "theirs"),
    [
        ("spector", "logistic", "probit", Binomial(links.Probit())),
        ("spector", "logistic", "cloglog", Binomial(links.CLogLog())),
        ("scotland", "gamma", None, Gamma(links.Log())),
        ("scotland", "gamma", "inverse", Gamma()),
        ("scotland", "gamma", "identity", Gamma(links.Identity())),
        ("stackloss", "gaussian", "log", Gaussian(links.Log())),
        ("cpunish", "poisson", None, Poisson()),
    ],
)
def test_links_and_diagnostics(name, family, link, theirs):
    X, y = bundled(name)
    fit, expected = fit_glm(X, y, family, link=link), peer(X, y, theirs)
    assert_allclose([fit.params, fit.stderr], [expected.params, expected.bse], rtol=1e-6)
    for ours, other in (("deviance",) * 2, ("null_deviance",) * 2, ("dispersion", "scale")):
        assert_allclose(getattr(fit, ours), getattr(expected, other), rtol=1e-7)
    for kind in ("response", "pearson", "deviance"):
        assert_allclose(fit.residuals(X, y, kind), getattr(expected, f"resid_{kind}"), 1e-6, 1e-6)
    predicted = expected.get_prediction()
    assert_allclose(
        fit.predict(X, return_std=True), [predicted.predicted_mean, predicted.se_mean], 1e-6
    )

    # R's likelihood has a dispersion of deviance / m, and counts it as a parameter.
    free, m = family in ("gamma", "gaussian"), len(y)
    likelihood = theirs.loglike(y, expected.mu, scale=expected.deviance / m if free else 1)
    k = X.shape[1] + 1 + free
    assert_allclose(
        [fit.log_likelihood, fit.aic, fit.bic],
        [likelihood, 2 * k - 2 * likelihood, k * np.log(m) - 2 * likelihood],
    )
    assert all(word in fit.summary() for word in ("null deviance", "AIC", "BIC", "link"))


def test_grouped_binomial_and_quasi_likelihood():
    X, counts = bundled("star98")
    trials, expected = counts.sum(axis=1), peer(X, counts, Binomial())
    share = counts.iloc[:, 0] / trials
    for fit in (fit_glm(X, share, "binomial", weights=trials), fit_glm(X, counts, "binomial")):
        assert_allclose([fit.params, fit.stderr], [expected.params, expected.bse], rtol=1e-6)
        assert_allclose(
            [fit.log_likelihood, fit.deviance], [-2998.61, expected.deviance], rtol=1e-6
        )
    assert_allclose(fit.residuals(X, share, weights=trials), expected.resid_deviance, atol=1e-7)
    with pytest.raises(ValueError, match="fitted with weights"):
        fit.residuals(X, share)
    quasi = fit_glm(X, counts, "binomial", dispersion="estimate")
    phi = expected.pearson_chi2 / expected.df_resid
    assert_allclose(quasi.stderr, expected.bse * phi**0.5, rtol=1e-6)
    assert_allclose(quasi.pvalues, 2 * stats.t.sf(abs(quasi.params / quasi.stderr), 282))
    assert np.isnan(quasi.aic)


def counts_with(alpha, rng, shape=(60,)):
    X = rng.normal(size=(shape[-1], 2))
    return X, rng.poisson(np.exp(2 + X @ [0.5, -0.3]) * rng.gamma(1 / alpha, alpha, shape))


@pytest.mark.slow
def test_negative_binomial_on_real_counts():
    X, y = bundled("randhie")
    fit = fit_glm(X, y, "negative_binomial")
    start = np.r_[fit.params, fit.dispersion] * 1.01
    joint = sm.NegativeBinomial(y, sm.add_constant(X)).fit(start, "newton", tol=1e-12, disp=False)
    assert_allclose([*fit.params, fit.dispersion, fit.aic], [*joint.params, joint.aic], rtol=1e-7)
    given = peer(X, y, NegativeBinomial(alpha=fit.dispersion))  # as R's glm.nb, for the errors
    assert_allclose([*fit.stderr, fit.deviance], [*given.bse, given.deviance], rtol=1e-6)
    fixed = fit_glm(X, y, "negative_binomial", dispersion=[fit.dispersion, 0])
    assert_allclose(fixed.params, [fit.params, peer(X, y, Poisson()).params], rtol=1e-7)


@pytest.mark.parametrize("alpha", [1e-4, 0.3, 8])
@pytest.mark.slow
def test_each_member_gets_its_best_dispersion(alpha, rng):
    X, Y = counts_with(alpha, rng, (64, 24))
    Y[0] = 0
    fits = fit_glm(X, Y, "negative_binomial")
    assert fits.status[0] == Status.ONE_CLASS
    assert fits.converged.sum() >= 62
    fits, Y = fits[fits.converged], Y[fits.converged]
    for factor in (0.999, 1.001):
        nearby = fit_glm(X, Y, "negative_binomial", dispersion=fits.dispersion * factor + 1e-9)
        assert (nearby.log_likelihood < fits.log_likelihood + 1e-10).all()
    if alpha < 0.01:
        row = fits.dispersion.argmin()
        assert_allclose(fits.params[row], peer(X, Y[row], Poisson()).params)
        assert "not overdispersed" in fits[row].summary()


@pytest.mark.slow
def test_the_dispersion_and_diagnostics_are_differentiable(rng, x64):
    (X, y), w = counts_with(0.5, rng), rng.uniform(0.5, 2, 60)

    def total(w, offset):
        fit = fit_glm(
            X, y, "negative_binomial", weights=w, offset=offset, clusters=np.arange(60) % 9
        )
        return fit.dispersion + fit.stderr.sum() + fit.aic / 99 + fit.null_deviance / 99

    offset, steps = rng.normal(0, 0.2, 60), 1e-4 * rng.normal(size=(2, 60))
    value, gradient = jax.jit(jax.value_and_grad(total, (0, 1)))(w, offset)
    ahead, behind = (total(w + s * steps[0], offset + s * steps[1]) for s in (1, -1))
    assert_allclose(value, total(w, offset), rtol=1e-7)
    assert_allclose(np.vdot(gradient, steps), (ahead - behind) / 2, rtol=1e-3)


def test_robust_and_clustered_errors_and_a_null_with_an_offset(rng):
    (X, y), offset = counts_with(0.5, rng), rng.normal(0, 0.3, 60)
    model, groups = sm.GLM(y, sm.add_constant(X), Poisson(), offset=offset), np.arange(60) % 7
    robust = fit_glm(X, y, "poisson", offset=offset, errors="robust")
    expected = model.fit(cov_type="HC0", tol=1e-12)
    assert_allclose(
        [*robust.stderr, robust.null_deviance], [*expected.bse, expected.null_deviance], 1e-6
    )
    clustered = fit_glm(X, y, "poisson", offset=offset, clusters=list("abcdefg" * 9)[:60])
    expected = model.fit(cov_type="cluster", cov_kwds={"groups": groups, "use_correction": False})
    assert_allclose(clustered.stderr, expected.bse * (7 / 6) ** 0.5, 1e-6)  # as R's vcovCL
    with pytest.raises(ValueError, match="at least two"):
        fit_glm(X, y, "poisson", clusters=0 * groups)


@pytest.mark.parametrize(("family", "link"), [("gamma", "log"), ("logistic", "probit")])
@pytest.mark.slow
def test_streamed_with_another_link(family, link, rng):
    X = rng.normal(size=(70_001, 8))
    eta = X @ rng.normal(0, 0.2, 8)
    y = rng.gamma(3, np.exp(eta)) if family == "gamma" else 1.0 * (rng.normal(eta) > 0)
    theirs = Gamma(links.Log()) if family == "gamma" else Binomial(links.Probit())
    fit, expected = fit_glm(X, y, family, link=link), peer(X, y, theirs)
    assert_allclose([fit.params, fit.stderr], [expected.params, expected.bse], rtol=1e-6)
    assert_allclose([fit.deviance, fit.null_deviance], [expected.deviance, expected.null_deviance])


@pytest.mark.parametrize("kind", ["misspecified", "noiseless", "far from zero"])
def test_streamed_fits_that_are_hard(kind, rng):
    X = rng.normal(size=(70_001, 8))
    eta, shift = X @ rng.normal(0, 0.2, 8), 1e7 * (kind == "far from zero")
    y = {
        "misspecified": rng.gamma(0.5, 0.1 + X[:, 0] ** 4),
        "noiseless": np.exp(eta + 1e-8 * rng.normal(size=len(X))),
        "far from zero": rng.gamma(3, np.exp(eta)),
    }[kind]
    fit = fit_glm(X + shift, y, "gamma", errors="robust")
    Z, theta = sm.add_constant(X), np.r_[np.log(y.mean()), np.zeros(8)]
    for _ in range(12):  # Fisher scoring, and so statsmodels, diverges on the first kind
        ratio = y / np.exp(Z @ theta)
        theta += np.linalg.solve((Z.T * ratio) @ Z, Z.T @ (ratio - 1))
    assert_allclose(fit.params[1:], theta[1:], atol=2e-7)
    assert_allclose(fit.dispersion, ((ratio - 1) ** 2).sum() / (len(y) - 9), rtol=1e-5)
    sandwich = ((np.linalg.pinv(Z) * (ratio - 1)) ** 2).sum(1)
    assert_allclose(fit.stderr[1:], sandwich[1:] ** 0.5, rtol=1e-5)


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-12), (np.float32, 2e-5)])
@pytest.mark.slow
def test_links_keep_their_digits_in_the_tails(dtype, rtol, x64):
    eta = np.r_[np.linspace(-60, 60, 961), -1e3, -36, -12].astype(dtype)
    exact, tiny = eta.astype(float), np.finfo(dtype).tiny * 1e3
    for name, logs in (("probit", special.log_ndtr), ("logit", special.log_expit)):
        found = jax.jit(LINKS[name].logs)(eta)
        assert_allclose(found, [logs(exact), logs(-exact)], rtol, tiny)
    mills = np.exp(stats.norm.logpdf(exact) - special.log_ndtr(exact))
    found = jax.vmap(jax.grad(lambda eta: LINKS["probit"].logs(eta)[0]))(eta)
    assert_allclose(found, mills, 1e3 * rtol, 1e-30)


@pytest.mark.parametrize("link", ["probit", "cloglog"])
@pytest.mark.slow
def test_separation_under_other_links(link):
    with pytest.raises(FitError, match="complete separation"):
        fit_glm(np.arange(32), np.arange(32) > 9, "logistic", link=link)


@pytest.fixture
def frame(rng):
    dose = pd.Categorical(rng.choice([50, 10, 20], 200), [50, 10, 20, 99])
    return pd.DataFrame(
        {"zip": rng.choice(["02139", "94305"], 200), "age": rng.normal(size=200), "dose": dose}
    )


def test_categories_become_indicators(frame, rng):
    ill = pd.Series(np.where(rng.normal(frame.age) > 0, "yes", "no"))
    data = frame.assign(ill=1 * (ill == "yes"), dose=frame.dose.cat.remove_unused_categories())
    expected = smf.logit("ill ~ zip + dose + age", data).fit(disp=False)
    for y in (ill, ill.to_frame(), ill.to_numpy(str)[:, None], ill.astype("category")):
        fit = fit_glm(frame, y, "logistic")
        assert_allclose(fit.params[[0, 1, 3, 4, 2]], expected.params, rtol=1e-7)
    assert fit.names == ("intercept", "zip[94305]", "age", "dose[10]", "dose[20]")
    assert_allclose(fit.predict(frame.iloc[:2, ::-1].astype({"dose": int})), expected.predict()[:2])
    assert_allclose(fit.predict(frame.iloc[5]), expected.predict()[5])
    assert_allclose(fit.residuals(frame[:1], ill[:1], "response"), expected.resid_response[:1])
    assert len(fit_glm(frame, ill, "logistic", intercept=False).params) == 5
    with pytest.raises(ValueError, match="column zip of X has the level '10001'"):
        fit.predict(frame.assign(zip="10001"))
    for name in ("zip", "age"):
        with pytest.raises(ValueError, match=f"column {name}"):
            fit_glm(frame.assign(**{name: frame[name].where(frame.index != 3)}), ill, "logistic")


def test_a_batch_has_members_and_a_table(frame, rng):
    Y = rng.poisson(3, (2, 3, 200))
    fits = fit_glm(frame, Y, "poisson", offset=0.5)
    alone = fit_glm(frame, Y[1, 2], "poisson")
    assert_allclose(fits[1, 2].params + np.eye(5)[0] / 2, alone.params, atol=1e-9)
    assert_allclose(list(fits[..., 2])[1].stderr, alone.stderr)
    assert_allclose(
        fits.table().loc[(1, 2), ["age p", "aic"]].astype(float), [alone.pvalues[2], alone.aic]
    )
    assert_allclose(
        fits.residuals(frame, Y, offset=0.5)[1, 2], alone.residuals(frame, Y[1, 2]), atol=1e-8
    )


def test_the_higher_of_two_peaks_in_alpha_is_found():
    counts, means = [0, 3, 60, 1000, 1010, 990], np.repeat([21, 1000], 3)
    best = optimize.minimize_scalar(
        lambda alpha: -stats.nbinom.logpmf(counts, 1 / alpha, 1 / (1 + alpha * means)).sum(), (1, 2)
    )
    fit = fit_glm([0, 0, 0, 1, 1, 1], counts, "negative_binomial")
    assert_allclose([fit.dispersion, fit.log_likelihood], [best.x, -best.fun], rtol=1e-6)
    assert fit.log_likelihood == pytest.approx(-35.75, abs=0.005)


@pytest.mark.parametrize(("groups", "size"), [(2, 3), (3, 2)])
@pytest.mark.slow
def test_alpha_of_small_groups_beats_a_grid_search(groups, size, rng):
    """At any α, the best mean of a group is its average."""
    shape = 500, groups, 1
    mean, alpha = 10 ** rng.uniform(0.5, 4, shape), 10 ** rng.uniform(-5, 0.5, shape)
    counts = rng.poisson(rng.gamma(1 / alpha, alpha * mean, (500, groups, size)))
    counts = counts[counts.any(-1).all(-1)]
    grid = np.logspace(-7, 2, 300)[:, None, None, None]
    success = 1 / (1 + grid * counts.mean(-1, keepdims=True))
    best = stats.nbinom.logpmf(counts, 1 / grid, success).sum((2, 3)).max(0)
    X = np.eye(groups)[:, 1:].repeat(size, 0)
    fit = fit_glm(X, counts.reshape(len(counts), -1), "negative_binomial")
    assert fit.converged.all()
    assert (fit.log_likelihood > best - 1e-5).all()


def best_in_range(x, y, family, link):
    """The best η at the two ends of x, by a bounded search; and whether one is at its bound."""
    share = (x - x.min()) / np.ptp(x)

    def loss(ends):
        mean = ends[0] + (ends[1] - ends[0]) * share
        mean = np.exp(mean) if link == "log" else mean
        if family == "logistic":
            return -stats.bernoulli.logpmf(y, mean).sum()
        return (mean - y * np.log(mean) if family == "poisson" else np.log(mean) + y / mean).sum()

    bounds = (-20, -1e-9) if link == "log" else (1e-9, 1 - 1e-9 if family == "logistic" else 50)
    start = np.full(2, -0.5 if link == "log" else 0.5)
    options = {"ftol": 1e-15, "gtol": 1e-9}
    ends = optimize.minimize(loss, start, bounds=[bounds] * 2, options=options).x
    return ends, (abs(ends[:, None] - bounds) < 1e-6).any()


@pytest.mark.parametrize(
    ("family", "link"),
    [("logistic", "log"), ("logistic", "identity"), ("poisson", "identity"), ("gamma", "identity")],
)
@pytest.mark.slow
def test_an_optimum_at_the_edge_of_the_range_says_so(family, link, rng):
    x = rng.random((20, 60))
    y = {
        "logistic": rng.random(x.shape) < 0.05 + 0.9 * x,
        "poisson": rng.poisson(0.1 + 4 * x),
        "gamma": rng.gamma(0.7, 0.05 + 3 * x),
    }[family]
    fits = fit_glm(x[..., None], y, family, link=link)
    for own_x, own_y, fit in zip(x, y, fits, strict=True):
        ends, at_edge = best_in_range(own_x, own_y, family, link)
        assert fit.status == (Status.BOUNDARY if at_edge else Status.CONVERGED)
        if not at_edge:
            assert np.isfinite(fit.deviance)
            eta = fit.params[0] + fit.params[1] * np.array([own_x.min(), own_x.max()])
            assert_allclose(eta, ends, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("streamed", [False, True])
def test_a_single_fit_at_the_edge_is_refused(streamed, rng, monkeypatch):
    monkeypatch.setattr(streaming, "suits", lambda *_: streamed)
    x = rng.random(rows := 600)
    with pytest.raises(FitError, match=r"edge of its range.*default link"):
        fit_glm(x, rng.random(rows) < 2 * x, "logistic", link="log")
