"""Deltas against the true field of simulated spectra, and against picca's on plate 3655."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import fitsio
import numpy as np

import suzuki
from jaxml import Spectra, plots, quasar, read_spectra
from study import Result, main
from train_bundled_model import DATA

GRID = 10 ** (np.arange(35520, 38600) / 1e4)
PERIODS = 120, 80, 60, 40, 20  # rest Å; 40 Å is the BAO scale, 100 Mpc/h
_WAVE = 0.03


def simulated(count: int) -> tuple[Spectra, np.ndarray]:
    """Return our own mocks, and their true continua."""
    return quasar.simulate(count, snr=5, redshift=(2.3, 3.4), wavelength=GRID)


def _mean_transmission(wavelength: np.ndarray) -> np.ndarray:
    return np.exp(-quasar.becker_2013(wavelength / 1215.67 - 1))


def _lines(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Fit a line to each row of y that has weight."""
    rows = zip(y, weights, strict=True)
    fits = [np.polyfit(x, row, 1, w=w**0.5) if w.any() else [0, 1] for row, w in rows]
    return np.array([np.polyval(fit, x) for fit in fits])


def by_piccas_method(spectra: Spectra, found: quasar.Deltas) -> np.ndarray:
    """Return δ for a stacked mean continuum, scaled and tilted to each forest, with our weights.

    It is given the true mean transmission, which picca would have to measure.
    """
    columns = spectra.wavelength.searchsorted(found.wavelength)
    w = found.weights
    flux = np.where(w > 0, spectra.flux[:, columns], 1) / _mean_transmission(found.wavelength)
    index = np.clip(np.rint(spectra.rest_wavelength[:, columns] - 1040), 0, 159).astype(int)
    mean = np.ones(160)
    for _ in range(5):
        ratio = flux / mean[index]
        ratio /= _lines(np.log(found.wavelength), ratio, w)
        mean *= np.bincount(index.ravel(), (w * ratio).ravel()) / np.bincount(
            index.ravel(), w.ravel()
        )
    return np.where(w > 0, ratio - 1, 0)


def errors_without_noise(spectra: Spectra, continua: np.ndarray, **options: Any) -> list[float]:
    """Return the rms of δ less the δ of the true continuum: ours, and that of picca's method."""
    found = quasar.deltas(spectra, **options)
    columns = spectra.wavelength.searchsorted(found.wavelength)
    truth = (spectra.flux / continua)[:, columns] / _mean_transmission(found.wavelength) - 1
    return [
        np.average(np.nan_to_num(delta - truth) ** 2, weights=found.weights) ** 0.5
        for delta in (found.delta, by_piccas_method(spectra, found))
    ]


def surviving_shares(spectra: Spectra, periods: Any = PERIODS, **options: Any) -> list[float]:
    """Put a wave in each forest, and return the share that is left after picca's projection."""
    before = quasar.deltas(spectra, **options)
    columns = spectra.wavelength.searchsorted(before.wavelength)
    rest = spectra.rest_wavelength
    phases = np.random.default_rng(1).uniform(0, 2 * np.pi, (len(spectra), 1))
    shares = []
    for period in periods:
        wave = _WAVE * np.cos(2 * np.pi * rest / period + phases) * (rest < 1215.67)
        after = quasar.deltas(replace(spectra, flux=spectra.flux * (1 + wave)), **options)
        w = before.weights * (after.weights > 0)
        put_in, came_out = (
            change - _lines(np.log(before.wavelength), change, w)
            for change in (wave[:, columns], after.delta - before.delta)
        )
        shares.append(np.sum(w * put_in * came_out) / np.sum(w * put_in**2))
    return shares


def with_bad_calibration(spectra: Spectra) -> Spectra:
    """Plant a ripple of 4% with a period of 200 Å, and understate the errors by 20%."""
    ripple = 1 + 0.04 * np.sin(2 * np.pi * spectra.wavelength / 200)
    return replace(
        spectra, flux=spectra.flux * ripple, weights=spectra.weights / (0.8 * ripple) ** 2
    )


def by_wavelength(found: quasar.Deltas, width: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean δ, and the mean of weight × δ², in observed bins of about that many Å."""
    span = np.ptp(found.wavelength)
    count = round(span / width)
    index = np.minimum((found.wavelength - found.wavelength[0]) / span * count, count - 1).astype(
        int
    )

    def summed(values: np.ndarray) -> np.ndarray:
        return np.bincount(index, values.sum(0))

    w = found.weights
    return summed(w * found.delta) / summed(w), summed(w * found.delta**2) / summed(w > 0)


def beside_picca(data: Path) -> dict[str, Any]:
    """Compare our deltas of plate 3655 with picca's, in its pixels, which are three of BOSS's."""
    spectra = read_spectra(data / "boss", catalog=data / "boss-catalog.fits.gz")
    found = quasar.deltas(quasar.Corrections(data / "picca/dr16-line-sky-mask.txt")(spectra))
    forests, pixels = 0, []
    for name in ("delta-28", "delta-45"):
        with fitsio.FITS(data / f"picca/{name}.fits.gz") as file:
            for hdu in file[1:]:
                if not (same := spectra.object_id == hdu.get_extname()).any():
                    continue  # its spectrum is not among the files
                forests, theirs, row = forests + 1, hdu.read(), same.argmax()
                near = abs(np.log10(found.wavelength) - theirs["LOGLAM"][:, None]) < 1.5e-4
                total = (weights := near * found.weights[row]).sum(1)
                if (both := (total > 0) & (theirs["WEIGHT"] > 0)).any():
                    ours = weights[both] @ np.c_[found.delta[row], found.expected[row]]
                    own = [theirs[column][both] for column in ("DELTA", "CONT", "WEIGHT", "LOGLAM")]
                    pixels.append(np.c_[ours / total[both, None], *own].T)

    def projected(delta: np.ndarray, w: np.ndarray, x: np.ndarray) -> np.ndarray:
        return delta - np.polyval(np.polyfit(x, delta, 1, w=w**0.5), x)

    ours, expected, theirs, continuum, w, _ = np.concatenate(pixels, 1)
    flat = np.concatenate([[projected(p[k], *p[4:]) for k in (0, 2)] for p in pixels], 1)
    means, variances = by_wavelength(found, 300)
    covariance = np.cov([ours, theirs], aweights=w)
    return {
        "forests: ours, picca's and both": [np.sum(found.rejected == ""), forests, len(pixels)],
        "mean δ in each 300 Å": means,
        "weight × δ² in each 300 Å": variances,
        "correlation of δ": covariance[0, 1] / np.sqrt(covariance.diagonal().prod()),
        "mean δ: ours, picca's": np.average([ours, theirs], 1, w),
        "rms δ of picca's": np.sqrt(covariance[1, 1]),
        "rms difference": np.sqrt(np.average((ours - theirs) ** 2, weights=w)),
        "the same after projection": np.sqrt(np.average(np.diff(flat, axis=0)[0] ** 2, weights=w)),
        "our CONT over picca's": np.median(expected / continuum),
    }


def study() -> Result:
    spectra, continua = simulated(2000)
    numbers: dict[str, Any] = {}
    figure, axes = plots.figure()
    for name, flexible in (("default", False), ("flexible", True)):
        shares = surviving_shares(spectra, flexible=flexible)
        numbers[f"{name}: surviving share at {PERIODS} Å"] = shares
        axes.plot(PERIODS, shares, "o-", label=name)
        errors = errors_without_noise(spectra, continua, flexible=flexible)
        numbers[f"{name}: error without noise; ours, and picca's method"] = errors
        found = quasar.deltas(with_bad_calibration(spectra), flexible=flexible)
        means, _ = by_wavelength(found, 30)
        _, variances = by_wavelength(found, 300)
        numbers[f"{name}, badly calibrated: largest mean δ in 30 Å"] = abs(means).max()
        numbers[f"{name}, badly calibrated: weight × δ² in each 300 Å"] = variances
    for count in (40, 200):
        numbers[f"{count} forests: surviving share"] = surviving_shares(spectra[:count])
    axes.set(xlabel="Period in the rest frame (Å)", ylabel="Share of a wave that survives")
    figure.legend(ncols=2, loc="outside upper center", frameon=False)
    if (DATA / "picca").is_dir():
        mocks = suzuki.mocks(DATA / "suzuki/table3.txt", 2000)
        numbers["Suzuki: error without noise; ours, and picca's method"] = errors_without_noise(
            *mocks
        )
        numbers |= beside_picca(DATA)
    return Result(numbers, {"deltas": figure})


if __name__ == "__main__":
    main(study)
