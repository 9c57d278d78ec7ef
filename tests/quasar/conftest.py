import numpy as np
import pytest

from jaxml import quasar


@pytest.fixture(scope="session")
def absorbed():
    grid = 10 ** (np.arange(35520, 38300) / 1e4)
    return quasar.simulate(1400, snr=5, redshift=(2.2, 3.2), wavelength=grid)
