"""Where the Hessian is singular, a small Newton step does not show a minimum: think of x³ or -x⁴.

So the loss itself is followed outwards, along the last step and the flattest directions. It is no
minimum if it falls faster and faster along one of them before it has clearly risen. No finite test
settles every case, but this one cannot reject the minimum of a convex loss.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml._core import linalg
from jaxml._core.arrays import matmul

_PAST = 128  # steps: Newton's method on xᵏ stops k steps short of zero
_STARTS = 8  # random vectors to find flat directions from, and as many coordinate axes
_LANCZOS_STEPS = 32
_RUNGS = 48  # distances along each direction, a factor of 2 apart
# From one rung to the next: 2^1.5 and 2^0.5, either side of a straight line's 2.
_CONCAVE, _RISING = 2.8, 1.4
_ROUNDINGS = 64  # of the loss


def is_saddle(
    loss: Callable[[Array], Array], start: Array, params: Array, step: Array, plain: Array
) -> Array:
    """`step` is the last Newton step, and `plain` says that its Hessian was positive definite."""
    slope = jax.jvp(loss, [params + _PAST * step], [step])[1]

    def probe() -> Array:
        size = jnp.maximum(jnp.linalg.norm(params), jnp.linalg.norm(params - start))
        nearest = jnp.finfo(params.dtype).eps ** 0.5 * jnp.where(size > 0, size, 1)
        (value, grad), linear = jax.linearize(jax.value_and_grad(loss), params)
        flattest = partial(_flattest, lambda vector: linear(vector)[1])
        directions, curvatures = lax.map(flattest, _starts(params))
        flat = nearest * directions
        # The terms that cancel in the gradient are about this large, as in least squares.
        steepness = jnp.sqrt(curvatures.max() * abs(value))

        def noise(point: Array) -> Array:
            """What the tolerance leaves of the descent, and rounding, which grows with `point`."""
            terms = abs(value) + steepness * jnp.linalg.norm(point)
            rounding = _ROUNDINGS * jnp.finfo(value.dtype).eps * terms
            return _PAST * abs(jnp.sum(grad * step)) + rounding

        rays = jnp.concatenate([_PAST * step[None], flat, -flat])
        return lax.map(lambda ray: _falls(loss, params, value, noise, ray), rays).any()

    return lax.cond(plain & ~(slope < 0), lambda: jnp.bool_(False), probe)


def _starts(params: Array) -> Array:
    n, rng = len(params), np.random.default_rng(0)
    vectors = np.r_[np.ones((1, n)), rng.normal(size=(_STARTS, n)), np.eye(min(n, _STARTS), n)]
    return jnp.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), params.dtype)


def _flattest(hessian_times: Callable[[Array], Array], vector: Array) -> tuple[Array, Array]:
    """Find the part of a unit vector with the least curvature, by Lanczos's method.

    The largest curvature that it meets on the way is returned too.
    """
    count, eps = min(len(vector), _LANCZOS_STEPS), jnp.finfo(vector.dtype).eps

    def extend(carry: tuple[Array, Array], k: Array) -> tuple[tuple[Array, Array], Array]:
        basis, image = carry[0].at[k].set(carry[1]), hessian_times(carry[1])
        new = image
        for _ in range(2):  # once leaves rounding errors that grow
            new -= matmul(matmul(basis, new), basis)
        length = jnp.linalg.norm(new)
        is_new = length > eps**0.5 * jnp.linalg.norm(image)  # or else it is rounding
        return (basis, jnp.where(is_new, new / length, 0)), image

    empty = jnp.zeros((count, len(vector)), vector.dtype)
    (basis, _), images = lax.scan(extend, (empty, vector), jnp.arange(count))
    projected = matmul(basis, images.T)
    unused = jnp.diag(~basis.any(1)) * (abs(projected).sum() + jnp.finfo(vector.dtype).tiny)
    return matmul(linalg.eigh(projected + unused)[1][:, 0], basis), abs(projected).max()


def _falls(
    loss: Callable[[Array], Array],
    params: Array,
    value: Array,
    noise: Callable[[Array], Array],
    ray: Array,
) -> Array:
    """Is the first steady trend along the ray a concave fall?"""

    def further(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        rung, last, run = state
        point = params + 2.0**rung * ray
        change = loss(point) - value
        least_growth = jnp.where(last < 0, _CONCAVE, _RISING)
        steady = (abs(last) > noise(point)) & (change / last > least_growth)
        return rung + 1, change, jnp.where(steady, run + 1, 0)

    zero = jnp.zeros_like(value)
    _, last, run = lax.while_loop(
        lambda state: (state[0] < _RUNGS) & (state[2] < 2), further, (zero, zero, zero)
    )
    return (run == 2) & (last < 0)
