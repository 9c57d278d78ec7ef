"""Figures. They are made without pyplot, so they need no display and change no global style."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from scipy.ndimage import median_filter

from jaxml.io.spectra import Spectra
from jaxml.quasar.binning import Window, binned
from jaxml.quasar.continuum.prediction import Prediction
from jaxml.quasar.forest import becker_2013

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLORS = BLUE, RED, GREEN, PINK, ORANGE, SKY = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
)
GREY = "#B0B0B0"
WAVELENGTH = "Rest wavelength (Å)"


def figure(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (7, 3.4), **options: Any
) -> tuple[Figure, Any]:
    """Make a figure of a paper's width, and return it with its axes.

    Examples:
        >>> page, axes = figure(1, 2)
        >>> len(axes)
        2
    """
    result = Figure(size, dpi=200, layout="constrained")
    axes = result.subplots(rows, columns, **options)
    for panel in result.axes:
        panel.set_prop_cycle(color=COLORS)
        panel.spines[["top", "right"]].set_visible(False)
    return result, axes


def method_errors(errors: Mapping[str, float], against: str) -> Figure:
    """Draw each method's error as a percentage, beside the mean baseline."""
    result, axes = figure(size=(7, 1.1 + 0.3 * len(errors)))
    colors = [GREY if name == "mean" else BLUE for name in errors]
    bars = axes.barh(list(errors), list(errors.values()), color=colors)
    axes.bar_label(bars, fmt="%.1f%%", padding=3)
    axes.set(xlabel=f"Difference from {against} (%), median over quasars")
    axes.invert_yaxis()
    axes.margins(x=0.12)
    return result


class View(NamedTuple):
    """One quasar as it is drawn. Its pixels are averaged over 1 Å, and NaN where there are none."""

    name: str
    redshift: float
    chi2: float
    flags: str
    rest: np.ndarray
    flux: np.ndarray
    transmission: np.ndarray
    window: np.ndarray
    continuum: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    truth: np.ndarray | None  # on the window

    @property
    def top(self) -> float:
        """The top of the flux axis. A median keeps a sky residual or cosmic ray from setting it."""
        lines = median_filter(np.nan_to_num(self.flux), 7, mode="constant").max()
        return float(1.15 * max(lines, 1.5 * self.continuum.max())) or 1.0

    @property
    def title(self) -> str:
        """The name, with the redshift and χ² if they are known."""
        parts = [f"z = {self.redshift:.3f}", f"χ² = {self.chi2:.2f}"]
        return ", ".join([self.name, *(part for part in parts if not part.endswith("nan"))])


def views(
    spectra: Spectra, prediction: Prediction, span: Window, truth: np.ndarray | None = None
) -> Iterator[View]:
    """Yield a view of each spectrum that has a continuum. `truth` is on the prediction's grid."""
    rest = np.arange(np.floor(span[0]) - 10, span[1] + 1)
    bins = binned(replace(spectra, ebv=None, flux_unit=None), rest, becker_2013)
    window = prediction.wavelength
    for row in np.flatnonzero(prediction.reasons == ""):
        flux = np.where(bins.weights[row] > 0, bins.flux[row], np.nan)
        curves = prediction.continuum[row], prediction.lower[row], prediction.upper[row]
        continuum = np.interp(rest, window, curves[0], np.nan, np.nan)
        yield View(
            spectra.ids[row],
            np.nan if spectra.redshift is None else spectra.redshift[row],
            prediction.chi2[row],
            prediction.flags[row],
            rest,
            flux,
            flux / np.where(continuum > 0, continuum, np.nan),
            window,
            *curves,
            None if truth is None else truth[row],
        )


def continua(shown: Sequence[View], band: str) -> Figure:
    """Draw each quasar's forest above its transmission, beside its whole spectrum."""
    result = Figure((7, 0.4 + 2.6 * len(shown)), dpi=200, layout="constrained")
    cells = result.add_gridspec(2 * len(shown), 2, height_ratios=[2, 1] * len(shown))
    for number, view in enumerate(shown):
        whole = result.add_subplot(cells[2 * number : 2 * number + 2, 1])
        forest = result.add_subplot(cells[2 * number, 0])
        below = result.add_subplot(cells[2 * number + 1, 0], sharex=forest)
        for panel, top in ((whole, view.top), (forest, 1.7 * view.continuum.max())):
            panel.plot(view.rest, view.flux, color="#777", linewidth=0.5, label="flux")
            panel.plot(view.window, view.continuum, color=RED, label="continuum")
            limits = view.window, view.lower, view.upper
            panel.fill_between(*limits, color=RED, alpha=0.25, linewidth=0, label=band)
            if view.truth is not None:
                panel.plot(view.window, view.truth, "--", color=BLUE, linewidth=1, label="truth")
            panel.set(ylim=(-0.05 * top, top))
        below.plot(view.rest, view.transmission, color="#777", linewidth=0.5)
        below.hlines([0, 1], *view.window[[0, -1]], color="black", linewidth=0.5)
        below.set(xlim=view.window[[0, -1]], ylim=(-0.2, 1.4), ylabel="Transm.", xlabel=WAVELENGTH)
        forest.set(ylabel="Flux")
        forest.tick_params(labelbottom=False)
        forest.set_title(view.title, loc="left", fontsize="small", parse_math=False)
        whole.set_title(view.flags, loc="right", fontsize="small", color=RED)
        whole.set(xlim=view.rest[[0, -1]], xlabel=WAVELENGTH)
    legend = result.axes[0].get_legend_handles_labels()
    result.legend(*legend, loc="outside upper center", ncols=4, frameon=False)
    return result
