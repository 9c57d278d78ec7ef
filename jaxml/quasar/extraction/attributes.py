"""Write a run's calibration: as the attributes that picca reads, and as a page to look at."""

import base64
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxml import plots
from jaxml.io import picca
from jaxml.io.staging import staged
from jaxml.quasar.extraction.calibration import Calibration
from jaxml.quasar.extraction.forests import Recipe

_PAGE = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<title>Calibration of the deltas</title>
<body style="font-family: sans-serif; max-width: 50em; margin: auto">
<h1>Calibration of the deltas</h1>
<p>{summary}</p>
<img style="width: 100%" alt="The mean continuum, the stack and the variance functions"
 src="data:image/png;base64,{image}">
</html>
"""


def _model_mean(recipe: Recipe, rest: np.ndarray) -> np.ndarray:
    """Return the model's mean continuum, scaled to an average of 1."""
    mean = np.exp(np.interp(rest, recipe.factors.wavelength, recipe.factors.params.mean))
    return mean / mean.mean()


def write_attributes(
    path: Path, recipe: Recipe, calibration: Calibration, header: Mapping[str, Any]
) -> None:
    """Write the curves under picca's names for them."""
    rest = calibration.shape.nodes
    tables = {
        "STACK_DELTAS": {
            "LOGLAM": calibration.stack.nodes,
            "STACK": np.exp(calibration.stack.values),
            "WEIGHT": calibration.stack_weights,
        },
        "VAR_FUNC": {
            "LOGLAM": calibration.noise_scale.nodes,
            "ETA": calibration.noise_scale.values,
            "VAR_LSS": calibration.forest_variance,
            "FUDGE": np.zeros_like(calibration.forest_variance),
            "NUM_PIXELS": calibration.pixels.astype(np.int32),
            "VALID_FIT": (calibration.pixels > 0) & calibration.fits_lines,
        },
        "CONT": {
            "LOGLAM_REST": np.log10(rest),
            "MEAN_CONT": _model_mean(recipe, rest) * np.exp(calibration.shape.values),
        },
    }
    with staged(path) as draft:
        picca.write_attributes(draft, tables, header)


def write_page(path: Path, recipe: Recipe, calibration: Calibration) -> None:
    """Draw the curves on one web page."""
    figure, ((shape, stack), (noise, forest)) = plots.figure(2, 2, (8, 5.5))
    rest = calibration.shape.nodes[calibration.shape.nodes <= recipe.window[1]]
    model_mean = _model_mean(recipe, rest)
    shape.plot(rest, model_mean, color=plots.GREY, label="the model's")
    shape.plot(rest, model_mean * np.exp(calibration.shape(rest)), label="this run's")
    shape.set(xlabel=plots.WAVELENGTH, ylabel="Mean continuum")
    shape.legend(frameon=False)

    seen = calibration.stack_weights > 0
    stack.plot(10 ** calibration.stack.nodes[seen], np.exp(calibration.stack.values[seen]), lw=0.8)
    stack.set(ylabel="Mean flux / the model's")
    seen = calibration.pixels > 0
    observed = 10 ** calibration.noise_scale.nodes[seen]
    noise.plot(observed, calibration.noise_scale.values[seen], "o-")
    noise.set(ylabel="Noise variance / the stated one (η)", ylim=(0, 1.2 * noise.get_ylim()[1]))
    forest.plot(observed, calibration.forest_variance[seen], "o-")
    forest.set(ylabel="The forest's variance", ylim=0)
    for panel in stack, noise, forest:
        panel.set(xlabel="Observed wavelength (Å)")

    summary = "These deltas use the model's own continua and variances, with no calibration."
    if calibration.fits_lines:
        summary = (
            f"These curves were measured on {calibration.forests:,} forests, and applied to all."
            f" Each continuum has {calibration.red_side_share:.0%} of the shape that its red side"
            " predicts."
        )
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=150)
    page = _PAGE.format(summary=summary, image=base64.b64encode(image.getvalue()).decode())
    with staged(path) as draft:
        draft.write_text(page, encoding="utf-8")
