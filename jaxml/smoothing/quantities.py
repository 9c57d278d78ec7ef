"""Take units and dates off a smoother's arguments, and put them back on its results."""

import datetime
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxml._core.arrays import AnyArray, is_traced, namespace
from jaxml._core.checks import require
from jaxml._core.units import LIGHT, as_weights, in_unit, unit_of, without_unit

_SECOND = np.timedelta64(1, "s")


class Units(NamedTuple):
    """The units of a call, which are None where it has none."""

    x: Any  # of the coordinate that the fit is in
    y: Any
    scale: str = "linear"  # or "time", in seconds; or a coordinate made from x: "velocity", "pixel"

    def coordinates(self, x: AnyArray, at: AnyArray) -> tuple[AnyArray, AnyArray]:
        """Return the points and the queries in the coordinate that the fit is in."""
        if self.scale == "velocity":
            return _as_velocity("x", x), None if at is None else _as_velocity("at", at)
        return _as_pixels(x, at) if self.scale == "pixel" else (x, at)

    def on_values(self, values: AnyArray, derivative: int = 0) -> AnyArray:
        """Give fitted values, or their derivatives, their unit."""
        per_x = self.x**-derivative if derivative and self.x is not None else None
        return _with_unit(_with_unit(values, self.y), per_x)

    def on_bandwidth(self, bandwidth: AnyArray) -> AnyArray:
        """Give a bandwidth its unit, or make it a span of time."""
        if self.scale == "time" and not isinstance(bandwidth, jax.Array):
            return bandwidth * _SECOND.astype("m8[ns]" if np.nanmax(bandwidth) < 1e9 else "m8[ms]")
        return _with_unit(bandwidth, self.x)


def _with_unit(values: AnyArray, unit: Any) -> AnyArray:
    return values if unit is None or isinstance(values, jax.Array) else unit * values


class PlainArguments(NamedTuple):
    """A smoother's arguments, with no units."""

    x: Any
    y: Any
    weights: Any
    at: Any
    bandwidth: Any


def plain_numbers(
    x: Any, y: Any, weights: Any, at: Any, bandwidth: Any, absolute_weights: bool
) -> tuple[PlainArguments, Units]:
    """Return the arguments in the units of `x` and `y`, which plain numbers are taken to be in.

    A bandwidth of None, for functions that take none, becomes 1.
    """
    units = Units(unit_of(x), unit_of(y))
    own = unit_of(bandwidth)
    weights = as_weights(weights, y) if absolute_weights else without_unit(weights)

    def as_x(name: str, value: Any) -> Any:
        if unit_of(x) is None and unit_of(value) is not None:
            raise ValueError(f"{name} is in {unit_of(value)}, but x has no unit; give it one")
        return in_unit(name, value, unit_of(x))

    is_spectral = units.x is None or units.x.is_equivalent(("m", "Hz", "eV"))
    if _kind(x) in ("M", "m"):
        units = units._replace(scale="time")
        x, at, bandwidth = _as_seconds(x, at, bandwidth)
    elif own is not None and is_spectral and own.is_equivalent("km/s"):
        bandwidth = bandwidth.to("km/s")
        units = Units(bandwidth.unit, units.y, "velocity")
        at = as_x("at", at)
    elif own is not None and own == "pix" and units.x != own:
        units = Units(own, units.y, "pixel")
        at = as_x("at", at)
    else:
        at = as_x("at", at)
        bandwidth = as_x("bandwidth", bandwidth)
    bandwidth = 1.0 if bandwidth is None else without_unit(bandwidth)
    return PlainArguments(without_unit(x), without_unit(y), weights, at, bandwidth), units


def _kind(value: Any) -> str:
    """Return NumPy's letter for the type, which is M for dates and m for spans of time."""
    first = value[0] if isinstance(value, (list, tuple)) and value else value
    if isinstance(first, (datetime.date, datetime.timedelta)):
        return "M" if isinstance(first, datetime.date) else "m"
    return getattr(getattr(first, "dtype", None), "kind", "")


def _as_seconds(x: Any, at: Any, bandwidth: Any) -> tuple[AnyArray, AnyArray, AnyArray]:
    def times(value: Any) -> np.ndarray:
        if hasattr(value, "asm8"):  # NumPy would drop the nanoseconds of pandas' scalars
            return np.asarray(value.asm8)
        dtype = value.dtype.base if hasattr(value, "dtype") else _kind(value) + "8"
        return np.asarray(value, dtype)

    def is_zoned(value: Any) -> bool:
        return getattr(getattr(value, "dtype", value), "tz", None) is not None

    if at is not None and (_kind(at) != _kind(x) or is_zoned(at) != is_zoned(x)):
        raise ValueError(
            "x holds times, so at must hold times of the same kind, with a zone or without"
        )
    known = times(x)[~np.isnat(times(x))]
    origin = known[0] if known.size else times(x).flat[:1]
    x, at = (None if value is None else (times(value) - origin) / _SECOND for value in (x, at))
    if _kind(bandwidth) == "m":
        span = times(bandwidth)
        if np.datetime_data(span.dtype)[0] in "YM":  # no fixed length, so it gets its mean
            span = span.astype("m8[s]")
        return x, at, span / _SECOND
    if bandwidth is not None and unit_of(bandwidth) is None:
        raise ValueError(
            "x holds times, so bandwidth must be a span such as np.timedelta64(7, 'D')"
        )
    return x, at, in_unit("bandwidth", bandwidth, "s")


def _as_velocity(name: str, x: AnyArray) -> AnyArray:
    """Return c ln x, in km/s."""
    require(~(x <= 0), name, x, "a bandwidth in km/s needs positive wavelengths")
    return LIGHT * namespace(x).log(x if isinstance(x, jax.Array) else x.astype(float))


def _as_pixels(x: AnyArray, at: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Return each point's rank in its curve, and the queries' places between those."""
    if is_traced(x, at):
        raise ValueError("a bandwidth in pixels needs x and at to be constants, not traced")
    require(~np.isinf(x), "x", x, "mark missing data with NaN")

    def rank(x: np.ndarray, queries: np.ndarray) -> np.ndarray:
        known = np.unique(x[~np.isnan(x)])
        if len(known) < 2:
            return np.where(np.isin(queries, known), 0, np.nan)
        left = np.clip(known.searchsorted(queries) - 1, 0, len(known) - 2)
        return left + (queries - known[left]) / (known[left + 1] - known[left])

    ranks = np.vectorize(rank, signature="(n),(m)->(m)")
    return ranks(x, x), None if at is None else ranks(x, at)
