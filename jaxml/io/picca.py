"""Deltas in the layouts that picca reads."""

import gzip
import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxml.io import identifiers
from jaxml.io.blinding import UNBLINDED
from jaxml.io.fits_files import fits_unit, writing_fits
from jaxml.io.spectra import Spectra

_EVEN_STEPS = 1e-3  # as a share of a step; those of a log grid grow by more in a few pixels


class Images(NamedTuple):
    """The forests' pixels, (count, n). The wavelengths may be shared, (n,)."""

    wavelength: np.ndarray
    delta: np.ndarray
    weights: np.ndarray
    expected: np.ndarray


def line_of_sight(name: str) -> int:
    """Return a number for an object. picca never correlates two forests that share one."""
    if re.fullmatch(r"\d{1,19}", name) and int(name) < 2**63:
        return int(name)
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8]) >> 1


def write_deltas(
    path: Path,
    spectra: Spectra,
    images: Images,
    chi2: np.ndarray,
    blinding: str,
    settings: Mapping[str, Any],
) -> None:
    """Write picca's image layout if the grid is shared, or else a table for each forest."""
    objects = np.where(spectra.filled("object_id") == "", spectra.ids, spectra.filled("object_id"))
    metadata = {
        "LOS_ID": np.array(list(map(line_of_sight, objects.tolist()))),
        "RA": np.radians(spectra.ra),
        "DEC": np.radians(spectra.dec),
        "Z": spectra.redshift,
        "CHI2": chi2,
        "ID": np.array(list(map(identifiers.to_ascii, spectra.ids))),
    }
    pixels = {
        "LAMBDA": images.wavelength,
        "DELTA" if blinding == UNBLINDED else "DELTA_BLIND": images.delta,
        "WEIGHT": images.weights,
        "CONT": images.expected,
    }
    flux_units = {fits_unit(unit) for unit in set(spectra.filled("flux_unit").tolist())}
    units = {"RA": "rad", "DEC": "rad", "LAMBDA": "Angstrom"}
    units["CONT"] = flux_units.pop() if len(flux_units) == 1 else ""
    with writing_fits(path, settings) as file:
        if images.wavelength.ndim == 1:
            header = {"BUNIT": "Angstrom"} | _spacing(images.wavelength)
            file.write(pixels.pop("LAMBDA"), extname="LAMBDA", header=header)
            listed = [units.get(name, "") for name in metadata]
            file.write(metadata, extname="METADATA", header={"BLINDING": blinding}, units=listed)
            for name, image in pixels.items():
                file.write(image, extname=name, header={"BUNIT": units.get(name, "")})
            return
        for row, kept in enumerate(images.weights > 0):
            table = {name: image[row, kept] for name, image in pixels.items()}
            cards = {name: values[row].tolist() for name, values in metadata.items()}
            cards |= {"ID": cards["ID"].decode(), "BLINDING": blinding}
            file.write(table, header=cards, units=[units.get(name, "") for name in table])


def _spacing(wavelength: np.ndarray) -> dict[str, Any]:
    """Describe a grid, for picca's --rebin-factor. Its last pixel may be a partial one."""
    steps = np.diff(wavelength)[:-1]
    if np.ptp(steps) < _EVEN_STEPS * steps[0]:
        return {"WAVE_SOLUTION": "lin", "DELTA_LAMBDA": round(np.median(steps).item(), 6)}
    return {"WAVE_SOLUTION": "log", "DELTA_LOG_LAMBDA": np.median(np.diff(np.log10(wavelength)))}


def write_attributes(
    path: Path, tables: Mapping[str, Mapping[str, np.ndarray]], settings: Mapping[str, Any]
) -> None:
    """Write the tables by their names, gzipped. FITORDER has picca project out mean and slope."""
    with writing_fits(path.with_name("attributes.fits"), settings) as file:
        for name, table in tables.items():
            file.write(table, extname=name)
        file.write(
            {"LOS_ID": np.zeros(0, np.int64)}, extname="FIT_METADATA", header={"FITORDER": 1}
        )
    path.write_bytes(gzip.compress(path.with_name("attributes.fits").read_bytes(), mtime=0))
