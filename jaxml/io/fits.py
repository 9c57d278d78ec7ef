"""Spectra in FITS files: SDSS and BOSS spectra, DESI coadds, and tables of named columns."""

from pathlib import Path
from typing import Any

import numpy as np

from jaxml.io import columns, identifiers
from jaxml.io.fits_files import open_fits
from jaxml.io.headings import Heading, angstroms_per, heading
from jaxml.io.spectra import Spectra


def column_names(hdu: Any) -> list[str]:
    return [name.lower() for name in hdu.get_colnames()] if hdu.get_exttype() != "IMAGE_HDU" else []


def sdss_id(plate: Any, mjd: Any, fibre: Any) -> str:
    return f"spec-{int(plate):04d}-{int(mjd)}-{int(fibre):04d}"


def _headings(hdu: Any) -> list[Heading]:
    if not (names := column_names(hdu)):
        return []
    header = hdu.read_header()
    return [heading(name, str(header.get(f"TUNIT{j + 1}") or "")) for j, name in enumerate(names)]


def holds_spectra(path: Path) -> bool:
    with open_fits(path) as file:
        return any(
            hdu.get_extname().upper().endswith("_FLUX") or columns.holds_spectra(_headings(hdu))
            for hdu in file
        )


def read_fits(path: Path, uncertainty: str | None, label: str) -> Spectra:
    with open_fits(path) as file:
        names = set(column_names(file[1])) if len(file) > 1 else set()
        if {"loglam", "flux", "ivar"} <= names:
            return _sdss(file)
        if "FIBERMAP" in file:
            return _desi(file)
        tables = [hdu for hdu in file if columns.holds_spectra(_headings(hdu))]
        if len(tables) == 1:
            return _table(tables[0], uncertainty, label)
    if tables:
        raise ValueError(f"it has {len(tables)} tables of spectra; save each in a file of its own")
    raise ValueError(
        "this is not an SDSS or BOSS spectrum, a DESI coadd, or a table with WAVELENGTH and FLUX"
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
    wanted += {"thing_id", "plug_ra", "plug_dec"} & set(column_names(file[2]))
    [row] = file[2].read(columns=wanted, lower=True)
    about = dict(zip(row.dtype.names, row.tolist(), strict=True))
    # LOGLAM is a float32 rounding of a lattice with steps of 1e-4.
    steps = pixels["loglam"].astype(float) * 1e4
    steps = steps.round() if (abs(steps - steps.round()) < 0.05).all() else steps
    name = sdss_id(about["plate"], about["mjd"], about["fiberid"])
    redshift = float(about["z"]) if about["z"] > -1 else np.nan
    wavelength = columns.in_angstroms(
        _headings(file[1])[column_names(file[1]).index("loglam")], steps / 1e4
    )
    thing = [about["thing_id"]] if about.get("thing_id", 0) > 0 else None
    place: dict[str, Any] = {
        "object_id": thing,
        "ra": about.get("plug_ra"),
        "dec": about.get("plug_dec"),
    }
    return Spectra(wavelength, *_cleaned(pixels["flux"], pixels["ivar"]), redshift, [name], **place)


def _desi(file: Any) -> Spectra:
    """The arms overlap on one lattice, where they are merged by inverse variance."""
    arms = [arm for arm in ("B", "R", "Z", "BRZ") if f"{arm}_WAVELENGTH" in file]
    needed = [f"{arm}_{kind}" for arm in arms or "B" for kind in ("FLUX", "IVAR", "MASK")]
    if missing := [name for name in needed if name not in file]:
        raise ValueError(f"the DESI coadd lacks {missing[0]}; the file may be truncated")
    wanted = {"targetid", "target_ra", "target_dec"} & set(column_names(file["FIBERMAP"]))
    targets = file["FIBERMAP"].read(columns=list(wanted), lower=True)
    ids = targets["targetid"]
    place = {name[7:]: targets[name] for name in wanted - {"targetid"}}
    grids = [_desi_grid(file[f"{arm}_WAVELENGTH"]) for arm in arms]
    wavelength = np.unique(np.concatenate(grids))
    weights, weighted = np.zeros((2, len(ids), len(wavelength)))
    for arm, grid in zip(arms, grids, strict=True):
        flux, ivar = _cleaned(file[f"{arm}_FLUX"].read(), file[f"{arm}_IVAR"].read())
        ivar[file[f"{arm}_MASK"].read() != 0] = 0
        pixels = wavelength.searchsorted(grid)
        weights[:, pixels] += ivar
        weighted[:, pixels] += ivar * np.where(ivar > 0, flux, 0)
    flux = np.divide(weighted, weights, out=np.full_like(weights, np.nan), where=weights > 0)
    return Spectra(wavelength, flux, weights, np.nan, ids, object_id=ids, **place)


def _desi_grid(hdu: Any) -> np.ndarray:
    scale = angstroms_per(str(hdu.read_header().get("BUNIT") or ""))
    return (hdu.read().astype(float) * scale).round(3)


def _table(hdu: Any, uncertainty: str | None, label: str) -> Spectra:
    """A row for each pixel, or a row of arrays for each spectrum."""
    rows, headings = hdu.read(vstorage="object"), _headings(hdu)
    if not len(rows):
        raise ValueError("the table has no rows")
    raw = [rows[name] for name in rows.dtype.names]
    flux = raw[[column.role for column in headings].index("flux")]
    for j, column in enumerate(raw):  # only a column shaped like the flux could be its noise
        if not headings[j].role and (column.shape != flux.shape or column.dtype.kind == "U"):
            headings[j] = Heading(columns.UNUSED)
    headings = columns.settled(headings, uncertainty)

    def values(j: int, role: str) -> Any:
        if role in columns.TEXT_ROLES:
            return [identifiers.plain(identifiers.from_ascii(str(entry))) for entry in raw[j]]
        return read_numbers(hdu, j, raw[j])

    found = {j: values(j, headings[j].role) for j in columns.used(headings)}
    return columns.from_columns(headings, found, label)


def read_numbers(hdu: Any, number: int, column: np.ndarray) -> np.ndarray:
    """A column as floats, with NaN for its null value and past the end of a short row."""
    if column.dtype == object:
        numbers = np.full((len(column), max(map(len, column))), np.nan)
        for row, entries in zip(numbers, column, strict=True):
            row[: len(entries)] = entries
    else:
        numbers = column.astype(float).reshape(len(column), *[-1] * (column.ndim > 1))
    header = hdu.read_header()
    if isinstance(null := header.get(f"TNULL{number + 1}"), int):
        scale, zero = header.get(f"TSCAL{number + 1}", 1), header.get(f"TZERO{number + 1}", 0)
        numbers[abs(numbers - (null * scale + zero)) < abs(scale) / 2] = np.nan
    return numbers
