"""One large GLM from host memory, in blocks, with no copy of X.

Compiled code gives each example's terms, and BLAS sums them against the rows of X.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxml._core.compiling import program
from jaxml._core.padding import bucket, padded
from jaxml.models.blocks import STREAM_FROM, Centred
from jaxml.models.glm import inference, objective
from jaxml.models.glm.edge import is_at_edge
from jaxml.models.glm.inference import Estimate, Sums, Terms
from jaxml.models.glm.objective import Examples, Model, Problem
from jaxml.models.glm.rules import require_valid
from jaxml.models.glm.solvers import QUICK_FLATNESS, Solver
from jaxml.optimize import newton
from jaxml.optimize.newton import Derivatives
from jaxml.status import Status

# The last Hessian is from one step before the end; a step this small leaves seven digits.
_TOL = 1e-6
_STALE = 1e-5  # of the noise: a last step that moves the fit further calls for new sums
# A sample's Hessian is then within about 10% of the whole's, and so is its fit.
_SAMPLE_ROWS_PER_COLUMN, _SAMPLE_TOL, _SAMPLE_STEPS = 400, 0.1, 20

_loss_terms = program("model", "orders")(objective.terms)
_is_at_edge = program("model")(is_at_edge)
_infer = program("model")(inference.infer)
_null_intercept = program("model")(objective.null_intercept)
_uncentring = program("intercept")(objective.uncentring)


def suits(model: Model, problem: Problem[np.ndarray]) -> bool:
    """Clusters and the search for α need all the examples at once."""
    X, *vectors, _ = problem.examples
    is_single = X.ndim == 2 and all(vector.ndim == 1 for vector in vectors)
    needs_all = model.estimates_alpha or model.errors == "clustered"
    return X.size >= STREAM_FROM and is_single and not needs_all


@program("model")
def _scoring_terms(model: Model, eta: Array, problem: Problem) -> tuple[Array, Array, Terms]:
    """The loss, its slopes, and what inference needs, always with the information."""
    loss, first, second = objective.terms(model, (0, 1, 2), eta, problem)
    plain, pearson, information, scatter = inference.terms(model, eta, problem)
    information = second if information is None else information
    return loss.sum(), first, Terms(plain.sum(), pearson.sum(), information, scatter)


class _Stream:
    sums: Sums  # from the last call of `scoring`

    def __init__(self, model: Model, problem: Problem[np.ndarray], centre: np.ndarray) -> None:
        X, *vectors = map(np.asarray, problem.examples[:4])
        size = bucket(len(X), 512)
        y, weights, self.offset = (padded(vector, (size,), dtype=float) for vector in vectors)
        no_columns = Examples(np.empty((size, 0)), y, weights, self.offset)
        self.model, self.problem = model, problem._replace(examples=no_columns)
        self.Z, self.total = Centred(X, centre, model.intercept), weights.sum()
        is_slope = np.arange(X.shape[1] + model.intercept) >= model.intercept
        self.penalty = float(problem.l2) * np.diag(is_slope)

    def _terms(self, function: Callable[..., Any], theta: np.ndarray, *settings: Any) -> Any:
        eta = padded(self.offset, self.offset.shape)
        self.Z.add_times(theta, eta)
        return jax.tree.map(np.asarray, function(self.model, *settings, eta, self.problem))

    def is_at_edge(self, state: newton.State) -> bool:
        eta = padded(self.offset, self.offset.shape)
        move = np.zeros_like(eta)
        self.Z.add_times(np.asarray(state.params), eta)
        self.Z.add_times(np.asarray(state.step), move)
        return bool(_is_at_edge(self.model, self.problem, eta, move))

    def gradient(self, theta: np.ndarray) -> np.ndarray:
        (first,) = self._terms(_loss_terms, theta, (1,))
        return self.Z.sum(first) / self.total + self.penalty @ theta

    def derivatives(self, theta: np.ndarray) -> Derivatives[np.ndarray]:
        loss, first, second = self._terms(_loss_terms, theta, (0, 1, 2))
        sums = Derivatives(loss.sum(), self.Z.sum(first), self.Z.gram(second))
        return objective.penalised(sums, self.total, self.penalty, theta)

    def scoring(self, theta: np.ndarray) -> Derivatives[np.ndarray]:
        """With E[H] for H, so that one pass over X both confirms a fit and gives its errors."""
        loss, first, terms = self._terms(_scoring_terms, theta)
        self.sums = terms.summed(self.Z.gram)
        sums = Derivatives(loss, self.Z.sum(first), self.sums.information)
        return objective.penalised(sums, self.total, self.penalty, theta)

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


def _head_start(whole: _Stream, problem: Problem[np.ndarray], rule: newton.Rule) -> np.ndarray:
    """From the fit to a sample, whose Hessian makes the passes over X gradient-only."""
    model, (m, p), start = whole.model, whole.Z.X.shape, np.zeros(len(whole.penalty))
    if model.intercept:
        start[0] = _null_intercept(model, whole.problem)
    picked = np.linspace(0, m - 1, min(_SAMPLE_ROWS_PER_COLUMN * p, m // 5) + 1).astype(int)
    examples = jax.tree.map(lambda array: array[picked], problem.examples)
    sample = _Stream(model, problem._replace(examples=examples), whole.Z.centre)
    rough = rule._replace(max_steps=_SAMPLE_STEPS, tol=_SAMPLE_TOL, shared_tol=_SAMPLE_TOL)
    state = newton.solve_on_host(sample.derivatives, start, rough)
    if state.status != Status.CONVERGED:
        return start
    return whole.polish(state.params, state.here.hessian, rule.tol)


def fit(model: Model, solver: Solver, problem: Problem[np.ndarray]) -> Estimate:
    require_valid(model, problem)  # compiled code never sees X, so it cannot check the data
    X, rule = np.asarray(problem.examples.X), solver.rule(float, QUICK_FLATNESS, _TOL)
    problem = Problem(problem.examples, *(array.reshape(()) for array in problem[1:]))
    centre = X[:: max(len(X) // 1000, 1)].mean(0, dtype=float) * model.intercept
    whole = _Stream(model, problem, centre)

    # Scoring is Newton's method under a canonical link. Under another it can crawl, or diverge.
    steps = rule.max_steps if model.likelihood.is_canonical else min(rule.max_steps, 1)
    brief = rule._replace(max_steps=steps)
    state = newton.solve_on_host(whole.scoring, _head_start(whole, problem, rule), brief)
    stale = abs(state.here.grad @ state.step) * whole.total > _STALE**2 * whole.sums.pearson
    if state.status == Status.MAX_STEPS and state.steps < rule.max_steps:
        state, stale = newton.solve_on_host(whole.derivatives, state.params, rule), True
    if stale:
        whole.scoring(state.params)
    if not model.likelihood.is_convex and whole.is_at_edge(state):
        state = state._replace(status=np.int32(Status.BOUNDARY))
    basis = _uncentring(centre, model.intercept)
    estimate = _infer(model, whole.problem, basis, state.params, state.here.hessian, whole.sums)
    return estimate._replace(steps=state.steps, status=state.status)
