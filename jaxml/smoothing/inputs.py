"""From users' arguments to sorted, cleaned curves."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxml.arrays import Array, Boundary, as_real, is_traced, namespace, require
from jaxml.labels import last_labels, require_aligned, row_labels
from jaxml.smoothing.quantities import Units, plain_numbers
from jaxml.smoothing.windows import Curves, Plan, inverse, reordered, sorting, split

MAX_POINTS = 20_000_000  # in one curve, which is worked on whole

# Work on sorted, cleaned curves. The results have a row per curve and a column per query.
Task = Callable[[Curves, Plan], tuple[Array, ...]]


def as_curves(
    x: Array, y: Array, weights: Array, at: Array, bandwidth: Array, absolute_weights: bool = False
) -> tuple[Curves, Units]:
    """Check the shapes. Each field comes back as a vector, or with the batch axes of `y`."""
    require_aligned(x=last_labels(x), y=last_labels(y), weights=last_labels(weights))
    if hasattr(y, "columns"):
        tables = {
            name: a
            for name, a in (("x", x), ("weights", weights), ("at", at))
            if hasattr(a, "columns")
        }
        require_aligned(
            **{n: row_labels(a) for n, a in {"y": y, **tables, "bandwidth": bandwidth}.items()}
        )
    (x, y, weights, at, bandwidth), units = plain_numbers(
        x, y, weights, at, bandwidth, absolute_weights
    )
    x, y, bandwidth = as_real("x", x), as_real("y", y), as_real("bandwidth", bandwidth)
    if y.ndim == 0 or y.shape[-1] == 0:
        raise ValueError(f"y has shape {y.shape}; its last axis must hold at least one point")
    batch, n = y.shape[:-1], y.shape[-1]
    weights = None if weights is None else as_real("weights", weights)
    for name, array in (("x", x), ("weights", weights)):
        if array is not None and array.shape not in ((n,), y.shape):
            allowed = f"{(n,)}, or {y.shape} for one per curve" if batch else str((n,))
            raise ValueError(
                f"{name} has shape {array.shape} but y has shape {y.shape}, with its points along"
                f" the last axis; {name} must have shape {allowed}"
            )
    if at is not None:
        at = as_real("at", at)
        at = at[None] if at.ndim == 0 else at
        if at.shape[:-1] not in ((), batch):
            raise ValueError(
                f"at has shape {at.shape}; it must be a vector, or have y's batch axes {batch}"
                " first"
            )
    if bandwidth.shape not in ((), batch):
        raise ValueError(
            f"bandwidth has shape {bandwidth.shape}; it must be a number, or one per curve {batch}"
        )
    if (longest := max(n, 0 if at is None else at.shape[-1])) > MAX_POINTS:
        raise ValueError(
            f"a curve has {longest:,} points, past the limit of {MAX_POINTS:,}; smooth it in"
            " overlapping pieces"
        )
    valid = (bandwidth > 0) & (bandwidth < np.inf)
    require(valid, "bandwidth", bandwidth, "it must be positive and finite, in the units of x")
    return Curves(x, y, weights, at, bandwidth[..., None]), units


def _rules(curves: Curves) -> list[tuple[str, Array, Array, str]]:
    x, y, w, at, _ = curves
    missing = "mark missing data with NaN"
    rules = [("x", x, abs(x) != np.inf, missing)]
    if at is not None:
        rules.append(("at", at, abs(at) != np.inf, "query points must be finite"))
    if w is None:
        return [*rules, ("y", y, abs(y) != np.inf, missing)]
    allowed = ((w >= 0) & (w < np.inf)) | ((w != w) & (y != y))
    return [
        *rules,
        ("weights", w, allowed, "weights must be finite and not negative; 0 marks missing data"),
        ("y", y, (abs(y) != np.inf) | (w == 0), f"{missing} or a zero weight"),
    ]


class InvalidValues(Exception):
    """A chunk broke a rule; `check_values` on the whole input names the place."""


def check_values(curves: Curves) -> None:
    for name, values, valid, rule in _rules(curves):
        require(valid, name, values, rule)


def coordinates(curves: Curves, boundary: Boundary) -> Curves:
    """Put `x` and `at` in one type that holds their differences as exactly as they came."""
    given = [curves.x] if curves.at is None else [curves.x, curves.at]
    on_host = namespace(*given) is np
    wide = not boundary.traced or jax.enable_x64.value
    integers = all(array.dtype.kind in "iu" for array in given)
    if on_host and given[0].size and (integers or not wide):
        origin = given[0].flat[np.isfinite(given[0]).argmax()]
        exact = np.int64 if integers else np.float64
        given = [array.astype(exact) - np.nan_to_num(origin).astype(exact) for array in given]

    def fits_float32(array: Array) -> bool:
        if isinstance(array, jax.Array):
            return jnp.issubdtype(array.dtype, jnp.floating)
        return np.array_equal(array, array.astype(np.float32), equal_nan=True)

    if wide:
        given = [array.astype(np.float64, copy=False) for array in given]
    elif all(map(fits_float32, given)):
        given = [array.astype(np.float32) for array in given]
    else:
        given = [split(array) for array in given]
    return curves._replace(x=given[0], at=given[1] if len(given) > 1 else None)


def as_rows(curves: Curves) -> Curves:
    return jax.tree.map(lambda array: array.reshape(-1, array.shape[-1]), curves)


def in_precision(curves: Curves, dtype: Any) -> Curves:
    """Cast the data. Weights wait until they have been scaled into range."""
    limits = np.finfo(dtype)
    return curves._replace(
        y=curves.y.astype(dtype, copy=False),
        bandwidth=curves.bandwidth.astype(dtype)
        if isinstance(curves.bandwidth, jax.Array)
        else curves.bandwidth.astype(float).clip(limits.tiny, limits.max / 16).astype(dtype),
    )


def in_order(task: Task, curves: Curves, plan: Plan) -> tuple[Array, ...]:
    """Run `task` on sorted, cleaned curves, and return its results in the order of the input."""
    curves, order = sort(curves, plan)
    if isinstance(curves.y, np.ndarray):
        results = task(clean_on_host(curves), plan)
    else:
        results = _clean_on_device(task, curves, plan)
    back = inverse(order)
    return tuple(reordered(result, back) for result in results)


def sort(curves: Curves, plan: Plan) -> tuple[Curves, Array]:
    """The sorted curves, and the order that their queries were put in."""
    x, y, w, at, h = curves
    order = None if plan.ordered else sorting(x)
    x, y, w = (reordered(array, order) for array in (x, y, w))
    if at is not None:
        order = sorting(at)
    return Curves(x, y, w, reordered(at, order), h), order


def masked(curves: Curves, present: Array) -> Curves:
    """Give absent points a zero weight and a harmless value."""
    xp = namespace(curves.y)
    w = xp.ones((), curves.y.dtype) if curves.weights is None else curves.weights
    return curves._replace(y=xp.where(present, curves.y, 0), weights=xp.where(present, w, 0))


def clean_on_host(curves: Curves) -> Curves:
    x, y, w, at, _ = curves
    finite = np.isfinite(y)
    complete = finite.all() and np.isfinite(x).all()
    plain = complete and (at is None or np.isfinite(at).all())
    plain = plain and (w is None or 0 <= w.min() <= w.max() < np.inf)
    if not plain and not all(valid.all() for _, _, valid, _ in _rules(curves)):
        raise InvalidValues
    return curves if complete else masked(curves, finite & np.isfinite(x))


def broken_curves(curves: Curves) -> Array:
    """The curves that break a rule, as a column, for where nothing can be raised."""
    broken = ~((curves.bandwidth > 0) & (curves.bandwidth < np.inf))
    for _, _, valid, _ in _rules(curves):
        broken |= ~valid.all(-1, keepdims=True)
    return broken


def _clean_on_device(task: Task, curves: Curves, plan: Plan) -> tuple[Array, ...]:
    present = jnp.isfinite(curves.y) & jnp.isfinite(curves.x)
    shape = len(curves.y), curves.queries.shape[1]
    broken = broken_curves(curves)
    if (w := curves.weights) is not None:  # a bad weight must not reach the next curve's sums
        curves = curves._replace(weights=jnp.where((w >= 0) & (w < np.inf), w, 0))

    def run(curves: Curves) -> tuple[Array, ...]:
        return tuple(
            jnp.where(broken, jnp.nan, jnp.broadcast_to(r, shape)) for r in task(curves, plan)
        )

    same_weights = curves.weights is None or len(curves.weights) == 1
    if same_weights and curves.share_windows and len(curves.y) > 1:  # worth a program of its own
        return lax.cond(present.all(), lambda: run(curves), lambda: run(masked(curves, present)))
    return run(masked(curves, present))


def scale_weights(curves: Curves) -> tuple[Curves, Array]:
    """Bring each curve's weights near 1, in the data's precision; also returns the divisor."""
    w, dtype = curves.weights, curves.y.dtype
    if w is None:
        return curves, 1
    w = w if w.dtype.kind == "f" else w.astype(dtype)
    peak = w.max(-1, keepdims=True)
    if not is_traced(w) and ((peak == 0) | ((peak > 1e-2) & (peak < 1e4))).all():
        return curves._replace(weights=w.astype(dtype, copy=False)), 1
    peak = namespace(w).where(peak > 0, peak, 1)
    peak = lax.stop_gradient(peak) if is_traced(peak) else peak
    return curves._replace(weights=(w / peak).astype(dtype, copy=False)), peak
