"""What to say of a spectrum whose continuum cannot be trusted."""

import re
from collections.abc import Mapping
from typing import Any, Generic, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml._core.arrays import A
from jaxml.quasar.continuum.inference import Posterior
from jaxml.quasar.forest import LAST_MEASURED_REDSHIFT

BROAD_ABSORPTION = "broad absorption"
NO_QUASAR = "wrong redshift or not a quasar"
POOR_FIT = "poor fit"
UNCALIBRATED = "not flux-calibrated"
RED_SIDE_ALONE = (
    f"from the red side alone, as τ_eff is unmeasured past z = {LAST_MEASURED_REDSHIFT}"
)

_OUTFLOWS = np.array([[1220, 1238], [1420, 1546]])  # Å: where they absorb in N V and C IV
_BROAD = 7.0  # Å of equivalent width, which narrow doublets seldom reach
_HIGHEST_CHI2 = 4.5

_NO_FLUX_UNIT = r"(?i)\b(counts?|cts?|adus?|dn|electrons?|e-|photons?|ph|normali[sz]ed)(?!\w)"
# The tilt is a spectrum's power-law index less the model's. Real quasars scatter by 0.65 about
# zero. f_ν adds 2 to it, and so do counts on a logarithmic grid, even at an even throughput.
_TILT_WITH_NO_UNIT = 1.6
_TILT_WITH_A_UNIT = 3.0
_NEAR_ONE = 0.1  # a flux that was divided by its continuum has a median this close to 1


class Symptoms(NamedTuple, Generic[A]):
    """The figures that a fit is judged by, for one spectrum or for each of many."""

    chi2: A
    equivalent_width: A  # Å, of the troughs where outflows absorb
    advantage: A  # the log odds of the quasar model over one with no lines

    @staticmethod
    def of(posterior: Posterior, wavelength: Array) -> "Symptoms":
        """Take them from one spectrum's posterior."""
        starts, ends = _OUTFLOWS.T[..., None]
        in_outflows = ((wavelength >= starts) & (wavelength <= ends)).any(0)
        width = jnp.where(in_outflows, posterior.absorbed, 0).sum()
        return Symptoms(posterior.chi2, width, posterior.advantage)

    def findings(self) -> dict[str, Any]:
        """Mark the spectra that earn each flag."""
        return {
            BROAD_ABSORPTION: self.equivalent_width > _BROAD,
            NO_QUASAR: self.advantage < 0,
            POOR_FIT: ~(self.chi2 < _HIGHEST_CHI2),
        }


def with_calibration(
    findings: dict[str, Any], flux_units: np.ndarray, scale: np.ndarray, tilt: np.ndarray
) -> dict[str, Any]:
    """Add the finding that a flux is not f_λ, in place of those that this explains.

    Args:
        findings: As `Symptoms.findings` gives them.
        flux_units: As the files state them, or "".
        scale: Each spectrum's median flux.
        tilt: Its power-law index, less the model's.
    """
    says_so = np.array([bool(re.search(_NO_FLUX_UNIT, unit)) for unit in flux_units])
    is_normalised = findings[NO_QUASAR] & (abs(scale - 1) < _NEAR_ONE)
    is_tilted = tilt > np.where(flux_units == "", _TILT_WITH_NO_UNIT, _TILT_WITH_A_UNIT)
    is_uncalibrated = says_so | is_normalised | is_tilted
    return findings | {
        NO_QUASAR: findings[NO_QUASAR] & ~(says_so | is_normalised),  # a red star is tilted too
        POOR_FIT: findings[POOR_FIT] & ~is_uncalibrated,
        UNCALIBRATED: is_uncalibrated,
    }


def as_text(findings: Mapping[str, Any]) -> np.ndarray:
    """Return a string of flags for each spectrum, which is empty if it has none."""
    rows = np.transpose(list(findings.values()))
    return np.array(["; ".join(np.compress(row, list(findings))) for row in rows], object)


def screened(flags: np.ndarray) -> np.ndarray:
    """Return the flags that bar spectra from training. If most have one, the model is at fault."""
    return flags if np.mean(flags != "") <= 0.5 else np.full(len(flags), "", object)
