"""One large GLM from host memory, in blocks, with no copy of X."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxml.arrays import Array, matmul
from jaxml.models.blocks import STREAM_FROM, block_rows, centred_block, sum_over_blocks
from jaxml.models.glm import inference, objective
from jaxml.models.glm.objective import Examples, Model, Problem
from jaxml.models.glm.solvers import QUICK_FLATNESS, Solver
from jaxml.optimize import newton
from jaxml.padding import bucket, padded
from jaxml.status import Status

# The last Hessian is from one step before the end; a step this small leaves seven digits.
_TOL = 1e-6
_SAMPLE_ROWS_PER_COLUMN = 800

_infer = jax.jit(inference.infer, static_argnums=0)
_uncentring = jax.jit(objective.uncentring, static_argnums=1)
_null_intercept = jax.jit(objective.null_intercept, static_argnums=0)


def suits(model: Model, problem: Problem) -> bool:
    """Clusters and the search for α need all the examples at once."""
    X, needs_all = problem.examples.X, model.estimates_alpha or model.errors == "clustered"
    return (
        X.size >= STREAM_FROM
        and all(a.ndim <= 1 for a in problem.examples[1:4])
        and X.ndim == 2
        and not needs_all
    )


class _Stream:
    def __init__(self, model: Model, problem: Problem, centre: np.ndarray) -> None:
        X, *vectors = problem.examples[:4]
        size = bucket(-(-len(X) // block_rows(X.shape[1])), 1) * block_rows(X.shape[1])
        self.model, self.X, self.centre = model, X, centre
        self.vectors = [padded(np.asarray(vector, float), (size,)) for vector in vectors]
        self.problem = problem._replace(examples=Examples(None, *self.vectors))
        self.total = self.vectors[1].sum()
        self.penalty = problem.l2 * np.diag(
            np.arange(X.shape[1] + model.intercept) >= model.intercept
        )

    def _block(self, rows: slice, Z: Array = None) -> Problem:
        return self.problem._replace(examples=Examples(Z, *(v[rows] for v in self.vectors)))

    def sums(self, of_block: Callable[[Model, Problem, Array], Any], theta: np.ndarray) -> Any:
        def work(rows: slice) -> Any:
            Z = centred_block(self.X, rows, self.centre, self.model.intercept)
            return of_block(self.model, self._block(rows, Z), theta)

        return sum_over_blocks(work, self.X)

    def __call__(self, theta: np.ndarray) -> newton.Derivatives:
        return objective.penalised(
            self.sums(objective.loss_sums, theta), self.total, self.penalty, theta
        )

    def gradient(self, theta: np.ndarray) -> np.ndarray:
        """From X in place, centring afterwards: quicker, and exact enough for a head start."""
        first = int(self.model.intercept)
        slopes, bias = theta[first:], theta[0] * first - self.centre @ theta[first:]

        def work(rows: slice) -> np.ndarray:
            X, block = self.X[rows], self._block(rows)
            eta = block.examples.offset + bias
            eta[: len(X)] += matmul(X, slopes)
            score = np.asarray(objective.terms(self.model, (1,), eta, block)[0])
            return np.append(score.sum(), matmul(score[: len(X)], X))

        sums = sum_over_blocks(work, self.X)
        sums[1:] -= self.centre * sums[0]
        return sums[1 - first :] / self.total + self.penalty @ theta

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


def fit(model: Model, solver: Solver, problem: Problem) -> np.ndarray:
    """Start from the fit to a sample, whose Hessian makes most passes over X gradient-only.

    The result is a row of the ladder's table.
    """
    X, likelihood = problem.examples.X, model.likelihood
    problem = Problem(problem.examples, *(array.reshape(()) for array in problem[1:]))
    centre = X[:: max(len(X) // 1000, 1)].mean(0, dtype=float) * model.intercept
    whole, rule = _Stream(model, problem, centre), solver.rule(float, QUICK_FLATNESS, _TOL)
    start, block = np.zeros(len(whole.penalty)), block_rows(X.shape[1])
    if model.intercept:
        start[0] = _null_intercept(model, whole.problem)
    size = block * max(min(_SAMPLE_ROWS_PER_COLUMN * X.shape[1], len(X) // 5) // block, 1)
    is_quadratic = likelihood.family == "gaussian" and likelihood.is_canonical
    if not is_quadratic and 4 * size <= len(X):
        picked = np.linspace(0, len(X) - 1, size).astype(int)
        examples = jax.tree.map(lambda array: array[picked], problem.examples)
        rough = rule._replace(max_steps=20, tol=1e-2, shared_tol=1e-2)
        sample = _Stream(model, problem._replace(examples=examples), centre)
        state = newton.solve(sample, start, rough, on_host=True)
        if state.status == Status.CONVERGED:
            start = whole.polish(state.params, state.here.hessian, rule.tol)
    state = newton.solve(whole, start, rule, on_host=True)

    sums = inference.Sums(state.here.value * whole.total, None, None, None)
    plain = likelihood.is_canonical and model.errors == "model"
    if not plain or model.costed or problem.l2 or model.estimates_scale:
        sums = whole.sums(inference.sums_at, state.params)
    basis = _uncentring(centre, model.intercept)
    estimate = _infer(model, whole.problem, basis, state.params, state.here.hessian, sums)
    ending = state.steps, state.status, state.status != Status.CONVERGED, 0 * start
    return np.concatenate([np.ravel(part) for part in (*estimate[:-2], *ending)])
