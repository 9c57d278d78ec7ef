"""Compiled fits of one GLM: a quick one for ordinary data, and a careful one for the rest."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular

from jaxml.arrays import Array, matmul
from jaxml.models import glm_objective as objective
from jaxml.models.glm_objective import Estimate, Examples, Model, Problem
from jaxml.optimize import first_order, minimize, newton
from jaxml.optimize.loop import differentiable_minimum
from jaxml.status import Status, first_status

QUICK_FLATNESS = 1e-7  # past this, standard errors from the plain Hessian lose their sixth digit


class Solver(NamedTuple):
    method: Any  # "newton", or an optax transformation
    max_steps: int
    tol: float | None
    batch_size: int | None = None
    seed: int = 0

    def rule(self, dtype: Any, flatness: Array, tol: float = 0.0) -> newton.Rule:
        tol = max(tol, jnp.finfo(dtype).eps ** 0.5) if self.tol is None else self.tol
        return newton.Rule(self.max_steps, tol, tol, flatness)


class _Objective(NamedTuple):
    """A problem in a basis, whose coefficients times `basis` are those of X."""

    model: Model
    problem: Problem
    rows: Examples
    basis: Array

    def __call__(self, theta: Array, subset: Any = slice(None)) -> newton.Derivatives:
        rows = jax.tree.map(lambda array: array[subset], self.rows)
        sums = objective.loss_sums(self.model.family, rows, self.problem.cost, theta)
        total = self.rows.weights.sum() * (len(rows.y) / len(self.rows.y))
        penalty = objective.penalty_matrix(self.model, self.problem.l2, self.basis)
        return objective.penalised(sums, total, penalty, theta)

    def newton(self, start: Array, rule: newton.Rule) -> newton.State:
        return lax.while_loop(
            lambda state: state.running,
            lambda state: newton.advance(state, self(state.trial), rule),
            newton.begin(start),
        )

    def infer(self, theta: Array, hessian: Array) -> Estimate:
        residuals = objective.residual_sums(self.model, self.rows, self.problem.cost, theta)
        return objective.infer(self.model, self.problem, self.basis, theta, hessian, residuals)


def _centred(model: Model, problem: Problem, weights: Array) -> _Objective:
    X = problem.examples.X
    centre = lax.stop_gradient(matmul(weights / weights.sum(), X)) * model.intercept
    Z = jnp.pad(X - centre, ((0, 0), (int(model.intercept), 0)), constant_values=1)
    return _Objective(
        model,
        problem,
        problem.examples._replace(X=Z),
        objective.uncentring(centre, model.intercept),
    )


def fit_quickly(model: Model, solver: Solver, problem: Problem) -> Estimate:
    """Newton's method on centred columns. Anything but convergence calls for `fit_carefully`."""
    rows = problem.examples
    loss = _centred(model, problem, rows.weights)
    start = jnp.zeros(len(loss.basis), rows.X.dtype)
    if model.intercept:
        eta = objective.null_eta(model.family, rows, problem.cost)
        start = start.at[0].set(eta - jnp.average(rows.offset, weights=rows.weights))
    state = loss.newton(start, solver.rule(start.dtype, QUICK_FLATNESS))
    return loss.infer(state.params, state.here.hessian)._replace(
        steps=state.steps, status=state.status
    )


def fit_carefully(
    model: Model, solver: Solver, problem: Problem, resolution: Array, restart: Array = None
) -> tuple[Estimate, Array]:
    """Fit on columns made orthonormal by QR, differentiably; also marks any collinear columns.

    `resolution` is the relative rounding error of X. `restart` is an earlier try's parameters.
    """
    family, fixed = model.family, lax.stop_gradient(problem)
    X, y, w, offset = fixed.examples
    eps, null = jnp.finfo(X.dtype).eps, objective.null_eta(family, fixed.examples, fixed.cost)
    eta = jnp.full_like(y, jnp.where(jnp.isfinite(null), null, 0))
    if restart is not None:
        eta = matmul(X, restart[int(model.intercept) :]) + restart[0] * model.intercept + offset
    curvature = (
        jnp.where(w > 0, objective.costed_weights(y, w, fixed.cost) * family.variance(eta), 0)
        / w.sum()
    )

    centred = _centred(model, problem, curvature)
    whitening, collinear = _whitening(
        lax.stop_gradient(centred.rows.X),
        X,
        curvature,
        fixed.l2,
        jnp.maximum(eps**0.85, 2 * resolution),
    )
    rows = centred.rows._replace(X=matmul(centred.rows.X, whitening))
    loss = _Objective(model, problem, rows, matmul(centred.basis, whitening))
    frozen = _Objective(model, fixed, lax.stop_gradient(rows), loss.basis)
    start = matmul(curvature * (eta - offset), frozen.rows.X)  # the columns are orthonormal

    if solver.method == "newton":
        state = frozen.newton(start, solver.rule(X.dtype, jnp.where(fixed.l2 > 0, 0, eps**0.8)))
        theta, steps, status = state.params, state.steps, state.status
    elif solver.batch_size is None:
        result = minimize(
            lambda theta: frozen(theta).value,
            start,
            solver.method,
            max_steps=solver.max_steps,
            tol=solver.tol,
        )
        theta, steps, status = result.params, result.steps, result.status
    else:
        theta, steps, status = _minibatches(frozen, solver, start)
    status = first_status(
        (~_is_valid(model, fixed), Status.INVALID_DATA),
        (model.intercept & ~jnp.isfinite(null), Status.ONE_CLASS),
        (collinear.any(), Status.COLLINEAR),
        otherwise=status,
    )
    theta = differentiable_minimum(
        lambda theta: loss(theta).grad, theta, status == int(Status.CONVERGED)
    )
    return loss.infer(theta, loss(theta).hessian)._replace(steps=steps, status=status), collinear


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
    R = jnp.where(jnp.eye(size, dtype=bool) & (R == 0), 1e-3 * rounding * norms, R)
    inverse = solve_triangular(R, jnp.eye(size, dtype=Z.dtype))
    # Column j of this is the combination of unit columns that gives the j-th orthonormal one.
    recipe = abs(norms[:, None] * jnp.triu(inverse))
    lost = ~(recipe.max(0) < 1 / rounding) & (l2 == 0)
    first = recipe[:, lost.argmax()]
    return inverse, lost.any() & ~(first < 1e-4 * first.max())


def _minibatches(loss: _Objective, solver: Solver, start: Array) -> tuple[Array, Array, Array]:
    """Stochastic steps, averaged over the second half of the run to settle their noise."""
    key, n, skipped = jax.random.key(solver.seed), len(loss.rows.y), solver.max_steps // 2

    def step(number: Array, carry: tuple[Array, Any, Array]) -> tuple[Array, Any, Array]:
        theta, state, total = carry
        subset = jax.random.randint(
            jax.random.fold_in(key, number), (solver.batch_size or 1,), 0, n
        )
        theta, state, _ = first_order.optax_step(
            solver.method, lambda theta: loss(theta, subset).value, theta, state
        )
        return theta, state, total + theta * (number >= skipped)

    _, _, total = lax.fori_loop(
        0, solver.max_steps, step, (start, solver.method.init(start), 0 * start)
    )
    theta = total / (solver.max_steps - skipped) if solver.max_steps else start
    # Noise never lets the gradient vanish, so ask for a small share of the standard errors.
    here = loss(theta)
    remaining = matmul(loss.basis, jnp.linalg.solve(here.hessian, here.grad))
    close = jnp.all(remaining**2 <= 0.25 * jnp.diag(loss.infer(theta, here.hessian).covariance))
    status = first_status(
        (~jnp.isfinite(here.value), Status.NOT_FINITE),
        (close, Status.CONVERGED),
        otherwise=Status.MAX_STEPS,
    )
    return theta, jnp.int32(solver.max_steps), status


def _is_valid(model: Model, problem: Problem) -> Array:
    (X, y, w, offset), l2, cost = problem
    finite = jnp.isfinite(X.sum() + w.sum() + offset.sum() + l2 + cost)
    return (
        finite
        & model.family.supports(y).all()
        & (w >= 0).all()
        & (w.sum() > 0)
        & (l2 >= 0)
        & (cost > 0)
    )
