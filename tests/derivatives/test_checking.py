import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxml import check_derivatives, hand_derived, losses
from jaxml.derivatives.checking import DerivativeError


def logistic_case(rng):
    return rng.normal(size=3), rng.normal(size=(30, 3)), rng.random(30) < 0.5


@pytest.mark.parametrize(
    "factor", [-1, 30, 1.0001], ids=["wrong sign", "missing 1/m", "slightly off"]
)
@pytest.mark.parametrize("kind", ["grad", "hessian"])
def test_check_derivatives_catches_a_wrong_formula(factor, kind, rng):
    theta, *args = logistic_case(rng)
    right = getattr(hand_derived, f"logistic_{kind}")
    with pytest.raises(
        DerivativeError, match=r"params\[\d\]: autodiff gives \S+, your formula gives"
    ):
        check_derivatives(
            losses.logistic, theta, args=args, **{kind: lambda *a: factor * right(*a)}
        )


def test_check_derivatives_catches_faults_in_autodiff():
    with pytest.raises(DerivativeError, match=r"params\['w'\]\[1\]: autodiff gives nan"):
        check_derivatives(
            lambda p: jnp.where(p["w"] > 0, jnp.sqrt(p["w"]), 0).sum(), {"w": [1.0, -1.0]}
        )
    with pytest.raises(DerivativeError, match="autodiff gives 3, finite differences give 6"):
        check_derivatives(lambda p: p * jax.lax.stop_gradient(p), 3.0)


def test_check_derivatives_passes_in_any_units(rng):
    theta, X, y = logistic_case(rng)
    scale = np.array([1e-6, 1, 1e9])
    found = check_derivatives(
        losses.logistic,
        theta / scale,
        args=(X * scale, y),
        grad=hand_derived.logistic_grad,
        hessian=hand_derived.logistic_hessian,
    )
    assert found.grad_formula < 1e-10 * 1e9


@pytest.mark.parametrize("factor", [3, 3.001])
def test_a_gradient_alone_can_be_checked(factor):
    @jax.custom_vjp
    def cube(x):
        return (x**3).sum()

    cube.defvjp(lambda x: (cube(x), x), lambda x, c: (c * factor * x**2,))
    with pytest.raises(ValueError, match="order=1"):
        check_derivatives(cube, [1.0, 2.0])
    if factor == 3:
        assert check_derivatives(cube, [1.0, 2.0], order=1).hessian_differences is None
    else:
        with pytest.raises(DerivativeError, match="gradient"):
            check_derivatives(cube, [1.0, 2.0], order=1)


def passes(*args, **options):
    try:
        check_derivatives(*args, **options)
    except DerivativeError:
        return False
    return True


def test_a_huge_step_cannot_hide_a_missing_gradient():
    with pytest.raises(DerivativeError, match=r"gives -?0, finite differences give -0.778800"):
        check_derivatives(lambda p: jnp.exp(-(lax.stop_gradient(p[0]) ** 2)), [0.5])


SHAPES = {
    "bounded": lambda z: jnp.tanh(z[0] + z[1] / 2) + jnp.arctan(z[1]),
    "periodic": lambda z: jnp.sin(3 * z[0]) * jnp.cos(z[1] + 0.3),
    "flat far away": lambda z: jnp.exp(-(z[0] ** 2) - z[1] ** 2 / 3),
    "linear far away": lambda z: jnp.logaddexp(0, z[0] - 2 * z[1]),
    "cancelling": lambda z: (jnp.exp(z) - 1).sum() + jnp.log(1 + z @ z),
    "lifted": lambda z: 1e6 + jnp.sin(z).sum(),
    "kinked": lambda z: (abs(z - 1.7) + jnp.maximum(z - 2, 0) ** 2).sum(),
    "edged": lambda z: jnp.sqrt(z + 2.5).sum() - jnp.log(2.5 - z).sum(),
    "float32": lambda z: jnp.sin(z.astype(jnp.float32)).sum() + 0.1 * z @ z,
}


@pytest.mark.parametrize("shape", SHAPES)
def test_planted_errors_are_all_caught_with_no_false_alarm(shape, rng):
    """The loss's value is right, and autodiff's slope in one parameter is `factor` times it."""

    def loss(p, units, size, factor):
        bent = factor * p + lax.stop_gradient(p - factor * p)
        return size * SHAPES[shape](bent / units)

    false_alarms, false_passes = [], []
    for trial, factor in enumerate([0, -1, 2, 1.05 if shape == "float32" else 1.001]):
        units = 10.0 ** rng.uniform(-9, 9, 2) if trial else np.ones(2)
        size = 10.0 ** rng.uniform(-15, 15)
        at = units * rng.uniform(-1.5, 1.5, 2) * [1, trial % 2]  # some are exactly zero
        if not passes(loss, at, args=(units, size, np.ones(2))):
            false_alarms.append((at, units))
        if passes(loss, at, args=(units, size, np.array([1, factor])), order=1):
            false_passes.append((at, units, factor))
    assert (false_alarms, false_passes) == ([], [])


WEIGHTS = {"w": np.arange(6.0).reshape(2, 3), "b": np.ones(2)}


def half_square(params):
    return sum((leaf**2).sum() for leaf in jax.tree.leaves(params)) / 2


@pytest.mark.parametrize(
    ("at", "formula", "message"),
    [
        ([1, 2], {"grad": lambda p: p[:, None]}, r"shape \(2, 1\) for params, .* \(2,\)"),
        ([1, 2], {"hessian": lambda p: np.eye(2).ravel()}, r"Hessian has shape \(4,\)"),
        (WEIGHTS, {"grad": lambda p: {"a": p["b"], "w": p["w"]}}, "'a'.* where .*'b'"),
        (WEIGHTS, {"grad": lambda p: {**p, "w": p["w"].reshape(3, 2)}}, r"params\['w'\]"),
        (WEIGHTS, {"grad": lambda p: (p["b"], p["w"])}, "structure"),
        (WEIGHTS, {"hessian": lambda p: np.eye(7)}, "Hessian has the structure"),
        ((np.ones(2), 3.0), {"grad": lambda p: p[:1]}, "structure"),
    ],
)
def test_structure_and_shapes_are_compared(at, formula, message):
    with pytest.raises(DerivativeError, match=message):
        check_derivatives(half_square, at, **formula)


def test_formulas_may_be_written_in_any_natural_way():
    assert passes(half_square, WEIGHTS, grad=lambda p: p, hessian=lambda p: np.eye(8))
    assert passes(half_square, WEIGHTS, hessian=jax.hessian(half_square))
    assert passes(half_square, (np.ones(2), 3.0), grad=list)
    assert passes(half_square, [1, 2], grad=lambda p: [p[0], jnp.asarray(p[1])])
    assert passes(half_square, [1, 2], hessian=lambda p: [[1, 0], [0, 1]])
    assert passes(half_square, 2.0, grad=float, hessian=lambda p: 1)


@pytest.mark.parametrize(
    ("loss", "at", "grad"),
    [
        (lambda p: ((p - 1) ** 2).sum(), [1, 1], lambda p: 2 * (p - 1)),
        (lambda p: (p[0] - p[1]) ** 2, [0, 0], lambda p: 2 * (p - p[::-1])),
        (lambda p: (p - 1e-9 * jnp.log(p)).sum(), [1e-9], lambda p: 1 - 1e-9 / p),
        (
            lambda S: jnp.trace(S) - jnp.log(jnp.linalg.det(S)),
            np.eye(2),
            lambda S: np.eye(2) - np.linalg.inv(S),  # right for symmetric matrices alone
        ),
    ],
)
def test_a_wrong_sign_is_caught_at_a_minimum(loss, at, grad):
    assert passes(loss, at, grad=grad)
    with pytest.raises(DerivativeError, match="close by, the gradient differs"):
        check_derivatives(loss, at, grad=lambda p: -grad(p))


def test_a_wrong_gradient_and_a_wrong_hessian_are_reported_together():
    with pytest.raises(DerivativeError, match=r"gradient differs.*\nthe Hessian differs"):
        check_derivatives(half_square, [1, 2], grad=lambda p: -p, hessian=lambda p: -np.eye(2))


@pytest.mark.parametrize("factor", [1, 1.001])
def test_float32_inside_a_loss_sets_the_tolerance(factor, rng):
    X = rng.normal(size=(500, 3)).astype(np.float32)
    y = rng.normal(size=500).astype(np.float32)
    formulas = {
        "grad": lambda p: 2 * X.T @ (X @ p - y),
        "hessian": lambda p: 2 * X.T @ X * factor + np.zeros((3, 3)),
    }
    for cast in (np.float32, np.float64):

        def loss(p, cast=cast):
            return ((X @ p.astype(cast) - y) ** 2).sum()

        for at in (np.zeros(3), rng.normal(size=3), np.linalg.lstsq(X, y)[0]):
            assert passes(loss, at, **formulas) == (factor == 1)
