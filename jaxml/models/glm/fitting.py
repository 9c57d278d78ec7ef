"""`fit_glm`: from its arguments to a problem for the ladder."""

from typing import Any, TypedDict, Unpack, overload

import jax
import numpy as np

from jaxml._core.arrays import AnyArray, ArrayLike, Host, float_type, is_traced
from jaxml._core.boundary import Boundary
from jaxml._core.checks import as_real, choose, whole_number
from jaxml._core.labels import last_labels, require_aligned, row_labels
from jaxml.links import Link
from jaxml.models import tables
from jaxml.models.encoding import Columns, as_codes
from jaxml.models.glm import ladder
from jaxml.models.glm.failures import explain
from jaxml.models.glm.families import Family, Likelihood
from jaxml.models.glm.inference import Estimate
from jaxml.models.glm.objective import Examples, Model, Problem
from jaxml.models.glm.outcomes import as_outcomes, as_responses
from jaxml.models.glm.result import GLM
from jaxml.models.glm.rules import require_valid
from jaxml.models.glm.solvers import Solver
from jaxml.optimize.loop import Method, check_solver
from jaxml.status import Status, has_failed


class _Options(TypedDict, total=False):
    link: str | Link | None
    weights: ArrayLike | None
    offset: ArrayLike | None
    dispersion: ArrayLike | str | None
    errors: str
    clusters: ArrayLike | None
    l2: ArrayLike
    cost: ArrayLike
    intercept: bool
    solver: Method
    max_steps: int | None
    tol: float | None
    batch_size: int | None
    seed: int


@overload
def fit_glm(
    X: Host, y: ArrayLike, family: str | Family, **options: Unpack[_Options]
) -> GLM[np.ndarray]: ...
@overload
def fit_glm(
    X: jax.Array, y: ArrayLike, family: str | Family, **options: Unpack[_Options]
) -> GLM[jax.Array]: ...
def fit_glm(
    X: ArrayLike,
    y: ArrayLike,
    family: str | Family,
    *,
    link: str | Link | None = None,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    dispersion: ArrayLike | str | None = None,
    errors: str = "model",
    clusters: ArrayLike | None = None,
    l2: ArrayLike = 0.0,
    cost: ArrayLike = 1.0,
    intercept: bool = True,
    solver: Method = "newton",
    max_steps: int | None = None,
    tol: float | None = None,
    batch_size: int | None = None,
    seed: int = 0,
) -> GLM:
    """Fit a generalised linear model by minimising Σ w ℓ / Σ w + l2/2 ‖θ‖².

    Leading axes on any array fit a batch of models. The fit is differentiable in all its arrays.

    Args:
        X: `(..., m, p)`, or `(m,)` for one variable. A data frame gives the columns their names,
            and its categories and strings become indicator columns.
        y: `(..., m)`. Logistic labels are {0, 1}, {-1, 1}, booleans or two strings. Binomial
            outcomes are shares of `weights` trials, or `(m, 2)` successes and failures.
        family: "gaussian", "logistic", "binomial", "poisson", "gamma", "negative_binomial", or
            a `Family`.
        link: "identity", "log", "logit", "probit", "cloglog", "inverse", or a `Link`.
        weights: Prior weights, as in R: `(..., m)`.
        offset: Added to θ·x: a number, or `(..., m)`.
        dispersion: "estimate", or its known value. For the negative binomial it is the α in a
            variance of μ + αμ².
        errors: "model", or "robust" for sandwich errors.
        clusters: A label for each example, for clustered errors.
        l2: The penalty's strength. The intercept is not penalised.
        cost: For logistic regression, the cost of a false negative; a false positive costs 1.
        intercept: Add a constant column.
        solver: "newton" or an optax transformation, which works on whitened columns.
        max_steps: As in `minimize`.
        tol: As in `minimize`.
        batch_size: With an optax solver, take stochastic steps on this many examples.
        seed: For those steps.

    Raises:
        FitError: If a single model has no unique, finite optimum. In a batch, or under a JAX
            transformation, such a model is NaN and its `status` says why.

    Example:
        >>> fit = fit_glm([0, 0, 1, 1], [1, 3, 7, 9], "poisson")
        >>> np.exp(fit.params).round(6)
        array([2., 4.])
    """
    likelihood, intercept = Likelihood(family, link), bool(intercept)
    method = _solver(solver, max_steps, tol, batch_size, seed)
    columns, matrix = Columns.of(X, intercept)
    if not (names := ("intercept",) * intercept + columns.names):
        raise ValueError("X has no columns and intercept is false, so there is nothing to fit")
    y, weights, classes = as_outcomes(likelihood, X, matrix, y, weights)
    examples = _examples(X, matrix, y, weights, offset, clusters)
    estimates, dispersion = _dispersion(likelihood, dispersion)
    problem = Problem(examples, as_real("l2", l2), as_real("cost", cost), dispersion)

    choose("errors", errors, {"model": 0, "robust": 0})
    errors = errors if clusters is None else "clustered"
    has_offset = offset is not None and _may_differ(examples.offset, 0)
    model = Model(
        likelihood, intercept, estimates, _may_differ(problem.cost, 1), has_offset, errors
    )
    if model.costed and not (family == "logistic" and likelihood.is_canonical):
        raise ValueError("cost applies to logistic regression only, with its own link; use weights")
    if model.estimates_alpha and solver != "newton":
        raise ValueError(
            "only Newton's method estimates α; give a dispersion, or leave solver unset"
        )

    boundary = Boundary(problem)
    with boundary.computing(), np.errstate(all="ignore"):
        current = model._replace(likelihood=likelihood.as_it_stands())
        estimate = _fit(current, method, problem, boundary, names)
    weighted = weights is not None and _may_differ(examples.weights, 1)
    return GLM(*boundary.result(estimate), model, columns, classes, weighted)


def _may_differ(values: AnyArray, usual: float) -> bool:
    return is_traced(values) or bool((np.asarray(values) != usual).any())


def _solver(solver: Any, max_steps: Any, tol: Any, batch_size: Any, seed: Any) -> Solver:
    if batch_size is not None and whole_number("batch_size", batch_size, 1) and solver == "newton":
        raise ValueError("batch_size needs an optax solver, such as solver=optax.sgd(0.05)")
    steps = check_solver(solver, max_steps, tol)
    return Solver(solver, steps, tol, batch_size, whole_number("seed", seed, 0))


def _dispersion(likelihood: Likelihood, given: Any) -> tuple[bool, AnyArray]:
    """Whether to estimate it, and its value or its start."""
    natural = None if likelihood.has_alpha else likelihood.distribution.dispersion
    if isinstance(given, str):
        choose("dispersion, unless it is a number,", given, {"estimate": 0})
    elif given is not None or natural is not None:
        return False, as_real("dispersion", natural if given is None else given)
    return True, np.array(0.0 if likelihood.has_alpha else 1.0)


def _examples(
    X: Any, matrix: AnyArray, y: AnyArray, weights: Any, offset: Any, clusters: Any
) -> Examples:
    m = matrix.shape[-2]
    require_aligned(X=row_labels(X), offset=last_labels(offset), clusters=last_labels(clusters))
    offset = np.zeros(m) if offset is None else as_real("offset", offset)
    offset = tables.per_example(
        "offset", offset + np.zeros(m) if offset.ndim == 0 else offset, matrix
    )
    if clusters is not None:
        clusters = tables.per_example("clusters", as_codes("clusters", clusters), matrix)
        if not is_traced(clusters) and not clusters.any():
            raise ValueError("clusters has one label only; clustered errors need at least two")
    return Examples(matrix, y, np.ones(m) if weights is None else weights, offset, clusters)


def _batch_shape(problem: Problem) -> tuple[int, ...]:
    (X, y, weights, offset, clusters), l2, cost, dispersion = problem
    batch = tables.batch_shape(
        X=X.shape[:-2],
        y=y.shape[:-1],
        weights=weights.shape[:-1],
        offset=offset.shape[:-1],
        clusters=() if clusters is None else clusters.shape[:-1],
        l2=l2.shape,
        cost=cost.shape,
        dispersion=dispersion.shape,
    )
    if 0 in batch:
        raise ValueError(f"the batch has shape {batch}, so there is nothing to fit")
    return batch


def _fit(
    model: Model, solver: Solver, problem: Problem, boundary: Boundary, names: tuple[str, ...]
) -> Estimate:
    batch, dtype = _batch_shape(problem), boundary.dtype(problem.examples.X)
    resolution = float(np.finfo(float_type(problem.examples.X)).eps)
    problem = boundary.local(problem)
    X, y, *others = problem.examples
    problem = Problem(Examples(X, as_responses(model.likelihood, y), *others), *problem[1:])

    def require_sound() -> None:
        require_valid(model, problem)
        tables.require_finite_columns(X, names[int(model.intercept) :])

    if not boundary.on_host:
        require_sound()
        in_place = ladder.fit_in_place(model, solver, problem, resolution, batch, dtype)
        if batch or boundary.traced or not has_failed(in_place.status[0]):
            return in_place.estimate(batch, dtype)
        problem = jax.tree.map(np.asarray, problem)  # only the host can say why it failed
    table = ladder.climb(model, solver, problem, resolution, batch)
    if table.status.any():  # compiled code checks the data, so sound ones need no second look
        require_sound()
        if not batch and has_failed(status := Status(table.status[0])):
            raise explain(model, solver, problem.examples, status, table.note[0] > 0, names)
    return table.estimate(batch, dtype)
