"""Take the units off a smoother's arguments, and put them back on its results."""

from typing import Any, NamedTuple

from jaxml.arrays import Array
from jaxml.units import as_weights, in_unit, unit_of, without_unit


class Units(NamedTuple):
    """None where there is none."""

    x: Any
    y: Any

    def on_values(self, values: Array, derivative: int = 0) -> Array:
        per_x = self.x**-derivative if derivative and self.x is not None else None
        return _with_unit(_with_unit(values, self.y), per_x)

    def on_bandwidth(self, bandwidth: Array) -> Array:
        return _with_unit(bandwidth, self.x)


def _with_unit(values: Array, unit: Any) -> Array:
    return values if unit is None else unit * values


def plain_numbers(
    x: Any, y: Any, weights: Any, at: Any, bandwidth: Any, absolute_weights: bool
) -> tuple[tuple[Any, ...], Units]:
    """The arguments in the units of `x` and `y`, which plain numbers are taken to be in."""
    units = Units(unit_of(x), unit_of(y))

    def as_x(name: str, value: Any) -> Any:
        if units.x is None and unit_of(value) is not None:
            raise ValueError(f"{name} is in {unit_of(value)}, but x has no unit; give it one")
        return in_unit(name, value, units.x)

    weights = as_weights(weights, y) if absolute_weights else without_unit(weights)
    plain = without_unit(x), without_unit(y), weights, as_x("at", at), as_x("bandwidth", bandwidth)
    return plain, units
