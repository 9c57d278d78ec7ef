"""What a skilled user would run instead: NumPy, SciPy, scikit-fda, statsmodels and fastlowess."""

from functools import partial
from typing import Any

import numpy as np
from numpy import ndarray
from scipy import fft, optimize, signal

import jaxml
from harness import Call, once

GRID = np.arange(1150.0, 1600)
SPECTRA = jaxml.quasar.simulate(250, snr=1, wavelength=GRID)[0].flux


def line_at_zero(s0: ndarray, s1: ndarray, s2: ndarray, t0: ndarray, t1: ndarray) -> ndarray:
    return (s2 * t0 - s1 * t1) / (s0 * s2 - s1**2)


def smoother_matrix(x: ndarray, tau: float) -> ndarray:
    d = x - x[:, None]
    k = np.exp(d * d * (-0.5 / tau**2))
    kd = k * d
    return line_at_zero(k.sum(1)[:, None], kd.sum(1)[:, None], np.vecdot(kd, d)[:, None], k, kd)


def by_matrix(x: ndarray, y: ndarray, tau: float) -> ndarray:
    return y @ smoother_matrix(x, tau).T


def by_convolution(y: ndarray, w: ndarray, tau: float = 5) -> ndarray:
    d = np.arange(8 * tau, -8 * tau - 1, -1, dtype=y.dtype)[None]
    k, wy = np.exp(-(d**2) / (2 * tau**2)), w * y
    terms = (w, 0), (w, 1), (w, 2), (wy, 0), (wy, 1)
    return line_at_zero(*(signal.oaconvolve(v, k * d**power, "same", axes=1) for v, power in terms))


def by_blocks(x: ndarray, y: ndarray, tau: float, w: ndarray | None, block: int) -> ndarray:
    """For each block of queries, dense products with the points of their windows."""
    result, wy = np.empty_like(y), y if w is None else np.where(w > 0, w * y, 0)
    for start in range(0, len(x), block):
        queries = slice(start, start + block)
        near = slice(*x.searchsorted(x[queries][[0, -1]] + [-8 * tau, 8 * tau]))
        d = (x[near, None] - x[queries]).astype(y.dtype, copy=False)
        k = np.exp(d * d * float(-0.5 / tau**2))
        kd = k * d
        if w is None:
            taps = line_at_zero(k.sum(0), kd.sum(0), (kd * d).sum(0), k, kd)
            np.matmul(y[..., near], taps, out=result[..., queries])
        else:
            u, v = w[..., near], wy[..., near]
            result[..., queries] = line_at_zero(u @ k, u @ kd, u @ (kd * d), v @ k, v @ kd)
    return result


def blocks(x: ndarray, y: ndarray, tau: Any, w: ndarray | None = None) -> dict[str, Call]:
    """That peer at its best block size, and curve by curve if the curves share no windows."""

    def run(block: int, every: int = 1) -> ndarray:
        with np.errstate(all="ignore"):
            if x.ndim == 1 and np.ndim(tau) == 0:
                return by_blocks(x, y, tau, w, block)
            grids, taus = np.broadcast_to(x, y.shape), np.broadcast_to(tau, len(y))
            rows = range(0, len(y), every)
            return np.array(
                [by_blocks(grids[i], y[i], taus[i], w if w is None else w[i], block) for i in rows]
            )

    def seconds(block: int) -> float:
        return min(once(partial(run, block, -(-len(y) // 50)))[0] for _ in range(2))

    return {"NumPy blocks": partial(run, min((16, 32, 64, 128, 256), key=seconds))}


def by_two_convolutions(y: ndarray, tau: float) -> ndarray:
    """With no weights, the moments of the kernel are the same for every curve."""
    with fft.set_workers(-1):
        return by_convolution(y, np.ones_like(y[:1]), tau)


def by_scikit_fda() -> ndarray:
    from skfda import FDataGrid
    from skfda.misc.hat_matrix import LocalLinearRegressionHatMatrix
    from skfda.preprocessing.smoothing import KernelSmoother

    smoother = KernelSmoother(LocalLinearRegressionHatMatrix(bandwidth=5))
    return smoother.fit_transform(FDataGrid(SPECTRA, GRID)).data_matrix[..., 0]


def by_kernel_reg() -> ndarray:
    from statsmodels.nonparametric.kernel_regression import KernelReg

    return np.array([KernelReg(y, GRID, "c", bw=[5], rng=0).fit()[0] for y in SPECTRA])


def by_kernel_reg_on_columns(X: ndarray, y: ndarray, tau: float) -> ndarray:
    from statsmodels.nonparametric.kernel_regression import KernelReg

    return KernelReg(y, X, "c" * X.shape[1], bw=[tau] * X.shape[1], rng=0).fit()[0]


def by_blocks_of_queries(X: ndarray, y: ndarray, tau: float, block: int) -> ndarray:
    """Local planes, with one product for a block's distances and one for all its sums."""
    u = (X - X.mean(0)) / tau
    phi = np.c_[np.ones(len(u)), u]
    i, j = np.triu_indices(phi.shape[1])
    columns = np.c_[phi[:, i] * phi[:, j], phi * y[:, None]]
    half = -(u**2).sum(1) / 2
    left, right = np.c_[phi, half], np.c_[half, u, phi[:, 0]].T.copy()
    sums, kernel = np.empty_like(columns), np.empty((block, len(u)))
    for start in range(0, len(u), block):
        queries = left[start : start + block]
        k = np.matmul(queries, right, out=kernel[: len(queries)])
        np.matmul(np.exp(k, out=k), columns, out=sums[start : start + block])
    A = np.empty((len(u), phi.shape[1], phi.shape[1]))
    A[:, i, j] = A[:, j, i] = sums[:, : len(i)]
    return np.vecdot(np.linalg.solve(A, sums[:, len(i) :, None])[..., 0], phi)


def blocks_of_queries(X: ndarray, y: ndarray, tau: float) -> Call:
    """That peer at its best block size."""
    calls = [partial(by_blocks_of_queries, X, y, tau, block) for block in (8, 32, 128, 512)]
    return min(calls, key=lambda call: once(call)[0])


def by_bounded_search() -> float:
    def score(log_tau: float) -> float:
        matrix = smoother_matrix(GRID, np.exp(log_tau))
        residuals = SPECTRA - SPECTRA @ matrix.T
        return np.einsum("cn,cn->n", residuals, residuals) @ (1 - matrix.diagonal()) ** -2

    return np.exp(
        optimize.minimize_scalar(
            score, bounds=np.log([0.5, 450]), method="bounded", options={"xatol": 1e-4}
        ).x
    )


def by_fastlowess(x: ndarray, y: ndarray, fraction: float, *, parallel: bool) -> ndarray:
    from fastlowess import Lowess

    model = Lowess(
        fraction=fraction,
        iterations=3,
        delta=0.0,
        boundary_policy="noboundary",
        scaling_method="mar",
        parallel=parallel,
    )
    return np.array([model.fit(x, row).y for row in np.atleast_2d(y)]).reshape(y.shape)


def by_statsmodels_lowess(x: ndarray, y: ndarray, fraction: float, delta: float = 0) -> ndarray:
    from statsmodels.nonparametric.smoothers_lowess import lowess

    return np.array(
        [lowess(row, x, fraction, delta=delta, return_sorted=False) for row in np.atleast_2d(y)]
    ).reshape(y.shape)
