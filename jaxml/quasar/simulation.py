"""Simulated quasar spectra with known continua."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from jaxml._core.arrays import ArrayLike
from jaxml._core.checks import require_memory, whole_number
from jaxml._core.units import LIGHT, in_angstroms, in_unit
from jaxml.io.spectra import Spectra
from jaxml.quasar.emission import LINES, SLOPE, Lines
from jaxml.quasar.forest import LYMAN_ALPHA, LYMAN_BETA, OpticalDepth, becker_2013

_LINES = Lines(*(field[LINES.centre < 1600] for field in LINES))
_LINE_GRID = np.arange(960, 1700, 0.5)
_FOREST_SCATTER = 1.6  # of the logarithm of the optical depth
_FOREST_SCALES = {80: 0.93, 800: 0.07}  # shares of its variance, by km/s: lines, and large scales
_CHUNK = 256  # spectra at a time


def simulate(
    count: int,
    *,
    seed: int = 0,
    snr: float = 10.0,
    redshift: float | tuple[float, float] | None = None,
    redshift_error: float = 0.0,
    forest: bool = True,
    tau_eff: OpticalDepth = becker_2013,
    wavelength: ArrayLike | None = None,
) -> tuple[Spectra, np.ndarray]:
    """Draw a power law and emission lines from Lyβ to C IV, with noise and perhaps the forest.

    Twelve independent factors set the slope and the lines' strengths, widths and shifts, and each
    line has a little scatter of its own.

    Args:
        count: How many quasars.
        seed: The same seed gives the same spectra.
        snr: The signal-to-noise ratio of a pixel at rest 1450 Å.
        redshift: A value or a range to draw from. Without it the spectra are rest-frame.
        redshift_error: The scatter of the reported redshifts, in km/s.
        forest: Absorb the light blueward of Lyman α, if there are redshifts.
        tau_eff: The forest's effective optical depth, as a function of redshift.
        wavelength: The grid. By default 1000 to 1599 Å in steps of 1 Å, or, with redshifts, 4,600
            pixels of the BOSS lattice from 3565 Å.

    Returns:
        The spectra, and their true continua, shaped like the flux.

    Examples:
        >>> spectra, truth = simulate(3, redshift=2.8)
        >>> spectra.flux.shape, truth.shape
        ((3, 4600), (3, 4600))
    """
    count = whole_number("count", count, 1)
    rng = np.random.default_rng(whole_number("seed", seed, 0))
    redshift_error = in_unit("redshift_error", redshift_error, "km/s")
    if not 0 < snr < np.inf or not 0 <= redshift_error < 1e4:
        raise ValueError(
            "snr must be positive and finite, and redshift_error from 0 to 10,000 km/s"
        )
    if redshift is None and redshift_error:
        raise ValueError("redshift_error needs a redshift, such as redshift=(2.2, 3.5)")
    limits = np.ravel(0.0 if redshift is None else redshift)
    if len(limits) > 2 or not 0 <= limits[0] <= limits[-1] < 10:
        raise ValueError(
            f"redshift must be a number or a range (low, high) from 0 to 10; got {redshift!r}"
        )
    if wavelength is None:
        boss = 10 ** (np.arange(35520, 40120) / 1e4)
        wavelength = np.arange(1000.0, 1600) if redshift is None else boss
    grid = np.asarray(in_angstroms("wavelength", wavelength), float)
    if grid.ndim != 1 or len(grid) < 2 or not (np.diff(grid, prepend=0) > 0).all():
        raise ValueError("wavelength must be a vector of positive, increasing values")
    require_memory("these spectra", 24 * count * len(grid))

    z = rng.uniform(limits[0], limits[-1], count)
    brightness = rng.lognormal(0, 0.3, (count, 1))
    reported = z + (1 + z) * redshift_error / LIGHT * rng.normal(size=count)
    continua = np.empty((count, len(grid)))
    flux = np.empty_like(continua)
    for rows in (slice(start, start + _CHUNK) for start in range(0, count, _CHUNK)):
        rest = grid / (1 + z[rows, None])
        flux[rows] = continua[rows] = brightness[rows] * _continua(rest, rng)
        if redshift is not None and forest:
            flux[rows] *= _forest(grid, rest, tau_eff, rng)
        flux[rows] += brightness[rows] / snr * rng.normal(size=rest.shape)
    weights = np.repeat((snr / brightness) ** 2, len(grid), 1)
    ids = [f"simulated-{number}" for number in range(1, count + 1)]
    return Spectra(grid, flux, weights, None if redshift is None else reported, ids), continua


def _continua(rest: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw a continuum for each row of rest wavelengths. The sizes here are only typical."""
    centre, equivalent_width, sigma, ionisation, metal = _LINES
    factors = rng.normal(size=(12, len(rest), 1))
    slope, bend, baldwin, hardness, metallicity, cores = factors[:6]
    hydrogen, breadth, wings, wind, low_shift, iron = factors[6:]
    broad = sigma > 3000
    lyman = np.isin(centre, (LYMAN_BETA, LYMAN_ALPHA))
    strength = equivalent_width * np.exp(
        0.25 * baldwin + 0.15 * hardness * (2 * ionisation - 1) + 0.25 * metallicity * metal
        + 0.2 * cores * (sigma < 1450) + 0.08 * hydrogen * lyman + 0.2 * iron * (ionisation <= 0.2)
        - 0.15 * wind * ionisation + 0.05 * rng.normal(size=(len(rest), len(centre)))
    )  # fmt: skip
    width = centre * sigma / LIGHT * np.exp(0.15 * breadth + 0.1 * wings * broad - 0.05 * baldwin)
    shifted = centre * (1 + (-400 * wind * ionisation + 150 * low_shift * (1 - ionisation)) / LIGHT)
    u = (_LINE_GRID - shifted[..., None]) / width[..., None]
    lines = np.einsum(
        "ql,qlw->qw", strength / (width * np.sqrt(2 * np.pi)), np.exp(-np.minimum(u**2, 200) / 2)
    )
    log_ratio = np.log(rest / 1450)
    power_law = np.exp((SLOPE + 0.6 * slope + 0.15 * bend * np.minimum(log_ratio, 0)) * log_ratio)
    emission = [np.interp(grid, _LINE_GRID, row) for grid, row in zip(rest, lines, strict=True)]
    return power_law * (1 + np.array(emission))


def _forest(
    observed: np.ndarray, rest: np.ndarray, tau_eff: OpticalDepth, rng: np.random.Generator
) -> np.ndarray:
    """Draw exp(-τ), with τ lognormal and correlated along the sight line, and mean exp(-τ_eff)."""
    pixel = LIGHT * np.median(np.diff(np.log(observed)))
    field = np.zeros(rest.shape)
    for velocity, share in _FOREST_SCALES.items():
        impulse = gaussian_filter1d(np.eye(1, rest.shape[1])[0], velocity / pixel, mode="wrap")
        noise = gaussian_filter1d(rng.normal(size=rest.shape), velocity / pixel, mode="wrap")
        field += np.sqrt(share) * noise / np.linalg.norm(impulse)
    # Find the amplitude that gives each τ_eff, by Gauss-Hermite quadrature over the field.
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    amplitudes = np.r_[0, np.geomspace(1e-4, 1e4, 400)]
    depths = -np.log(
        np.exp(-amplitudes[:, None] * np.exp(_FOREST_SCATTER * nodes)) @ weights / weights.sum()
    )
    amplitude = np.interp(tau_eff(observed / LYMAN_ALPHA - 1), depths, amplitudes)
    return np.where(rest < LYMAN_ALPHA, np.exp(-amplitude * np.exp(_FOREST_SCATTER * field)), 1)
