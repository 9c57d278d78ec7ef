"""Compiled fits of one GLM: a quick one for ordinary data, and a careful one for the rest."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from jax.typing import DTypeLike

from jaxml._core import linalg
from jaxml._core.arrays import matmul
from jaxml.models.glm import objective, overdispersion
from jaxml.models.glm.edge import solve_in_range
from jaxml.models.glm.inference import Estimate, infer_at
from jaxml.models.glm.objective import Model, Objective, Problem
from jaxml.models.glm.rules import is_valid
from jaxml.models.glm.separation import separates
from jaxml.optimize import first_order, minimize, newton, stopping
from jaxml.optimize.loop import differentiable_minimum
from jaxml.status import Status, first_status

QUICK_FLATNESS = 1e-7  # past this, standard errors from the plain Hessian lose their sixth digit
_CANCELLED = 0.85  # eps to this power is about the rounding of a QR of many rows
_ATTEMPTS = 6  # at a careful fit, each in a basis that suits where the last one ended
_LOOK_AHEAD = 10  # Newton steps, to see where a fit is heading
_CREEP = 0.01  # a last step that moves some η by this share shows that the fit is still moving


class Solver(NamedTuple):
    method: Any  # "newton", or an optax transformation
    max_steps: int
    tol: float | None
    batch_size: int | None = None
    seed: int = 0

    def rule(self, dtype: DTypeLike, flatness: Array | float, tol: float = 0.0) -> newton.Rule:
        tol = max(tol, stopping.default_tol(dtype)) if self.tol is None else self.tol
        return newton.Rule(self.max_steps, tol, tol, flatness)


def _newton(loss: Objective, start: Array, rule: newton.Rule) -> tuple[newton.State, Array]:
    """With the dispersion that it ended at."""
    if loss.model.estimates_alpha:
        return overdispersion.solve(loss, start, rule)
    return solve_in_range(loss, start, rule), loss.problem.dispersion


def _heading(loss: Objective, state: newton.State) -> Array:
    """Where the coefficients of X would be after more steps like the last."""
    step = jnp.where(jnp.isfinite(state.step).all(), state.step, 0)
    return matmul(loss.basis, state.params + _LOOK_AHEAD * step)


def _centre(model: Model, X: Array, weights: Array) -> Array:
    return matmul(weights / weights.sum(), X) * model.intercept


def fit_quickly(
    model: Model, solver: Solver, problem: Problem[Array], max_steps: Array
) -> tuple[Estimate[Array], Array]:
    """Newton's method on centred columns, and where it was heading.

    Anything but convergence, bad data or one class calls for `separates` or `fit_carefully`.
    """
    rows = problem.examples
    loss = Objective.of(model, problem, _centre(model, rows.X, rows.weights))
    start = jnp.zeros(len(loss.basis), rows.X.dtype)
    if model.intercept:
        start = start.at[0].set(objective.null_intercept(model, problem))
    valid = is_valid(model, problem)
    rule = solver.rule(start.dtype, QUICK_FLATNESS)._replace(max_steps=max_steps * valid)
    state, dispersion = _newton(loss, start, rule)
    status = first_status(
        (~valid, Status.INVALID_DATA),
        (jnp.isinf(start[0]), Status.ONE_CLASS),
        otherwise=state.status,
    )
    estimate = infer_at(loss.at(dispersion), state.params, state.here.hessian)
    return estimate._replace(steps=state.steps, status=status), _heading(loss, state)


class Attempt(NamedTuple):
    """A fit on columns made orthonormal by QR."""

    number: Array
    eta: Array  # where it ended
    centre: Array
    whitening: Array
    collinear: Array  # marks the columns of the first collinear set
    theta: Array
    dispersion: Array
    steps: Array
    status: Array


def fit_carefully(
    model: Model, solver: Solver, problem: Problem[Array], resolution: Array
) -> tuple[Estimate[Array], Attempt]:
    """A differentiable fit. `resolution` is the relative rounding error of X.

    If the curvature collapses on the way with no proof of separation, as when one example lies far
    out, the fit goes on in a new basis.
    """
    fixed = lax.stop_gradient(problem)
    X, y = fixed.examples[:2]
    null = objective.null_eta(model, fixed)
    status = first_status(
        (~is_valid(model, fixed), Status.INVALID_DATA),
        (model.intercept & jnp.isinf(null), Status.ONE_CLASS),
        otherwise=Status.SINGULAR,
    )

    def unfinished(last: Attempt) -> Array:
        return (last.status == int(Status.SINGULAR)) & (last.number < _ATTEMPTS)

    def again(last: Attempt) -> Attempt:
        return _attempt(model, solver, fixed, resolution, last, unfinished(last))

    eta, zero = jnp.full_like(y, jnp.where(jnp.isfinite(null), null, 0)), jnp.int32(0)
    theta = jnp.zeros(X.shape[1] + model.intercept, X.dtype)
    basis = 0 * X[0], jnp.diag(theta + 1), theta > 0
    start = Attempt(zero, eta, *basis, theta, fixed.dispersion, zero, status)
    last = lax.while_loop(unfinished, again, lax.stop_gradient(start))

    loss, theta = _differentiable(Objective.of(model, problem, last.centre, last.whitening), last)
    estimate = infer_at(loss, theta, loss(theta).hessian)
    return estimate._replace(steps=last.steps, status=last.status), last


def _differentiable(loss: Objective, last: Attempt) -> tuple[Objective, Array]:
    """The minimum, with the derivatives that keep its gradient zero. An α of zero stays there."""
    found = last.status == int(Status.CONVERGED)
    if not loss.model.estimates_alpha:
        return loss, differentiable_minimum(lambda theta: loss(theta).grad, last.theta, found)

    def gradient(both: Array) -> Array:
        here, theta = loss.at(both[-1]), both[:-1]
        slope = overdispersion.alpha_derivatives(here, theta)[0]
        return jnp.append(here(theta).grad, jnp.where(last.dispersion > 0, slope, both[-1]))

    both = differentiable_minimum(gradient, jnp.append(last.theta, last.dispersion), found)
    return loss.at(both[-1]), both[:-1]


def _attempt(
    model: Model,
    solver: Solver,
    problem: Problem[Array],
    resolution: Array,
    last: Attempt,
    wanted: Array,
) -> Attempt:
    """Under `vmap`, members for which it is not `wanted` run too; they take no steps."""
    (X, _, w, offset, _), eps = problem.examples, jnp.finfo(last.eta.dtype).eps
    curvature = model.likelihood.expected_curvature(last.eta, last.dispersion)
    curvature = jnp.where(w > 0, objective.costed_weights(model, problem) * curvature, 0) / w.sum()
    # Columns are collinear if they cancel to within their own rounding, or nearly that of the QR.
    centre, rounding = _centre(model, X, curvature), jnp.maximum(eps**_CANCELLED, 2 * resolution)
    centred = Objective.of(model, problem, centre).problem.examples.X
    whitening, collinear = _whitening(centred, X, curvature, problem.l2, rounding)
    loss = Objective.of(model, problem, centre, whitening)
    Z, dispersion, separated = loss.problem.examples.X, problem.dispersion, jnp.bool_(False)
    start = matmul(curvature * (last.eta - offset), Z)  # the columns are orthonormal

    if solver.method == "newton":
        rule = solver.rule(X.dtype, jnp.where(problem.l2 > 0, 0, eps**linalg.SINGULAR))
        allowed = jnp.where(wanted & ~collinear.any(), solver.max_steps - last.steps, 0)
        state, dispersion = _newton(loss, start, rule._replace(max_steps=allowed))
        theta, steps, status = state.params, last.steps + state.steps, state.status
        separated = (problem.l2 == 0) & separates(model, problem.examples, _heading(loss, state))
        # An example with almost no curvature left may still be moving, unseen by the stopping rule.
        moves, size = abs(matmul(Z, state.step)), 1 + abs(matmul(Z, theta))
        creeping = (status == int(Status.CONVERGED)) & jnp.any((w > 0) & (moves > _CREEP * size))
        creeping &= last.number > 0
        theta = jnp.where(creeping, theta + _LOOK_AHEAD * state.step, theta)
        status = first_status((creeping, Status.SINGULAR), otherwise=status)
    elif solver.batch_size is None:
        options: dict[str, Any] = {"max_steps": solver.max_steps, "tol": solver.tol}
        result = minimize(lambda theta: loss(theta).value, start, solver.method, **options)
        theta, steps, status = map(jnp.asarray, (result.params, result.steps, result.status))
    else:
        theta, steps, status = _minibatches(loss, solver, start)
    status = first_status(
        (collinear.any() & (last.number == 0), Status.COLLINEAR),
        (separated, Status.SEPARATED),
        (collinear.any(), Status.SINGULAR),  # the examples that keep any curvature are too few
        otherwise=status,
    )
    ending = theta, dispersion, steps, status
    return Attempt(last.number + 1, loss.eta(theta), centre, whitening, collinear, *ending)


@linalg.unbatched
def _whitening(
    Z: Array, X: Array, curvature: Array, l2: Array, rounding: Array
) -> tuple[Array, Array]:
    """R⁻¹, where RᵀR is the Hessian, and the columns of the first collinear set."""
    size, intercept = Z.shape[1], Z.shape[1] - X.shape[1]
    root = jnp.sqrt(curvature)[:, None]
    ridge = jnp.sqrt(l2) * jnp.eye(size, dtype=Z.dtype).at[:intercept].set(0)
    R = jnp.linalg.qr(jnp.concatenate([root * Z, ridge]), mode="r")
    norms = jnp.pad(
        jnp.linalg.norm(root * X, axis=0), (intercept, 0), constant_values=jnp.linalg.norm(root)
    )
    norms = jnp.where(norms > 0, norms, 1)
    # A zero pivot becomes one far below the rounding, which can be inverted and then found.
    R = jnp.where(jnp.eye(size, dtype=bool) & (R == 0), 1e-3 * rounding * norms, R)
    inverse = solve_triangular(R, jnp.eye(size, dtype=Z.dtype))
    # Column j of this is the combination of unit columns that gives the j-th orthonormal one.
    recipe = abs(norms[:, None] * jnp.triu(inverse))
    lost = ~(recipe.max(0) < 1 / rounding) & (l2 == 0)
    first = recipe[:, lost.argmax()]
    return inverse, lost.any() & ~(first < linalg.INVOLVED * first.max())


def _minibatches(loss: Objective, solver: Solver, start: Array) -> tuple[Array, Array, Array]:
    """Stochastic steps, averaged over the second half of the run to settle their noise."""
    key, n = jax.random.key(solver.seed), len(loss.problem.examples.y)
    size, skipped = solver.batch_size or 1, solver.max_steps // 2

    def step(number: Array, carry: tuple[Array, Any, Array]) -> tuple[Array, Any, Array]:
        theta, state, total = carry
        subset = jax.random.randint(jax.random.fold_in(key, number), (size,), 0, n)

        def on_subset(theta: Array) -> Array:
            return loss(theta, subset).value

        theta, state, _ = first_order.optax_step(solver.method, on_subset, theta, state)
        return theta, state, total + theta * (number >= skipped)

    first = start, solver.method.init(start), 0 * start
    _, _, total = lax.fori_loop(0, solver.max_steps, step, first)
    theta = total / (solver.max_steps - skipped) if solver.max_steps else start
    # Noise never lets the gradient vanish, so ask for a small share of the standard errors.
    here = loss(theta)
    remaining = matmul(loss.basis, linalg.solve_positive(here.hessian, here.grad)[0])
    close = jnp.all(remaining**2 <= 0.25 * jnp.diag(infer_at(loss, theta, here.hessian).covariance))
    status = first_status(
        (~jnp.isfinite(here.value), Status.NOT_FINITE),
        (close, Status.CONVERGED),
        otherwise=Status.MAX_STEPS,
    )
    return theta, jnp.int32(solver.max_steps), status
