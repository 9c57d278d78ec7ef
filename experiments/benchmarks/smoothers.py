"""The smoothers, beside their peers."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy import ndarray
from scipy import ndimage

import jaxml
import smoothing_peers as peers
from harness import Call, Case
from smoothing_peers import GRID, SPECTRA, blocks

rng = np.random.default_rng(0)


def survey(curves: int = 4000, pixels: int = 4600) -> tuple[ndarray, ndarray, ndarray]:
    shape = curves, pixels
    weights = rng.uniform(0.5, 2, shape) * (rng.random(shape) > 0.01)
    return np.arange(float(pixels)), rng.normal(size=shape), weights


def real(folder: str, count: int = 4080) -> jaxml.Spectra | None:
    """A survey's files, repeated; None without them."""
    path = Path(os.environ.get("JAXML_DATA", "data")) / folder
    if not path.is_dir():
        return None
    spectra = jaxml.read_spectra(path)
    return spectra[np.arange(count) % len(spectra)]


def interior(values: ndarray) -> ndarray:
    return np.asarray(values)[..., 60:-60]


def smoothing(
    name: str, x: ndarray, y: ndarray, tau: Any, w: ndarray | None = None, **more: Call
) -> Case:
    """Beside NumPy blocks, which does not mind its digits in the gaps, and any `more` peers."""
    others = {name.replace("_", " "): call for name, call in more.items()}
    case = Case(name, partial(jaxml.smooth, x, y, tau, weights=w), blocks(x, y, tau, w) | others)
    if w is not None:
        case.compared, case.tolerance = lambda values: np.asarray(values)[w > 0], 1e-7
    return case


def real_spectra() -> Iterator[Case]:
    boss, desi = real("boss"), real("desi")
    if boss is None or desi is None:
        return
    x, y, w = boss.wavelength, boss.flux, boss.weights
    for tau in (5, 50, 300):
        yield smoothing(f"BOSS, τ = {tau} Å", x, y, tau, w)
    yield smoothing("DESI, τ = 10 Å", desi.wavelength, desi.flux, 10, desi.weights)
    yield smoothing("BOSS in the rest frame, τ = 5 Å", boss.rest_wavelength, y, 5, w)
    yield smoothing("BOSS, τ from 5 to 20 Å", x, y, np.linspace(5, 20, len(y)), w)

    for tau in (5, 50):
        plain = partial(jaxml.smooth, x, y, tau, weights=w)
        for name, options in (
            ("`return_std`", {"return_std": True, "absolute_weights": True}),
            ("degree 2", {"degree": 2}),
            ("three robust passes", {"robust": 3}),
        ):
            yield Case(
                f"BOSS, τ = {tau} Å, {name}",
                partial(plain, **options),
                {"the plain fit": plain},
                checked=False,
            )
    plain = partial(jaxml.smooth, x, y, 5, weights=w)
    choose = partial(jaxml.select_bandwidth, x, y, weights=w)
    yield Case("BOSS, `select_bandwidth`", choose, {"the plain fit": plain}, checked=False)


def simulated() -> Iterator[Case]:
    yield smoothing(
        "smooth, 250 × 450",
        GRID,
        SPECTRA,
        5,
        NumPy_matrix=partial(peers.by_matrix, GRID, SPECTRA, 5),
        skfda=peers.by_scikit_fda,
        KernelReg=peers.by_kernel_reg,
    )
    x, y, w = survey()
    convolved = partial(peers.by_convolution, y, w)
    yield smoothing("smooth, 4,000 × 4,600, weighted", x, y, 5, w, oaconvolve=convolved)
    filtered = partial(ndimage.gaussian_filter1d, y, 5, truncate=8)
    case = smoothing("smooth, 4,000 × 4,600", x, y, 5, gaussian_filter1d=filtered)
    case.compared = interior  # the filter reflects at the edges
    yield case
    convolved = partial(peers.by_two_convolutions, y, 300)
    yield smoothing("smooth, 4,000 × 4,600, τ = 300", x, y, 300, oaconvolve=convolved)
    grids = np.sort(rng.uniform(1150, 1600, SPECTRA.shape))
    yield smoothing("smooth, 250 × 450, a grid each", grids, SPECTRA, 5)

    long = np.sort(rng.uniform(0, 10, 60_000))
    noisy = rng.normal(np.sin(long))
    for name, data in (
        ("250 × 450", (GRID, SPECTRA, 0.06)),
        ("10,000 points", (long[::6], noisy[::6], 0.1)),
    ):
        others: dict[str, Call] = {
            "fastlowess": partial(peers.by_fastlowess, *data, parallel=False),
            "in parallel": partial(peers.by_fastlowess, *data, parallel=True),
            "statsmodels": partial(peers.by_statsmodels_lowess, *data),
        }
        yield Case(f"lowess, {name}", partial(jaxml.lowess, *data), others, 1e-5)
    others = {
        "statsmodels, interpolating": partial(peers.by_statsmodels_lowess, long, noisy, 2 / 3, 0.1)
    }
    yield Case("lowess, 60,000 points", partial(jaxml.lowess, long, noisy), others, 5e-3)
    others = {"SciPy search": peers.by_bounded_search}
    yield Case(
        "select_bandwidth, 250 × 450", partial(jaxml.select_bandwidth, GRID, SPECTRA), others, 2e-3
    )


def several_predictors() -> Iterator[Case]:
    X = rng.normal(size=(10_000, 3))
    y = rng.normal(np.sin(X).sum(1))
    others: dict[str, Call] = {
        "NumPy blocks": peers.blocks_of_queries(X, y, 0.5),
        "KernelReg": partial(peers.by_kernel_reg_on_columns, X, y, 0.5),
    }
    ours = partial(jaxml.local_regression, X, y, 0.5)
    yield Case("local_regression, 10,000 × 3", ours, others, 1e-6)
    yield Case("local_regression, 10,000 × 3, degree 2", partial(ours, degree=2))
    ours = partial(jaxml.local_regression, X[:2000], y[:2000] > 0, 0.8, family="logistic")
    yield Case("local_regression, 2,000 × 3, logistic", ours)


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
        yield smoothing(
            f"smooth, {name}", x, y, tau, NumPy_matrix=partial(peers.by_matrix, x, y, tau)
        )
    x, y, w = (array.astype(np.float32) for array in survey(1001, 3001))
    on_device, others = jax.device_put((y, w)), blocks(x, y, 5, w)

    def weighted(y: Any, w: Any) -> Any:
        return jaxml.smooth(x, y, 5, weights=w)

    for name, call in (
        ("NumPy", partial(weighted, y, w)),
        ("JAX", partial(weighted, *on_device)),
        ("`jit`", partial(jax.jit(weighted), *on_device)),
    ):
        yield Case(f"smooth, 1,001 × 3,001, weighted float32, {name}", call, others, 1e-4)
    single = jax.device_put(SPECTRA.astype(np.float32))
    jitted = partial(jax.jit(lambda y: jaxml.smooth(GRID, y, 5)), single)
    yield Case("smooth, 250 × 450, `jit`", jitted, blocks(GRID, np.asarray(single), 5), 1e-4)
    slope = jax.jit(jax.grad(lambda tau, y: (jaxml.smooth(GRID[:256], y, tau) ** 2).sum()))
    yield Case("`jit(grad(...))` in τ, 16 × 256", partial(slope, 5.0, single[:16, :256]))
    jitted = partial(jax.jit(lambda y: jaxml.lowess(GRID, y, 0.06)), single)
    others = {"fastlowess": partial(peers.by_fastlowess, GRID, SPECTRA, 0.06, parallel=False)}
    yield Case("lowess, 250 × 450, `jit`", jitted, others, 1e-3)
    data = GRID[:100], SPECTRA[0, :100], 2 / 3
    others = {"fastlowess": partial(peers.by_fastlowess, *data, parallel=False)}
    yield Case("lowess, 100 points", partial(jaxml.lowess, *data), others, 1e-5)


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
    yield Case("smooth, those points, τ = 10% of the span", partial(jaxml.smooth, x, y, 1e5))
    yield Case("lowess, those points", partial(jaxml.lowess, x, y))


def on_gpu() -> Iterator[Case]:
    """BOSS repeated to 100,000 rows in float32, resident on the card."""
    boss = real("boss", 68)
    if jax.default_backend() != "gpu" or boss is None:
        return
    import torch

    torch.backends.cudnn.allow_tf32 = False
    rows = np.arange(100_000) % len(boss)
    y, w = (
        jax.numpy.asarray(np.nan_to_num(a), np.float32)[rows] for a in (boss.flux, boss.weights)
    )
    floors: dict[str, Any] = {"flops": 2 * 81 * 5 * y.size, "traffic": 12 * y.size}
    for tau in (5, 50, 300):
        ours = partial(jaxml.smooth, boss.wavelength, y, tau, weights=w)
        yield Case(f"BOSS, 100,000 rows, τ = {tau} Å", ours, **floors)

    d = torch.arange(-40.0, 41, device="cuda")
    taps = torch.stack([torch.exp(-(d**2) / 50) * d**power for power in range(3)])[:, None]
    convolve = partial(torch.nn.functional.conv1d, padding=40)
    ty, tw = (torch.from_dlpack(array)[:, None] for array in (y, w))

    def by_pytorch() -> Any:
        sums = *convolve(tw, taps).unbind(1), *convolve(tw * ty, taps[:2]).unbind(1)
        values = peers.line_at_zero(*sums)
        torch.cuda.synchronize()
        return jax.numpy.from_dlpack(values)

    def observed(values: Any) -> ndarray:
        scale = np.nanmax(abs(boss.flux), 1, keepdims=True)
        return (np.asarray(values[: len(boss)]) / scale)[boss.present]

    ours = partial(jaxml.smooth, np.arange(y.shape[1]), y, 5, weights=w)
    yield Case(
        "BOSS, 100,000 rows, τ = 5 pixels", ours, {"PyTorch": by_pytorch}, 1e-3, observed, **floors
    )
