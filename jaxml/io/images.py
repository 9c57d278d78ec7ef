"""Spectra from FITS images: the flux, and the other planes that go with it."""

import re
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxml.io import axes, columns, neighbours
from jaxml.io.errors import about
from jaxml.io.headings import NOISES, UNUSED, Heading, heading
from jaxml.io.source import Source
from jaxml.io.spectra import Spectra

_EXTENSIONS = {
    "stat": "variance",
    "sci": "flux",
    "data": "flux",
    "spec": "flux",
    "spectrum": "flux",
}


class Plane(NamedTuple):
    """One quantity, with a row for each spectrum: (count, n)."""

    heading: Heading
    values: np.ndarray


def image_hdus(source: Source) -> list[Any]:
    """List astropy's HDUs that are images with data."""
    return [hdu for hdu in source.astropy if hdu.is_image and hdu.data is not None]


def flux_hdu(source: Source) -> Any:
    """Return the image that is named for the flux, or else the first."""
    hdus = image_hdus(source)
    named = [hdu for hdu in hdus if _role(hdu) == "flux"]
    if len(named) > 1:
        raise ValueError("it has several images of flux; save each in a file of its own")
    return named[0] if named and hdus[0].name != "PRIMARY" else hdus[0]


def _role(hdu: Any) -> str:
    return _EXTENSIONS.get(hdu.name.lower()) or heading(hdu.name).role


def as_rows(data: np.ndarray) -> np.ndarray:
    """Return an image in float64, with one row for each spectrum."""
    return data.astype(float).reshape(-1, data.shape[-1])


def planes_beside(source: Source, flux: Any) -> list[Plane]:
    """Return the file's other images that could belong to the flux, by the roles of their names."""
    planes = []
    for hdu in image_hdus(source):
        if hdu is flux:
            continue
        role = _role(hdu)
        values = as_rows(hdu.data)
        title = f"extension {source.astropy.index_of(hdu)}" + (f" ({hdu.name})" if hdu.name else "")
        is_shared_axis = role in ("wavelength", "loglam") and len(values) == 1
        shape = as_rows(flux.data).shape
        if values.shape != shape and not (is_shared_axis and values.shape[1] == shape[1]):
            if role in NOISES:
                raise ValueError(f"its {title} differs in shape from the flux")
            continue
        if role == "flux":
            raise ValueError("it has several images of flux; save each in a file of its own")
        if not role and (np.diff(values) > 0).all():  # wavelengths, or their logarithms
            are_logarithms = values.max() < 6 and not hdu.header.get("BUNIT")
            role = UNUSED if axes.has_axis(flux.header) or are_logarithms else "wavelength"
        unit = str(hdu.header.get("BUNIT") or "")
        planes.append(Plane(heading(hdu.name, unit)._replace(role=role, title=title), values))
    return planes


def named_plane(name: str, number: int, values: np.ndarray) -> Plane:
    """Give a row or a band its role, from a description such as "sigma - background none"."""
    words = name.lower().split(" - ")[0]
    patterns = {
        UNUSED: r"continuum|background|sky|raw|subtracted",
        "ivar": r"inv\w*[. ]*var|ivar",
        "variance": r"variance",
        "error": r"error|sigma|noise|uncertaint",
        "bad": r"mask",
    }
    role = next((role for role, pattern in patterns.items() if re.search(pattern, words)), "")
    title = f"plane {number}" + (f" ({words})" if words else "")
    return Plane(Heading(role or heading(words).role.replace("flux", UNUSED), title=title), values)


def from_planes(source: Source, flux: Any, planes: list[Plane]) -> Spectra:
    """Make spectra from planes, of which the first is the flux. `flux` is its HDU."""
    header = {**source.astropy[0].header, **flux.header}
    values = planes[0].values
    planes = [Plane(Heading("flux", str(header.get("BUNIT") or "")), values), *planes[1:]]
    has_noise = any(plane.heading.role in NOISES for plane in planes)
    other_file = source.hints.error_file or (
        not has_noise and neighbours.errors_beside(source.path)
    )
    if other_file and source.hints.uncertainty != "none":
        planes = [plane for plane in planes if plane.heading.role not in NOISES]
        with about(other_file), Source.opened(other_file) as other:
            planes.append(_errors_in(other, source.hints.uncertainty or "error", values.shape))
    if not columns.holds_spectra([plane.heading for plane in planes]):
        axis = axes.wavelengths(header, values.shape[1])
        if len(np.atleast_2d(axis.wavelength)) not in (1, len(values)):
            raise ValueError("its multispec cards do not match its rows")
        planes.append(Plane(Heading("wavelength", in_air=axis.in_air), axis.wavelength))
    found = [np.broadcast_to(plane.values, values.shape) for plane in planes]
    headings = columns.settled([plane.heading for plane in planes], source.hints.uncertainty, found)
    spectra = columns.from_columns(
        headings, {j: found[j] for j in columns.used(headings)}, source.label
    )
    return with_header(spectra, header)


def _errors_in(source: Source, role: str, shape: tuple[int, ...]) -> Plane:
    hdus = image_hdus(source) if source.hdus else []
    if not hdus or as_rows(hdus[0].data).shape != shape:
        raise ValueError("a file of errors must be a FITS image with the shape of the flux")
    return Plane(Heading(role), as_rows(hdus[0].data))


def with_header(spectra: Spectra, header: Any) -> Spectra:
    """Add what a header says of the medium, and of a single spectrum's position."""
    if axes.header_says_air(header):
        spectra = replace(spectra, in_air=True)
    place = {"ra": header.get("RA"), "dec": header.get("DEC")}
    if len(spectra) == 1 and spectra.ra is None and {*map(type, place.values())} <= {float, int}:
        return replace(spectra, **place)
    return spectra
