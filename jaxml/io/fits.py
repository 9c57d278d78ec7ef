"""Spectra in FITS files: SDSS and BOSS spectra, DESI coadds, and the output of `jaxml smooth`."""

import gzip
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from jaxml.io.spectra import Spectra, inverse_variance

SUFFIXES = (".fits", ".fit", ".fts", ".fits.gz", ".fit.gz")
_RECORD = 2880  # bytes; a FITS file is a whole number of these


def is_fits(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES)


@contextmanager
def plain_path() -> Iterator[Path]:
    """A temporary name that CFITSIO takes literally."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder) / "file.fits"


@contextmanager
def open_fits(path: Path) -> Iterator[Any]:
    """A FITS file that is known to be whole."""
    import fitsio

    with ExitStack() as cleanup:
        try:
            # CFITSIO would miss damage to an archive, and reads brackets in a name as a filter.
            packed = path.suffix.lower() == ".gz"
            if packed or set("[(") & set(str(path.absolute())):
                plain = cleanup.enter_context(plain_path())
                with (
                    (gzip.open if packed else open)(path, "rb") as source,
                    plain.open("wb") as copy,
                ):
                    shutil.copyfileobj(source, copy)
                path = plain
            size = path.stat().st_size
            if size == 0 or size % _RECORD:
                raise ValueError(f"the file is {'truncated, or is not FITS' if size else 'empty'}")
            file = cleanup.enter_context(fitsio.FITS(str(path.absolute())))
            if file[len(file) - 1].get_offsets()["data_end"] != size:
                raise ValueError(
                    "the file is truncated or corrupt: its size does not match its headers"
                )
            yield file
        except (OSError, EOFError, zlib.error, RuntimeError) as error:
            if getattr(error, "errno", None):
                raise
            raise ValueError(
                f"the file is corrupt or truncated ({str(error).splitlines()[0]})"
            ) from None


def column_names(hdu: Any) -> list[str]:
    return [name.lower() for name in hdu.get_colnames()] if hdu.get_exttype() != "IMAGE_HDU" else []


def sdss_id(plate: Any, mjd: Any, fibre: Any) -> str:
    return f"spec-{int(plate):04d}-{int(mjd)}-{int(fibre):04d}"


def read_fits(path: Path) -> Spectra:
    with open_fits(path) as file:
        columns = set(column_names(file[1])) if len(file) > 1 else set()
        if {"loglam", "flux", "ivar"} <= columns:
            return _sdss(file)
        if {"id", "wavelength", "flux"} <= columns:
            return _smoothed(file[1].read(lower=True))
        if "FIBERMAP" in file:
            return _desi(file)
    raise ValueError(
        "this is neither an SDSS or BOSS spectrum (LOGLAM, FLUX, IVAR) nor a DESI coadd"
    )


def _cleaned(flux: np.ndarray, ivar: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    good = np.isfinite(flux) & np.isfinite(ivar) & (ivar > 0)
    return flux.astype(float), np.where(good, ivar, 0).astype(float)


def _sdss(file: Any) -> Spectra:
    pixels = file[1].read(columns=["loglam", "flux", "ivar"], lower=True)
    wanted = ["z", "plate", "mjd", "fiberid"]
    if len(file) < 3 or not set(wanted) <= set(column_names(file[2])):
        raise ValueError(
            "HDU 2, with Z, PLATE, MJD and FIBERID, is missing; the file may be truncated"
        )
    [about] = file[2].read(columns=wanted, lower=True)
    # LOGLAM is a float32 rounding of a lattice with steps of 1e-4.
    steps = pixels["loglam"].astype(float) * 1e4
    steps = steps.round() if (abs(steps - steps.round()) < 0.05).all() else steps
    name = sdss_id(about["plate"], about["mjd"], about["fiberid"])
    redshift = float(about["z"]) if about["z"] > -1 else np.nan
    return Spectra(10 ** (steps / 1e4), *_cleaned(pixels["flux"], pixels["ivar"]), redshift, [name])


def _desi(file: Any) -> Spectra:
    """The arms overlap on one lattice, where they are merged by inverse variance."""
    arms = [arm for arm in ("B", "R", "Z", "BRZ") if f"{arm}_WAVELENGTH" in file]
    needed = [f"{arm}_{kind}" for arm in arms or "B" for kind in ("FLUX", "IVAR", "MASK")]
    if missing := [name for name in needed if name not in file]:
        raise ValueError(f"the DESI coadd lacks {missing[0]}; the file may be truncated")
    ids = file["FIBERMAP"].read(columns=["TARGETID"], lower=True)["targetid"]
    grids = [file[f"{arm}_WAVELENGTH"].read().astype(float).round(3) for arm in arms]
    wavelength = np.unique(np.concatenate(grids))
    weights, weighted = np.zeros((2, len(ids), len(wavelength)))
    for arm, grid in zip(arms, grids, strict=True):
        flux, ivar = _cleaned(file[f"{arm}_FLUX"].read(), file[f"{arm}_IVAR"].read())
        ivar[file[f"{arm}_MASK"].read() != 0] = 0
        columns = wavelength.searchsorted(grid)
        weights[:, columns] += ivar
        weighted[:, columns] += ivar * np.where(ivar > 0, flux, 0)
    flux = np.divide(weighted, weights, out=np.full_like(weights, np.nan), where=weights > 0)
    return Spectra(wavelength, flux, weights, np.nan, ids)


def _smoothed(rows: np.ndarray) -> Spectra:
    names, grids = rows.dtype.names or (), rows["wavelength"].reshape(len(rows), -1)
    return Spectra(
        grids[0] if (grids == grids[0]).all() else grids,
        rows["flux"].reshape(grids.shape),
        inverse_variance(rows["error"].astype(float).reshape(grids.shape))
        if "error" in names
        else None,
        rows["redshift"] if "redshift" in names else None,
        np.char.strip(rows["id"]),
    )
