"""Fit the model that ships in the package, to the SDSS and BOSS quasars in $JAXML_DATA."""

import os
from dataclasses import replace
from pathlib import Path

from jaxml import Spectra, quasar, read_spectra
from jaxml.io.spectra import stack
from jaxml.quasar.continuum.model import BUNDLED

DATA = Path(os.environ.get("JAXML_DATA", "data"))
LOWEST_REDSHIFT = 2.0  # below it, a spectrum ends before Lyman α


def training_set() -> Spectra:
    """With the catalogues' redshifts."""
    plate = read_spectra(DATA / "boss", catalog=DATA / "boss-catalog.fits.gz")
    spectra = stack([plate, read_spectra(DATA / "quasars", catalog=DATA / "quasars-catalog.csv")])
    return spectra[spectra.redshift > LOWEST_REDSHIFT]


if __name__ == "__main__":
    model = quasar.fit_continuum(training_set())
    origin = model.origin | {"credit": "the Sloan Digital Sky Survey"}
    replace(model, origin=origin, left_out=[]).save(BUNDLED)
    print(*(f"left out {name}: {reason}" for name, reason in model.left_out), origin, sep="\n")
