"""`fit_glm`: from its arguments to a problem for the driver, and back to a result."""

from typing import Any, TypedDict, Unpack, overload

import jax
import numpy as np

from jaxml._core.arrays import AnyArray, ArrayLike, Host, float_type, is_traced, namespace
from jaxml._core.boundary import Boundary
from jaxml._core.checks import as_real, choose, require, whole_number
from jaxml._core.labels import last_labels, require_aligned, row_labels
from jaxml._core.links import Link
from jaxml._core.status import Status, has_failed
from jaxml.models import tables
from jaxml.models.encoding import Columns, as_codes
from jaxml.models.glm import driver, gaps
from jaxml.models.glm.estimate import Estimate, reported
from jaxml.models.glm.failures import explain
from jaxml.models.glm.families import Distribution, Family, Outcomes
from jaxml.models.glm.likelihood import Likelihood
from jaxml.models.glm.outcomes import as_outcomes
from jaxml.models.glm.problem import Model, Problem, Solver
from jaxml.models.glm.result import GLM
from jaxml.models.glm.rules import require_valid
from jaxml.optimize.loop import Method, check_solver


class _GlmOptions(TypedDict, total=False):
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
    missing: str


@overload
def fit_glm(
    X: Host, y: ArrayLike, family: str | Family, **options: Unpack[_GlmOptions]
) -> GLM[np.ndarray]: ...
@overload
def fit_glm(
    X: jax.Array, y: ArrayLike, family: str | Family, **options: Unpack[_GlmOptions]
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
    missing: str = "raise",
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
        missing: "raise", or "drop" to leave out each row that has a NaN or a missing label, for
            each member of a batch. A gap in a row of zero weight is never an error.

    Raises:
        FitError: If a single model has no unique, finite optimum. In a batch, or under a JAX
            transformation, such a model is NaN and its `status` says why.

    Examples:
        >>> fit = fit_glm([0, 0, 1, 1], [1, 3, 7, 9], "poisson")
        >>> np.exp(fit.params).round(6)
        array([2., 4.])
    """
    likelihood = Likelihood(family, link)
    distribution = likelihood.distribution
    intercept = bool(intercept)
    method = _solver(solver, max_steps, tol, batch_size, seed)
    drops = choose("missing", missing, {"raise": False, "drop": True})
    choose("errors", errors, {"model": 0, "robust": 0})

    columns, matrix = Columns.of(X, intercept)
    observed = as_outcomes(distribution, X, matrix, y, weights)
    require_aligned(X=row_labels(X), offset=last_labels(offset), clusters=last_labels(clusters))
    estimates_dispersion, dispersion = _dispersion(distribution, dispersion)
    problem = Problem(
        X=matrix,
        y=observed.y,
        weights=np.ones(matrix.shape[-2]) if observed.weights is None else observed.weights,
        offset=_offset(offset, matrix),
        clusters=None if clusters is None else _clusters(clusters, matrix),
        l2=as_real("l2", l2),
        cost=as_real("cost", cost),
        dispersion=dispersion,
    )
    model = Model(
        likelihood=likelihood,
        intercept=intercept,
        estimates_dispersion=estimates_dispersion,
        has_cost=_may_differ(problem.cost, 1),
        has_offset=offset is not None and _may_differ(problem.offset, 0),
        errors=errors if clusters is None else "clustered",
    )
    _require_consistent(model, method)
    weighted = observed.weights is not None and _may_differ(problem.weights, 1)
    batch = _batch_shape(problem)

    boundary = Boundary(problem)
    with boundary.computing(), np.errstate(all="ignore"):
        problem = boundary.local(problem)
        require(problem.weights.any(-1), "the sum of weights", 0, "some example must have weight")
        dropped: Any = np.int32(0)
        if drops:
            left_out = gaps.rows_with_gaps(problem)
            dropped = left_out.sum(-1, dtype=np.int32)
            if columns.categories and not is_traced(left_out):  # a level may be gone with its rows
                kept: Any = ~np.asarray(left_out).reshape(-1, matrix.shape[-2]).all(0)
                columns, matrix = Columns.of(X, intercept, kept)
                problem = problem._replace(X=matrix)
            problem = gaps.filled(problem, left_out, distribution.stand_in, weight=0)
        elif weighted:  # a gap is no error where there is no weight
            offending = gaps.require_no_gaps(problem, columns.names)
            problem = gaps.filled(problem, offending, distribution.stand_in, weight=np.nan)
        current = model._replace(likelihood=likelihood.as_it_stands())
        estimate = _fit(current, method, problem, batch, boundary, columns.names)
        dropped = namespace(estimate.count, dropped).broadcast_to(dropped, batch)
    estimate, dropped = boundary.result((estimate, dropped))
    return GLM(
        **vars(estimate),
        dropped=dropped,
        model=model,
        columns=columns,
        classes=observed.classes,
        weighted=weighted,
    )


def _may_differ(values: AnyArray, usual: float) -> bool:
    return is_traced(values) or bool((np.asarray(values) != usual).any())


def _solver(solver: Any, max_steps: Any, tol: Any, batch_size: Any, seed: Any) -> Solver:
    if batch_size is not None and whole_number("batch_size", batch_size, 1) and solver == "newton":
        raise ValueError("batch_size needs an optax solver, such as solver=optax.sgd(0.05)")
    steps = check_solver(solver, max_steps, tol)
    return Solver(solver, steps, tol, batch_size, whole_number("seed", seed, 0))


def _dispersion(distribution: Distribution, given: Any) -> tuple[bool, AnyArray]:
    """Return whether to estimate the dispersion, and its value or its start."""
    natural = None if distribution.has_alpha else distribution.dispersion
    if isinstance(given, str):
        choose("dispersion, unless it is a number,", given, {"estimate": 0})
    elif given is not None or natural is not None:
        return False, as_real("dispersion", natural if given is None else given)
    return True, np.array(0.0 if distribution.has_alpha else 1.0)


def _offset(given: Any, matrix: AnyArray) -> AnyArray:
    offset = as_real("offset", 0.0 if given is None else given)
    if offset.ndim == 0:
        offset = offset + np.zeros(matrix.shape[-2])
    return tables.per_example("offset", offset, matrix)


def _clusters(labels: Any, matrix: AnyArray) -> AnyArray:
    codes = tables.per_example("clusters", as_codes("clusters", labels), matrix)
    if not is_traced(codes) and codes.max() < 1:
        raise ValueError("clusters has one label only; clustered errors need at least two")
    return codes


def _require_consistent(model: Model, solver: Solver) -> None:
    has_labels = model.likelihood.distribution.outcomes is Outcomes.LABELS
    if model.has_cost and not (has_labels and model.likelihood.is_canonical):
        raise ValueError("cost applies to logistic regression only, with its own link; use weights")
    if model.estimates_alpha and solver.method != "newton":
        raise ValueError(
            "only Newton's method estimates α; give a dispersion, or leave solver unset"
        )


def _batch_shape(problem: Problem) -> tuple[int, ...]:
    """Broadcast the leading axes of all the arrays."""
    own_axes = problem.own_axes()._asdict()
    leading = {
        name: array.shape[: array.ndim - own_axes[name]]
        for name, array in problem._asdict().items()
        if array is not None
    }
    batch = tables.batch_shape(**leading)
    if 0 in batch:
        raise ValueError(f"the batch has shape {batch}, so there is nothing to fit")
    return batch


def _fit(
    model: Model,
    solver: Solver,
    problem: Problem,
    batch: tuple[int, ...],
    boundary: Boundary,
    columns: tuple[str, ...],
) -> Estimate:
    """Fit where the data are. Raise for bad data, or for a single fit that fails."""
    if not (names := ("intercept",) * model.intercept + columns):
        raise ValueError("X has no columns and intercept is false, so there is nothing to fit")
    dtype = boundary.dtype(problem.X)
    resolution = float(np.finfo(float_type(problem.X)).eps)

    def require_sound() -> None:
        gaps.require_no_gaps(problem, columns)
        require_valid(model, problem)
        tables.require_finite_columns(problem.X, columns)

    if boundary.traced:
        require_sound()  # whatever is known
    if not boundary.on_host:
        estimate = driver.fit_in_place(model, solver, problem, resolution, batch, dtype)
        if boundary.traced or not np.any(has_failed(estimate.status)):
            return estimate
        require_sound()
        if batch:
            return estimate
        problem = jax.tree.map(np.asarray, problem)  # only the host can say why it failed
    found = driver.fit_on_host(model, solver, problem, resolution, batch)
    status = found.estimate.status
    if status.any():  # compiled code checks the data, so sound ones need no second look
        require_sound()
        if not batch and has_failed(status[0]):
            raise explain(model, solver, problem, Status(status[0]), found.collinear[0], names)
    return reported(found.estimate, batch, dtype)
