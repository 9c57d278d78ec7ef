"""The smoothers, beside NumPy, SciPy, scikit-fda, statsmodels and fastlowess."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
from numpy import ndarray
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, optimize, signal

import jaxml
from harness import Call, Case

rng = np.random.default_rng(0)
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


def by_windows(xs: ndarray, ys: ndarray, tau: float) -> ndarray:
    """Vectorised over a curve at a time, which stays in cache and beats the whole batch at once."""
    result = np.empty_like(ys)
    for x, y, row in zip(xs, ys, result, strict=True):
        low = x.searchsorted(x - 8 * tau)
        width = (x.searchsorted(x + 8 * tau) - low).max()
        low = np.minimum(low, len(x) - width)
        d, near = (
            sliding_window_view(x, width)[low] - x[:, None],
            sliding_window_view(y, width)[low],
        )
        k = np.exp(d * d * (-0.5 / tau**2))
        kd = k * d
        row[:] = line_at_zero(
            k.sum(1), kd.sum(1), np.vecdot(kd, d), np.vecdot(k, near), np.vecdot(kd, near)
        )
    return result


def by_scikit_fda() -> ndarray:
    from skfda import FDataGrid
    from skfda.misc.hat_matrix import LocalLinearRegressionHatMatrix
    from skfda.preprocessing.smoothing import KernelSmoother

    smoother = KernelSmoother(LocalLinearRegressionHatMatrix(bandwidth=5))
    return smoother.fit_transform(FDataGrid(SPECTRA, GRID)).data_matrix[..., 0]


def by_kernel_reg() -> ndarray:
    from statsmodels.nonparametric.kernel_regression import KernelReg

    return np.array([KernelReg(y, GRID, "c", bw=[5], rng=0).fit()[0] for y in SPECTRA])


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


def by_statsmodels_lowess(x: ndarray, y: ndarray, fraction: float) -> ndarray:
    from statsmodels.nonparametric.smoothers_lowess import lowess

    return np.array(
        [lowess(row, x, fraction, return_sorted=False) for row in np.atleast_2d(y)]
    ).reshape(y.shape)


def survey(curves: int = 4000, pixels: int = 4600) -> tuple[ndarray, ndarray, ndarray]:
    shape = curves, pixels
    return (
        np.arange(float(pixels)),
        rng.normal(size=shape),
        rng.uniform(0.5, 2, shape) * (rng.random(shape) > 0.01),
    )


def work(points: int, products: int, arrays: int) -> dict[str, Any]:
    return {"flops": 2 * 81 * products * points, "traffic": 8 * arrays * points}


def interior(values: ndarray) -> ndarray:
    return np.asarray(values)[..., 60:-60]


def targets() -> Iterator[Case]:
    matrix = {"NumPy matrix": partial(by_matrix, GRID, SPECTRA, 5)}
    peers: dict[str, Call] = {**matrix, "scikit-fda": by_scikit_fda, "KernelReg": by_kernel_reg}
    yield Case(
        "smooth, 250 × 450",
        partial(jaxml.smooth, GRID, SPECTRA, 5),
        peers,
        5,
        **work(SPECTRA.size, 1, 2),
    )

    x, y, w = survey()
    weighted = partial(jaxml.smooth, x, y, 5, weights=w)
    yield Case(
        "smooth, 4,000 × 4,600, weighted",
        weighted,
        {"oaconvolve": partial(by_convolution, y, w)},
        8,
        **work(y.size, 5, 3),
    )
    peers = {"gaussian_filter1d": partial(ndimage.gaussian_filter1d, y, 5, truncate=8)}
    yield Case(
        "smooth, 4,000 × 4,600",
        partial(jaxml.smooth, x, y, 5),
        peers,
        4,
        compared=interior,
        **work(y.size, 1, 2),
    )
    with_std = partial(weighted, return_std=True, absolute_weights=True)
    yield Case(
        "the weighted one with `return_std`",
        lambda: with_std()[0],
        {"without": weighted},
        1 / 2.2,
        **work(y.size, 8, 4),
    )

    grids = np.sort(rng.uniform(1150, 1600, SPECTRA.shape))
    peers = {"NumPy windows": partial(by_windows, grids, SPECTRA, 5)}
    yield Case(
        "smooth, 250 × 450, a grid each",
        partial(jaxml.smooth, grids, SPECTRA, 5),
        peers,
        5,
        **work(SPECTRA.size, 5, 3),
    )

    long = np.sort(rng.uniform(0, 10, 10_000))
    for name, data in (
        ("250 × 450", (GRID, SPECTRA, 0.06)),
        ("10,000 points", (long, rng.normal(np.sin(long)), 0.1)),
    ):
        peers = {
            "fastlowess": partial(by_fastlowess, *data, parallel=False),
            "in parallel": partial(by_fastlowess, *data, parallel=True),
            "statsmodels": partial(by_statsmodels_lowess, *data),
        }
        yield Case(f"lowess, {name}", partial(jaxml.lowess, *data), peers, 2, 1e-5)
    yield Case(
        "select_bandwidth, 250 × 450",
        partial(jaxml.select_bandwidth, GRID, SPECTRA),
        {"SciPy search": by_bounded_search},
        5,
        2e-3,
    )


def interfaces() -> Iterator[Case]:
    """Other shapes, types and ways of calling."""
    for name, x, y, tau in (
        ("1 × 37", GRID[:37], SPECTRA[:1, :37], 2.3),
        ("1 × 450", GRID, SPECTRA[:1], 5),
        ("2,503 × 451", np.arange(451.0), rng.normal(size=(2503, 451)), 3.3),
        ("250 × 450, τ = 300", GRID, SPECTRA, 300),
        ("250 × 450, uneven", np.sort(rng.uniform(1150, 1600, 450)), SPECTRA, 5),
        ("250 × 450, Fortran order", GRID, np.asfortranarray(SPECTRA), 5),
    ):
        yield Case(
            f"smooth, {name}",
            partial(jaxml.smooth, x, y, tau),
            {"NumPy matrix": partial(by_matrix, x, y, tau)},
        )
    x, y, w = (array.astype(np.float32) for array in survey(1001, 3001))
    on_device = jax.device_put((y, w))

    def weighted(y: Any, w: Any) -> Any:
        return jaxml.smooth(x, y, 5, weights=w)

    for name, call in (
        ("NumPy", partial(weighted, y, w)),
        ("JAX", partial(weighted, *on_device)),
        ("`jit`", partial(jax.jit(weighted), *on_device)),
    ):
        yield Case(
            f"smooth, 1,001 × 3,001, weighted float32, {name}",
            call,
            {"oaconvolve": partial(by_convolution, y, w)},
            tolerance=1e-4,
        )
    single = jax.device_put(SPECTRA.astype(np.float32))
    jitted = partial(jax.jit(lambda y: jaxml.smooth(GRID, y, 5)), single)
    yield Case(
        "smooth, 250 × 450, `jit`",
        jitted,
        {"NumPy matrix": partial(by_matrix, GRID, SPECTRA, 5)},
        tolerance=1e-4,
    )
    jitted = partial(jax.jit(lambda y: jaxml.lowess(GRID, y, 0.06)), single)
    yield Case(
        "lowess, 250 × 450, `jit`",
        jitted,
        {"fastlowess": partial(by_fastlowess, GRID, SPECTRA, 0.06, parallel=False)},
        tolerance=1e-3,
    )
    data = GRID[:100], SPECTRA[0, :100], 2 / 3
    yield Case(
        "lowess, 100 points",
        partial(jaxml.lowess, *data),
        {"fastlowess": partial(by_fastlowess, *data, parallel=False)},
        tolerance=1e-5,
    )


def scaling() -> Iterator[Case]:
    """Time should grow tenfold with ten times the curves or pixels, and little with a cluster."""
    for curves, pixels in ((400, 4600), (4000, 4600), (400, 46_000)):
        x, y, w = survey(curves, pixels)
        yield Case(
            f"smooth, {curves:,} × {pixels:,}, weighted", partial(jaxml.smooth, x, y, 5, weights=w)
        )
    for n, cluster in ((10**5, 0), (10**6, 0), (10**6, 3000)):
        x = np.sort(np.r_[rng.uniform(0, n, n - cluster), rng.normal(n / 2, 1, cluster)])
        y, name = (
            rng.normal(size=n),
            f"{n:,} uneven points" + f", {cluster:,} in one cluster" * bool(cluster),
        )
        yield Case(f"smooth, {name}", partial(jaxml.smooth, x, y, 5))
        with jax.enable_x64(True):
            gradient = jax.jit(
                jax.grad(lambda x, y, tau: (jaxml.smooth(x, y, tau) ** 2).sum(), (0, 1, 2))
            )
            yield Case(
                "`jit(grad(...))` of that in x, y and τ",
                partial(gradient, *jax.device_put((x, y, 5.0))),
            )


def on_gpu() -> Iterator[Case]:
    """100,000 × 4,600 in float32, resident on the card, beside a PyTorch convolution."""
    if jax.default_backend() != "gpu":
        return
    import torch

    torch.backends.cudnn.allow_tf32 = False
    x, keys = np.arange(4600.0), jax.random.split(jax.random.key(0))
    y, w = (
        jax.random.normal(keys[0], (100_000, 4600)),
        0.5 + jax.random.uniform(keys[1], (100_000, 4600)),
    )
    d = torch.arange(-40.0, 41, device="cuda")
    taps = torch.stack([torch.exp(-(d**2) / 50) * d**power for power in range(3)])[:, None]
    convolve, ty, tw = (
        partial(torch.nn.functional.conv1d, padding=40),
        *(torch.from_dlpack(a)[:, None] for a in (y, w)),
    )

    def finished(values: Any) -> Any:
        torch.cuda.synchronize()
        return jax.numpy.from_dlpack(values)

    for name, weights, peer in (
        ("", None, lambda: finished(convolve(ty, taps[:1] / taps[0].sum())[:, 0])),
        (
            ", weighted",
            w,
            lambda: finished(
                line_at_zero(*convolve(tw, taps).unbind(1), *convolve(tw * ty, taps[:2]).unbind(1))
            ),
        ),
    ):
        ours = partial(jaxml.smooth, x, y, 5, weights=weights)
        flops, traffic = (5, 12) if name else (1, 8)
        yield Case(
            f"smooth, 100,000 × 4,600{name}",
            ours,
            {"PyTorch": peer},
            2,
            1e-4,
            lambda v: interior(v[::1000]),
            81 * flops * y.size,
            traffic * y.size,
        )
