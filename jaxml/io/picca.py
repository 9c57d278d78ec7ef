"""Deltas in the layouts that picca reads."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxml.io import identifiers
from jaxml.io.fits_files import fits_unit, writing_fits
from jaxml.io.spectra import Spectra

_UNBLINDED = {"BLINDING": "none"}


def line_of_sight(name: str) -> int:
    """picca needs a number, and never correlates two forests that share one."""
    if re.fullmatch(r"\d{1,19}", name) and int(name) < 2**63:
        return int(name)
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8]) >> 1


def write_deltas(
    path: Path,
    spectra: Spectra,
    wavelength: np.ndarray,
    images: Mapping[str, np.ndarray],
    chi2: np.ndarray,
    settings: Mapping[str, Any],
) -> None:
    """`images` has DELTA, WEIGHT and CONT: as images if the grid is shared, else as tables."""
    things = np.where(spectra.filled("object_id") == "", spectra.ids, spectra.filled("object_id"))
    about = {
        "LOS_ID": np.array(list(map(line_of_sight, things.tolist()))),
        "RA": np.radians(spectra.ra),
        "DEC": np.radians(spectra.dec),
        "Z": spectra.redshift,
        "CHI2": chi2,
        "ID": np.array(list(map(identifiers.to_ascii, spectra.ids))),
    }
    units = {fits_unit(unit) for unit in set(spectra.filled("flux_unit").tolist())}
    unit_of = {"RA": "rad", "DEC": "rad", "LAMBDA": "Angstrom", "CONT": units.pop() * (not units)}
    with writing_fits(path, settings) as file:
        if wavelength.ndim == 1:
            file.write(
                wavelength, extname="LAMBDA", header={"BUNIT": "Angstrom"} | _step(wavelength)
            )
            names = [unit_of.get(name, "") for name in about]
            file.write(about, extname="METADATA", header=_UNBLINDED, units=names)
            for name, image in images.items():
                file.write(image, extname=name, header={"BUNIT": unit_of.get(name, "")})
            return
        for row, kept in enumerate(images["WEIGHT"] > 0):
            table = {name: a[row, kept] for name, a in {"LAMBDA": wavelength, **images}.items()}
            header = {name: values[row].tolist() for name, values in about.items()}
            header |= {"ID": header["ID"].decode(), **_UNBLINDED}
            file.write(table, header=header, units=[unit_of.get(name, "") for name in table])


def _step(wavelength: np.ndarray) -> dict[str, Any]:
    """For picca's --rebin-factor."""
    steps = np.diff(wavelength)[:-1]
    if np.ptp(steps) < 1e-3 * steps[0]:  # a log grid's steps grow by more in a few pixels
        return {"WAVE_SOLUTION": "lin", "DELTA_LAMBDA": round(np.median(steps).item(), 6)}
    return {"WAVE_SOLUTION": "log", "DELTA_LOG_LAMBDA": np.median(np.diff(np.log10(wavelength)))}


def write_attributes(
    path: Path, rest: np.ndarray, mean: np.ndarray, settings: Mapping[str, Any]
) -> None:
    """FITORDER tells picca to project out each forest's mean and slope."""
    with writing_fits(path, settings) as file:
        file.write({"LOGLAM_REST": np.log10(rest), "MEAN_CONT": mean}, extname="CONT")
        file.write(
            {"LOS_ID": np.zeros(0, np.int64)}, extname="FIT_METADATA", header={"FITORDER": 1}
        )
