"""Which spectra the surveys' own forest analyses would not take for quasars."""

FIBRE = "its fibre"  # how a reason starts if it is about the observation, not the redshift
_MANY_OUTLIERS = 2**4  # a warning that SDSS says to ignore, as bright spectra often have it
_WARNINGS = {
    0: "SKY",
    1: "LITTLE_COVERAGE",
    2: "SMALL_DELTA_CHI2",
    3: "NEGATIVE_MODEL",
    5: "Z_FITLIMIT",
    6: "NEGATIVE_EMISSION",
    7: "UNPLUGGED",
    8: "BAD_TARGET",
    9: "NODATA",
    10: "BAD_MINFIT",
    11: "POORDATA",
}
# DESI's RESTRICTED, BADAMPR and BADAMPZ, which leave the forest's arm sound.
_HARMLESS_STATUS = 2**3 | 2**23 | 2**24


def redshift_veto(zwarn: int = 0, kind: str = "") -> str:
    """From ZWARN or ZWARNING, and SPECTYPE or CLASS; "" if both are in order."""
    if bits := max(zwarn, 0) & ~_MANY_OUTLIERS:
        names = ", ".join(name for bit, name in _WARNINGS.items() if bits >> bit & 1)
        return f"its redshift has the warning {zwarn}" + f" ({names})" * bool(names)
    kind = kind.strip().upper()
    return "" if kind in ("", "QSO", "QUASAR") else f"the pipeline classes it as {kind}"


def fibre_veto(status: int = 0, objtype: str = "") -> str:
    if (objtype := objtype.strip().upper()) in ("SKY", "BAD", "NON"):
        return f"{FIBRE} is of type {objtype}"
    return f"{FIBRE} has the status {status}" if status & ~_HARMLESS_STATUS else ""
