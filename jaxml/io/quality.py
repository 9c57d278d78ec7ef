"""Which spectra the surveys' own forest analyses would leave out, and how they quote the dust.

A veto is about the observation, or about the redshift and class. A catalogue of quasars, or the
user, can vouch for the second kind alone.
"""

from collections.abc import Sequence

import numpy as np

_ABOUT_THE_OBSERVATION = "its fibre", "its plate", "its observation"  # how those vetoes start
# The bits of ZWARNING and ZWARN. MANY_OUTLIERS (4) is left out: bright spectra often have it.
_BAD_OBSERVATION = {0: "SKY", 1: "LITTLE_COVERAGE", 7: "UNPLUGGED", 8: "BAD_TARGET", 9: "NODATA"}
_BAD_REDSHIFT = {
    2: "SMALL_DELTA_CHI2",
    3: "NEGATIVE_MODEL",
    5: "Z_FITLIMIT",
    6: "NEGATIVE_EMISSION",
    10: "BAD_MINFIT",
    11: "POORDATA",
}
_MANY_OUTLIERS = 2**4
# The bits of DESI's fibre status that leave the forest sound. Bad columns are masked one by one.
_HARMLESS_STATUS = {
    3: "RESTRICTED",
    13: "NEARCHARGETRAP",
    14: "VARIABLETHRU",
    20: "MANYBADCOL",
    23: "BADAMPR",
    24: "BADAMPZ",
}
# SDSS's EXTINCTION in g and r for each magnitude of E(B-V): first by Schlegel et al. (1998), and
# in later files by Schlafly and Finkbeiner (2011). The ratio of the two bands tells which.
_EXTINCTION_SCALES = (3.793, 2.751), (3.303, 2.285)


def _named(bits: int, names: dict[int, str]) -> str:
    return ", ".join(name for bit, name in names.items() if bits >> bit & 1)


def observation_veto(status: int = 0, objtype: str = "", zwarn: int = 0, plate: str = "") -> str:
    """Say what is wrong with an observation, or "".

    The arguments are the columns FIBERSTATUS, OBJTYPE, ZWARNING and PLATEQUALITY.
    """
    objtype = objtype.strip().upper()
    plate = plate.strip().lower()
    if objtype in ("SKY", "BAD", "NON"):
        return f"its fibre is of type {objtype}"
    if status & ~sum(2**bit for bit in _HARMLESS_STATUS):
        return f"its fibre has the status {status}"
    if names := _named(max(zwarn, 0), _BAD_OBSERVATION):
        return f"its observation has the warning {zwarn} ({names})"
    return "" if plate in ("", "good") else f"its plate's quality is {plate}"


def redshift_veto(zwarn: int = 0, kind: str = "") -> str:
    """Say what is wrong with ZWARN or ZWARNING, and SPECTYPE or CLASS, or "" if nothing is."""
    if bits := max(zwarn, 0) & ~_MANY_OUTLIERS:
        names = _named(bits, _BAD_REDSHIFT)
        return f"its redshift has the warning {zwarn}" + (f" ({names})" if names else "")
    kind = kind.strip().upper()
    return "" if kind in ("", "QSO", "QUASAR") else f"the pipeline classes it as {kind}"


def despite_vouching(veto: str) -> str:
    """Return what is left of a veto once the redshift and the class are vouched for."""
    return veto if veto.startswith(_ABOUT_THE_OBSERVATION) else ""


def ebv_from_extinction(ugriz: Sequence[float]) -> float:
    """Return E(B-V) on the scale of Schlegel et al., from SDSS's extinctions in its five bands."""
    _, g, r, *_ = ugriz
    if not g >= 0:
        return np.nan
    per_ebv, _ = min(_EXTINCTION_SCALES, key=lambda scale: abs(r - g * scale[1] / scale[0]))
    return g / per_ebv
