"""Figures. They are made without pyplot, so they need no display and change no global style."""

from collections.abc import Iterable, Iterator, Mapping
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure

from jaxml.io.spectra import Spectra
from jaxml.smoothing import smooth

if TYPE_CHECKING:
    from jaxml.quasar import Prediction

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
WAVELENGTH, FLUX = "Rest wavelength (Å)", "Flux (input units)"


def figure(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (7, 3.4), **options: Any
) -> tuple[Figure, Any]:
    """A figure of a paper's width, and its axes."""
    result = Figure(size, dpi=200, layout="constrained")
    axes = result.subplots(rows, columns, **options)
    for panel in result.axes:
        panel.set_prop_cycle(color=COLORS)
        panel.spines[["top", "right"]].set_visible(False)
    return result, axes


def method_errors(errors: Mapping[str, float]) -> Figure:
    """Each method's held-out error, beside the mean baseline."""
    result, axes = figure(size=(7, 1.3 + 0.3 * len(errors)))
    bars = axes.barh(
        list(errors),
        list(errors.values()),
        color=[GREY if name == "mean" else BLUE for name in errors],
    )
    axes.bar_label(bars, fmt="%.4f", padding=3, bbox={"color": "white", "pad": 0})
    axes.axvline(errors["mean"], color="black", linestyle=":", label="mean baseline")
    axes.set(xlabel="Held-out error: Σ (predicted − smoothed flux)², mean over spectra")
    axes.invert_yaxis()
    axes.margins(x=0.12)
    result.legend(loc="outside upper right", frameon=False)
    return result


def continua(
    spectra: Spectra,
    prediction: "Prediction",
    rows: Iterable[int],
    span: tuple[float, float],
    bandwidth: float,
) -> Figure:
    """A panel for each of those spectra: its pixels, its smoothed curve, and the prediction."""
    rows = list(rows)
    result, axes = figure(len(rows), size=(7, 0.8 + 2.2 * len(rows)), sharex=True, squeeze=False)
    for row, panel in zip(rows, axes[:, 0], strict=True):
        rest, flux, weights = _pixels(spectra[row], span)
        smoothed = smooth(rest, flux, bandwidth, weights=weights)
        panel.plot(rest, flux, color=GREY, linewidth=0.5, label="spectrum")
        panel.plot(rest, smoothed, color=BLUE, label=f"smoothed, τ = {bandwidth:g} Å")
        panel.plot(
            prediction.wavelength,
            prediction.continuum[row],
            color=RED,
            linewidth=2,
            label="predicted continuum",
        )
        panel.fill_between(
            prediction.wavelength,
            prediction.lower[row],
            prediction.upper[row],
            color=RED,
            alpha=0.2,
            linewidth=0,
            label="band",
        )
        panel.set_title(spectra.ids[row], loc="left", fontsize="medium", parse_math=False)
        panel.set(ylabel=FLUX, xlim=span)
    axes[-1, 0].set(xlabel=WAVELENGTH)
    result.legend(
        *axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False
    )
    return result


def _pixels(one: Spectra, span: tuple[float, float]) -> tuple[np.ndarray, np.ndarray, Any]:
    rest = one.rest_wavelength.ravel()
    shown = np.flatnonzero(one.present[0] & (rest >= span[0]) & (rest <= span[1]))
    shown = shown[rest[shown].argsort()]
    return rest[shown], one.flux[0, shown], None if one.weights is None else one.weights[0, shown]


def thumbnails(spectra: Spectra, prediction: "Prediction", rows: Iterable[int]) -> Iterator[str]:
    """Each spectrum under its continuum, as inline SVG: matplotlib is too slow for a survey."""
    for row in rows:
        yield _thumbnail(
            spectra[row],
            prediction.wavelength,
            prediction.continuum[row],
            prediction.lower[row],
            prediction.upper[row],
        )


def _thumbnail(
    one: Spectra, grid: np.ndarray, continuum: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> str:
    low, high = grid[0], grid[-1]
    rest, flux, _ = _pixels(one, (low, high))
    top = 2 * abs(continuum).max() or 1.0

    def points(x: np.ndarray, y: np.ndarray) -> str:
        places = np.c_[90 + 700 * (x - low) / (high - low), np.clip(310 - 300 * y / top, 0, 360)]
        return " ".join(map(str, places.astype(int).ravel().tolist()))

    return (
        f'<figure><figcaption>{escape(one.ids[0])}</figcaption><svg viewBox="0 0 800 400">'
        f'<polygon points="{points(grid, lower)} {points(grid[::-1], upper[::-1])}"/>'
        f'<polyline points="{points(rest, flux)}"/><polyline class="fit"'
        f' points="{points(grid, continuum)}"/>'
        f'<path d="M90 10V310H790"/><text x="0" y="30">{top:.2g}</text><text x="50"'
        ' y="318">0</text>'
        f'<text x="90" y="390">{low:g}</text><text x="710" y="390">{high:g}</text></svg></figure>'
    )


def page(title: str, sections: Iterable[str]) -> str:
    """An HTML page that needs no network. The sections are HTML already."""
    style = (
        "body{font-family:sans-serif;max-width:64em;margin:auto;padding:1em}"
        "img{width:44em;max-width:100%;display:block}pre{white-space:pre-wrap}"
        "figure{display:inline-block;width:19em;margin:.5em;font-size:.9em}text{font-size:30px}"
        f"polygon{{fill:{RED};opacity:.2}}polyline,path{{fill:none;stroke:#888;stroke-width:2}}"
        f".fit{{stroke:{RED};stroke-width:6}}"
    )
    head = f'<meta charset="utf-8"><title>{escape(title)}</title><style>{style}</style>'
    return "\n".join(
        [
            '<!doctype html><html lang="en">',
            head,
            f"<h1>{escape(title)}</h1>",
            *sections,
            "</html>\n",
        ]
    )
