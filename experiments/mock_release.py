"""Simulated quasars, laid out on disk as a DESI data release."""

from pathlib import Path
from typing import Any

import fitsio
import numpy as np

from jaxml import quasar

GRID = (3600 + 0.8 * np.arange(7781)).round(1)
ARMS = {"B": slice(2751), "R": slice(2700, 5026), "Z": slice(4900, None)}
FIRST_ID = 39633559463397282


def write_coadd(path: Path, flux: np.ndarray, ivar: np.ndarray, fibermap: dict[str, Any]) -> None:
    """Where two arms overlap, each has half the weight."""
    cover = sum(np.isin(np.arange(len(GRID)), np.arange(len(GRID))[part]) for part in ARMS.values())
    path.parent.mkdir(parents=True, exist_ok=True)
    with fitsio.FITS(path, "rw") as file:
        file.write({name: np.asarray(a) for name, a in fibermap.items()}, extname="FIBERMAP")
        for arm, part in ARMS.items():
            file.write(GRID[part], extname=f"{arm}_WAVELENGTH")
            file.write(flux[:, part].astype("f4"), extname=f"{arm}_FLUX")
            file.write((ivar / cover)[:, part].astype("f4"), extname=f"{arm}_IVAR")
            file.write(np.zeros(flux[:, part].shape, "u4"), extname=f"{arm}_MASK")
        file.write({"TARGETID": np.asarray(fibermap["TARGETID"])}, extname="SCORES")


def write_release(top: Path, files: int, each: int) -> Path:
    """Coadds by HEALPix pixel under `top`, and a catalogue beside them, whose path it returns."""
    from healpy import pix2ang

    rows = []
    for number in range(files):
        spectra, _ = quasar.simulate(each, seed=number, snr=3, redshift=(2.1, 3.5), wavelength=GRID)
        pixel, scatter = (
            20_000 + number,
            np.random.default_rng(number).uniform(-0.2, 0.2, (2, each)),
        )
        ra, dec = np.array(pix2ang(64, pixel, nest=True, lonlat=True))[:, None] + scatter
        ids = FIRST_ID + number * each + np.arange(each)
        fibermap = {"TARGETID": ids, "TARGET_RA": ra, "TARGET_DEC": dec}
        path = top / f"healpix/main/dark/{pixel // 100}/{pixel}/coadd-main-dark-{pixel}.fits"
        write_coadd(path, spectra.flux, spectra.weights, fibermap)
        rows.append(fibermap | {"Z": spectra.redshift})
    catalog = {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}
    for name, value in (("SURVEY", "main"), ("PROGRAM", "dark"), ("LASTNIGHT", 20210101)):
        catalog[name] = np.full(files * each, value)
    fitsio.write(top / "quasars.fits", catalog, extname="QSO_CAT")
    return top / "quasars.fits"
