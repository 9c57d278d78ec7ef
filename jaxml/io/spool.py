"""Batches of spectra, kept on disk until all that an output's header needs is known."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from jaxml.io.spectra import Spectra, common_lattice


@dataclass
class Spool:
    """Smoothed batches in a scratch folder, with what is known of them all."""

    folder: Path
    about: list[Spectra] = field(default_factory=list)  # each batch, with a placeholder pixel
    lattice: np.ndarray | None = field(default_factory=lambda: np.empty(0))  # that all lie on
    longest: int = 0

    def add(self, spectra: Spectra, flux: np.ndarray, error: np.ndarray) -> None:
        """Keep a batch, with that flux and error in place of its own."""
        self.longest = max(self.longest, flux.shape[1])
        if self.lattice is not None:
            self.lattice = common_lattice([self.lattice, spectra.wavelength], self.longest)
        for name, array in (("wavelength", spectra.wavelength), ("flux", flux), ("error", error)):
            np.save(self._path(len(self.about), name), array)
        self.about.append(spectra.without_pixels())

    def _path(self, number: int, name: str) -> Path:
        return self.folder / f"{number}-{name}.npy"

    def pixels(self, number: int, name: str) -> np.ndarray:
        """Map a batch's "wavelength", "flux" or "error" into memory."""
        return np.load(self._path(number, name), "r")

    def __iter__(self) -> Iterator[tuple[Spectra, dict[str, np.ndarray]]]:
        for number, about in enumerate(self.about):
            yield (
                about,
                {name: self.pixels(number, name) for name in ("wavelength", "flux", "error")},
            )

    def has(self, name: str) -> bool:
        """Say whether any batch has that field."""
        return any(getattr(about, name) is not None for about in self.about)

    @property
    def flux_unit(self) -> str:
        """The unit of every spectrum, or "" if it is unknown, or they differ."""
        units = {unit for about in self.about for unit in about.filled("flux_unit").tolist()}
        return units.pop() if len(units) == 1 else ""
