"""One large GLM from host memory, in blocks, with no copy of X."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxml.arrays import Array, bucket, matmul, padded
from jaxml.models import glm_objective as objective
from jaxml.models.data import block_rows, centred_block, sum_over_blocks
from jaxml.models.glm_objective import Estimate, Examples, Model, Problem, Residuals
from jaxml.models.glm_solvers import QUICK_FLATNESS, Solver
from jaxml.optimize import newton
from jaxml.status import Status

# The last Hessian is from one step before the end; a step this small leaves seven digits.
_TOL = 1e-6
_SAMPLE_ROWS_PER_COLUMN = 800

_advance = jax.jit(newton.advance)
_begin = jax.jit(newton.begin)
_infer = jax.jit(objective.infer, static_argnums=0)
_uncentring = jax.jit(objective.uncentring, static_argnums=1)
_null_eta = jax.jit(objective.null_eta, static_argnums=0)


class _Stream:
    def __init__(self, model: Model, problem: Problem, centre: np.ndarray) -> None:
        X, *vectors = problem.examples
        size = bucket(-(-len(X) // block_rows(X.shape[1])), 1) * block_rows(X.shape[1])
        self.model, self.X, self.centre = model, X, centre
        self.vectors = [padded(np.asarray(vector, float), (size,)) for vector in vectors]
        self.problem = problem._replace(examples=Examples(None, *self.vectors))
        self.total = self.vectors[1].sum()
        self.penalty = problem.l2 * np.diag(
            np.arange(X.shape[1] + model.intercept) >= model.intercept
        )

    def sums(self, of_block: Callable[[Examples, Array, Array], Any], theta: np.ndarray) -> Any:
        def work(rows: slice) -> Any:
            block = centred_block(self.X, rows, self.centre, self.model.intercept)
            return of_block(
                Examples(block, *(v[rows] for v in self.vectors)), self.problem.cost, theta
            )

        return sum_over_blocks(work, self.X)

    def gradient(self, theta: np.ndarray) -> np.ndarray:
        """From X in place, centring afterwards: quicker, and exact enough for a head start."""
        first = int(self.model.intercept)
        slopes, bias = theta[first:], theta[0] * first - self.centre @ theta[first:]

        def work(rows: slice) -> np.ndarray:
            X, (y, w, offset) = self.X[rows], (vector[rows] for vector in self.vectors)
            eta = offset + bias
            eta[: len(X)] += matmul(X, slopes)
            score = np.asarray(
                objective.terms(self.model.family, (1,), eta, y, w, self.problem.cost)[0]
            )
            return np.append(score.sum(), matmul(score[: len(X)], X))

        sums = sum_over_blocks(work, self.X)
        sums[1:] -= self.centre * sums[0]
        return sums[1 - first :] / self.total + self.penalty @ theta

    def null_start(self) -> np.ndarray:
        start, rows = np.zeros(len(self.penalty)), self.problem.examples
        if self.model.intercept:
            eta = np.asarray(_null_eta(self.model.family, rows, self.problem.cost))
            start[0] = eta - (rows.weights * rows.offset).sum() / self.total
        return start

    def newton(self, start: np.ndarray, rule: newton.Rule) -> newton.State:
        state = jax.tree.map(np.asarray, _begin(start))
        while state.running:
            sums = self.sums(partial(objective.loss_sums, self.model.family), state.trial)
            here = objective.penalised(sums, self.total, self.penalty, state.trial)
            state = jax.tree.map(np.asarray, _advance(state, here, rule))
        return state

    def polish(self, theta: np.ndarray, hessian: np.ndarray, tol: float) -> np.ndarray:
        """Newton steps with a fixed, approximate Hessian, for as long as they shrink fast."""
        scale = np.sqrt(np.diag(hessian))
        best, last = theta, np.linalg.norm(scale * theta) + 1
        while True:
            step = np.linalg.solve(hessian, self.gradient(theta))
            size = np.linalg.norm(scale * step)
            if not size < last / 3:
                return theta if size < last else best
            best, theta = theta, theta - step
            if size * (size / last) < tol * np.linalg.norm(scale * theta):  # the next is that small
                return theta
            last = size


def fit_streaming(model: Model, solver: Solver, problem: Problem) -> Estimate:
    """Start from the fit to a sample, whose Hessian makes most passes over X gradient-only."""
    X = problem.examples.X
    centre = X[:: max(len(X) // 1000, 1)].mean(0, dtype=float) * model.intercept
    whole = _Stream(model, problem, centre)
    rule = solver.rule(float, QUICK_FLATNESS, _TOL)
    start, block = whole.null_start(), block_rows(X.shape[1])
    size = block * max(min(_SAMPLE_ROWS_PER_COLUMN * X.shape[1], len(X) // 5) // block, 1)
    if model.family.name != "gaussian" and 4 * size <= len(X):  # a quadratic needs no head start
        picked = np.linspace(0, len(X) - 1, size).astype(int)
        examples = jax.tree.map(lambda array: array[picked], problem.examples)
        rough = rule._replace(max_steps=20, tol=1e-2, shared_tol=1e-2)
        sample = _Stream(model, problem._replace(examples=examples), centre).newton(start, rough)
        if sample.status == Status.CONVERGED:
            start = whole.polish(sample.params, sample.here.hessian, rule.tol)
    state = whole.newton(start, rule)

    residuals = Residuals(state.here.value * whole.total, None, None)
    if model.costed or problem.l2 or model.family.dispersion is None:
        residuals = whole.sums(partial(objective.residual_sums, model), state.params)
    basis = _uncentring(centre, model.intercept)
    estimate = _infer(model, whole.problem, basis, state.params, state.here.hessian, residuals)
    return estimate._replace(steps=state.steps, status=state.status)
