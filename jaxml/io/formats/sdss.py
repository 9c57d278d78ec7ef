"""The `spec` files of SDSS-I to SDSS-V."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxml.io import columns, quality
from jaxml.io.fits_layout import read_columns
from jaxml.io.headings import heading
from jaxml.io.source import Source
from jaxml.io.spectra import Spectra, good_weights

DESCRIPTION = "SDSS and BOSS spec files"
FLUX_UNIT = "1e-17 erg/(s cm2 Angstrom)"  # DESI's too
# Of AND_MASK: FULLREJECT, NOSKY, BRIGHTSKY and COMBINEREJ. Bits 0 to 15 describe the whole fibre.
_BAD_PIXEL = 2**18 | 2**22 | 2**23 | 2**25
_STEPS_PER_DEX = 1e4
_NAMING = ("plate", "mjd", "fiberid"), ("field", "mjd", "catalogid")
_PLACES = ("plug_ra", "plug_dec"), ("fiber_ra", "fiber_dec"), ("racat", "deccat"), ("ra", "dec")
_QUALITY = "zwarning", "class", "objtype", "platequality", "fieldquality"
_ABOUT = {"z", "thing_id", "extinction", "ebv", "sfd_ebv"}.union(_QUALITY, *_NAMING, *_PLACES)


def recognises(source: Source) -> bool:
    """A user's own table may have the pixels' columns too, but not the rest."""
    hdus = source.hdus
    names = set(hdus[1].columns if len(hdus) > 1 else ())
    has_the_rest = "and_mask" in names or (len(hdus) > 2 and "mjd" in hdus[2].columns)
    return {"loglam", "flux", "ivar"} <= names and has_the_rest


def read(source: Source) -> Iterator[Spectra]:
    """HDU 1 has the pixels, and HDU 2 a row about the object."""
    if len(source.hdus) < 3:
        raise ValueError("the SDSS file is truncated: HDU 2, with its redshift, is missing")
    _, table, row, *_ = source.hdus
    with source.plain.open("rb") as file:
        pixels = read_columns(file, table, ("loglam", "flux", "ivar", "and_mask"))
        about = {name: a[0].tolist() for name, a in read_columns(file, row, _ABOUT).items()}
    axis = heading("loglam", table.text(f"TUNIT{table.columns.index('loglam') + 1}"))
    wavelength = columns.in_angstroms(axis, on_the_lattice(pixels["loglam"]))
    weights = good_weights(pixels["flux"], pixels["ivar"], pixels.get("and_mask", 0) & _BAD_PIXEL)
    yield Spectra(wavelength, pixels["flux"].astype(float), weights, **_described(about))


def on_the_lattice(loglam: np.ndarray) -> np.ndarray:
    """Undo the rounding of log₁₀ λ on the survey's lattice, so that files share a grid."""
    steps = loglam.astype(float) * _STEPS_PER_DEX
    is_near = (abs(steps - steps.round()) < 0.05).all()  # float32 is good to 0.003 steps
    return (steps.round() if is_near else steps) / _STEPS_PER_DEX


def _described(about: dict[str, Any]) -> dict[str, Any]:
    keys = next((keys for keys in _NAMING if set(keys) <= about.keys()), None)
    if keys is None or "z" not in about:
        raise ValueError("HDU 2 needs Z and MJD, with PLATE and FIBERID or FIELD and CATALOGID")
    plate, mjd, fibre = (int(about[key]) for key in keys)
    ra, dec = next((place for place in _PLACES if set(place) <= about.keys()), _PLACES[0])
    thing = int(about.get("catalogid", 0)) or about.get("thing_id", 0)
    zwarn = about.get("zwarning", -1)
    ebv = about.get("ebv", about.get("sfd_ebv", np.nan))
    if np.shape(about.get("extinction", 0)) == (5,):
        ebv = quality.ebv_from_extinction(about["extinction"])
    plate_quality = about.get("platequality", about.get("fieldquality", ""))
    veto = quality.observation_veto(0, about.get("objtype", ""), zwarn, plate_quality)
    return {
        "ids": f"spec-{plate:0{4 if keys[0] == 'plate' else 6}d}-{mjd}-{fibre:04d}",
        "redshift": about["z"] if about["z"] > -1 else np.nan,
        "object_id": str(thing) if thing > 0 else "",
        "ra": about.get(ra),
        "dec": about.get(dec),
        "ebv": ebv if ebv >= 0 else np.nan,
        "flux_unit": FLUX_UNIT,
        "zwarn": zwarn,
        "veto": veto or quality.redshift_veto(zwarn, about.get("class", "")),
    }
