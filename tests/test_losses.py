from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose
from scipy import special, stats

from jaxml import check_derivatives, hand_derived, losses
from jaxml._core.links import slope
from jaxml._core.special import log_factorial, log_rising
from jaxml.models.glm.families import DISTRIBUTIONS


def case(name, rng):
    """Parameters and further arguments for a loss."""
    X, theta, labels = rng.normal(size=(30, 3)), rng.normal(size=3), rng.integers(0, 2, 30)
    labels = rng.choice([labels, 2 * labels - 1])
    return {
        "squared": (theta, X, rng.normal(size=30)),
        "weighted_squared": (theta, X, rng.normal(size=30), rng.random(30)),
        "absolute": (theta, X, rng.normal(size=30)),
        "logistic": (theta, X, labels),
        "cost_sensitive_logistic": (theta, X, labels, rng.uniform(0.1, 9)),
        "poisson": (theta / 2, X, rng.poisson(2, 30)),
        "l2_penalty": (theta, rng.random()),
        "absorbed_flux": (theta / 3, X, *rng.random((2, 30)), tuple(rng.random((3, 4, 30)))),
        "gda": (
            (
                rng.uniform(0.1, 0.9),
                rng.normal(size=(2, 3)),
                np.cov(X.T) + 0.1 * rng.random((3, 3)),
            ),
            X,
            labels,
        ),
    }[name]


@partial(jax.jit, static_argnums=0)
def autodiff(name, params, args):
    point, unravel = ravel_pytree(params)

    def loss(point):
        return getattr(losses, name)(unravel(point), *args)

    return jax.grad(loss)(point), jax.hessian(loss)(point)


@pytest.mark.parametrize(
    "name",
    [
        "squared",
        "weighted_squared",
        "absolute",
        "logistic",
        "cost_sensitive_logistic",
        "poisson",
        "l2_penalty",
        "absorbed_flux",
        "gda",
    ],
)
@given(seed=st.integers(0, 2**32 - 1))
def test_autodiff_equals_the_hand_derivation(name, seed):
    params, *args = case(name, np.random.default_rng(seed))
    with jax.enable_x64(True):
        grad, hessian = autodiff(name, params, args)
        by_hand = ravel_pytree(getattr(hand_derived, f"{name}_grad")(params, *args))[0]
    assert_allclose(grad, by_hand, rtol=1e-10, atol=1e-10)
    assert_allclose(
        hessian, getattr(hand_derived, f"{name}_hessian")(params, *args), rtol=1e-10, atol=1e-10
    )


@pytest.mark.parametrize(
    ("name", "link"),
    [
        (name, link)
        for name in ("binomial", "poisson", "gamma", "negative_binomial")
        for link in DISTRIBUTIONS[name].links
    ],
)
def test_each_family_and_link_by_hand_and_by_its_density(name, link, rng, x64):
    X, theta = rng.uniform(0.1, 0.3, (30, 3)), rng.uniform(0.5, 1, 3)
    theta *= -1 if (name, link) == ("binomial", "log") else 1
    y, mean = (
        rng.integers(name == "gamma", 2 if name == "binomial" else 9, 30),
        hand_derived._link_terms(link, X @ theta)[0],
    )
    density = {
        "binomial": lambda: stats.bernoulli.logpmf(y, mean),
        "poisson": lambda: stats.poisson.logpmf(y, mean) + special.gammaln(y + 1),
        "gamma": lambda: stats.expon.logpdf(y, scale=mean),
        "negative_binomial": lambda: (
            stats.nbinom.logpmf(y, 2.5, 1 / (1 + 0.4 * mean)) + special.gammaln(y + 1)
        ),
    }[name]()
    args = (X, y, *[0.4] * (name == "negative_binomial"))
    loss = partial(getattr(losses, name), link=link)
    value, grad, hessian = jax.jit(
        lambda p: (loss(p, *args), jax.grad(loss)(p, *args), jax.hessian(loss)(p, *args))
    )(theta)
    assert_allclose(value, -density.mean(), rtol=1e-12)
    assert_allclose(grad, getattr(hand_derived, f"{name}_grad")(theta, *args, link), rtol=1e-10)
    assert_allclose(
        hessian, getattr(hand_derived, f"{name}_hessian")(theta, *args, link), rtol=1e-9
    )


def test_the_negative_binomial_keeps_its_digits_at_any_dispersion(x64):
    y, alpha = np.meshgrid([0, 1, 7, 300, 10**5], [0, 1e-12, 1e-6, 0.03, 1, 1e4])
    value, first = jax.jit(lambda y, a: (log_rising(y, a), slope(partial(log_rising, y))(a)))(
        1.0 * y, alpha
    )
    for found, term in (
        (value, lambda k, a: np.log1p(k * a)),
        (first, lambda k, a: k / (1 + k * a)),
    ):
        expected = np.vectorize(lambda y, a, term=term: term(np.arange(y), a).sum())(y, alpha)
        assert_allclose(found, expected, rtol=1e-9, atol=1e-10)


def test_exponential_family_by_hand(x64, rng):
    theta, X, y = -rng.random(3), rng.random((30, 3)), rng.random(30)
    args = theta, X, y, lambda eta: -jnp.log(-eta)
    expected = hand_derived.exponential_family_grad(theta, X, y, lambda eta: -1 / eta)
    assert_allclose(jax.grad(losses.exponential_family)(*args), expected, rtol=1e-10)
    expected = hand_derived.exponential_family_hessian(theta, X, y, lambda eta: eta**-2.0)
    assert_allclose(jax.hessian(losses.exponential_family)(*args), expected, rtol=1e-10)


def test_absorbed_flux_is_a_mixture_of_normals(rng):
    theta, X, flux, noise, (shares, levels, widths) = args = case("absorbed_flux", rng)
    C = np.exp(X @ theta)
    density = shares * stats.norm.pdf(flux, C * levels, np.sqrt(noise + (C * widths) ** 2))
    assert_allclose(losses.absorbed_flux(*args), -np.log(density.sum(0) + 1e-6).mean())


def test_a_factor_model_with_no_factors_has_independent_points(x64, rng):
    mean, values, weights = rng.normal(size=3), rng.normal(size=(4, 3)), rng.uniform(1, 2, (4, 3))
    expected = -stats.norm.logpdf(values, mean, weights**-0.5).sum(1).mean()
    assert losses.factor_model((mean, np.zeros((3, 0))), values, weights) == pytest.approx(expected)


def test_log_factorial(x64):
    y = np.r_[0, 0.3, 1, 2, np.geomspace(3, 1e15, 30)]
    assert_allclose(log_factorial(y), special.gammaln(y + 1), rtol=1e-13, atol=1e-12)


def test_factor_model_by_hand(x64, rng):
    params, values = (rng.normal(size=7), rng.normal(size=(7, 2))), rng.normal(size=(5, 7))
    weights = rng.uniform(0.5, 2, (5, 7)) * (rng.random((5, 7)) > 0.2)
    values[weights == 0] = np.nan
    densities = [
        stats.multivariate_normal.logpdf(
            v[w > 0],
            params[0][w > 0],
            params[1][w > 0] @ params[1][w > 0].T + np.diag(1 / w[w > 0]),
        )
        for v, w in zip(values, weights, strict=True)
    ]
    assert losses.factor_model(params, values, weights) == pytest.approx(-np.mean(densities))
    found = check_derivatives(
        losses.factor_model,
        params,
        args=(values, weights),
        grad=hand_derived.factor_model_grad,
        hessian=hand_derived.factor_model_hessian,
    )
    assert max(found.grad_formula, found.hessian_formula) < 1e-10


def test_the_gda_loss_is_the_joint_density(rng):
    (prior, means, covariance), X, labels = case("gda", rng)
    positive, symmetric = labels == 1, (covariance + covariance.T) / 2
    density = stats.multivariate_normal(cov=symmetric).logpdf(X - means[1 * positive])
    expected = -np.mean(density + stats.bernoulli.logpmf(positive, prior))
    assert losses.gda((prior, means, covariance), X, labels) == pytest.approx(expected)


def test_values_are_negative_log_likelihoods(rng):
    theta, X, y = case("poisson", rng)
    constant = stats.poisson.logpmf(y, 1).mean() + 1
    assert losses.poisson(theta, X, y) - constant == pytest.approx(
        -stats.poisson.logpmf(y, np.exp(X @ theta)).mean()
    )
    expected = -stats.bernoulli.logpmf(y > 1, 1 / (1 + np.exp(-X @ theta))).mean()
    for labels in (y > 1, np.where(y > 1, 1, -1), (y > 1).tolist()):
        assert losses.logistic(theta, X, labels) == pytest.approx(expected, rel=1e-13)


@pytest.mark.parametrize("z", [0.0, 40.0, 1000.0, -1000.0])
@pytest.mark.parametrize("label", [0, 1])
def test_logistic_derivatives_at_zero_and_far_away(z, label, x64):
    args = np.array([z]), np.ones((1, 1)), np.array([label]), 3.0
    for name, count in (("logistic", 3), ("cost_sensitive_logistic", 4)):
        loss = getattr(losses, name)
        assert np.isfinite(loss(*args[:count]))
        assert_allclose(
            jax.grad(loss)(*args[:count]),
            getattr(hand_derived, f"{name}_grad")(*args[:count]),
            rtol=1e-12,
        )
        assert_allclose(
            jax.hessian(loss)(*args[:count]),
            getattr(hand_derived, f"{name}_hessian")(*args[:count]),
            rtol=1e-12,
        )


def test_nothing_broadcasts_by_accident(rng):
    theta, X, y = case("squared", rng)
    with pytest.raises(ValueError, match=r"y has shape \(30, 1\)"):
        losses.squared(theta, X, y[:, None])
    with pytest.raises(ValueError, match=r"y\[0\] is 2"):
        losses.logistic(theta, X, np.full(30, 2))
