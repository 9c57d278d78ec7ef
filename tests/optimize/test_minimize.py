from contextlib import nullcontext

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog

from jaxml import Status, hand_derived, losses, minimize
from jaxml.optimize import loop

LBFGS = optax.lbfgs()


@pytest.fixture
def data(rng):
    X = rng.normal(size=(100, 3))
    return X, rng.random(100) < 1 / (1 + np.exp(-X.sum(1)))


def rosenbrock(p):
    return (1 - p["x"]) ** 2 + 100 * (p["y"] - p["x"] ** 2) ** 2


def test_iterates_are_plain_newton_steps(data):
    result = minimize(losses.logistic, np.zeros(3), args=data, history=True)
    theta = np.zeros(3)
    for iterate in result.history:
        assert_allclose(iterate, theta, atol=1e-7)
        theta = theta - np.linalg.solve(
            hand_derived.logistic_hessian(theta, *data), hand_derived.logistic_grad(theta, *data)
        )
    assert result.converged
    assert len(result.history) == result.steps + 1
    assert_allclose(result.params, theta, atol=1e-13)


@pytest.mark.parametrize("solver", ["newton", LBFGS], ids=["newton", "lbfgs"])
def test_pytrees_and_curved_valleys(solver):
    result = minimize(rosenbrock, {"x": -1.2, "y": 1}, solver)
    assert result.converged
    assert_allclose([result.params["x"], result.params["y"]], 1, rtol=1e-5)


@pytest.mark.parametrize("solver", [optax.sgd(1.0), optax.adam(0.05)], ids=["sgd", "adam"])
def test_optax_solvers_reach_newtons_answer(solver, data):
    result = minimize(losses.logistic, np.zeros(3), solver, args=data)
    assert result.converged
    assert_allclose(
        result.params, minimize(losses.logistic, np.zeros(3), args=data).params, rtol=1e-5
    )


def test_many_parameters():
    curvature = np.linspace(1, 9, 300)
    result = minimize(lambda p: jnp.sum(curvature * (p - 2) ** 2), np.zeros(300), LBFGS)
    assert result.converged
    assert_allclose(result.params, 2, rtol=1e-5)


@pytest.mark.parametrize(
    ("loss", "start", "lowest"),
    [
        (lambda p: jnp.sum((p**2 - 1) ** 2), [0.0, 0.0], 0),
        (lambda p: p[0] ** 2 - p[1] ** 2 + p[1] ** 4, [1.0, 0.0], -0.25),
        (lambda p: (p[0] + p[1] - 3) ** 2, [0.0, 0.0], 0),
        (lambda p: jnp.sum(p**4), [1.0, 2.0], 0),
        (lambda p: jnp.sum(jnp.sqrt(1 + p**2)), [1e3, -5.0], 2),
        (lambda p: jnp.sum(p - jnp.log(p)), [30.0, 1e-3], 2),
        (lambda p: jnp.sum(jnp.exp(p) - p), [80.0, 0.0], 2),
        (lambda p: (p[0] - 1e9) ** 2 + jnp.cosh(p[1] - 1), [1e9, 6.0], 1),
        (lambda p: jnp.sum(optax.huber_loss(p - 1)), [50.0, -20.0], 0),
    ],
    ids=[
        "maximum",
        "saddle",
        "singular",
        "quartic",
        "overshoot",
        "domain",
        "far",
        "offset",
        "huber",
    ],
)
def test_newton_is_safeguarded(loss, start, lowest):
    result = minimize(loss, start)
    assert result.converged
    assert result.value == pytest.approx(lowest, abs=1e-12)


def test_stopping_does_not_depend_on_units(data):
    def scaled(theta, X, y, factor):
        return factor * losses.logistic(theta, X, y)

    plain = minimize(scaled, np.zeros(3), args=(*data, 1.0))
    for units, factor in (([1e-8, 1, 1e9], 1e-20), ([1e6] * 3, 1e20)):
        result = minimize(scaled, np.zeros(3), args=(data[0] * units, data[1], factor))
        assert (result.steps, result.status) == (plain.steps, Status.CONVERGED)
        assert_allclose(result.params * units, plain.params, rtol=1e-10)


@pytest.mark.parametrize(
    "solver", ["newton", LBFGS, optax.sgd(0.5)], ids=["newton", "lbfgs", "sgd"]
)
@pytest.mark.slow
def test_divergence_is_never_convergence(solver, data):
    X, y = data
    partly = np.c_[X[:, :2], y & (X[:, 2] > 1)]
    for args in ((X, X[:, 0] > 0), (partly, y), (partly @ [[1, 2, 0], [0, 1, 1], [3, 1, 1]], y)):
        assert not minimize(
            losses.logistic, np.zeros(3), solver, args=args, max_steps=2000
        ).converged

    def unbounded(p, weights):
        return weights @ jnp.array([p, -(p**2), jnp.exp(-p), 1, jnp.cbrt(p)])

    for weights in ([1, 0, 0, 0, 0], [0, 1, 0, 0, 0], [0, 0, 1, 0, 0], [0, 0, 1, 1, 0]):
        assert not minimize(unbounded, 1.0, solver, args=(weights,), max_steps=2000).converged


@pytest.mark.slow
def test_a_bad_learning_rate_is_not_convergence(data):
    args = data[0], data[1] * 1.0
    assert (
        minimize(losses.squared, np.ones(3), optax.sgd(1e-14), args=args).status == Status.MAX_STEPS
    )
    assert "not finite" in minimize(losses.squared, np.ones(3), optax.sgd(50.0), args=args).message


def test_the_minimum_is_differentiable_and_batches(x64):
    def argmin(a):
        return minimize(lambda p: jnp.exp(p) - a * p, 0.0).params

    a = jnp.array([0.5, 2.0, 7.0])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(argmin)))(a)
    assert_allclose([values, slopes], [np.log(a), 1 / a])


def test_data_that_a_loss_closes_over_may_change():
    def loss(p):
        return jnp.sum((p - target - shift) ** 2)

    target = np.zeros(2)
    for value, shift in ((1.0, 0.0), (2.0, 0.0), (2.0, 1e-9)):
        target[:] = value
        assert_allclose(minimize(loss, np.zeros(2)).params, value + shift, rtol=1e-12)


@pytest.mark.parametrize("simplified", [False, True])
def test_data_inside_an_inner_jit_or_a_derivative_rule_may_change(simplified):
    def loss(p):
        pulled = jax.custom_jvp(lambda p: 0 * p)
        pulled.defjvps(lambda dp, _, p: -2 * pull * dp)
        return jax.jit(lambda p: jnp.sum((p - target) ** 2))(p) + 0 * pulled(p).sum()

    versions = []
    setting = getattr(jax._src.config, "use_simplified_jaxpr_constants", nullcontext)  # not in 0.12
    with setting(simplified):
        for value, pull in ((1.0, 0.0), (1.0, 0.0), (2.0, 0.0), (2.0, 1.0)):
            target = np.full(40, value)
            free, _, skeleton = loop.split(np.zeros(40))
            versions.append(
                loop._inspect(loop.BoundLoss(loss, skeleton, False), free, ([], ())).version
            )
            if pull == 0:
                assert_allclose(minimize(loss, np.zeros(40)).params, value)
    assert versions[0] == versions[1]
    assert len(set(versions)) == 3


def stationary(p, weights):
    x, y, z = p
    terms = [x**3 + y**2 + z**2, y**2 + z**2 - x**4, (x * y * z - 1) ** 2, jnp.sum(p**4), 1]
    return weights @ jnp.array(terms)


@pytest.mark.parametrize("solver", ["newton", LBFGS], ids=["newton", "lbfgs"])
@pytest.mark.slow
def test_a_flat_point_is_a_minimum_only_if_nothing_near_is_lower(solver):
    def run(term, start, lift=0.0):
        weights = np.eye(5)[term] + lift * np.eye(5)[4]
        return minimize(stationary, np.array(start, float), solver, args=(weights,), max_steps=300)

    for lift in (0.0, 1.0):
        assert not run(0, [1, 0, 0], lift).converged
        assert not run(1, [0, 1, 0], lift).converged
        assert run(1, [0, 0, 0], lift).status == run(2, [0, 0, 0], lift).status == Status.SADDLE
        assert run(2, [1, 1, 1], lift).converged
        assert run(3, [0, 0, 0], lift).converged
    assert run(4, [1, 2, 3]).converged


@pytest.mark.slow
def test_a_network_with_weight_decay_does_not_diverge(rng):
    def loss(p, X, y):
        misfit = jnp.tanh(X @ p["in"] + p["bias"]) @ p["out"] - y
        return jnp.mean(misfit**2) + losses.l2_penalty(p, 2e-3)

    for _ in range(8):
        X = rng.normal(size=(100, 2)).astype(np.float32)
        shapes = {"in": (2, 6), "bias": 6, "out": 6}
        start = {name: jnp.asarray(rng.normal(size=shape)) for name, shape in shapes.items()}
        assert minimize(loss, start, args=(X, np.sin(X[:, 0]))).converged


def test_float32(data):
    result = minimize(losses.logistic, jnp.zeros(3), args=data)
    assert result.converged
    assert result.params.dtype == np.float32
    assert_allclose(
        result.params, minimize(losses.logistic, np.zeros(3), args=data).params, rtol=1e-4
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solver": "bfgs"}, "optax"),
        ({"max_steps": -1}, "max_steps"),
        ({"args": np.ones(2)}, "tuple"),
        ({}, "one number"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        minimize(jnp.square, np.ones(2), **options)


@pytest.mark.parametrize("solver", ["newton", optax.lbfgs()], ids=["newton", "lbfgs"])
def test_an_equinox_module_with_aux(solver, rng, x64):
    eqx = pytest.importorskip("equinox")

    class Line(eqx.Module):
        slope: jax.Array
        order: jax.Array
        power: int
        squash: object

    def loss(line, x, y):
        residuals = line.squash(line.slope * x[line.order] ** line.power) - y
        return (residuals**2).mean(), {"worst": abs(residuals).max()}

    x, start = rng.normal(size=9), Line(jnp.array(0.1), jnp.arange(9), 3, jnp.tanh)
    best = minimize(loss, start, solver, args=(x, np.tanh(0.7 * x**3)), has_aux=True)
    assert (best.params.power, best.params.squash, best.params.order.dtype.kind) == (
        3,
        jnp.tanh,
        "i",
    )
    assert_allclose([best.params.slope, best.aux["worst"]], [0.7, 0], atol=1e-6)
    with pytest.raises(ValueError, match="has_aux"):
        minimize(loss, start, args=(x, x))


def softmax_loss(params, X, classes, ridge):
    log_shares = jax.nn.log_softmax(X @ params["weights"] + params["biases"])
    return -(log_shares * classes).sum(1).mean() + ridge * (params["weights"] ** 2).sum()


def three_classes(rng):
    X = rng.normal(size=(200, 3))
    scores = X @ rng.normal(size=(3, 3)) + rng.gumbel(size=(200, 3))
    return X, np.eye(3)[scores.argmax(1)]


NO_WEIGHTS = {"weights": np.zeros((3, 3)), "biases": np.zeros(3)}


@pytest.mark.parametrize("solver", ["newton", LBFGS], ids=["newton", "lbfgs"])
@pytest.mark.slow
def test_a_flat_direction_of_a_convex_loss_is_no_saddle(solver, rng):
    for ridge in [0.0, 0.01] * 15:
        args = *three_classes(rng), ridge
        assert minimize(softmax_loss, NO_WEIGHTS, solver, args=args).converged


def test_a_minimum_with_a_flat_direction_is_differentiable(rng, x64):
    X, classes = three_classes(rng)

    @jax.jit
    def held_out(ridge):
        fit = minimize(softmax_loss, NO_WEIGHTS, args=(X[:100], classes[:100], ridge))
        return softmax_loss(fit.params, X[100:], classes[100:], 0)

    slope = (held_out(0.01 + 1e-6) - held_out(0.01 - 1e-6)) / 2e-6
    assert_allclose(jax.grad(held_out)(0.01), slope, rtol=1e-6)


def quantile_loss(theta, X, y, level):
    residuals = y - X @ theta
    return jnp.maximum(level * residuals, (level - 1) * residuals).mean()


@pytest.mark.parametrize(
    ("solver", "most_steps", "gap"),
    [
        ("newton", 200, 1e-3),
        (LBFGS, 1100, 1e-5),
        (optax.adam(0.05), 5000, 3e-3),
        (optax.adam(optax.cosine_decay_schedule(0.05, 3000)), 10_000, 1e-6),
    ],
    ids=["newton", "lbfgs", "adam", "schedule"],
)
@pytest.mark.slow
def test_a_kink_stalls_at_the_minimum(solver, most_steps, gap, rng):
    for level in (0.5, 0.5, 0.8, 0.1):
        X = np.c_[np.ones(100), rng.normal(size=(100, 2))]
        y = X @ [1, 2, 3] + rng.normal(size=100)
        result = minimize(quantile_loss, np.zeros(3), solver, args=(X, y, level))
        # The dual of quantile regression is a linear program.
        dual = linprog(-y, A_eq=X.T, b_eq=np.zeros(3), bounds=(level - 1, level))
        assert result.status == Status.STALLED
        assert result.steps <= most_steps
        assert result.value == pytest.approx(-dual.fun / 100, abs=gap)
