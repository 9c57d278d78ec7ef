"""AAOmega's and 2dF's reduced frames: a row for each fibre, which the FIBRES table describes."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from jaxml.io import identifiers, images, quality
from jaxml.io.headings import Heading
from jaxml.io.images import Plane
from jaxml.io.source import Source
from jaxml.io.spectra import Spectra

DESCRIPTION = "AAOmega frames"
_PROGRAMME = "P"  # the TYPE of a fibre on a target


def recognises(source: Source) -> bool:
    """It has the table of fibres, beside an image."""
    return "FIBRES" in source.names and source.hdus[0].is_image


def read(source: Source) -> Iterator[Spectra]:
    """The pipeline's wavelengths are in air, unless the header says otherwise."""
    image = source.astropy[0]
    flux = Plane(Heading("flux"), images.as_rows(image.data))
    spectra = images.from_planes(source, image, [flux, *images.planes_beside(source, image)])
    fibres = source.astropy["FIBRES"].data
    if len(fibres) != len(spectra) or not {"NAME", "RA", "DEC", "TYPE"} <= set(fibres.names):
        raise ValueError("its FIBRES table needs NAME, RA, DEC and TYPE for each row of the image")
    kinds = {_PROGRAMME: "", "S": "SKY"}
    yield replace(
        spectra,
        ids=[identifiers.plain(name) for name in fibres["NAME"]],
        ra=np.degrees(fibres["RA"]),
        dec=np.degrees(fibres["DEC"]),
        veto=[quality.observation_veto(objtype=kinds.get(kind, "NON")) for kind in fibres["TYPE"]],
        in_air=image.header.get("VACUUM") not in (True, "T"),
    )
