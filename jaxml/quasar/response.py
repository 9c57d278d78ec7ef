"""What stands between a quasar's own f_λ and the flux in its file: Galactic dust, and the unit."""

import re

import numpy as np

from jaxml.io.spectra import Spectra

_R_V = 3.1
_LAW_HOLDS = 910, 60_000  # Å


def response(spectra: Spectra, wavelength: np.ndarray) -> np.ndarray | None:
    """The factor for each spectrum at those observed wavelengths; None if it is 1 for all."""
    ebv = np.nan_to_num(spectra.filled("ebv")) * (spectra.redshift is not None)
    per_frequency = np.array([bool(re.search("Jy|Hz", u)) for u in spectra.filled("flux_unit")])
    if not (ebv.any() or per_frequency.any()):
        return None
    from extinction import fitzpatrick99

    wavelength = np.nan_to_num(wavelength, nan=1e4)
    law = fitzpatrick99(wavelength.clip(*_LAW_HOLDS).ravel(), _R_V, _R_V).reshape(wavelength.shape)
    factor = np.exp(-0.4 * np.log(10) * ebv[:, None] * law)
    if per_frequency.any():
        factor *= (wavelength / 5000) ** (2 * per_frequency[:, None])
    return factor
