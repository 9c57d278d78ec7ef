"""The one compiled program that does a task on a chunk of curves: checks, cleaning and the fit."""

from functools import partial, reduce
from operator import and_
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.smoothing.grids import Positions
from jaxml.smoothing.inputs import Curves, rules
from jaxml.smoothing.local_fit import Data, LocalModel
from jaxml.smoothing.loops import in_any_member
from jaxml.smoothing.plan import Job, Method, Plan
from jaxml.threads import WIDE_VECTORS

_WORTH_SHARING = 2**15  # points; with fewer, a second program for equal weights does not pay


class Chunk(NamedTuple):
    """Sorted curves, in the precision of the work."""

    x: Positions
    at: Positions | None
    bandwidth: Array
    data: Data


class Task(Protocol):
    """Work on a chunk. It must be hashable, as it keys the compiled programs."""

    @property
    def model(self) -> LocalModel: ...

    @property
    def reweights(self) -> bool:
        """Whether each curve will get weights of its own."""

    @property
    def is_linear(self) -> bool:
        """Whether its one result is the plain fit, y H."""

    def methods(self, on_data: Job, at_queries: Job | None) -> tuple[Method, Method]: ...

    def __call__(self, curves: Chunk, plan: Plan) -> tuple[Any, Array]:
        """Arrays with a row per curve, and which fits are still doubtful."""


class Report(NamedTuple):
    invalid: Array | bool  # some value breaks a rule; that curve's results are NaN
    doubtful: Array | bool
    holes: Array | bool  # the plan assumed none, so the results are wrong


@partial(jax.jit, static_argnums=(0, 1, 2), compiler_options=WIDE_VECTORS)
def packed(task: Task, plan: Plan, dtype: np.dtype, curves: Curves[Array]) -> tuple[Any, Array]:
    """With the report as one array, which is quicker to fetch."""
    results, report = run(task, plan, dtype, curves)
    return results, jnp.stack(report)


def run(
    task: Task, plan: Plan, dtype: np.dtype, curves: Curves[Array]
) -> tuple[list[Array], Report]:
    """On sorted rows."""
    x = Positions.split(curves.x, dtype)
    at = None if curves.at is None else Positions.split(curves.at, dtype)
    y, h, limits = curves.y.astype(dtype), curves.bandwidth, np.finfo(dtype)
    valid_h = (h > 0) & (h < np.inf)
    h = jnp.where(valid_h, h, 1).clip(limits.tiny * 2**10, limits.max / 2**10).astype(dtype)
    w = jnp.ones((1, y.shape[1]), dtype) if curves.weights is None else curves.weights
    w = w if w.dtype.kind == "f" else w.astype(dtype)
    w = w if plan.whole_x and curves.weights is not None else jnp.where(jnp.isfinite(x.high), w, 0)

    excess = None
    if curves.variance is not None:
        excess = (w * jnp.where(jnp.isfinite(curves.variance), curves.variance, 0)).astype(dtype)
        excess = jnp.where(w > 0, excess, 0)

    def fit(holes: bool) -> tuple[list[Array], Array, Array]:
        checked_y = y if holes else jnp.zeros_like(y[:1])
        unchecked = curves._replace(x=x.high, y=checked_y, at=None)
        valid = [reduce(and_, (rule[2] for rule in rules(unchecked))), valid_h]
        valid += [] if at is None else [~jnp.isinf(at.high)]
        sound = reduce(and_, (jnp.all(array, -1, keepdims=True) for array in valid))
        peak = lax.stop_gradient((jnp.where(w > 0, w, 0) if holes else w).max(-1, keepdims=True))
        data = Data(y, w, 1 / jnp.where(peak > 0, peak, 1), excess, holes)
        results, doubtful = task(Chunk(x, at, h, data), plan._replace(holes=holes))

        keep = sound if plan.holes is None else True  # under a trace, nobody can read the report
        if at is not None or not plan.whole_x:
            keep &= jnp.isfinite((at or x).high)
        shape = len(y), results[0].shape[1]
        results = [jnp.broadcast_to(jnp.where(keep, r, jnp.nan), shape) for r in results]
        return results, ~sound.all(), doubtful.any()

    has_holes = ~jnp.isfinite(lax.stop_gradient(y).sum(1)).all()
    if plan.holes is None and len(w) < len(y) and y.size >= _WORTH_SHARING:
        cases = partial(fit, True), partial(fit, False)
        results, invalid, doubtful = lax.cond(in_any_member(has_holes), *cases)
    else:
        results, invalid, doubtful = fit(plan.holes is not False)
    return results, Report(invalid, doubtful, has_holes & (plan.holes is False))
