"""The fitter's chain rule equals autodiff of the public loss, and the formulae derived by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxml import hand_derived, losses
from jaxml._core.links import LINKS
from jaxml.models.glm import objective, streaming
from jaxml.models.glm.families import DISTRIBUTIONS
from jaxml.models.glm.likelihood import Likelihood
from jaxml.models.glm.problem import Model, Problem

ROWS, ALPHA, COST, L2 = 12, 0.7, 3.0, 0.2
WITH_PUBLIC_LOSSES = "gaussian", "logistic", "binomial", "poisson", "gamma", "negative_binomial"
PAIRS = [(name, link) for name in WITH_PUBLIC_LOSSES for link in DISTRIBUTIONS[name].links]


def outcomes(family, rng):
    if family == "logistic":
        return np.arange(ROWS) % 2.0
    if family in ("poisson", "negative_binomial"):
        return rng.poisson(2, ROWS) * 1.0
    return rng.uniform(0.1, 0.9, ROWS)


def public_loss(family, link):
    """Return the loss's name in `losses` and `hand_derived`, and its arguments after y."""
    if (family, link) == ("logistic", "logit"):
        return "cost_sensitive_logistic", (COST,)
    name = {"logistic": "binomial", "gaussian": "squared"}.get(family, family)
    return name, (ALPHA, link) if family == "negative_binomial" else (link,)


@pytest.mark.parametrize(("family", "link"), PAIRS)
def test_chain_rule_autodiff_and_hand_derivation_agree(family, link, rng, x64):
    X = rng.uniform(-1, 1, (ROWS, 2))
    y = outcomes(family, rng)
    weights = rng.integers(0, 4, ROWS)
    offset = rng.uniform(-0.1, 0.1, ROWS)
    theta = np.array([LINKS[link].inverse(0.5), 0.1, -0.08])
    name, more = public_loss(family, link)

    # The public losses take a whole weight as that many rows, and an offset as a column.
    rows = np.repeat(np.arange(ROWS), weights)
    data = np.c_[np.ones(ROWS), X, offset][rows], y[rows], *more

    def loss(theta):
        return getattr(losses, name)(jnp.append(theta, 1), *data) + losses.l2_penalty(theta[1:], L2)

    ridge = np.diag([0, L2, L2])
    params = np.append(theta, 1)
    grad = getattr(hand_derived, f"{name}_grad")(params, *data)[:3] + ridge @ theta
    hessian = getattr(hand_derived, f"{name}_hessian")(params, *data)[:3, :3] + ridge
    value, *by_autodiff = jax.jit(lambda t: (loss(t), jax.grad(loss)(t), jax.hessian(loss)(t)))(
        theta
    )

    has_cost = name == "cost_sensitive_logistic"
    model = Model(Likelihood(family, link), intercept=True, has_cost=has_cost, has_offset=True)
    problem = Problem(X, y, weights * 1.0, offset, None, *np.array([L2, COST, ALPHA]))
    compiled = jax.jit(
        lambda p: objective.in_basis(model, p, jnp.zeros(2)).derivatives(theta, True)
    )
    streamed = streaming.host_objective(model, problem, np.zeros(2))
    # Streaming takes the square roots of the examples' curvatures, so they must be positive.
    is_convex = model.likelihood.is_convex
    for found in [compiled(problem), *[streamed.derivatives(theta)] * is_convex]:
        for expected in by_autodiff, (grad, hessian):
            assert_allclose(found.grad, expected[0], rtol=1e-10)
            assert_allclose(found.hessian, expected[1], rtol=1e-10)
        if family != "negative_binomial":  # its public loss has a term in y and α alone
            assert_allclose(found.value, value, rtol=1e-12)
    assert_allclose(streamed.gradient(theta), grad, rtol=1e-10)
