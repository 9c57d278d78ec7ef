"""The peer, Quasar Factor Analysis (Sun, Ting and Cai, arXiv:2211.11784), from its parameters."""

from pathlib import Path

import numpy as np

from jaxml import Spectra, quasar

GRID = 10 ** np.arange(np.log10(1030), np.log10(1600), 1e-4)
_FOREST = 720  # pixels


def continua(parameters: Path, spectra: Spectra, at: np.ndarray, bluest: float = 0) -> np.ndarray:
    """mu + F E[h], from the pixels redward of `bluest`."""
    with np.load(parameters) as file:
        mu, F, psi, omega, tau0, beta, c0 = (
            file[name].astype(float) for name in ("mu", "F", "Psi", "omega", "tau0", "beta", "c0")
        )
    results = []
    rests = np.broadcast_to(spectra.rest_wavelength, spectra.flux.shape)
    for rest, flux, weights, z in zip(
        rests, spectra.flux, spectra.weights, spectra.redshift, strict=True
    ):
        nearest = np.rint(np.interp(GRID, rest, np.arange(len(rest)))).astype(int)
        seen = (abs(rest[nearest] / GRID - 1) < 2e-4) & (weights[nearest] > 0) & (bluest < GRID)
        scale = np.median(flux[(abs(rest - 1280) < 10) & (weights > 0)])
        absorber = (GRID * (1 + z) / 1215.67 - 1)[:_FOREST]
        A, forest = np.ones(len(GRID)), np.zeros(len(GRID))
        A[:_FOREST] = np.exp(-quasar.becker_2013(absorber))
        forest[:_FOREST] = omega * (1 - np.exp(-tau0 * (1 + absorber) ** beta) + c0) ** 2
        w = 1 / ((A**2 * psi + forest)[seen] + 1 / (weights[nearest][seen] * scale**2))
        G, residual = (A[:, None] * F)[seen], (flux[nearest] / scale - A * mu)[seen]
        h = np.linalg.solve(np.eye(F.shape[1]) + (G.T * w) @ G, G.T @ (w * residual))
        results.append(scale * np.interp(at, GRID, mu + F @ h))
    return np.array(results)
