"""Deltas against the true field of simulated spectra, and against picca's on plate 3655."""

from pathlib import Path
from typing import Any

import fitsio
import numpy as np

from jaxml import Spectra, plots, quasar, read_spectra
from study import Result, main
from train_bundled_model import DATA

GRID = 10 ** (np.arange(35520, 38600) / 1e4)


def mean_times_a_line(spectra: Spectra, found: quasar.Deltas) -> np.ndarray:
    """δ by picca's method: a stacked mean continuum, scaled and tilted to each forest."""
    columns = spectra.wavelength.searchsorted(found.wavelength)
    flux, rest = spectra.flux[:, columns], spectra.rest_wavelength[:, columns]
    w, index = found.weights, np.clip(np.rint(rest - 1040), 0, 159).astype(int)
    mean, t = np.ones(160), np.log(rest / 1120)
    absorbed = np.exp(-quasar.becker_2013(found.wavelength / 1215.67 - 1))
    for _ in range(5):
        ratio = flux / (mean[index] * absorbed)
        lines = [np.polyfit(*row[:2], 1, w=row[2] ** 0.5) for row in zip(t, ratio, w, strict=True)]
        slope, level = np.transpose(lines)[..., None]
        ratio /= level + slope * t
        mean *= np.bincount(index.ravel(), (w * ratio).ravel()) / np.bincount(
            index.ravel(), w.ravel()
        )
    return np.where(w > 0, ratio - 1, 0)


def on_simulated_spectra(count: int = 2000, trained: bool = True) -> dict[str, Any]:
    options: dict[str, Any] = {"redshift": (2.3, 3.4), "wavelength": GRID}
    spectra, continua = quasar.simulate(count, snr=5, **options)
    clean = quasar.simulate(count, snr=1e9, **options)[0]  # the same seed, and so the same forest
    model = (
        quasar.fit_continuum(quasar.simulate(count, seed=1, snr=5, **options)[0])
        if trained
        else None
    )
    found = quasar.deltas(spectra, model)
    spectra, kept = spectra[found.rejected == ""], found.rejected == ""
    found = quasar.Deltas(found.wavelength, *(field[kept] for field in found[1:]))
    columns, w = GRID.searchsorted(found.wavelength), found.weights
    mean = np.exp(-quasar.becker_2013(found.wavelength / 1215.67 - 1))
    truth, with_noise = (
        (flux / continua[kept])[:, columns] / mean - 1 for flux in (clean.flux[kept], spectra.flux)
    )
    stretch = np.clip((spectra.rest_wavelength[:, columns] - 1040) // 20, 0, 7)
    theirs = mean_times_a_line(spectra, found)

    def rms(errors: np.ndarray) -> float:
        return np.sqrt(np.average(errors**2, weights=w))

    return {
        "mean δ in each 20 Å": [
            np.average(found.delta, weights=w * (stretch == k)) for k in range(8)
        ],
        "mean of weight × δ²": np.mean((w * found.delta**2)[w > 0]),
        "rms from the true field; ours, and picca's method": [
            rms(d - truth) for d in (found.delta, theirs)
        ],
        "the same without the noise": [rms(d - with_noise) for d in (found.delta, theirs)],
    }


def beside_picca(data: Path) -> dict[str, Any]:
    """Ours are averaged into picca's pixels, which are three of BOSS's."""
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
    covariance = np.cov([ours, theirs], aweights=w)
    return {
        "forests: ours, picca's and both": [np.sum(found.rejected == ""), forests, len(pixels)],
        "correlation of δ": covariance[0, 1] / np.sqrt(covariance.diagonal().prod()),
        "mean δ: ours, picca's": np.average([ours, theirs], 1, w),
        "rms δ of picca's": np.sqrt(covariance[1, 1]),
        "rms difference": np.sqrt(np.average((ours - theirs) ** 2, weights=w)),
        "the same after projection": np.sqrt(np.average(np.diff(flat, axis=0)[0] ** 2, weights=w)),
        "our CONT over picca's": np.median(expected / continuum),
    }


def study() -> Result:
    figure, axes = plots.figure()
    numbers: dict[str, Any] = {}
    for name, trained in (("trained", True), ("bundled", False)):
        results = on_simulated_spectra(trained=trained)
        numbers |= {f"{name}: {key}": value for key, value in results.items()}
        axes.plot(np.arange(1050, 1200, 20), results["mean δ in each 20 Å"], "o-", label=name)
    axes.set(xlabel=plots.WAVELENGTH, ylabel="Mean δ")
    figure.legend(ncols=2, loc="outside upper center", frameon=False)
    return Result(
        numbers | (beside_picca(DATA) if (DATA / "picca").is_dir() else {}), {"deltas": figure}
    )


if __name__ == "__main__":
    main(study)
