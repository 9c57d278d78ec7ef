"""`fit_gda`: two Gaussian classes with one covariance, in closed form."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, NamedTuple, overload

import jax
import jax.numpy as jnp
import numpy as np

from jaxml._core import linalg
from jaxml._core.arrays import A, AnyArray, ArrayLike, Host, Kind, is_traced, matmul
from jaxml._core.boundary import Boundary
from jaxml._core.checks import FitError, positive_class
from jaxml._core.compiling import compiled
from jaxml._core.labels import last_labels, require_aligned, row_labels
from jaxml._core.links import LOGIT
from jaxml._core.padding import bucket, padded
from jaxml._core.status import Outcome, Status, first_status
from jaxml._core.threads import single_threaded_blas
from jaxml.models.blocks import STREAM_FROM, sum_over_blocks
from jaxml.models.encoding import Columns, Levels, two_classes
from jaxml.models.linear import elementwise, linear_predictor
from jaxml.models.tables import as_vector, batch_shape, per_example, require_finite_columns

_ROUNDINGS = 4  # a column whose spread is within this many rounding errors is constant
_SAMPLE = 500  # rows of a class, for a rough mean to measure from
_sigmoid = compiled(LOGIT.mean)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GDA(Outcome[Kind]):
    """The maximum-likelihood estimates, or a batch of them along the leading axes."""

    prior: Kind  # of the positive class
    means: Kind  # (2, p): the negative class, then the positive
    covariance: Kind
    params: Kind  # of the equivalent logistic model, intercept first
    status: Kind
    columns: Columns = field(metadata={"static": True})
    classes: Levels = field(metadata={"static": True})  # negative and positive, if y named them

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the columns, with each category's indicators in its place."""
        return self.columns.names

    @overload
    def predict(self, X: Host) -> Kind: ...
    @overload
    def predict(self, X: jax.Array) -> jax.Array: ...
    def predict(self, X: ArrayLike) -> AnyArray:
        """Return the posterior probability of the positive class."""
        X = self.columns.matrix(X)
        boundary = Boundary(self.params, X)
        with boundary.computing():
            return elementwise(_sigmoid, linear_predictor(self.params, X, 0, boundary.dtype(X)))


class _ClassMoments(NamedTuple, Generic[A]):
    """Of the examples' deviations from a rough mean of their class."""

    counts: A
    sums: A
    products: A


@overload
def fit_gda(X: Host, y: ArrayLike) -> GDA[np.ndarray]: ...
@overload
def fit_gda(X: jax.Array, y: ArrayLike) -> GDA[jax.Array]: ...
def fit_gda(X: ArrayLike, y: ArrayLike) -> GDA:
    """Gaussian discriminant analysis. Leading axes on `X` or `y` fit a batch of models.

    Args:
        X: `(..., m, p)`, or `(m,)` for one variable. A data frame is read as in `fit_glm`.
        y: `(..., m)` labels: {0, 1}, {-1, 1}, booleans or two strings.

    Raises:
        FitError: If a single model has one class only or a singular covariance. In a batch, or
            under a JAX transformation, such a model is NaN and its `status` says why.

    Examples:
        >>> fit_gda([0, 2, 4, 6], [0, 0, 1, 1]).predict([3]).round(6)
        array([0.5])
    """
    columns, data = Columns.of(X, intercept=True)
    names = columns.names
    y = as_vector(y, data.shape[-2])
    require_aligned(X=row_labels(X), y=last_labels(y))
    labels, classes = two_classes(y)
    y = per_example("y", labels, data)
    batch = batch_shape(X=data.shape[:-2], y=y.shape[:-1])
    boundary = Boundary(data, y)
    dtype = boundary.dtype(data)
    if not names:
        raise ValueError("X has no columns")
    with boundary.computing(), np.errstate(all="ignore"):
        fields: Sequence[Any]
        resolution = np.finfo(dtype).eps
        if boundary.on_host:
            fields = _fit_on_host(np.asarray(data), positive_class(np.asarray(y)), resolution)
        else:
            y = positive_class(y).astype(dtype)
            fields = _fit(data.astype(dtype), jnp.stack([1 - y, y], -2), resolution)
        *estimates, status, blamed = fields
        if not is_traced(status) and status.any():
            require_finite_columns(data, names)
            if not batch:
                raise FitError(_explain(int(status), np.array(names)[np.asarray(blamed)]))
        prior, means, covariance, params = (array.astype(dtype) for array in estimates)
    return boundary.result(GDA(prior, means, covariance, params, status, columns, classes))


def _explain(status: int, columns: np.ndarray) -> str:
    if status == Status.ONE_CLASS:
        return "y holds one class only; add examples of the other"
    if status == Status.INVALID_DATA:
        return "the covariance of X overflows; rescale its columns"
    return (
        f"the covariance is singular: within the classes, {', '.join(columns)}"
        f" {'is constant' if len(columns) == 1 else 'are collinear'}; drop a column or add examples"
    )


def _fit_on_host(X: np.ndarray, y: np.ndarray, resolution: float) -> list[np.ndarray]:
    member = np.stack([1 - y, y], -2).astype(float, copy=False)
    if X.ndim > 2 or y.ndim > 1 or X.size < STREAM_FROM:
        rows = bucket(y.shape[-1], 512)
        X = padded(X.astype(float, copy=False), (*X.shape[:-2], rows, X.shape[-1]))
        return list(map(np.array, _fit(X, padded(member, (*member.shape[:-1], rows)), resolution)))
    samples = [rows[:: len(rows) // _SAMPLE + 1] for rows in map(np.flatnonzero, member != 0)]
    rough = np.array([X[rows].sum(0, float) / len(rows) for rows in samples])

    def work(rows: slice) -> _ClassMoments:
        return _moments(X[rows], member[:, rows], rough)

    moments = sum_over_blocks(work, X)
    with single_threaded_blas():  # or its threads would spin on, and slow the next pass
        return list(map(np.array, _estimates(moments, rough, resolution)))


def _moments(X: AnyArray, member: AnyArray, rough: AnyArray) -> _ClassMoments:
    deviations = matmul(member.T, -rough)  # zero for padding, which is in neither class
    deviations += X  # in place, on the host
    return _ClassMoments(
        member.sum(1), matmul(member, deviations), matmul(deviations.T, deviations)
    )


@compiled
def _estimates(
    moments: _ClassMoments[jax.Array], rough: jax.Array, resolution: jax.Array
) -> tuple[jax.Array, ...]:
    counts = moments.counts
    shift = moments.sums / counts[:, None]
    prior = counts[1] / counts.sum()
    means = rough + shift
    covariance = (moments.products - matmul(moments.sums.T, shift)) / counts.sum()

    spread = jnp.sqrt(jnp.diag(covariance))
    constant = ~(spread > _ROUNDINGS * resolution * abs(means).max(0))
    scale = jnp.where(constant, 1, spread)
    correlation = covariance / jnp.outer(scale, scale)
    root = linalg.inverse_root(correlation) / scale
    slopes = matmul(matmul(root, means[1] - means[0]), root)
    bias = jnp.log(counts[1] / counts[0]) - jnp.sum(slopes * means.mean(0))

    eigenvalues, axes = linalg.eigh(correlation)
    flat = jnp.finfo(spread.dtype).eps ** linalg.SINGULAR + (_ROUNDINGS * resolution) ** 2
    singular = constant.any() | (eigenvalues[0] < flat)
    status = first_status(
        ((counts == 0).any(), Status.ONE_CLASS),
        (~jnp.isfinite(covariance).all(), Status.INVALID_DATA),
        (singular, Status.COLLINEAR),
        otherwise=Status.CONVERGED,
    )
    estimates = prior, means, covariance, jnp.append(bias, slopes)
    first_constant = jnp.arange(len(scale)) == constant.argmax()
    blamed = jnp.where(constant.any(), first_constant, abs(axes[:, 0]) > linalg.INVOLVED)
    return *(jnp.where(status == 0, array, jnp.nan) for array in estimates), status, blamed


@compiled
@partial(jnp.vectorize, signature="(m,p),(k,m),()->(),(k,p),(p,p),(q),(),(p)")
def _fit(X: jax.Array, member: jax.Array, resolution: jax.Array) -> tuple[jax.Array, ...]:
    rough = matmul(member, X) / member.sum(1, keepdims=True)
    return _estimates(_moments(X, member, rough), rough, resolution)
