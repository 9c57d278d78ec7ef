"""Where the Hessian is singular, a small Newton step does not show a minimum: think of x³ or -x⁴.

So the loss itself is followed outwards, along the last step and the flattest directions. It is no
minimum if it falls faster and faster along one of them before it has clearly risen. No finite test
settles every case, but this one cannot reject the minimum of a convex loss.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml._core import linalg
from jaxml._core.arrays import matmul

_PAST = 128  # steps: Newton's method on xᵏ stops k steps short of zero
_STARTS = 8  # random vectors to find flat directions from, and as many coordinate axes
_LANCZOS_STEPS = 32
_DISTANCES = 48  # along each direction, a factor of 2 apart
# From one distance to the next, the change in the loss along a straight line doubles.
_CONCAVE = 2.8  # a fall that grows by this, 2^1.5, is speeding up
_RISING = 1.4  # a rise that grows by this, 2^0.5, is no accident
_ROUNDINGS = 64  # of the loss


def may_be_saddle(
    loss: Callable[[Array], Array], params: Array, step: Array, is_definite: Array
) -> Array:
    """Say whether the Hessian is singular, or the loss still falls well beyond the last `step`."""
    beyond = lax.stop_gradient(params + _PAST * step)
    _, slope = jax.jvp(loss, [beyond], [step])
    return ~is_definite | ((slope < 0) & jnp.any(beyond != params))


def is_saddle(loss: Callable[[Array], Array], start: Array, params: Array, step: Array) -> Array:
    """Say whether the loss falls away from `params`, where `step` was the last Newton step."""
    eps = jnp.finfo(params.dtype).eps
    size = jnp.maximum(jnp.linalg.norm(params), jnp.linalg.norm(params - start))
    nearest = eps**0.5 * jnp.where(size > 0, size, 1)
    (value, grad), linear = jax.linearize(jax.value_and_grad(loss), params)

    def hessian_times(vector: Array) -> Array:
        _, change_of_gradient = linear(vector)
        return change_of_gradient

    directions, curvatures = lax.map(partial(_flattest, hessian_times), _starts(params))
    flat = nearest * directions
    # The terms that cancel in the gradient are about this large, as in least squares.
    steepness = jnp.sqrt(curvatures.max() * abs(value))

    def noise(point: Array) -> Array:
        """Return what the tolerance leaves of the descent, plus rounding, which grows outwards."""
        terms = abs(value) + steepness * jnp.linalg.norm(point)
        return _PAST * abs(jnp.sum(grad * step)) + _ROUNDINGS * eps * terms

    rays = jnp.concatenate([_PAST * step[None], flat, -flat])
    return lax.map(lambda ray: _falls(loss, params, value, noise, ray), rays).any()


def _starts(params: Array) -> Array:
    """Return unit vectors, as rows: the diagonal, some at random, and some of the axes."""
    n = len(params)
    rng = np.random.default_rng(0)
    vectors = np.r_[np.ones((1, n)), rng.normal(size=(_STARTS, n)), np.eye(min(n, _STARTS), n)]
    return jnp.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), params.dtype)


def _flattest(hessian_times: Callable[[Array], Array], vector: Array) -> tuple[Array, Array]:
    """Find the part of a unit vector with the least curvature, by Lanczos's method.

    The largest curvature that it meets on the way is returned too.
    """
    count = min(len(vector), _LANCZOS_STEPS)
    eps = jnp.finfo(vector.dtype).eps

    def extend(carry: tuple[Array, Array], k: Array) -> tuple[tuple[Array, Array], Array]:
        basis, latest = carry
        basis = basis.at[k].set(latest)
        new = image = hessian_times(latest)
        for _ in range(2):  # once leaves rounding errors that grow
            new -= matmul(matmul(basis, new), basis)
        length = jnp.linalg.norm(new)
        is_new = length > eps**0.5 * jnp.linalg.norm(image)  # or else it is rounding
        return (basis, jnp.where(is_new, new / length, 0)), image

    empty = jnp.zeros((count, len(vector)), vector.dtype)
    (basis, _), images = lax.scan(extend, (empty, vector), jnp.arange(count))
    projected = matmul(basis, images.T)
    unused = jnp.diag(~basis.any(1)) * (abs(projected).sum() + jnp.finfo(vector.dtype).tiny)
    _, axes = linalg.eigh(projected + unused)
    return matmul(axes[:, 0], basis), abs(projected).max()


class _Walk(NamedTuple):
    """Progress outwards along a ray."""

    doublings: Array  # of the distance
    change: Array  # of the loss, at the last point
    run: Array  # of points in a row that have kept to one trend


def _falls(
    loss: Callable[[Array], Array],
    params: Array,
    value: Array,
    noise: Callable[[Array], Array],
    ray: Array,
) -> Array:
    """Say whether the first steady trend along the ray is a concave fall."""

    def further(walk: _Walk) -> _Walk:
        point = params + 2.0**walk.doublings * ray
        change = loss(point) - value
        least_growth = jnp.where(walk.change < 0, _CONCAVE, _RISING)
        is_steady = (abs(walk.change) > noise(point)) & (change / walk.change > least_growth)
        return _Walk(walk.doublings + 1, change, jnp.where(is_steady, walk.run + 1, 0))

    def is_undecided(walk: _Walk) -> Array:
        return (walk.doublings < _DISTANCES) & (walk.run < 2)

    zero = jnp.zeros_like(value)
    end = lax.while_loop(is_undecided, further, _Walk(zero, zero, zero))
    return (end.run == 2) & (end.change < 0)
