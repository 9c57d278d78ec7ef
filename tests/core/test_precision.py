"""We compute in float64, and the caller's own float32 code shares NumPy arrays with us."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jaxml
from jaxml import losses


def closing_over(X, y):
    return lambda theta: ((X @ theta - y) ** 2).mean()


def own_family(y):
    def log_base(counts, phi):
        return (counts[..., None] * y).sum(-1)

    return jaxml.Family("own", jnp.exp, log_base, jnp.log, support=(0, np.inf))


LBFGS = optax.lbfgs()
ZEROS = np.zeros(2)
CALLS = {
    "closure": lambda X, y: jaxml.minimize(closing_over(X, y), ZEROS).params,
    "jitted closure": lambda X, y: jaxml.minimize(jax.jit(closing_over(X, y)), ZEROS).params,
    "args": lambda X, y: jaxml.minimize(losses.squared, ZEROS, args=(X, y)).params,
    "optax": lambda X, y: jaxml.minimize(losses.squared, ZEROS, LBFGS, args=(X, y)).params,
    "loss": lambda X, y: losses.squared(np.ones(2), X, y),
    "check": lambda X, y: jaxml.check_derivatives(closing_over(X, y), ZEROS).grad_differences,
    "glm": lambda X, y: jaxml.fit_glm(X, y, "gaussian", weights=y).predict(X),
    "family": lambda X, y: jaxml.fit_glm(X, y, own_family(y)).log_likelihood,
    "gda": lambda X, y: jaxml.fit_gda(X, y > 1.5).predict(X),
    "functional": lambda X, y: jaxml.fit_functional(X, X, "ridge").predict(X),
    "features": lambda X, y: jaxml.polynomial_features(X, 2),
    "smooth": lambda X, y: jaxml.smooth(y, y, 0.3, weights=y),
    "lowess": lambda X, y: jaxml.lowess(y, y),
    "bandwidth": lambda X, y: jaxml.select_bandwidth(y, X[:, 0]),
}


@pytest.mark.parametrize("ours_first", [True, False], ids=["ours first", "theirs first"])
@pytest.mark.parametrize("name", CALLS)
def test_the_callers_float32_code_and_ours_share_arrays(name, ours_first, rng):
    X, y = rng.normal(size=(32, 2)), rng.uniform(1, 2, 32)
    loss = closing_over(X, y)
    jitted = jax.jit(loss)
    untouched = CALLS[name](X.copy(), y.copy())
    if not ours_first:
        jitted(jnp.ones(2))
    assert_allclose(CALLS[name](X, y), untouched, rtol=1e-13)
    for theirs in (loss, jitted):
        value = theirs(jnp.ones(2))
        assert value.dtype == np.float32
        assert value == pytest.approx(loss(np.ones(2)), rel=1e-5)


BEFORE_IMPORT = """
import jax, jax.numpy as jnp, numpy as np
X, y = np.eye(2) / 3, np.ones(2)
loss = jax.jit(lambda t: ((X @ t - y) ** 2).sum())
loss(jnp.zeros(2))
import jaxml
print(*jaxml.minimize(loss, np.zeros(2)).params, loss(jnp.zeros(2)))
"""


@pytest.mark.slow
def test_a_loss_that_ran_before_the_import_is_minimised_in_float64():
    output = subprocess.check_output([sys.executable, "-c", BEFORE_IMPORT], text=True)
    assert_allclose(np.array(output.split(), float), [3, 3, 2], rtol=1e-14)


def test_a_repeated_constant_is_still_held_once():
    jaxml.minimize(jnp.square, 1.0)
    data = np.arange(100.0)
    traced = jax.make_jaxpr(lambda a: (a * data).sum() + (a + data).sum())(jnp.ones(100))
    assert len(traced.consts) <= 1
