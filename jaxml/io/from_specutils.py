"""specutils' `Spectrum` objects. The library itself is never imported."""

from typing import Any, Protocol

import numpy as np

from jaxml.io import identifiers
from jaxml.io.spectra import Spectra, good_weights


class HasFlux(Protocol):
    """A spectrum of specutils'."""

    @property
    def flux(self) -> Any: ...
    @property
    def spectral_axis(self) -> Any: ...


def is_spectrum(value: Any) -> bool:
    """Say whether a value is one of specutils' spectra."""
    return hasattr(value, "spectral_axis") and hasattr(value, "flux")


def from_specutils(spectrum: Any, label: str) -> Spectra:
    """Convert one, with its mask, its uncertainty and its units."""
    from astropy import units
    from astropy.nddata import InverseVariance

    def as_rows(array: Any) -> np.ndarray:
        array = np.broadcast_to(array, spectrum.flux.shape)
        last = np.moveaxis(array, getattr(spectrum, "spectral_axis_index", -1), -1)
        return last.reshape(-1, last.shape[-1])

    if not spectrum.spectral_axis.unit.is_equivalent(units.AA, units.spectral()):
        raise ValueError(f"the spectral axis is in {spectrum.spectral_axis.unit}; convert it to Å")
    bad = as_rows(False if spectrum.mask is None else spectrum.mask) != 0
    flux = np.where(bad, np.nan, as_rows(spectrum.flux.value))
    weights = None
    if spectrum.uncertainty is not None:
        with np.errstate(divide="ignore"):
            ivar = spectrum.uncertainty.represent_as(InverseVariance).quantity
        weights = good_weights(flux, as_rows(ivar.to_value(spectrum.flux.unit**-2)))
    return Spectra(
        spectrum.spectral_axis.to_value(units.AA, units.spectral()),
        flux,
        weights,
        float(spectrum.redshift) or None,  # zero is its way of saying that it has none
        identifiers.numbered(label, len(flux)) if len(flux) > 1 else label,
        flux_unit=str(spectrum.flux.unit),
    )
