"""Kernels of the user's own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxml import Kernel, select_bandwidth, smooth
from tests.smoothing import reference

CAUCHY = Kernel(lambda u: 1 / (1 + u**2), 50)
KERNELS = {
    "long tails": (CAUCHY, lambda u: (abs(u) < 50) / (1 + u**2)),
    "no end": (Kernel(lambda u: jnp.exp(-u), np.inf), lambda u: np.exp(-abs(u))),
    "semicircle": (
        Kernel(lambda u: jnp.sqrt(4 - u**2), 2),
        lambda u: np.maximum(4 - u**2, 0) ** 0.5,
    ),
    "box": (Kernel(lambda u: 1.0, 1), lambda u: 1.0 * (abs(u) < 1)),
}


@pytest.mark.parametrize("name", KERNELS)
def test_equals_the_direct_solver_at_narrow_and_wide_bandwidths(name, rng, monkeypatch):
    kernel, profile = KERNELS[name]
    monkeypatch.setitem(reference.PROFILES, name, profile)
    x, y = rng.uniform(0, 1500, 1500), rng.normal(size=(2, 1500))
    for bandwidth in (0.7, 200, 1e12):
        found = smooth(x, y, bandwidth, kernel=kernel)
        expected = smooth(x, y, bandwidth, kernel=kernel, solver="direct", at=x[:100])
        assert_allclose(found[:, :100], expected, rtol=0, atol=1e-9)
        L = reference.smoother_matrix(x, bandwidth, at=x[:5], kernel=name)
        assert_allclose(found[:, :5], y @ L.T, rtol=0, atol=1e-9)


@pytest.mark.slow
def test_the_scale_of_a_profile_does_not_matter(rng):
    x = np.arange(100.0)
    y = np.sin(x / 8) + 0.3 * rng.normal(size=100)
    scaled = Kernel(lambda u: 0.75 * (1 - u**2), 1)
    options = {"robust": 1, "return_std": True}
    expected = smooth(x, y, 9, kernel="epanechnikov", **options)
    assert_allclose(smooth(x, y, 9, kernel=scaled, **options), expected, atol=1e-9)
    expected = select_bandwidth(x, y, kernel="epanechnikov")
    assert select_bandwidth(x, y, kernel=scaled) == pytest.approx(expected, rel=1e-3)


def test_the_gradient_is_finite_although_the_profile_is_not_outside(rng, x64):
    x, y = np.arange(30.0), rng.normal(size=30)

    def total(bandwidth):
        return (smooth(x, y, bandwidth, kernel=KERNELS["semicircle"][0]) ** 2).sum()

    slope = (total(2.3 + 1e-6) - total(2.3 - 1e-6)) / 2e-6
    assert_allclose(jax.jit(jax.grad(total))(2.3), slope, rtol=1e-5)


def test_data_that_a_profile_reads_may_change():
    kernel = Kernel(lambda u: 1 - slope * u, 1)
    for slope in (0.0, 1.0):
        expected = 6 / (1 + 2 * (1 - slope / 2))
        assert smooth([0, 1, 2], [0, 6, 0], 2, kernel=kernel, degree=0)[1] == pytest.approx(
            expected
        )


@pytest.mark.parametrize(
    ("profile", "support", "message"),
    [
        (lambda u: 1 - u, 2, "not negative"),
        (lambda u: 1 / u, 1, "is inf at u = 0"),
        (lambda u: 0 * u, 1, "zero everywhere"),
        (lambda u: np.exp(-u), 1, "jax.numpy"),
        (lambda u: 1 - u, 0, "support"),
        ("box", 1, "function"),
    ],
)
def test_bad_kernels_are_named(profile, support, message):
    with pytest.raises(ValueError, match=message):
        smooth([1, 2], [1, 2], 1, kernel=Kernel(profile, support))
