"""`fit_glm`: its arguments and its result."""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxml.arrays import (
    Array,
    Boundary,
    as_real,
    choose,
    float_type,
    in_host_memory,
    is_traced,
    namespace,
    require,
    whole_number,
)
from jaxml.features import column_names
from jaxml.labels import is_row, last_labels, require_aligned, row_labels
from jaxml.losses import positive_class
from jaxml.models.data import (
    STREAM_FROM,
    as_matrix,
    batch_shape,
    new_matrix,
    per_example,
    predict_mean,
    require_finite,
)
from jaxml.models.families import FAMILIES, LOGISTIC, Family
from jaxml.models.glm_batches import AXES, fit_many, fit_on_device, fit_one, flatten_batch
from jaxml.models.glm_objective import Estimate, Examples, Model, Problem
from jaxml.models.glm_solvers import Solver
from jaxml.optimize.loop import check_solver
from jaxml.status import Outcome, Status


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GLM(Outcome):
    """A fitted model, or a batch of them along the leading axes. The intercept comes first."""

    params: Array
    covariance: Array
    dispersion: Array
    log_likelihood: Array
    freedom: Array  # examples less effective parameters
    count: Array  # examples of positive weight
    steps: Array
    status: Array
    model: Model = field(metadata={"static": True})
    names: tuple[str, ...] = field(metadata={"static": True})  # of the parameters
    named: bool = field(metadata={"static": True})  # whether they came from a data frame
    has_offset: bool = field(metadata={"static": True})

    @property
    def stderr(self) -> Array:
        return self.covariance.diagonal(axis1=-2, axis2=-1) ** 0.5

    @property
    def pvalues(self) -> Array:
        """Two-sided, for each parameter being zero."""
        from scipy.special import stdtr

        with np.errstate(divide="ignore", invalid="ignore"):
            ratio = np.asarray(self.params) / np.asarray(self.stderr)
        return namespace(self.params).asarray(2 * stdtr(self._freedom(), -abs(ratio)))

    def conf_int(self, level: float = 0.95) -> Array:
        """Wald intervals, `(..., p, 2)`; from Student's t if the dispersion is estimated."""
        from scipy.special import stdtrit

        if not 0 < level < 1:
            raise ValueError(f"level must be between 0 and 1; got {level!r}")
        margin = stdtrit(self._freedom(), (1 + level) / 2).astype(self.params.dtype) * self.stderr
        return namespace(self.params).stack([self.params - margin, self.params + margin], -1)

    def _freedom(self) -> np.ndarray:
        if self.model.family.dispersion is not None:
            return np.array(math.inf)
        return np.asarray(self.freedom, float)[..., None]

    def predict(self, X: Array, *, offset: Array = None) -> Array:
        """The mean response; for logistic regression, the probability of the positive class."""
        if self.has_offset and offset is None:
            raise ValueError(
                "the model was fitted with an offset, so predict needs one; offset=0 gives the"
                " mean at no offset, such as a rate per unit of exposure"
            )
        columns = self.names[int(self.model.intercept) :]
        if not is_row(X, columns):
            require_aligned(X=row_labels(X), offset=last_labels(offset))
        X = new_matrix(X, columns, self.named)
        offset = as_real("offset", 0 if offset is None else offset)
        return predict_mean(self.model.family.as_it_stands(), self.params, X, offset)

    def summary(self, level: float = 0.95) -> str:
        """A table of the coefficients, their errors, tests and intervals."""
        from tabulate import tabulate

        if self.params.ndim > 1:
            raise ValueError(
                "summary describes one fit; pick it with jax.tree.map(lambda a: a[i], fit)"
            )
        statistic, tail = "z" if np.isinf(self._freedom()).all() else "t", (1 - level) / 2
        with np.errstate(divide="ignore", invalid="ignore"):
            columns = [
                self.params,
                self.stderr,
                self.params / self.stderr,
                self.pvalues,
                *self.conf_int(level).T,
            ]
        table = tabulate(
            zip(self.names, *(column.tolist() for column in columns), strict=True),
            [
                "",
                "estimate",
                "std. error",
                statistic,
                f"P>|{statistic}|",
                f"{100 * tail:g}%",
                f"{100 - 100 * tail:g}%",
            ],
            floatfmt=["", ".6g", ".6g", ".2f", ".3g", ".6g", ".6g"],
            disable_numparse=[0],
        )
        return (
            f"{self.model.family.name.capitalize()} regression on {self.count:,} examples:"
            f" {self.message} ({self.steps} steps)\n\n{table}\n\n"
            f"log-likelihood {self.log_likelihood:.6g}, dispersion {self.dispersion:.6g}"
            + self._note_on_errors()
        )

    def _note_on_errors(self) -> str:
        if not np.isfinite(self.params).all():
            return ""
        if np.isnan(self.dispersion):
            return (
                "\nThere are no standard errors: the fit passes through the data, and leaves no"
                " degrees of freedom to estimate the noise. Use fewer columns, or a larger l2."
            )
        effective = self.count - self.freedom
        note = f", {self.freedom:.4g} residual degrees of freedom"
        if effective < len(self.names) - 0.005:
            note += (
                f"\nThe penalty leaves {effective:.3g} effective parameters. The errors allow for"
                " its shrinkage, so the tests are conservative."
            )
        return note


def fit_glm(
    X: Array,
    y: Array,
    family: str | Family,
    *,
    weights: Array = None,
    offset: Array = None,
    l2: Array = 0.0,
    cost: Array = 1.0,
    intercept: bool = True,
    solver: Any = "newton",
    max_steps: int | None = None,
    tol: float | None = None,
    batch_size: int | None = None,
    seed: int = 0,
) -> GLM:
    """Fit a generalised linear model by minimising Σ w ℓ / Σ w + l2/2 ‖θ‖².

    Leading axes on any array fit a batch of models. The fit is differentiable in all its arrays.

    Args:
        X: `(..., m, p)`, or `(m,)` for one variable. A data frame gives the columns their names.
        y: `(..., m)`. Logistic labels are {0, 1}, {-1, 1} or booleans.
        family: "gaussian", "logistic", "poisson" or a `Family`.
        weights: Prior weights, as in R: `(..., m)`.
        offset: Added to θ·x: `(..., m)`.
        l2: The penalty's strength. The intercept is not penalised.
        cost: For logistic regression, the cost of a false negative; a false positive costs 1.
        intercept: Add a constant column.
        solver: "newton" or an optax transformation, which works on whitened columns.
        max_steps, tol: As in `minimize`.
        batch_size, seed: With an optax solver, take stochastic steps on this many examples.

    Raises:
        FitError: If a single model has no unique, finite optimum. In a batch, or under a JAX
            transformation, such a model is NaN and its `status` says why.
    """
    family = family if isinstance(family, Family) else choose("family", family, FAMILIES)
    method = Solver(
        solver, check_solver(solver, max_steps, tol), tol, batch_size, whole_number("seed", seed, 0)
    )
    if batch_size is not None and whole_number("batch_size", batch_size, 1) and solver == "newton":
        raise ValueError("batch_size needs an optax solver, such as solver=optax.sgd(0.05)")
    problem = _as_problem(family, X, y, weights, offset, l2, cost)
    names = ("intercept",) * bool(intercept) + column_names(X, problem.examples.X.shape[-1])
    if not names:
        raise ValueError("X has no columns and intercept is false, so there is nothing to fit")
    if family is not LOGISTIC and (is_traced(problem.cost) or np.any(problem.cost != 1)):
        raise ValueError("cost applies to logistic regression only; use weights")
    costed = is_traced(problem.cost) or bool((problem.cost != 1).any())
    model, boundary = Model(family, bool(intercept), costed), Boundary(problem)
    with boundary.computing(), np.errstate(all="ignore"):
        current = model._replace(family=family.as_it_stands())
        estimate = _fit(current, method, problem, boundary, names)
    has_offset = offset is not None and (is_traced(offset) or bool(problem.examples.offset.any()))
    return boundary.result(GLM(*estimate, model, names, hasattr(X, "columns"), has_offset))


def _as_problem(
    family: Family, X: Array, y: Array, weights: Array, offset: Array, l2: Array, cost: Array
) -> Problem:
    require_aligned(
        X=row_labels(X), y=last_labels(y), weights=last_labels(weights), offset=last_labels(offset)
    )
    X = as_matrix(X)
    y, m = per_example("y", y, X), X.shape[-2]
    if X.size < STREAM_FROM or X.ndim > 2 or y.ndim > 1:  # else a failed fit prompts this check
        require_finite("X", X)
    if family is LOGISTIC:
        y = positive_class(y)
    else:
        (low, high), ends = family.support, "()" if family.open_support else "[]"
        rule = f"{family.name} outcomes must be finite and in {ends[0]}{low}, {high}{ends[1]}"
        require(family.supports(y), "y", y, rule)
    if weights is not None:
        w = weights = per_example("weights", weights, X)
        require((w >= 0) & (w < math.inf), "weights", w, "weights must be finite and not negative")
        require(w.any(-1), "the sum of weights", 0, "some example must have weight")
    if offset is not None:
        require_finite("offset", offset := per_example("offset", offset, X))
    l2, cost = as_real("l2", l2), as_real("cost", cost)
    require((l2 >= 0) & (l2 < math.inf), "l2", l2, "it must be finite and not negative")
    require((cost > 0) & (cost < math.inf), "cost", cost, "it must be finite and positive")
    defaults = np.ones(m) if weights is None else weights, np.zeros(m) if offset is None else offset
    return Problem(Examples(X, y, *defaults), l2, cost)


def _fit(
    model: Model, solver: Solver, problem: Problem, boundary: Boundary, names: tuple[str, ...]
) -> Estimate:
    fields = zip(
        (*Examples._fields, "l2", "cost"),
        jax.tree.leaves(problem),
        jax.tree.leaves(AXES),
        strict=True,
    )
    batch = batch_shape(**{name: array.shape[: array.ndim - axes] for name, array, axes in fields})
    if 0 in batch:
        raise ValueError(f"the batch has shape {batch}, so there is nothing to fit")
    dtype = boundary.dtype(problem.examples.X)
    resolution = float(np.finfo(float_type(problem.examples.X)).eps)
    on_host = all(map(in_host_memory, boundary.jax_arrays))
    if batch:
        problem = flatten_batch(jax.tree.map(np.asarray, problem) if on_host else problem, batch)

    if not on_host:
        estimate = fit_on_device(
            model, solver, jax.tree.map(lambda a: a.astype(dtype), problem), resolution
        )
        on_host = not batch and not boundary.traced and estimate.status > int(Status.MAX_STEPS)
    if on_host:  # also to explain why a fit on the device failed
        examples = Examples(*map(np.asarray, problem.examples))
        problem = Problem(examples, *map(partial(np.asarray, dtype=float), problem[1:]))
        if batch:
            estimate = fit_many(model, solver, problem, resolution, math.prod(batch))
        else:
            estimate = fit_one(model, solver, problem, resolution, names)
        estimate = estimate.with_numbers(lambda array: array.astype(dtype, copy=False))
    return Estimate(*(array.reshape(batch + array.shape[bool(batch) :]) for array in estimate))
