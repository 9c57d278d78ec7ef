"""The smoother's definition, one query at a time, sharing nothing with the library."""

import mpmath
import numpy as np

PROFILES = {
    "gaussian": lambda u: np.exp(-(u**2) / 2) * (abs(u) <= 8),
    "tricube": lambda u: np.maximum(1 - abs(u) ** 3, 0) ** 3,
    "epanechnikov": lambda u: np.maximum(1 - u**2, 0),
}


def smoother_matrix(x, h, weights=None, at=None, degree=1, kernel="gaussian", derivative=0):
    """Row i gives the fit at query i; it is NaN where there is none.

    Windows that are too ill conditioned for float64 are solved in 60 digits.
    """
    weights = np.ones(len(x)) if weights is None else weights
    rows = []
    for query in x if at is None else at:
        u = (x - query) / h
        w = np.nan_to_num(PROFILES[kernel](u) * weights)
        used = w > 0
        supported = min(degree, len(np.unique(x[used])) - 1)
        row = np.zeros(len(x))
        if supported < derivative or not (abs(u[used]) <= 4).any():
            row[:] = np.nan
        else:
            unit = abs(x[used] - query).max() or 1.0
            basis = np.vander((x[used] - query) / unit, supported + 1, increasing=True)
            root = np.sqrt(w[used])
            if np.linalg.cond(basis * root[:, None]) < 1e4:
                solved = np.linalg.pinv(basis * root[:, None]) * root
            else:
                solved = _in_many_digits(x[used], query, unit, w[used], supported)
            row[used] = solved[derivative] * [1, 1, 2, 6][derivative] / unit**derivative
        rows.append(row)
    return np.array(rows)


def _in_many_digits(x, query, unit, w, degree):
    with mpmath.workdps(90):
        basis = np.array(
            [[((mpmath.mpf(p) - query) / unit) ** k for k in range(degree + 1)] for p in x]
        )
        weighted = basis.T * w
        inverse = np.array((mpmath.matrix(weighted @ basis) ** -1).tolist())
        return (inverse @ weighted).astype(float)


def smooth_directly(x, y, h, weights=None, **options):
    y = np.asarray(y, float)
    if y.ndim > 1:
        each = [np.broadcast_to(a, y.shape) for a in (x, y, 1.0 if weights is None else weights)]
        return np.array(
            [
                smooth_directly(x, y, h, w, **options)
                for x, y, w, h in zip(*each, np.broadcast_to(h, y.shape[:-1]), strict=True)
            ]
        )
    weights = np.where(np.isnan(y), 0, 1.0 if weights is None else weights)
    return smoother_matrix(np.asarray(x, float), h, weights, **options) @ np.nan_to_num(y)
