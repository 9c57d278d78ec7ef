"""`fit_functional`: regression from curves to curves."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Generic, Literal, overload

import jax
import numpy as np

from jaxml._core.arrays import AnyArray, ArrayLike, Host, Kind, divide, is_traced, matmul, namespace
from jaxml._core.boundary import Boundary
from jaxml._core.checks import as_real, choose, require, whole_number
from jaxml._core.labels import in_order_of, require_aligned, row_labels
from jaxml.models import neighbours
from jaxml.models.tables import require_finite

_CANDIDATES = (1, 2, 3, 5, 8, 12, 20, 30, 50)  # numbers of neighbours to cross-validate
_PENALTIES = np.logspace(-6, 2, 25)  # to try, as shares of the inputs' largest variance
_HELD_OUT = 1000  # curves that cross-validation predicts, at most


class _CurvePredictor(Generic[Kind]):
    centre: Kind  # the mean training input
    names: tuple[str, ...]  # of the training inputs' columns, if they had any

    def _predict(self, centred: AnyArray) -> AnyArray:
        raise NotImplementedError

    @overload
    def predict(self, inputs: Host) -> Kind: ...
    @overload
    def predict(self, inputs: jax.Array) -> jax.Array: ...
    def predict(self, inputs: ArrayLike) -> AnyArray:
        """Predict the target curve for each input curve: `(..., n)` to `(..., d)`."""
        inputs = in_order_of(self.names, inputs, "inputs") if self.names else inputs
        inputs = as_real("inputs", inputs)
        if inputs.shape[-1:] != self.centre.shape:
            raise ValueError(
                f"inputs has shape {inputs.shape}, but the training inputs had {len(self.centre)}"
                " points each"
            )
        require_finite("inputs", inputs)
        boundary = Boundary(self, inputs)
        with _computing(boundary):
            model, inputs = _for_speed(boundary, (self, inputs))
            centred = inputs.reshape(-1, len(self.centre)) - model.centre
            curves = model._predict(centred.astype(model.centre.dtype))
            return boundary.result(curves.reshape(*inputs.shape[:-1], curves.shape[-1]))


def _computing(boundary: Boundary) -> AbstractContextManager[None]:
    """NumPy arrays need nothing of JAX, and so work in a forked process too."""
    return boundary.computing() if boundary.jax_arrays else nullcontext()


def _for_speed(boundary: Boundary, tree: Any) -> Any:
    """Use NumPy on a CPU, where its partial sort is much faster than XLA's."""
    return boundary.local(tree) if boundary.on_host else jax.tree.map(jax.numpy.asarray, tree)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class NearestCurves(_CurvePredictor[Kind]):
    """Σ ker(dᵢ / h) targetᵢ / Σ ker(dᵢ / h) over the k nearest training inputs.

    d is the sum of squared differences, h is the largest d, and ker(t) = max(1 - t, 0). If that
    leaves no neighbour any weight, as when all inputs are identical, they share it equally.
    """

    centre: Kind
    table: Kind  # the inputs less the centre, with their squared norms as a last column
    targets: Kind
    neighbors: int = field(metadata={"static": True})
    names: tuple[str, ...] = field(default=(), metadata={"static": True})

    @property
    def inputs(self) -> AnyArray:
        """The training inputs less the centre, (m, n)."""
        return self.table[:, :-1]

    def _predict(self, centred: AnyArray) -> AnyArray:
        def work(queries: AnyArray) -> AnyArray:
            return self._average(*self._nearest(queries, self.neighbors))

        return self._in_blocks(work, centred, self.neighbors)

    def _in_blocks(
        self, work: Callable[[AnyArray], AnyArray], queries: AnyArray, k: int
    ) -> AnyArray:
        width = max(self.inputs.shape[1], self.targets.shape[1])
        return neighbours.in_blocks(work, queries, self.table, k, width)

    def _nearest(self, queries: AnyArray, k: int) -> tuple[AnyArray, AnyArray]:
        """Return the k nearest inputs and their kernel weights."""
        chosen = neighbours.extremes(self.table, queries, k)
        gaps = self.inputs[chosen] - queries[:, None]
        distance = namespace(gaps).vecdot(gaps, gaps)
        h = distance.max(-1, keepdims=True)
        return chosen[:, :-1], 1 - divide(distance[:, :-1], h, h > 0)

    def _average(self, nearest: AnyArray, weights: AnyArray) -> AnyArray:
        weights = namespace(weights).where(weights.sum(-1, keepdims=True) == 0, 1, weights)
        shares = weights / weights.sum(-1, keepdims=True)
        return matmul(shares[:, None], self.targets[nearest])[:, 0]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LinearMap(_CurvePredictor[Kind]):
    """mean + (input - centre) · slopes, from ridge regression with strength `penalty`."""

    centre: Kind
    mean: Kind
    slopes: Kind
    penalty: Kind
    names: tuple[str, ...] = field(default=(), metadata={"static": True})

    def _predict(self, centred: AnyArray) -> AnyArray:
        return self.mean + matmul(centred, self.slopes)


@overload
def fit_functional(
    inputs: Host, targets: ArrayLike, method: Literal["knn"] = ..., *, neighbors: int | None = 3
) -> NearestCurves[np.ndarray]: ...
@overload
def fit_functional(
    inputs: Host,
    targets: ArrayLike,
    method: Literal["ridge", "mean"],
    *,
    weights: ArrayLike | None = None,
) -> LinearMap[np.ndarray]: ...
@overload
def fit_functional(
    inputs: jax.Array,
    targets: ArrayLike,
    method: Literal["knn"] = ...,
    *,
    neighbors: int | None = 3,
) -> NearestCurves[jax.Array]: ...
@overload
def fit_functional(
    inputs: jax.Array,
    targets: ArrayLike,
    method: Literal["ridge", "mean"],
    *,
    weights: ArrayLike | None = None,
) -> LinearMap[jax.Array]: ...
def fit_functional(
    inputs: ArrayLike,
    targets: ArrayLike,
    method: str = "knn",
    *,
    neighbors: int | None = 3,
    weights: ArrayLike | None = None,
) -> NearestCurves | LinearMap:
    """Learn to predict a target curve from an input curve.

    Args:
        inputs: `(m, n)`: m curves on one grid.
        targets: `(m, d)`.
        method: "knn" for a kernel-weighted mean of the nearest curves' targets; "ridge" for a
            linear map, with its penalty chosen by leave-one-out error; "mean" for the baseline.
        neighbors: For "knn": from 1 to m, or None to choose by leave-one-out error.
        weights: For "ridge" and "mean": how much each training curve counts, `(m,)`.

    Returns:
        A model with a `predict` method.

    Examples:
        >>> model = fit_functional([[0, 0], [5, 5]], [[1, 2], [3, 4]], neighbors=1)
        >>> model.predict([4, 5])
        array([3., 4.])
    """
    methods: dict[str, Any] = {
        "knn": partial(_knn, neighbors=neighbors),
        "ridge": _ridge,
        "mean": _mean,
    }
    fit = choose("method", method, methods)
    require_aligned(
        inputs=row_labels(inputs), targets=row_labels(targets), weights=row_labels(weights)
    )
    names = tuple(map(str, getattr(inputs, "columns", ())))
    inputs = as_real("inputs", inputs)
    targets = as_real("targets", targets)
    are_tables = inputs.ndim == targets.ndim == 2 and inputs.size and targets.size
    if not are_tables or len(inputs) != len(targets):
        raise ValueError(
            f"inputs has shape {inputs.shape} and targets {targets.shape}; both need a row for each"
            " training curve, and at least one"
        )
    require_finite("targets", targets)
    is_given = method == "knn" and neighbors is not None
    if is_given and whole_number("neighbors", neighbors, 1) > len(inputs):
        raise ValueError(
            f"neighbors is {neighbors}, but there are only {len(inputs)} training curves"
        )
    weights = None if weights is None else as_real("weights", weights)
    if weights is not None and (method == "knn" or weights.shape != inputs.shape[:1]):
        raise ValueError(
            'weights must have an entry per training curve, and apply to "ridge" and "mean"'
        )
    weights = np.ones(len(inputs)) if weights is None else weights
    valid = (weights > 0) & (weights < np.inf)
    require(valid, "weights", weights, "they must be positive and finite")
    boundary = Boundary(inputs, targets, weights)
    dtype = np.result_type(boundary.dtype(inputs), boundary.dtype(targets))
    with _computing(boundary):
        share = (weights / weights.sum()).astype(dtype)
        targets = targets.astype(dtype, copy=False)
        inputs, targets, share = _for_speed(boundary, (inputs, targets, share))
        with np.errstate(invalid="ignore"):
            centre = matmul(share, inputs).astype(dtype)
        if boundary.traced or not np.isfinite(centre).all():  # quicker than a look at them all
            require_finite("inputs", inputs)
        model = fit(centre, inputs, targets, share)
        return boundary.result(replace(model, names=names))


def _knn(
    centre: Kind, inputs: Kind, targets: Kind, _: Kind, neighbors: int | None
) -> NearestCurves:
    """Keep the training curves, and cross-validate the number of neighbours if none is given."""
    table = neighbours.table_of(inputs, centre)
    model = NearestCurves(centre, table, targets.copy(), neighbors or 1)
    if neighbors is not None or len(inputs) < 3:
        return model
    if is_traced(model):
        raise ValueError(
            "neighbors cannot be cross-validated under a JAX transformation; give a number"
        )
    host = jax.tree.map(np.asarray, model)
    held = np.arange(0, len(inputs), math.ceil(len(inputs) / _HELD_OUT))
    candidates = [k for k in _CANDIDATES if k < len(inputs)]

    def errors(rows: np.ndarray) -> np.ndarray:
        nearest, weights = host._nearest(host.inputs[rows], candidates[-1] + 1)
        order = np.argsort(np.where(nearest == rows[:, None], np.inf, -weights))  # itself last
        nearest, weights = (np.take_along_axis(array, order, -1) for array in (nearest, weights))
        fits = [host._average(nearest[:, :k], weights[:, :k]) for k in candidates]
        return ((np.stack(fits, 1) - host.targets[rows, None]) ** 2).sum(-1)

    scores = host._in_blocks(errors, held, candidates[-1] + 1).sum(0)
    return replace(model, neighbors=candidates[scores.argmin()])


def _ridge(centre: Kind, inputs: Kind, targets: Kind, share: Kind) -> LinearMap:
    """Fit ridge regression, with the penalty that has the least leave-one-out error.

    In the eigenvectors V of XᵀX every penalty costs one division. A curve's held-out residual is
    its residual over 1 - h, where h is its leverage.
    """
    xp = namespace(inputs)
    mean = matmul(share, targets)
    root = share[:, None] ** 0.5
    X = root * (inputs - centre).astype(centre.dtype, copy=False)
    Y = root * (targets - mean)
    # The smallest penalty bounds the rounding in XᵀX. JAX's SVD has no need of `linalg`.
    if xp is np and len(X) > X.shape[1] and X.dtype == np.float64:
        variances, V = np.linalg.eigh(matmul(X.T, X))
    else:
        _, singular, Vt = xp.linalg.svd(X, full_matrices=False)
        variances = singular**2
        V = Vt.T
    scores = matmul(X, V)
    top = variances.max()
    projected = matmul(scores.T, Y)
    penalties = xp.where(top > 0, top, 1) * xp.asarray(_PENALTIES, X.dtype)
    all_others = 1 - share[:, None] - matmul(scores**2, 1 / (variances[:, None] + penalties))

    def left_out_error(penalty: AnyArray, others: AnyArray) -> AnyArray:
        residuals = Y - matmul(scores, projected / (variances + penalty)[:, None])
        return divide(xp.vecdot(residuals, residuals), others**2, others > 0).sum()

    penalty = penalties[xp.stack(list(map(left_out_error, penalties, all_others.T))).argmin()]
    return LinearMap(centre, mean, matmul(V, projected / (variances + penalty)[:, None]), penalty)


def _mean(centre: Kind, inputs: Kind, targets: Kind, share: Kind) -> LinearMap:
    slopes = namespace(inputs).zeros((len(centre), targets.shape[1]), targets.dtype)
    return LinearMap(centre, matmul(share, targets), slopes, np.array(np.inf, targets.dtype))
