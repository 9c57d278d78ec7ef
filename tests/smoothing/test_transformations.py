import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxml import lowess, select_bandwidth, smooth
from tests.smoothing.reference import smooth_directly, smoother_matrix


@pytest.fixture
def gappy(rng):
    x, y = rng.uniform(0, 60, 60), rng.normal(size=(4, 60))
    y[:, (x > 20) & (x < 40)] = np.nan
    return x, y, rng.uniform(0.5, 2, y.shape)


@pytest.mark.parametrize("rows", [1, 4])
def test_gradients_match_finite_differences_with_everything_traced(x64, gappy, rows, rng):
    x, y, w = gappy[0], gappy[1][:rows], gappy[2][:rows]
    cotangent = rng.normal(size=y.shape)

    def total(x, y, w, h):
        return jnp.nansum(smooth(x, y, h, weights=w) * cotangent * ~np.isnan(gappy[1][:rows]))

    point = (x, y, w, 0.5)  # narrow enough that some windows are refitted
    value, gradients = jax.jit(jax.value_and_grad(total, (0, 1, 2, 3)))(*point)
    assert value == pytest.approx(float(total(*point)), abs=1e-9)
    for i, gradient in enumerate(gradients):
        step = 1e-6 * rng.normal(size=np.shape(gradient))
        ahead, behind = (
            total(*(p + s * step * (i == j) if i == j else p for j, p in enumerate(point)))
            for s in (1, -1)
        )
        assert np.vdot(gradient, step) == pytest.approx(float(ahead - behind) / 2, rel=1e-4)


def test_jacobian_in_y_is_the_smoother_matrix(x64, rng):
    x = np.arange(30.0)
    jacobian = jax.jacrev(lambda y: smooth(x, y, 1.2))(jnp.asarray(rng.normal(size=30)))
    assert_allclose(jacobian, smoother_matrix(x, 1.2), atol=1e-12)


def test_numpy_x_keeps_its_precision_beside_traced_float32(gappy):
    x, y = gappy[0] + 1.7e9, gappy[1]
    found = jax.jit(lambda y: smooth(x, y, 3.0))(jnp.asarray(y))
    assert found.dtype == np.float32
    assert_allclose(found[~np.isnan(y)], smooth_directly(x, y, 3.0)[~np.isnan(y)], atol=1e-4)


@pytest.mark.slow
def test_float32_gradients_are_finite_in_gaps(gappy):
    x, y, w = gappy
    gradients = jax.grad(lambda *a: jnp.nansum(smooth(x, a[0], a[2], weights=a[1])), (0, 1, 2))(
        y[0], w[0], 1.0
    )
    assert all(np.isfinite(gradient).all() for gradient in gradients)


def test_vmap_over_bandwidths_and_a_bad_member(x64, gappy):
    x, y, _ = gappy
    found = jax.vmap(lambda h: smooth(x, y[0], h))(jnp.array([2.0, -1.0, 9.0]))
    assert_allclose(found[::2], [smooth(x, y[0], h) for h in (2, 9)], atol=1e-9)
    assert np.isnan(found[1]).all()


@pytest.mark.slow
def test_compiled_chunks_equal_the_host_and_isolate_a_bad_curve(x64, rng):
    x, y, w = np.arange(1000.0), rng.normal(size=(301, 1000)), rng.uniform(1, 2, (301, 1000))
    options = {"robust": 1, "return_std": True}
    expected = np.array(smooth(x, y, 1.0, weights=w, **options))
    y[7, 7], w[9, 0], expected[:, [7, 9]] = np.inf, np.inf, np.nan
    assert_allclose(
        jax.jit(lambda y, w: smooth(x, y, 1.0, weights=w, **options))(y, w), expected, atol=1e-9
    )


def test_lowess_under_jit(x64, gappy):
    x, y, _ = gappy
    assert_allclose(jax.jit(lambda x, y: lowess(x, y, 0.3))(x, y), lowess(x, y, 0.3), atol=1e-8)


@pytest.mark.slow
def test_selected_bandwidth_has_a_gradient(x64, rng):
    x = np.arange(40.0)
    y, step = np.sin(x / 4) + 0.3 * rng.normal(size=40), 1e-3 * rng.normal(size=40)
    value, slope = jax.jvp(lambda y: select_bandwidth(x, y), [y], [step])
    assert value == pytest.approx(select_bandwidth(x, y), rel=1e-3)
    assert slope == pytest.approx(
        (select_bandwidth(x, y + step) - select_bandwidth(x, y - step)) / 2, rel=0.02
    )


@pytest.mark.parametrize("solver", ["auto", "direct"])
@pytest.mark.parametrize("bandwidth", [0.3, 3.0])
@pytest.mark.slow
def test_a_weight_of_zero_has_the_gradient_of_a_tiny_one(bandwidth, solver, rng, x64):
    x, y = np.arange(30.0), rng.normal(size=30)
    y[20] = np.nan

    @jax.jit
    @jax.grad
    def slope(weight):
        weights = jnp.ones(30).at[10].set(weight)
        return smooth(x, y, bandwidth, weights=weights, solver=solver)[10]

    assert abs(slope(0.0)) > 0.01
    assert_allclose(slope(0.0), slope(1e-10), rtol=1e-6)


@pytest.mark.parametrize("robust", [0, 1])
@pytest.mark.slow
def test_curves_too_short_for_errors_leave_the_other_gradients_alone(robust, rng, x64):
    x, y = np.arange(30.0), rng.normal(size=(3, 30))
    y[1] = y[2, 2:] = np.nan

    def gradients(y):
        def total(bandwidth, weights):
            options = {"weights": weights, "robust": robust, "return_std": True}
            return smooth(x, y, bandwidth, **options)[1][0].sum()

        return jax.jit(jax.grad(total, (0, 1)))(3.0, jnp.ones(30))

    for found, alone in zip(gradients(y), gradients(y[:1]), strict=True):
        assert_allclose(found, alone, rtol=1e-7, equal_nan=False)
