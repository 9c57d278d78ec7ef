"""The `spec` files of SDSS-I to SDSS-V."""

from pathlib import Path
from typing import Any

import numpy as np

from jaxml.io import columns, quality
from jaxml.io.fits_layout import Hdu, read_columns
from jaxml.io.headings import heading
from jaxml.io.spectra import Spectra, good_weights

FLUX_UNIT = "1e-17 erg/(s cm2 Angstrom)"  # DESI's too
G_PER_EBV = 3.793  # magnitudes of extinction in g, as picca takes it
# Of AND_MASK: FULLREJECT, NOSKY, BRIGHTSKY and COMBINEREJ. Bits 0 to 15 describe the whole fibre.
_BAD_PIXEL = 2**18 | 2**22 | 2**23 | 2**25
_NAMING = ("plate", "mjd", "fiberid"), ("field", "mjd", "catalogid")
_PLACES = ("plug_ra", "plug_dec"), ("fiber_ra", "fiber_dec"), ("racat", "deccat"), ("ra", "dec")
_ABOUT = {"z", "zwarning", "class", "objtype", "thing_id", "extinction", "ebv", "sfd_ebv"}.union(
    *_NAMING, *_PLACES
)


def is_sdss(hdus: list[Hdu]) -> bool:
    """A user's own table may have these columns too, but not the rest."""
    names = set(hdus[1].columns if len(hdus) > 1 else ())
    has_the_rest = "and_mask" in names or (len(hdus) > 2 and "mjd" in hdus[2].columns)
    return {"loglam", "flux", "ivar"} <= names and has_the_rest


def read_sdss(path: Path, hdus: list[Hdu]) -> Spectra:
    if len(hdus) < 3:
        raise ValueError("the SDSS file is truncated: HDU 2, with its redshift, is missing")
    with path.open("rb") as file:
        pixels = read_columns(file, hdus[1], ("loglam", "flux", "ivar", "and_mask"))
        about = {name: a[0].tolist() for name, a in read_columns(file, hdus[2], _ABOUT).items()}
    # LOGLAM is a float32 rounding of a lattice with steps of 1e-4.
    steps = pixels["loglam"].astype(float) * 1e4
    steps = steps.round() if (abs(steps - steps.round()) < 0.05).all() else steps
    axis = heading("loglam", hdus[1].text(f"TUNIT{hdus[1].columns.index('loglam') + 1}"))
    weights = good_weights(pixels["flux"], pixels["ivar"], pixels.get("and_mask", 0) & _BAD_PIXEL)
    wavelength = columns.in_angstroms(axis, steps / 1e4)
    return Spectra(wavelength, pixels["flux"].astype(float), weights, **_described(about))


def _described(about: dict[str, Any]) -> dict[str, Any]:
    keys = next((keys for keys in _NAMING if set(keys) <= about.keys()), None)
    if keys is None or "z" not in about:
        raise ValueError("HDU 2 needs Z and MJD, with PLATE and FIBERID or FIELD and CATALOGID")
    plate, mjd, fibre = (int(about[key]) for key in keys)
    ra, dec = next((place for place in _PLACES if set(place) <= about.keys()), _PLACES[0])
    thing = int(about.get("catalogid", 0)) or about.get("thing_id", 0)
    zwarn, ebv = about.get("zwarning", -1), about.get("ebv", about.get("sfd_ebv", np.nan))
    if np.shape(about.get("extinction", 0)) == (5,):
        ebv = about["extinction"][1] / G_PER_EBV
    return {
        "ids": f"spec-{plate:0{4 if keys[0] == 'plate' else 6}d}-{mjd}-{fibre:04d}",
        "redshift": about["z"] if about["z"] > -1 else np.nan,
        "object_id": str(thing) if thing > 0 else "",
        "ra": about.get(ra),
        "dec": about.get(dec),
        "ebv": ebv if ebv >= 0 else np.nan,
        "flux_unit": FLUX_UNIT,
        "zwarn": zwarn,
        "veto": quality.fibre_veto(0, about.get("objtype", ""))
        or quality.redshift_veto(zwarn, about.get("class", "")),
    }
