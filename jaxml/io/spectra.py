"""`Spectra`: a batch of spectra in host memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from jaxml._core.arrays import ArrayLike, float_type
from jaxml._core.checks import as_real, require, require_memory
from jaxml._core.labels import last_labels, require_aligned, row_labels
from jaxml._core.units import as_weights, in_angstroms, in_unit, unit_of, without_unit

# Whether a field is None depends on the file, which users know and a type checker cannot.
ArrayOrNone: TypeAlias = np.ndarray | Any
# The fields with an entry for each spectrum, and what stands for an unknown one.
PER_SPECTRUM: dict[str, Any] = {
    "ids": "",
    "redshift": np.nan,
    "object_id": "",
    "ra": np.nan,
    "dec": np.nan,
    "ebv": np.nan,
    "flux_unit": "",
    "zwarn": -1,
    "veto": "",
    "in_catalog": False,
    "in_air": False,
}
_OPAQUE = 2000  # Å; air lets nothing shorter through, so those wavelengths are always in vacuum


@dataclass(frozen=True, eq=False)
class Spectra:
    """Spectra, one per row. Indexing picks rows, and always gives `Spectra`.

    Attributes:
        wavelength: In Å: `(n,)`, or `(count, n)` for a grid each. Observed if there are
            redshifts, and rest-frame if not. An astropy quantity is converted.
        flux: `(count, n)`, in any unit. NaN is missing.
        weights: Inverse variances, `(count, n)`; zero is missing. None if the noise is unknown.
        redshift: `(count,)`, NaN where unknown; or None.
        ids: `(count,)` strings. By default the row numbers, from 1.
        skipped: Why `read_spectra(..., skip_bad=True)` passed over each file that it did.

    The rest are None, or have an entry for each spectrum, which is NaN or "" if it is unknown.

    Attributes:
        object_id: What repeated observations share: a THING_ID, CATALOGID or TARGETID.
        ra, dec: In degrees.
        ebv: The Galactic E(B-V), on the scale of Schlegel et al. (1998), as the surveys give it.
        flux_unit: As the file or the quantity gives it.
        zwarn: The pipeline's warning bits for the redshift; -1 if unknown.
        veto: Why the survey's own analyses would leave it out. It then gets no continuum.
        in_catalog: Whether the catalogue gave its redshift.
        in_air: Whether its wavelengths are in air. They are converted before any redshift.

    Examples:
        >>> Spectra([4000, 4004], [[1, 2], [3, 4]], redshift=[1, 3])[1].rest_wavelength
        array([[1000., 1001.]])
    """

    wavelength: np.ndarray
    flux: np.ndarray
    weights: ArrayOrNone = None
    redshift: ArrayOrNone = None
    ids: ArrayOrNone = None
    skipped: tuple[str, ...] = ()
    object_id: ArrayOrNone = None
    ra: ArrayOrNone = None
    dec: ArrayOrNone = None
    ebv: ArrayOrNone = None
    flux_unit: ArrayOrNone = None
    zwarn: ArrayOrNone = None
    veto: ArrayOrNone = None
    in_catalog: ArrayOrNone = None
    in_air: ArrayOrNone = None

    if TYPE_CHECKING:  # it takes more than it holds

        def __init__(
            self,
            wavelength: ArrayLike,
            flux: ArrayLike,
            weights: ArrayLike | None = None,
            redshift: ArrayLike | None = None,
            ids: ArrayLike | str | None = None,
            skipped: tuple[str, ...] = (),
            **per_spectrum: ArrayLike | str | None,
        ) -> None: ...

    def __post_init__(self) -> None:
        pixels = {"flux": self.flux, "wavelength": self.wavelength, "weights": self.weights}
        require_aligned(**{name: last_labels(array) for name, array in pixels.items()})
        require_aligned(
            flux=row_labels(self.flux) if hasattr(self.flux, "columns") else None,
            **{name: row_labels(getattr(self, name)) for name in PER_SPECTRUM},
        )
        flux = np.atleast_2d(_floats("flux", without_unit(self.flux)))
        if flux.ndim != 2 or flux.shape[1] == 0:
            raise ValueError(f"flux has shape {flux.shape}; it needs a spectrum in each row")
        count, n = flux.shape
        wavelength = in_angstroms("wavelength", self.wavelength)
        wavelength = _shaped("wavelength", wavelength, (n,), flux.shape).astype(float, copy=False)
        fields = {"flux": flux, "wavelength": wavelength}
        if self.weights is not None:
            weights = _shaped("weights", as_weights(self.weights, self.flux), (n,), flux.shape)
            fields["weights"] = weights if weights.ndim == 2 else np.tile(weights, (count, 1))
            valid = ((weights >= 0) & (weights < np.inf)) | np.isnan(flux)
            require(valid, "weights", weights, "inverse variances must be finite and not negative")
        given = vars(self) | ({"ids": np.arange(1, count + 1)} if self.ids is None else {})
        if (unit := unit_of(self.flux)) is not None:
            given["flux_unit"] = str(unit)
        for name in PER_SPECTRUM:
            if given[name] is not None:
                fields[name] = _per_spectrum(name, given[name], count)
        if (z := fields.get("redshift")) is not None:
            valid = ~(z <= -1) & (z != np.inf)
            require(valid, "redshift", z, "it must be above -1, or NaN if unknown")
        for name, value in fields.items():
            object.__setattr__(self, name, value)

    def __len__(self) -> int:
        return len(self.flux)

    def __getitem__(self, rows: Any) -> "Spectra":
        rows = rows if isinstance(rows, slice) else np.atleast_1d(np.arange(len(self))[rows])
        names = ["flux", "weights", *PER_SPECTRUM, *["wavelength"] * (self.wavelength.ndim - 1)]
        picked = {name: a[rows] for name in names if (a := getattr(self, name)) is not None}
        return replace(self, skipped=(), **picked)

    def without_pixels(self) -> "Spectra":
        """Return what is known of each spectrum, with one placeholder for its pixels."""
        return replace(self, wavelength=np.ones(1), flux=np.zeros((len(self), 1)), weights=None)

    def filled(self, name: str) -> np.ndarray:
        """Return a field with an entry for each spectrum, even if it is None."""
        values = getattr(self, name)
        return np.full(len(self), PER_SPECTRUM[name]) if values is None else values

    @property
    def vacuum_wavelength(self) -> np.ndarray:
        """The wavelengths in vacuum, in Å."""
        in_air = self.filled("in_air")
        if not in_air.any():
            return self.wavelength
        converted = self.wavelength * _index_of_air(self.wavelength)
        return converted if in_air.all() else np.where(in_air[:, None], converted, self.wavelength)

    @property
    def rest_wavelength(self) -> np.ndarray:
        """The rest-frame wavelengths, in Å. With no redshifts they are as given."""
        if self.redshift is None:
            return self.wavelength
        return self.vacuum_wavelength / (1 + self.redshift[:, None])

    @property
    def present(self) -> np.ndarray:
        """Which pixels hold data."""
        present = np.isfinite(self.flux) & np.isfinite(self.wavelength)
        return present if self.weights is None else present & (self.weights > 0)


def _index_of_air(wavelength: np.ndarray) -> np.ndarray:
    """Return standard air's refractive index at wavelengths in air, by the formula of VALD."""
    s2 = (1e4 / np.maximum(wavelength, _OPAQUE)) ** 2
    excess = 8.336624212083e-5 + 2.408926869968e-2 / (130.1065924522 - s2)
    excess += 1.599740894897e-4 / (38.92568793293 - s2)
    return np.where(wavelength > _OPAQUE, 1 + excess, 1)


def _floats(name: str, value: ArrayLike) -> np.ndarray:
    array = np.asarray(as_real(name, value))
    return array.astype(float_type(array), copy=False)


def _shaped(name: str, value: ArrayLike, *shapes: tuple[int, ...]) -> np.ndarray:
    array = _floats(name, value)
    if array.shape not in shapes:
        raise ValueError(
            f"{name} has shape {array.shape}; to match flux it must be"
            f" {' or '.join(map(str, shapes))}"
        )
    return array


def _per_spectrum(name: str, value: ArrayLike, count: int) -> np.ndarray:
    kind = type(PER_SPECTRUM[name])
    if kind is float:
        value = in_unit(name, value, {"ra": "deg", "dec": "deg", "ebv": "mag"}.get(name, ""))
        return _shaped(name, value, (), (count,)) + np.zeros(count)
    values = np.asarray(value).astype(kind)
    if values.size != count and (values.ndim or name == "ids"):
        raise ValueError(f"there are {values.size} {name.removesuffix('s')}s for {count} spectra")
    return np.resize(values, count)


def good_weights(flux: np.ndarray, ivar: np.ndarray, mask: np.ndarray | int = 0) -> np.ndarray:
    """Return weights in float64, with zero where the flux or weight is unusable, or a mask set."""
    good = np.isfinite(flux) & (ivar > 0) & (ivar < np.inf) & (mask == 0)
    return np.where(good, ivar, 0).astype(float)


def inverse_variance(error: np.ndarray) -> np.ndarray:
    """Return 1 / error², with zero where the error is missing or, as a flag, not positive."""
    return np.divide(1, error**2, out=np.zeros_like(error), where=error > 0)


def as_slice(places: np.ndarray) -> slice | np.ndarray:
    """Turn indices into a slice, which is quicker, if they are consecutive."""
    return slice(places[0], places[-1] + 1) if (np.diff(places) == 1).all() else places


def stack(parts: Sequence[Spectra]) -> Spectra:
    """Join batches with no resampling: on one grid if they share a lattice, or else one each."""
    if len(parts) == 1:
        return parts[0]
    count = sum(map(len, parts))
    longest = max(part.flux.shape[1] for part in parts)
    lattice = common_lattice([part.wavelength for part in parts], longest)
    shape = count, longest if lattice is None else len(lattice)
    require_memory("these spectra", 24 * shape[0] * shape[1])
    wavelength = np.full(shape, np.nan) if lattice is None else lattice
    flux = np.full(shape, np.nan)
    weights = np.zeros(shape)
    first = 0
    for part in parts:
        rows = slice(first, first + len(part))
        first += len(part)
        if lattice is None:
            columns: Any = slice(part.flux.shape[1])
            wavelength[rows, columns] = part.wavelength
        else:
            columns = as_slice(lattice.searchsorted(part.wavelength))
        flux[rows, columns] = part.flux
        weights[rows, columns] = 0 if part.weights is None else part.weights
    about: dict[str, Any] = {
        name: np.concatenate([part.filled(name) for part in parts])
        for name in PER_SPECTRUM
        if any(getattr(part, name) is not None for part in parts)
    }
    return Spectra(wavelength, flux, None if parts[0].weights is None else weights, **about)


def common_lattice(grids: Sequence[np.ndarray], longest: int) -> np.ndarray | None:
    """Return the union of increasing grids, or None if it is twice as long as the longest."""
    lattice = np.empty(0)
    for grid in filter(len, grids):
        if grid.ndim > 1 or not (np.diff(grid) > 0).all():
            return None
        start = lattice.searchsorted(grid[0])
        if not np.array_equal(lattice[start : start + len(grid)], grid):
            lattice = np.union1d(lattice, grid)
        if len(lattice) >= 2 * longest:
            return None
    return lattice
