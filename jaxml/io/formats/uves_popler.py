"""The combined spectra of UVES_popler: rows of normalised flux and error, and then diagnostics."""

from collections.abc import Iterator
from dataclasses import replace

from jaxml.io import images
from jaxml.io.headings import Heading
from jaxml.io.images import Plane
from jaxml.io.source import Source
from jaxml.io.spectra import Spectra

DESCRIPTION = "UVES_popler spectra"
_STATUS_ROW = 4  # it holds 1 at a valid pixel


def recognises(source: Source) -> bool:
    """Its header has the program's own cards."""
    return bool(source.card("UP_WLSRT")) and len(source.hdus[0].shape) == 2


def read(source: Source) -> Iterator[Spectra]:
    """The flux stays divided by its continuum, and its unit says so."""
    image = source.astropy[0]
    rows = image.data.astype(float)[:, None]
    planes = [Plane(Heading(role), row) for role, row in zip(("flux", "error"), rows, strict=False)]
    if len(rows) > _STATUS_ROW:
        planes.append(Plane(Heading("good"), rows[_STATUS_ROW] == 1))
    yield replace(images.from_planes(source, image, planes), flux_unit="normalized")
