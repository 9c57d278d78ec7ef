"""A quasar's emission lines and the power law beneath them."""

from typing import NamedTuple

import numpy as np


class Lines(NamedTuple):
    """Gaussian emission lines, with an entry for each in every field."""

    centre: np.ndarray  # Å
    equivalent_width: np.ndarray  # Å
    velocity: np.ndarray  # σ, in km/s
    ionisation: np.ndarray  # how high it is, from 0 to 1
    metallicity: np.ndarray  # how much the strength follows it, from 0 to 1


SLOPE = -1.5  # of a typical f_λ
# Round values typical of composite spectra.
LINES = Lines(*np.transpose([
    [1025.72, 4.0, 2200, 0.3, 0.0],  # Lyβ
    [1033.82, 6.0, 2200, 1.0, 0.2],  # O VI
    [1071.00, 2.5, 2600, 0.2, 0.8],  # Fe II, Ar I, N II
    [1122.00, 3.0, 2800, 0.2, 0.8],  # Fe III
    [1175.70, 1.2, 1600, 0.4, 0.6],  # C III*
    [1215.67, 28.0, 1000, 0.6, 0.0],  # Lyα core
    [1215.67, 58.0, 4800, 0.5, 0.0],  # Lyα wings
    [1240.14, 16.0, 1900, 0.8, 1.0],  # N V
    [1262.59, 2.0, 1400, 0.0, 0.7],  # Si II
    [1304.35, 2.5, 1400, 0.0, 0.5],  # O I, Si II
    [1335.30, 1.0, 1300, 0.0, 0.5],  # C II
    [1399.80, 9.0, 2300, 0.5, 0.7],  # Si IV, O IV]
    [1486.50, 0.6, 1500, 0.7, 1.0],  # N IV]
    [1549.06, 15.0, 1300, 1.0, 0.0],  # C IV core
    [1549.06, 22.0, 3800, 0.8, 0.1],  # C IV wings
    [1640.42, 7.0, 3000, 1.0, 0.0],  # He II
    [1663.48, 4.0, 2500, 0.5, 0.3],  # O III]
    [1858.75, 3.0, 2200, 0.2, 0.8],  # Al III
    [1905.00, 22.0, 2700, 0.4, 0.3],  # C III], Si III]
    [2798.75, 35.0, 2200, 0.0, 0.0],  # Mg II
]))  # fmt: skip
