"""Predictions of a linear model, for a fit or a batch of them."""

from collections.abc import Callable

import numpy as np

from jaxml._core.arrays import AnyArray, matmul, namespace
from jaxml._core.padding import bucket, padded


def linear_predictor(
    params: AnyArray, X: AnyArray, offset: AnyArray | float, dtype: np.dtype
) -> AnyArray:
    """Return θ·x + offset, where θ starts with an intercept if it is longer than x."""
    if np.ndim(offset) and np.shape(offset)[-1:] != X.shape[-2:-1]:
        raise ValueError(
            f"offset has shape {np.shape(offset)}; it needs an entry per row of X {X.shape}"
        )
    xp = namespace(params, X, offset)
    intercepts = params.shape[-1] - X.shape[-1]
    rows = X.astype(np.result_type(dtype, params.dtype), copy=False)
    product = matmul(xp.atleast_2d(rows), params[..., intercepts:, None])
    eta = (product[..., 0] + params[..., :1] * intercepts + offset).astype(rows.dtype)
    return eta[..., 0] if X.ndim == 1 else eta


def elementwise(
    compiled: Callable[..., AnyArray], eta: AnyArray, *others: AnyArray | float
) -> AnyArray:
    """Apply a compiled function. Host arrays are flattened and padded, to share a few programs."""
    if namespace(eta, *others) is not np:
        return compiled(eta, *others)
    arrays = np.broadcast_arrays(eta, *others)
    size = (bucket(arrays[0].size, 2**14),)
    result = compiled(*(padded(array.ravel(), size, dtype=eta.dtype) for array in arrays))
    return np.array(np.asarray(result)[: arrays[0].size]).reshape(arrays[0].shape)
