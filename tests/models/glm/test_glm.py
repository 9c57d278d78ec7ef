import pickle
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from jax.scipy.special import gammaln
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

from jaxml import Family, FitError, Status, fit_glm
from jaxml.models.glm import driver
from jaxml.models.glm.likelihood import Likelihood
from jaxml.models.glm.problem import Model, Problem
from jaxml.models.glm.separation import find_separation

PEERS = {
    "gaussian": sm.families.Gaussian,
    "logistic": sm.families.Binomial,
    "poisson": sm.families.Poisson,
}


def simulated(family, rng, m=200, p=3):
    X = rng.normal(size=(m, p))
    eta = 0.3 + X @ rng.uniform(-1, 1, p) / np.sqrt(p)
    y = {
        "gaussian": rng.normal(eta),
        "logistic": rng.random(m) < 1 / (1 + np.exp(-eta)),
        "poisson": rng.poisson(np.exp(eta)),
    }
    return X, y[family] * 1.0


def peer(X, y, family, weights=None, offset=None, **options):
    return sm.GLM(y, sm.add_constant(X), PEERS[family](), var_weights=weights, offset=offset).fit(
        tol=1e-13, **options
    )


def assert_agrees(fit, expected, scale=1):
    assert np.all(fit.converged)
    assert_allclose(fit.params * scale, expected.params, rtol=1e-6, atol=1e-9)
    assert_allclose(fit.stderr * scale, expected.bse, rtol=1e-6)


def test_course_data_match_r(course):
    X, y = np.loadtxt(course / "logistic_x.txt"), np.loadtxt(course / "logistic_y.txt")
    fit = fit_glm(X, y, "logistic")
    assert_allclose(fit.params, [-2.6205115972, 0.7603715359, 1.1719467416], atol=1e-9)
    assert_allclose(fit.stderr, [0.7596213500, 0.1822372163, 0.2496772833], rtol=1e-6)
    assert_allclose(
        fit_glm(X, y, "logistic", cost=3).params,
        [-1.6070054922, 0.7768364003, 1.1276784277],
        atol=1e-9,
    )


@pytest.mark.parametrize("family", PEERS)
@given(seed=st.integers(0, 2**32 - 1))
def test_matches_statsmodels_with_weights_offsets_and_any_units(family, seed):
    rng = np.random.default_rng(seed)
    X, y = simulated(family, rng)
    w, offset, scale = (
        rng.uniform(0.2, 3, len(y)),
        rng.normal(0, 0.5, len(y)),
        10 ** rng.uniform(-6, 9, 3),
    )
    assert_agrees(
        fit_glm(X * scale, y, family, weights=w, offset=offset),
        peer(X, y, family, w, offset),
        np.r_[1, scale],
    )


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("longley", "gaussian"),
        ("stackloss", "gaussian"),
        ("spector", "logistic"),
        ("cpunish", "poisson"),
        ("randhie", "poisson"),
    ],
)
@pytest.mark.slow
def test_bundled_data_sets(name, family):
    data = getattr(sm.datasets, name).load_pandas()
    fit = fit_glm(data.exog, data.endog, family)
    expected = (
        sm.OLS(data.endog, sm.add_constant(data.exog)).fit()
        if family == "gaussian"
        else peer(data.exog, data.endog, family)
    )
    assert_agrees(fit, expected)
    assert_allclose(fit.conf_int(), expected.conf_int(), rtol=1e-5)
    assert_allclose(fit.pvalues, expected.pvalues, atol=1e-7)
    assert fit.log_likelihood == pytest.approx(expected.llf, rel=1e-9)
    assert_allclose(fit.predict(data.exog.iloc[:, ::-1]), expected.predict(), rtol=1e-6)
    assert all(column in fit.summary() for column in data.exog)


@pytest.mark.slow
def test_cubic_in_calendar_years_with_counts_in_the_millions(rng):
    t = np.arange(-10.0, 11)
    y = rng.poisson(5e6 * np.exp(0.02 * t))
    fit, expected = (
        fit_glm((t[:, None] + 2010) ** [1, 2, 3], y, "poisson"),
        peer(t[:, None] ** [1, 2, 3], y, "poisson"),
    )
    assert fit.params[3] == pytest.approx(expected.params[3], rel=1e-6)
    assert fit.stderr[3] == pytest.approx(expected.bse[3], rel=1e-6)


def test_gaussian_far_from_zero_and_perfect(rng):
    X, y = simulated("gaussian", rng)
    assert_allclose(fit_glm(X, y + 1e9, "gaussian").stderr, peer(X, y, "gaussian").bse, rtol=1e-6)
    assert_allclose(fit_glm(X, 1 + X[:, 0], "gaussian").params, [1, 1, 0, 0], atol=1e-12)
    assert_allclose(fit_glm(X, 0 * y, "gaussian").params, 0)
    assert_allclose(fit_glm(X, y, "gaussian", intercept=False).params, np.linalg.lstsq(X, y)[0])


@pytest.mark.parametrize("family", PEERS)
def test_streamed_fit(family, rng):
    X, y = simulated(family, rng, 70_001, 8)
    w = rng.uniform(0.2, 3, len(y))
    fit, expected = fit_glm(np.asfortranarray(X), y, family, weights=w), peer(X, y, family, w)
    assert_agrees(fit, expected)
    assert fit.log_likelihood == pytest.approx(expected.llf, rel=1e-8)
    assert 1 <= fit.steps <= 20
    if family != "gaussian":
        assert fit_glm(X, y, family, max_steps=1).status == Status.MAX_STEPS
    X[60_000, 2] = np.nan
    with pytest.raises(ValueError, match=r"X\[60000, 2\] is nan"):
        fit_glm(X, y, family)


@pytest.mark.parametrize("m", [200, 180_000])
def test_penalty_cost_and_their_errors(m, rng):
    X, y = simulated("logistic", rng, m)
    w, Z = rng.uniform(0.2, 3, m), sm.add_constant(X)
    fit = fit_glm(X, y, "logistic", weights=w, l2=0.1, cost=3)
    sklearn = LogisticRegression(C=1 / (0.1 * w.sum()), solver="newton-cholesky", tol=1e-12).fit(
        X, y, w * (1 + 2 * y)
    )
    assert_allclose(fit.params, np.r_[sklearn.intercept_, sklearn.coef_[0]], rtol=1e-7)
    p, cw = fit.predict(X), w * (1 + 2 * y)
    penalty = 0.1 * w.sum() * np.diag([0, 1, 1, 1])
    bread = np.linalg.inv((Z.T * cw * p * (1 - p)) @ Z + penalty)
    true = p / (p + 3 * (1 - p))  # the cost triples the odds
    meat = (Z.T * w * (true * (3 * (1 - p)) ** 2 + (1 - true) * p**2)) @ Z + penalty
    assert_allclose(fit.stderr**2, np.diag(bread @ meat @ bread), rtol=1e-6)


def test_a_users_gamma_family(rng):
    gamma = Family(
        "gamma",
        log_partition=lambda eta: -jnp.log(-eta),
        log_base=lambda y, phi: jnp.log(y / phi) / phi - jnp.log(y) - gammaln(1 / phi),
        start=lambda mean: -1 / mean,
        support=(0, np.inf),
        open_support=True,
        dispersion=None,
        likelihood_dispersion="deviance",
    )
    X = rng.random((200, 2))
    y = rng.gamma(4, 1 / (4 * (0.2 + X @ [1, 2])))
    with pytest.warns(Warning, match="link function"):
        expected = sm.GLM(y, sm.add_constant(X), sm.families.Gamma()).fit(tol=1e-13)
    fit = fit_glm(X, y, gamma)
    assert_allclose([-fit.params, fit.stderr], [expected.params, expected.bse], rtol=1e-6)
    assert fit.aic == pytest.approx(fit_glm(X, y, "gamma", link="inverse").aic)


@pytest.mark.slow
def test_a_family_may_read_data_that_change(rng):
    X, y = simulated("poisson", rng)
    family = Family("scaled", lambda eta: scale * jnp.exp(eta), lambda y, _: 0 * y, jnp.log)
    expected = peer(X, y, "poisson")
    for scale in (1.0, 2.0):
        fit = fit_glm(X, y, family)
        assert fit.params[0] == pytest.approx(expected.params[0] - np.log(scale))
        assert_allclose(fit.predict(X), expected.predict())


@pytest.mark.slow
def test_optax_and_minibatch_solvers(rng):
    X, y = simulated("poisson", rng)
    X, expected = X * [1e-3, 1, 1e4], fit_glm(X * [1e-3, 1, 1e4], y, "poisson")
    fit = fit_glm(X, y, "poisson", solver=optax.sgd(0.3))
    assert fit.converged
    assert_allclose(fit.params, expected.params, rtol=1e-4)
    options = {"solver": optax.sgd(0.02), "batch_size": 16}
    first, again = (fit_glm(X, y, "poisson", **options) for _ in range(2))
    assert first.converged
    assert (abs(first.params - expected.params) < 0.3 * expected.stderr).all()
    assert (first.params == again.params).all()
    assert (first.params != fit_glm(X, y, "poisson", seed=1, **options).params).all()


@pytest.mark.parametrize("traced", [False, True])
def test_a_batch_isolates_its_failures(traced, rng, x64):
    X, y = map(np.array, zip(*(simulated("logistic", rng) for _ in range(6)), strict=True))
    y[1], y[2], X[3, :, 2], X[4, :, 2] = X[1, :, 0] > 0, 1, X[3, :, 0] * 2, y[4] * (X[4, :, 2] > 1)

    def fit_all(X, y):
        return fit_glm(X.reshape(2, 3, 200, 3), y.reshape(2, 3, 200), "logistic")

    fit = jax.tree.map(
        lambda a: a.reshape(6, *a.shape[2:]), (jax.jit(fit_all) if traced else fit_all)(X, y)
    )
    assert fit.status.tolist() == [
        0,
        Status.SEPARATED,
        Status.ONE_CLASS,
        Status.COLLINEAR,
        Status.SEPARATED,
        0,
    ]
    assert np.isnan(fit.params[1:5]).all()
    for i in (0, 5):
        assert_agrees(jax.tree.map(lambda a, i=i: a[i], fit), peer(X[i], y[i], "logistic"))


def test_one_design_with_many_responses_or_penalties(rng):
    X, Y = rng.normal(size=(50, 2)), rng.normal(size=(700, 50))
    fit = fit_glm(X, Y, "gaussian")
    assert_allclose(fit.params, np.linalg.lstsq(sm.add_constant(X), Y.T)[0].T, atol=1e-12)
    assert_allclose(fit.predict(X), fit.params @ sm.add_constant(X).T, atol=1e-12)
    assert_allclose(
        fit_glm(X, Y[0], "gaussian", l2=[0, 1e12]).params,
        [fit.params[0], [Y[0].mean(), 0, 0]],
        atol=1e-9,
    )


def test_gradients_through_a_fit(rng, x64):
    X, y = simulated("poisson", rng, 60)
    point = X, y + 1, rng.uniform(0.5, 2, 60), 0.1

    def total(X, y, w, l2):
        fit = fit_glm(X, y, "poisson", weights=w, l2=l2)
        return (fit.params**2).sum() + fit.stderr.sum()

    for i, gradient in enumerate(jax.grad(total, (0, 1, 2, 3))(*point)):
        step = 1e-5 * rng.normal(size=gradient.shape)
        ahead, behind = (
            total(*point[:i], point[i] + sign * step, *point[i + 1 :]) for sign in (1, -1)
        )
        assert np.vdot(gradient, step) == pytest.approx((ahead - behind) / 2, rel=1e-4)


def test_a_fit_survives_pickling(rng):
    X, y = simulated("logistic", rng)
    fit = fit_glm(X, y, "logistic")
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(X), fit.predict(X))


traced_logistic = jax.jit(lambda X, y: fit_glm(X, y, "logistic"))


def test_float32_under_jit(rng):
    X, y = simulated("logistic", rng)
    fit = traced_logistic(X, y)
    assert fit.converged
    assert_allclose(fit.params, peer(X, y, "logistic").params, atol=1e-5)


@pytest.mark.parametrize("far", [1e4, 1e9])
def test_one_far_example_is_not_separation(far, rng):
    X, y = simulated("logistic", rng)
    expected = peer(X[1:], y[1:], "logistic").params
    X[0], y[0] = [far * np.sign(expected[1]), 0, 0], 1
    assert_allclose(fit_glm(jnp.asarray(X), y, "logistic").params, expected, atol=1e-4)
    assert_allclose(traced_logistic(X, y).params, expected, atol=1e-4)


@pytest.mark.parametrize("family", ["logistic", "poisson"])
@pytest.mark.slow
def test_many_separated_members_need_no_linear_program(family, rng, monkeypatch):
    X = rng.integers(0, 3, (20_000, 12, 2)) * 1.0
    y = rng.poisson(np.exp(X @ [1, -1.5] - 1))
    y = np.minimum(y, 1) if family == "logistic" else y
    asked = []
    monkeypatch.setattr(
        driver, "find_separation", lambda *a: asked.append(a) or find_separation(*a)
    )
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: fit_glm(X, y, family).status, range(2))
    assert (first == second).all()
    assert len(asked) < 0.02 * (first == Status.SEPARATED).sum()
    model = Model(Likelihood(family, None), True)
    for i in np.flatnonzero(np.isin(first, [Status.CONVERGED, Status.SEPARATED]))[:200]:
        found = find_separation(model, Problem(X[i], y[i], np.ones(12), 0, None, 0, 1, 1))
        assert (found is not None) == (first[i] == Status.SEPARATED)


def test_fits_with_no_answer_say_why(rng):
    X, y = simulated("logistic", rng)
    frame = pd.DataFrame(X, columns=["age", "dose", "mass"])
    for data, outcome, family, message in [
        (frame, X[:, 1] > 0.2, "logistic", "^complete separation.* by dose, .*l2"),
        (
            frame.assign(rare=y * (X[:, 0] > 1)),
            y,
            "logistic",
            "^quasi-complete separation.* by rare, ",
        ),
        (frame.assign(none=y == 0), y * 3, "poisson", "quasi-complete separation.* by none, "),
        (frame, y * 0, "logistic", "one class"),
        (frame, y * 0, "poisson", "one class"),
        (
            frame.assign(both=frame.age - 1e6 * frame.mass),
            y,
            "gaussian",
            "mass, both are collinear",
        ),
        (
            frame.assign(both=frame.age - frame.mass),
            y,
            "logistic",
            "columns age, mass, both are collinear",
        ),
        (frame.assign(ones=0.1), y, "logistic", "ones.* collinear"),
        (frame.assign(zero=0), y, "gaussian", "column zero"),
        (frame[:2], [1, 2], "gaussian", "2 examples for 4"),
    ]:
        with pytest.raises(FitError, match=message):
            fit_glm(data, outcome, family)


def test_large_or_penalised_optima_are_not_refused(rng):
    x = np.r_[np.linspace(-1, -1e-3, 50), np.linspace(1e-3, 1, 50), 1e-9, -1e-9]
    y = np.r_[np.zeros(50), np.ones(50), 0, 1]
    for X, outcome, l2 in [
        (x, y, 0),
        (x[:100], y[:100], 1e-10),
        (np.c_[x, x], y, 1e-6),
        (np.r_[x, 1e9], np.r_[y, 1], 0),
    ]:
        fit = fit_glm(X, outcome, "logistic", l2=l2)
        Z = sm.add_constant(X)
        assert fit.converged
        assert_allclose(
            Z.T @ (fit.predict(X) - outcome) / len(Z) + l2 * np.r_[0, fit.params[1:]], 0, atol=1e-12
        )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": [1, np.nan, 3]}, r"X\[1, 0\] is nan"),
        ({"X": [1e200, 2e200, 4e200]}, "rescale"),
        ({"y": [1, 2, -3]}, r"y\[2\] is -3"),
        ({"y": [1, 2]}, r"y has shape \(2,\)"),
        ({"y": [-1, 0, 1], "family": "logistic"}, r"y\[1\] is 0"),
        ({"X": [], "y": []}, "no examples"),
        ({"weights": [1, -1, 1]}, r"weights\[1\]"),
        ({"weights": [0, 0, 0]}, "weight"),
        ({"offset": [0, 0, np.inf]}, r"offset\[2\]"),
        ({"l2": -1}, "l2"),
        ({"cost": 2}, "logistic regression only"),
        ({"family": "beta"}, "'logistic'"),
        ({"batch_size": 2}, "optax"),
        ({"X": np.ones((2, 3, 1)), "y": np.ones((4, 3))}, "batch axes"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        fit_glm(**{"X": [1, 2, 3], "y": [1, 2, 4], "family": "poisson", **changes})


@pytest.mark.parametrize("shape", [(30,), (5, 30), (140_000,)])
@pytest.mark.parametrize(
    ("name", "value"), [("y", -1), ("weights", -1), ("offset", np.inf), ("X", np.nan)]
)
def test_one_bad_value_is_refused_on_every_route(shape, name, value, rng):
    data = {"X": rng.normal(size=(*shape, 4)), "y": rng.poisson(3, shape) + 0.0}
    data |= {"weights": np.ones(shape), "offset": np.zeros(shape)}
    data[name].flat[-1] = value
    with pytest.raises(ValueError, match=rf"{name}\[.*{shape[-1] - 1}.*\] is"):
        fit_glm(family="poisson", **data)
