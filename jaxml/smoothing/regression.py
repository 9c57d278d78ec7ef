"""`local_regression`: locally weighted regression on several predictors, and local likelihood.

`likelihood.py` has the definition, and `sums/products.py` the fast way to it for least squares.
This file checks the arguments, and takes the queries through those a chunk at a time.
"""

import math
from functools import partial
from typing import Any, Literal, TypedDict, Unpack, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml._core import batching
from jaxml._core.arrays import (
    AnyArray,
    ArrayLike,
    Host,
    divide,
    is_traced,
    namespace,
    on_host,
    safe_sqrt,
)
from jaxml._core.boundary import Boundary
from jaxml._core.checks import require_memory, whole_number
from jaxml._core.compiling import Effort, compiling_with, program
from jaxml._core.linalg import LEAST_FREEDOM
from jaxml._core.loops import Stepping, reversibly
from jaxml._core.marks import update_marked
from jaxml._core.padding import bucket, padded
from jaxml.models.glm.families import Family
from jaxml.models.glm.likelihood import Likelihood
from jaxml.smoothing import likelihood
from jaxml.smoothing.kernels import Kernel, as_kernel
from jaxml.smoothing.likelihood import LocalDesign, Sample
from jaxml.smoothing.local_fit import Fit
from jaxml.smoothing.predictors import as_sample, read_arguments
from jaxml.smoothing.sums import products
from jaxml.smoothing.sums.normal_equations import DOUBTFUL

_PAIRS_AT_ONCE = batching.ChunkSize(cpu=2**15, accelerator=2**26)  # of a query and an example
_QUERIES_IN_CHUNK = batching.ChunkSize(cpu=512, accelerator=2**14)  # for one row of weights


class _RegressionOptions(TypedDict, total=False):
    at: ArrayLike | None
    family: str | Family
    degree: int
    kernel: str | Kernel
    weights: ArrayLike | None
    l2: ArrayLike


@overload
def local_regression(
    X: ArrayLike,
    y: Host,
    bandwidth: ArrayLike,
    *,
    return_std: Literal[False] = False,
    **options: Unpack[_RegressionOptions],
) -> np.ndarray: ...
@overload
def local_regression(
    X: ArrayLike,
    y: Array,
    bandwidth: ArrayLike,
    *,
    return_std: Literal[False] = False,
    **options: Unpack[_RegressionOptions],
) -> Array: ...
@overload
def local_regression(
    X: ArrayLike,
    y: ArrayLike,
    bandwidth: ArrayLike,
    *,
    return_std: bool,
    **options: Unpack[_RegressionOptions],
) -> Any: ...
def local_regression(
    X: ArrayLike,
    y: ArrayLike,
    bandwidth: ArrayLike,
    *,
    at: ArrayLike | None = None,
    family: str | Family = "gaussian",
    degree: int = 1,
    kernel: str | Kernel = "gaussian",
    weights: ArrayLike | None = None,
    l2: ArrayLike = 0,
    return_std: bool = False,
) -> AnyArray | tuple[AnyArray, ...]:
    """Fit a weighted polynomial in several predictors around each query, and return its mean there.

    An example's weight is the kernel of its distance from the query, with each column measured in
    its own bandwidth. Missing data are as in `smooth`.

    Args:
        X: The predictors, `(n, d)`, or a data frame.
        y: The outcomes, `(..., n)`.
        bandwidth: A number, or one for each column of `X`, in that column's units.
        at: The queries, `(m, d)`; or one, `(d,)`. By default they are the rows of `X`.
        family: As in `fit_glm`, with its default link. "logistic" gives probabilities.
        degree: Of the local polynomial, 0 to 2.
        kernel: As in `smooth`.
        weights: Relative weights, `(n,)` or shaped like `y`. For "binomial", the trials.
        l2: The penalty on each local fit's slopes, as in `fit_glm`.
        return_std: Also return standard errors. They leave out smoothing bias.

    Returns:
        The fitted means, `(..., m)`, or `(means, std)`.

    Examples:
        >>> X = [[0, 0], [1, 0], [0, 1], [1, 1]]
        >>> local_regression(X, [1, 3, 4, 6], bandwidth=1, at=[[0.5, 0.5]]).round(6)
        array([3.5])
    """
    assumed = Likelihood(family, None)
    if assumed.distribution.has_alpha:
        raise ValueError('local_regression does not estimate α; use family="poisson" for the mean')
    extras = ("variance", "leverage") if return_std else ()
    design = LocalDesign(as_kernel(kernel), whole_number("degree", degree, 0, 2), assumed, extras)
    given = read_arguments(design, X, y, bandwidth, at, weights, l2)
    boundary = Boundary(given)
    dtype = boundary.dtype(given.y)
    queries = given.X if given.at is None else given.at
    shape = *given.y.shape[:-1], *queries.shape[:-1]
    if 0 in shape:
        empty = np.empty(shape, dtype)
        return boundary.result((empty, empty) if return_std else empty)
    require_memory("the result", math.prod(shape) * 8 * (1 + len(extras)))

    is_penalised = is_traced(given.l2) or bool(given.l2 > 0)
    is_fast = products.suits(design, given.X.shape[1], is_penalised)
    with boundary.computing(), np.errstate(all="ignore"):
        design = design._replace(likelihood=assumed.as_it_stands())
        # On the host, float64 is quicker than the refits that float32 would need.
        working = np.dtype(float) if boundary.on_host else dtype
        sample, rows, queries, is_valid = as_sample(assumed, boundary.local(given), working)
        fit_at = partial(
            _from_host if boundary.on_host else _in_one_program, design, is_fast, sample
        )
        fit = fit_at(rows if queries is None else queries)
        results: list[Any] = [fit.value]
        if return_std:
            estimates_noise = assumed.distribution.dispersion is None
            pilot = (fit if queries is None else fit_at(rows)) if estimates_noise else None
            std = _standard_errors(design.likelihood, sample, fit, pilot)
            results.append(np.asarray(std) if boundary.on_host else std)
        xp = namespace(fit.value)
        results = [xp.where(is_valid, r, np.nan).T.reshape(shape).astype(dtype) for r in results]
    return boundary.result(tuple(results) if return_std else results[0])


def _fit_chunk(
    design: LocalDesign, pairs: int, sample: Sample, columns: Any, stepping: Stepping, queries: Any
) -> Fit:
    """Fit at some queries, of which NaN marks the missing. The fields are (queries, responses)."""
    xp = namespace(queries)
    is_asked = xp.isfinite(queries).all(1, keepdims=True)
    queries = xp.where(is_asked, queries, 0)
    if columns is None:
        fit = on_host(likelihood.fit_queries(design, sample, queries))
    else:
        fit = on_host(products.fit_queries(design, pairs, sample, columns, queries))
        doubtful = (fit.value == DOUBTFUL).any(1, keepdims=True) & is_asked

        def refit(rows: Any, _: Any) -> Fit:
            return likelihood.fit_queries(design, sample, queries[rows])

        fit = jax.tree.map(lambda array: array[:, None].copy(), fit)
        fit = update_marked(doubtful, refit, fit, likelihood.queries_at_once(sample), stepping)
        fit = jax.tree.map(lambda array: array[:, 0], fit)
    return fit._replace(value=xp.where(is_asked, fit.value, np.nan))


def _sizes(sample: Sample, is_fast: bool, count: int, on_cpu: bool) -> tuple[int, int]:
    """Return the pairs that the fast sums take at once, and the queries in a chunk."""
    size = (
        _QUERIES_IN_CHUNK.rows(math.isqrt(len(sample.w)), on_cpu)
        if is_fast
        else likelihood.queries_at_once(sample)
    )
    return _PAIRS_AT_ONCE.rows(1, on_cpu), min(size, bucket(count, 64))


def _from_host(design: LocalDesign, is_fast: bool, sample: Sample, queries: np.ndarray) -> Fit:
    n = bucket(len(sample.X), 512) if len(sample.X) < 2**11 else -(-len(sample.X) // 2**9) * 2**9
    sample = sample._replace(
        X=padded(sample.X, (n, sample.X.shape[1])),
        y=padded(sample.y, (len(sample.y), n)),
        w=padded(sample.w, (len(sample.w), n)),
    )
    on_cpu = batching.default_devices()[0].platform == "cpu"
    pairs, size = _sizes(sample, is_fast, len(queries), on_cpu)
    with compiling_with(Effort.LESS):
        columns = on_host(products.columns_of(design, sample)) if is_fast else None
        work = partial(_fit_chunk, design, pairs, sample, columns, Stepping.IN_CACHE)
        return batching.map_from_host(work, queries, size)


@program("design", "is_fast")
def _in_one_program(design: LocalDesign, is_fast: bool, sample: Sample, queries: Array) -> Fit:
    def all_chunks(stepping: Stepping, arrays: tuple[Sample, Array]) -> Fit:
        sample, queries = arrays
        pairs, size = _sizes(sample, is_fast, len(queries), jax.default_backend() == "cpu")
        columns = products.columns_of(design, sample) if is_fast else None
        work = partial(_fit_chunk, design, pairs, sample, columns, stepping)
        return batching.map_in_trace(work, queries, size)

    return reversibly(all_chunks, Stepping.AT_ONCE, (sample, queries))


@program("assumed")
def _standard_errors(assumed: Likelihood, sample: Sample, fit: Fit, pilot: Fit | None) -> Array:
    """Scale the fit's variance by the dispersion φ, and take its root.

    If φ is unknown, it comes from the `pilot` fit at the examples, as the noise does in `smooth`:
    E[w r² / V] = φ (1 - 2 w leverage + w variance / V) at each.
    """
    dispersion = jnp.asarray(assumed.distribution.dispersion or 1, fit.value.dtype)
    if pilot is not None:
        w = sample.w.T
        mean = jnp.where(w > 0, pilot.value, assumed.distribution.interior)
        V = assumed.variance(assumed.link.inverse(mean), 0)
        pearson = (w * (sample.y.T - mean) ** 2 / V).sum(0)
        freedom = jnp.where(w > 0, 1 - w * (2 * pilot.leverage - pilot.variance / V), 0).sum(0)
        dispersion = divide(pearson, freedom, freedom > LEAST_FREEDOM, jnp.nan)
    # A NaN must not be a factor, or it would spread to the gradients of the other responses.
    unknown = jnp.isnan(dispersion) | jnp.isnan(fit.value)
    return jnp.where(
        unknown,
        jnp.nan,
        safe_sqrt(jnp.where(unknown, 1, fit.variance) * jnp.nan_to_num(dispersion)),
    )
