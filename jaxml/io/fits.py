"""Spectra in FITS files: tell the kinds apart, and read tables of named columns."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxml.io import columns, desi, identifiers, images, sdss, smoothed_fits
from jaxml.io.fits_files import column_names, open_fits, opened, read_numbers, whole_fits
from jaxml.io.headings import Heading, heading
from jaxml.io.spectra import Spectra


def _headings(hdu: Any) -> list[Heading]:
    if not (names := column_names(hdu)):
        return []
    header = hdu.read_header()
    return [heading(name, str(header.get(f"TUNIT{j + 1}") or "")) for j, name in enumerate(names)]


def holds_spectra(path: Path) -> bool:
    with open_fits(path) as file:
        return bool(images.vectors(file)) or any(map(_holds_flux, file))


def _holds_flux(hdu: Any) -> bool:
    return hdu.get_extname().upper().endswith("_FLUX") or columns.holds_spectra(_headings(hdu))


def read_fits(
    path: Path,
    uncertainty: str | None,
    label: str,
    describe: Callable[[Spectra], Spectra],
    wanted: Callable[[Spectra], np.ndarray] | None,
) -> Iterator[Spectra]:
    """`describe` adds what catalogues say, which may settle whether the pixels are `wanted`."""
    with whole_fits(path) as (plain, hdus):
        if sdss.is_sdss(hdus):
            yield describe(sdss.read_sdss(plain, hdus))
            return
        with opened(plain) as file:
            names = [hdu.get_extname().upper() for hdu in file]
            if desi.is_desi(names):
                yield from desi.with_pixels(file, names, describe(desi.targets(file)), wanted)
            elif smoothed_fits.is_ours(hdus):
                yield from map(describe, smoothed_fits.read(file))
            else:
                yield describe(_other(file, uncertainty, label))


def _other(file: Any, uncertainty: str | None, label: str) -> Spectra:
    tables = [hdu for hdu in file if columns.holds_spectra(_headings(hdu))]
    if len(tables) > 1:
        raise ValueError(f"it has {len(tables)} tables of spectra; save each in a file of its own")
    if tables:
        spectra = _table(tables[0], uncertainty, label)
    elif vectors := images.vectors(file):
        spectra = images.read_image(vectors, label)
    else:
        raise ValueError(
            "this is not an SDSS or BOSS spectrum, a DESI coadd, a table with WAVELENGTH and FLUX,"
            " or a one-dimensional image"
        )
    header = file[0].read_header()
    place = {name: header.get(name.upper()) for name in ("ra", "dec")}
    if len(spectra) == 1 and spectra.ra is None and {*map(type, place.values())} <= {float, int}:
        return replace(spectra, **place)
    return spectra


def _table(hdu: Any, uncertainty: str | None, label: str) -> Spectra:
    """A row for each pixel, or a row of arrays for each spectrum."""
    rows, headings = hdu.read(vstorage="object"), _headings(hdu)
    if not len(rows):
        raise ValueError("the table has no rows")
    raw = [rows[name] for name in rows.dtype.names]
    flux = raw[[column.role for column in headings].index("flux")]
    for j, column in enumerate(raw):
        is_text = column.dtype.kind == "U"
        could_be_noise = column.shape == flux.shape and not is_text
        is_sexagesimal = is_text and headings[j].role in ("ra", "dec")
        if is_sexagesimal or not (headings[j].role or could_be_noise):
            headings[j] = Heading(columns.UNUSED)
    headings = columns.settled(headings, uncertainty)

    def values(j: int, role: str) -> Any:
        if role in columns.TEXT_ROLES:
            return [identifiers.plain(identifiers.from_ascii(str(entry))) for entry in raw[j]]
        return read_numbers(hdu, j, raw[j])

    found = {j: values(j, headings[j].role) for j in columns.used(headings)}
    return columns.from_columns(headings, found, label)
