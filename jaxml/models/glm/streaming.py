"""Fit one large GLM from host memory, with no copy of X.

The objective is the usual one, but BLAS forms its products with X where that lies. A Hessian costs
several gradients, so the fit makes do with about one:

1. Newton's method fits a sample of the rows.
2. From there, and with that sample's Hessian, quasi-Newton steps fit all the rows.
3. One pass forms Fisher's information, which both confirms the fit and gives its errors.
"""

from typing import Any

import numpy as np

from jaxml._core.arrays import on_host
from jaxml._core.compiling import program
from jaxml._core.padding import padded, round_up
from jaxml._core.status import Status, is_final
from jaxml.models.blocks import STREAM_FROM, Centred
from jaxml.models.glm import inference, objective
from jaxml.models.glm.edge import is_at_edge
from jaxml.models.glm.estimate import Finding
from jaxml.models.glm.inference import Ending
from jaxml.models.glm.objective import Objective
from jaxml.models.glm.problem import Model, Problem, Solver
from jaxml.models.glm.quick import FLATNESS
from jaxml.models.glm.rules import is_valid
from jaxml.optimize import newton
from jaxml.optimize.state import Rule

_TOL = 1e-6  # the last Hessian is from one step before the end; a step so small leaves seven digits
_STALE = 1e-5  # of the noise: a last step that moves the fit further calls for new sums
_ROWS_FOR_CENTRE = 1000
_SAMPLE_ROWS_PER_COLUMN = 400  # a sample's Hessian is then within about 10% of the whole's
_SAMPLE_SHARE = 0.2  # of the rows, at most
_SAMPLE_TOL = 0.1  # its fit is no nearer than this to the whole's
_SAMPLE_STEPS = 20
_SHRINKING = 3  # quasi-Newton steps go on while each is this many times shorter than the last

_is_valid = program("model")(is_valid)
_is_at_edge = program("model")(is_at_edge)
_null_intercept = program("model")(objective.null_intercept)
_uncentring = program("intercept")(objective.uncentring)


def suits(model: Model, problem: Problem[np.ndarray]) -> bool:
    """Say whether to stream one member. Clusters and the search for α need all rows at once."""
    needs_all = model.estimates_alpha or model.errors == "clustered"
    return problem.X.size >= STREAM_FROM and not needs_all


def fit(model: Model, solver: Solver, problem: Problem[np.ndarray]) -> Finding:
    """Fit one member. As for a quick fit, most failures are left unsettled."""
    rule = solver.rule(float, FLATNESS, _TOL)
    used = np.flatnonzero(problem.weights > 0)
    central = problem.X[used[:: len(used) // _ROWS_FOR_CENTRE + 1]]
    centre = central.sum(0, dtype=float) / len(central) * model.intercept
    loss = host_objective(model, problem, centre)
    theta = np.zeros(len(loss.basis))
    if model.intercept:
        theta[0] = _null_intercept(model, loss.problem)
    ending = Ending(theta, steps=0, status=Status.INVALID_DATA)

    sums = None
    if _is_valid(model, loss.problem):
        count = min(_SAMPLE_ROWS_PER_COLUMN * len(centre), int(_SAMPLE_SHARE * len(used)))
        sampled = used[np.linspace(0, len(used) - 1, count + 1).astype(int)]
        ending = _head_start(
            loss, host_objective(model, problem.examples(sampled), centre), theta, rule
        )
        ending, sums = _finish(loss, ending, rule)
    if ending.status == Status.NOT_FINITE and not is_valid(model, problem):  # X may be to blame
        ending = ending._replace(status=Status.INVALID_DATA)
    ending = ending._replace(steps=np.int32(ending.steps), status=np.int32(ending.status))
    sums = sums or inference.sums_at(loss, loss.eta(ending.theta))
    return Finding(
        estimate=on_host(inference.estimate_from(loss, ending, sums)),
        is_settled=is_final(ending.status),
        ahead=np.zeros(len(theta)),
        collinear=np.zeros(len(theta), bool),
    )


def host_objective(model: Model, problem: Problem[np.ndarray], centre: np.ndarray) -> Objective:
    """Return the objective on centred columns. Its vectors are padded, to share programs."""
    length = round_up(len(problem.y), cheap=2**14)
    vectors = problem._replace(
        X=np.empty((length, 0)),
        y=padded(problem.y, (length,), model.likelihood.distribution.stand_in, float),
        weights=padded(problem.weights, (length,), dtype=float),
        offset=padded(problem.offset, (length,), dtype=float),
    )
    is_slope = np.arange(len(centre) + model.intercept) >= model.intercept
    return Objective(
        model=model,
        problem=vectors,
        design=Centred(problem.X, centre, model.intercept, length),
        basis=_uncentring(centre, model.intercept),
        penalty=float(problem.l2) * np.diag(is_slope),
        total_weight=vectors.weights.sum(),
    )


def _head_start(loss: Objective, sample: Objective, start: np.ndarray, rule: Rule) -> Ending:
    """Fit the sample, and go on with gradients alone. If the sample fails, stay at the start."""
    most_steps = min(_SAMPLE_STEPS, int(rule.max_steps))
    rough = Rule(most_steps, _SAMPLE_TOL, _SAMPLE_TOL, rule.flatness)
    fit = newton.solve_on_host(sample.derivatives, start, rough)
    if fit.status != Status.CONVERGED:
        return Ending(start, 0, Status.RUNNING)
    return _by_bfgs(loss, Ending(fit.params, fit.steps, Status.RUNNING), fit.here.hessian, rule)


def _by_bfgs(loss: Objective, start: Ending, hessian: np.ndarray, rule: Rule) -> Ending:
    """Take quasi-Newton steps from an approximate Hessian, for as long as they shrink fast.

    After each step s, over which the gradient changes by d, the BFGS update makes H s = d.
    """
    scale = np.sqrt(np.diag(hessian))
    before = here = start
    grad = loss.gradient(here.theta)
    last_size = np.linalg.norm(scale * here.theta) + 1
    while here.steps < rule.max_steps:
        step = -np.linalg.solve(hessian, grad)
        size = np.linalg.norm(scale * step)
        if not size < last_size / _SHRINKING:
            return here if size < last_size else before
        before = here
        here = here._replace(theta=here.theta + step, steps=here.steps + 1)
        next_size = size * (size / last_size)
        if next_size < rule.tol * np.linalg.norm(scale * here.theta):
            break
        change = loss.gradient(here.theta) - grad
        hessian = hessian + np.outer(change, change) / (change @ step)
        hessian += np.outer(grad, grad) / (grad @ step)
        grad = grad + change
        last_size = size
    return here


def _finish(loss: Objective, start: Ending, rule: Rule) -> tuple[Ending, inference.FitSums | None]:
    """Confirm a fit, or else finish it by Newton's method. Return the sums, if they still hold."""
    model = loss.model
    eta = loss.eta(start.theta)
    sums = inference.sums_at(loss, eta)
    terms = on_host(objective.example_terms(model, True, eta, loss.problem))
    here = loss.chain_rule(start.theta, terms, sums.information)
    fit = newton.solve_on_host(lambda _: here, start.theta, rule._replace(max_steps=0))
    is_fresh = abs(fit.decrement) * loss.total_weight <= _STALE**2 * sums.pearson
    if fit.status == Status.MAX_STEPS:
        steps_left = rule.max_steps - int(start.steps)
        fit = newton.solve_on_host(
            loss.derivatives, start.theta, rule._replace(max_steps=steps_left)
        )
        is_fresh = False

    status: Any = fit.status
    if not model.likelihood.is_convex:
        move = loss.design.times(fit.step)
        if _is_at_edge(model, loss.problem, loss.eta(fit.params), move):
            status = Status.BOUNDARY
    return Ending(fit.params, start.steps + max(fit.steps, 0), status), sums if is_fresh else None
