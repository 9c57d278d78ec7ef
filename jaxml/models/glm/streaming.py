"""One large GLM from host memory, in blocks, with no copy of X.

Compiled code gives each example's terms, and BLAS sums them against the rows of X.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxml.models.blocks import STREAM_FROM, Centred
from jaxml.models.glm import inference, objective
from jaxml.models.glm.inference import Estimate, Sums, Terms
from jaxml.models.glm.objective import Examples, Model, Problem
from jaxml.models.glm.rules import require_valid
from jaxml.models.glm.solvers import QUICK_FLATNESS, Solver
from jaxml.optimize import newton
from jaxml.optimize.newton import Derivatives
from jaxml.padding import bucket, padded
from jaxml.status import Status
from jaxml.threads import WIDE_VECTORS

# The last Hessian is from one step before the end; a step this small leaves seven digits.
_TOL = 1e-6
_STALE = 1e-5  # of the noise: a last step that moves the fit further calls for new sums
# A sample's Hessian is then within about 10% of the whole's, and so is its fit.
_SAMPLE_ROWS_PER_COLUMN, _SAMPLE_TOL, _SAMPLE_STEPS = 400, 0.1, 20

_compiled = partial(jax.jit, compiler_options=WIDE_VECTORS)
_infer = _compiled(inference.infer, static_argnums=0)
_null_intercept = _compiled(objective.null_intercept, static_argnums=0)
_uncentring = _compiled(objective.uncentring, static_argnums=1)


def suits(model: Model, problem: Problem) -> bool:
    """Clusters and the search for α need all the examples at once."""
    X, *vectors, _ = problem.examples
    is_single = X.ndim == 2 and all(vector.ndim == 1 for vector in vectors)
    needs_all = model.estimates_alpha or model.errors == "clustered"
    return X.size >= STREAM_FROM and is_single and not needs_all


@partial(_compiled, static_argnums=0)
def _score(model: Model, eta: Array, problem: Problem) -> Array:
    return objective.terms(model, (1,), eta, problem)[0]


@partial(_compiled, static_argnums=0)
def _everything(model: Model, eta: Array, problem: Problem) -> tuple[Array, Array, Terms]:
    """The loss, its slopes, and what inference needs, always with the information."""
    loss, first, second = objective.terms(model, (0, 1, 2), eta, problem)
    terms = inference.terms(model, eta, problem)
    information = second if terms.information is None else terms.information
    return (
        loss.sum(),
        first,
        Terms(terms.loss.sum(), terms.pearson.sum(), information, terms.scatter),
    )


class _Stream:
    """The objective, with E[H] for H, so that the last pass over X gives the errors too."""

    sums: Sums  # from the last call

    def __init__(self, model: Model, problem: Problem, centre: np.ndarray) -> None:
        X, *vectors = map(np.asarray, problem.examples[:4])
        size = bucket(len(X), 512)
        y, weights, self.offset = (padded(vector, (size,), dtype=float) for vector in vectors)
        no_columns = Examples(np.empty((size, 0)), y, weights, self.offset)
        self.model, self.problem = model, problem._replace(examples=no_columns)
        self.Z, self.total = Centred(X, centre, model.intercept), weights.sum()
        is_slope = np.arange(X.shape[1] + model.intercept) >= model.intercept
        self.penalty = float(problem.l2) * np.diag(is_slope)

    def _terms(self, function: Callable[..., Any], theta: np.ndarray) -> Any:
        eta = padded(self.offset, self.offset.shape)
        self.Z.add_times(theta, eta)
        return jax.tree.map(np.asarray, function(self.model, eta, self.problem))

    def __call__(self, theta: np.ndarray) -> Derivatives:
        loss, first, terms = self._terms(_everything, theta)
        self.sums = terms.summed(self.Z.gram)
        sums = Derivatives(loss, self.Z.sum(first), self.sums.information)
        return objective.penalised(sums, self.total, self.penalty, theta)

    def gradient(self, theta: np.ndarray) -> np.ndarray:
        return self.Z.sum(self._terms(_score, theta)) / self.total + self.penalty @ theta

    def polish(self, theta: np.ndarray, hessian: np.ndarray, tol: float) -> np.ndarray:
        """BFGS steps from an approximate Hessian, for as long as they shrink threefold."""
        scale, grad = np.sqrt(np.diag(hessian)), self.gradient(theta)
        best, last = theta, np.linalg.norm(scale * theta) + 1
        while True:
            step = -np.linalg.solve(hessian, grad)
            size = np.linalg.norm(scale * step)
            if not size < last / 3:
                return theta if size < last else best
            best, theta = theta, theta + step
            if size * (size / last) < tol * np.linalg.norm(scale * theta):  # the next is that small
                return theta
            change = self.gradient(theta) - grad
            learnt = np.outer(change, change) / (change @ step)
            hessian = hessian + learnt + np.outer(grad, grad) / (grad @ step)
            grad, last = grad + change, size


def fit(model: Model, solver: Solver, problem: Problem) -> Estimate:
    """Start from the fit to a sample, whose Hessian makes most passes over X gradient-only."""
    require_valid(model, problem)  # compiled code never sees X, or all of the rest at once
    X, likelihood = np.asarray(problem.examples.X), model.likelihood
    problem = Problem(problem.examples, *(array.reshape(()) for array in problem[1:]))
    centre = X[:: max(len(X) // 1000, 1)].mean(0, dtype=float) * model.intercept
    whole, rule = _Stream(model, problem, centre), solver.rule(float, QUICK_FLATNESS, _TOL)

    start = np.zeros(len(whole.penalty))
    if model.intercept:
        start[0] = _null_intercept(model, whole.problem)
    if not (likelihood.family == "gaussian" and likelihood.is_canonical):  # one step solves that
        size = min(_SAMPLE_ROWS_PER_COLUMN * X.shape[1], len(X) // 5) + 1
        picked = np.linspace(0, len(X) - 1, size).astype(int)
        examples = jax.tree.map(lambda array: array[picked], problem.examples)
        sample = _Stream(model, problem._replace(examples=examples), centre)
        rough = rule._replace(max_steps=_SAMPLE_STEPS, tol=_SAMPLE_TOL, shared_tol=_SAMPLE_TOL)
        state = newton.solve(sample, start, rough, on_host=True)
        if state.status == Status.CONVERGED:
            start = whole.polish(state.params, state.here.hessian, rule.tol)
    state = newton.solve(whole, start, rule, on_host=True)

    if abs(state.here.grad @ state.step) * whole.total > _STALE**2 * whole.sums.pearson:
        whole(state.params)
    basis = _uncentring(centre, model.intercept)
    estimate = _infer(model, whole.problem, basis, state.params, state.here.hessian, whole.sums)
    return estimate._replace(steps=state.steps, status=state.status)
