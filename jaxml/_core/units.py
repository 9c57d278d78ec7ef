"""Units that arrays carry. astropy is imported only once a caller has used it."""

from typing import Any

LIGHT = 299_792.458  # km/s


def unit_of(value: Any) -> Any:
    """Return the astropy unit of a quantity or a table's column, or None for anything else."""
    unit = getattr(value, "unit", None)
    return unit if type(unit).__module__.startswith("astropy.units") else None


def in_unit(name: str, value: Any, unit: Any) -> Any:
    """Return a quantity as plain numbers in `unit`. Anything else is taken to be in it already."""
    if (own := unit_of(value)) is None:
        return value
    numbers = value.data if hasattr(value, "format") else value.value  # a column keeps its mask
    try:
        return numbers if own == unit else numbers * own.to(unit)
    except ValueError:
        raise ValueError(f"{name} is in {own}, which does not convert to {unit}") from None


def without_unit(value: Any) -> Any:
    """Return a quantity's numbers, in its own unit."""
    return in_unit("", value, unit_of(value))


def in_angstroms(name: str, value: Any) -> Any:
    """Return a length, or a list of them, as plain numbers in Å."""
    if isinstance(value, (list, tuple)):
        return [in_angstroms(name, entry) for entry in value]
    return in_unit(name, value, "Angstrom")


def as_weights(weights: Any, values: Any) -> Any:
    """Return inverse variances as plain numbers, for `values` in their own unit."""
    if (own := unit_of(weights)) is None or unit_of(values) is None:
        if own is not None and own != "":
            raise ValueError(f"weights are in {own}, but the values that they weigh have no unit")
        return without_unit(weights)
    return in_unit("weights", weights, unit_of(values) ** -2)


def as_variance(variance: Any, values: Any) -> Any:
    """Return variances as plain numbers, for `values` in their own unit."""
    if unit_of(values) is None:
        return unitless("variance", variance)
    return in_unit("variance", variance, unit_of(values) ** 2)


def unitless(name: str, value: Any) -> Any:
    """Refuse an argument with a unit that nothing would keep track of."""
    if (unit := unit_of(value)) is not None:
        if unit.is_equivalent(""):
            return in_unit(name, value, "")
    elif (unit := getattr(value, "units", None)) is None or not hasattr(value, "to"):
        return value  # nor is it a quantity of pint's or unyt's
    raise ValueError(
        f"{name} has the unit {unit}, which would be lost here; pass plain numbers, in the same"
        " unit every time"
    )
