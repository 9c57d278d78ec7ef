"""What stands between a quasar's own f_λ and the flux in its file: Galactic dust, and the unit."""

import re

import numpy as np

from jaxml.io.spectra import Spectra

_R_V = 3.1  # the Milky Way's usual ratio A_V / E(B-V)
_LAW_HOLDS = 910, 60_000  # Å
# Schlafly and Finkbeiner (2011) recalibrated the map of Schlegel et al. (1998), whose E(B-V) the
# surveys quote. Each magnitude of it gives this extinction at 1 μm, as in `desiutil.dust`.
_EXTINCTION_AT_ONE_MICRON = 1.029
_PIVOT = 5000  # Å, where f_ν and f_λ are made equal; only their slopes matter


def dust_transmission(wavelength: np.ndarray, ebv: np.ndarray) -> np.ndarray:
    """Return the share of light that passes, by Fitzpatrick's (1999) law. Wavelengths are in Å."""
    from extinction import fitzpatrick99

    law = fitzpatrick99(wavelength.clip(*_LAW_HOLDS).ravel(), 1, _R_V).reshape(wavelength.shape)
    law *= _EXTINCTION_AT_ONE_MICRON / fitzpatrick99(np.array([1e4]), 1, _R_V)
    return np.exp(-0.4 * np.log(10) * ebv * law)


def response(spectra: Spectra, wavelength: np.ndarray) -> np.ndarray | float:
    """Return the factor from each quasar's own f_λ to its flux as given: (count, n), or just 1.

    `wavelength` is observed, in Å, and is (n,) or (count, n).
    """
    # Spectra with no redshifts are in the rest frame, where the dust's wavelengths are unknown.
    ebv = np.nan_to_num(spectra.filled("ebv")) * (spectra.redshift is not None)
    is_f_nu = np.array(
        [bool(re.search("Jy|Hz|(?i:fnu)", unit)) for unit in spectra.filled("flux_unit")]
    )
    factor: np.ndarray | float = 1.0
    if ebv.any():
        factor = dust_transmission(np.nan_to_num(wavelength, nan=_PIVOT), ebv[:, None])
    if is_f_nu.any():
        factor *= np.nan_to_num(wavelength / _PIVOT, nan=1) ** (2 * is_f_nu[:, None])
    return factor
