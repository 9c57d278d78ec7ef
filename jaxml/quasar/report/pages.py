"""The report's web pages. Each quasar is inline SVG: matplotlib is too slow for a survey."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np

from jaxml.plots import View

PER_PAGE = 100


def page_name(number: int) -> str:
    """Return the file name of a page, counting from 1."""
    return f"page-{number}.html" if number > 1 else "index.html"


@cache
def _template() -> jinja2.Template:
    text = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    return jinja2.Template(text, autoescape=True, trim_blocks=True)


def write_page(path: Path, views: Sequence[View], **context: Any) -> None:
    """Write one page of quasars. `context` has the other variables of `page.html`."""
    quasars = ((view, _panels(view)) for view in views)
    simulated = any(view.truth is not None for view in views)
    html = _template().render(quasars=quasars, simulated=simulated, **context)
    path.write_text(html, encoding="utf-8")


class _Box(NamedTuple):
    """Where a panel lies in a quasar's drawing, which is 1,000 by 250."""

    left: int
    top: int
    width: int
    height: int


_WINDOW = _Box(60, 5, 480, 140)
_TRANSMISSION = _Box(60, 155, 480, 70)
_WHOLE = _Box(600, 5, 380, 220)


class _Panel(NamedTuple):
    paths: dict[str, str]  # by their class in the style sheet
    labels: list[tuple[int, int, str]]


def _panels(view: View) -> list[_Panel]:
    window = view.window
    level = float(f"{np.median(view.continuum):.2g}")
    curves = {
        "band": (np.r_[window, window[::-1]], np.r_[view.lower, view.upper[::-1]]),
        "flux": (view.rest, view.flux),
        "continuum": (window, view.continuum),
        **({} if view.truth is None else {"truth": (window, view.truth)}),
    }
    below = {"flux": (view.rest, view.transmission), "continuum": (window[[0, -1]], np.ones(2))}
    return [
        _panel(_WINDOW, window, 1.7 * abs(view.continuum).max(), level, curves, numbered=False),
        _panel(_TRANSMISSION, window, 1.3, 1, below, numbered=True),
        _panel(_WHOLE, view.rest, view.top, level, curves, numbered=True),
    ]


def _panel(
    box: _Box,
    span: np.ndarray,
    top: float,
    tick: float,
    curves: Mapping[str, tuple[np.ndarray, np.ndarray]],
    numbered: bool,
) -> _Panel:
    """Draw curves over a `span` of wavelengths, up to a flux of `top`, with one flux `tick`."""
    left, upper, width, height = box

    def across(x: Any) -> Any:
        return np.interp(x, span[[0, -1]], [left, left + width], np.nan, np.nan)

    def down(y: Any) -> Any:
        return np.interp(y, [-0.1 * top, top], [upper + height, upper])

    def path(x: np.ndarray, y: np.ndarray) -> str:
        points = np.c_[across(x), down(y)]
        drawn = np.flatnonzero(~np.isnan(points).any(1))
        runs = np.split(points[drawn].round().astype(int), np.flatnonzero(np.diff(drawn) > 1) + 1)
        return "".join("M" + " ".join(map(str, run.ravel().tolist())) for run in runs if len(run))

    step = 10 ** np.floor(np.log10(np.ptp(span) / 3))
    step *= 2 if np.ptp(span) > 9 * step else 1
    ticks = step * np.arange(np.ceil(span[0] / step), span[-1] // step + 1) if numbered else []
    axes = f"M{left} {upper}v{height}M{left} {down(0):.0f}h{width}M{left - 4} {down(tick):.0f}h4"
    return _Panel(
        {kind: path(*curve) for kind, curve in curves.items()} | {"axes": axes},
        [(left - 28, round(down(y)) + 4, f"{y:g}") for y in (0, tick)]
        + [(round(across(x)), upper + height + 16, f"{x:g}") for x in ticks],
    )
