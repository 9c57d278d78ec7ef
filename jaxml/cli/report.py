"""What `jaxml continuum` prints and writes."""

import hashlib
import json
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from jaxml import plots
from jaxml.io import writing
from jaxml.io.spectra import Spectra
from jaxml.quasar import Prediction, transmission

_TITLE = "Quasar continua"
FILES = (
    "predictions.csv",
    "continuum.csv",
    "transmission.csv",
    "summary.json",
    "errors.png",
    "examples.png",
    "index.html",
)


def summarise(
    settings: dict[str, Any], prediction: Prediction, on_training: Prediction | None
) -> dict[str, Any]:
    errors, method = prediction.errors(), settings["method"]
    return {
        **settings,
        "cross_fitted": on_training is None,
        "predicted": len(prediction.ids) - len(prediction.left_out),
        "training_error": on_training.errors()[method] if on_training else None,
        "test_error": errors[method],
        "mean_baseline_error": errors["mean"],
        "held_out_errors": errors,
        "band_coverage": prediction.coverage(),
        "left_out": [{"id": name, "reason": reason} for name, reason in prediction.left_out],
        "left_out_of_training": [
            {"id": name, "reason": reason}
            for name, reason in (on_training.left_out if on_training else [])
        ],
    }


def describe(summary: dict[str, Any]) -> list[str]:
    lines = ["These spectra are simulated: 200 for training and 50 for testing."] * summary[
        "simulated"
    ]
    lines.append(
        f"{summary['predicted']} continua by method {summary['method']}"
        + ", cross-fitted" * summary["cross_fitted"]
    )
    if not summary["cross_fitted"]:
        lines.append(f"training error: {summary['training_error']:.4f}")
    lines.append(
        f"test error:     {summary['test_error']:.4f}  (predicting the mean:"
        f" {summary['mean_baseline_error']:.4f})"
    )
    lines.append(
        f"the {100 * summary['level']:g}% band holds {summary['band_coverage']:.0%} of the smoothed"
        " test spectra"
    )
    for key, role in (("left_out", "targets"), ("left_out_of_training", "training spectra")):
        if summary[key]:
            lines.append(f"{len(summary[key])} {role} were left out; summary.json says why")
    return lines + [f"note: {note}" for note in summary["notes"]]


def write(folder: Path, spectra: Spectra, prediction: Prediction, summary: dict[str, Any]) -> None:
    folder.mkdir()
    predictions, continua, pixels, numbers, errors, examples, index = (
        folder / name for name in FILES
    )
    writing.write_rows(predictions, prediction.wavelength, prediction.continuum, spectra.ids)
    band = {name: getattr(prediction, name) for name in ("continuum", "lower", "upper", "observed")}
    writing.write_columns(
        continua,
        spectra.ids,
        {"rest_wavelength": prediction.wavelength, **band},
        np.ones(prediction.continuum.shape, bool),
    )
    forest = transmission(spectra, prediction)
    columns = {
        "wavelength": spectra.wavelength,
        "rest_wavelength": spectra.rest_wavelength,
        "flux": spectra.flux,
        "continuum": forest.continuum,
        "transmission": forest.value,
        "transmission_error": forest.error,
    }
    writing.write_columns(pixels, spectra.ids, columns, np.isfinite(forest.continuum))

    predicted = np.flatnonzero(prediction.reasons == "")
    span = min(*summary["predict"], *summary["given"]), max(*summary["predict"], *summary["given"])
    plots.method_errors(summary["held_out_errors"]).savefig(errors)
    plots.continua(spectra, prediction, predicted[:6:5], span, summary["bandwidth"]).savefig(
        examples
    )
    omitted = [f"{entry['id']}: {entry['reason']}" for entry in summary["left_out"]] + summary[
        "skipped_files"
    ]
    sections = [
        f"<pre>{escape(chr(10).join(describe(summary)))}</pre>",
        f'<img src="{errors.name}" alt="Held-out error of each method">',
        f'<img src="{examples.name}" alt="Example spectra and their continua">',
        "<h2>Each spectrum</h2><p>Flux (grey) under its continuum (red) and band, against rest"
        " wavelength in Å.</p>",
        *plots.thumbnails(spectra, prediction, predicted),
        "<h2>Left out</h2>" * bool(omitted),
        *(f"<div>{escape(line)}</div>" for line in omitted),
    ]
    index.write_text(plots.page(_TITLE, sections), encoding="utf-8")
    summary = summary | {
        "sha256": {name: _digest(folder / name) for name in FILES if name != numbers.name}
    }
    numbers.write_text(
        json.dumps(summary, indent=2, ensure_ascii=False, allow_nan=False) + "\n", encoding="utf-8"
    )


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def require_replaceable(folder: Path) -> None:
    """Only an earlier report may be replaced, going by the checksums in its summary."""
    home = folder.resolve()
    try:
        summary = json.loads((home / "summary.json").read_bytes())
    except (OSError, ValueError):
        summary = None

    def is_ours(path: Path) -> bool:
        if not isinstance(summary, dict) or "held_out_errors" not in summary:
            return False
        if "sha256" in summary:
            return path.name == "summary.json" or summary["sha256"].get(path.name) == _digest(path)
        # Version 1 of the report has no checksums.
        return path.name != "index.html" or f"<title>{_TITLE}</title>".encode() in path.read_bytes()

    for name in FILES:
        if (home / name).is_file() and not is_ours(home / name):
            raise ValueError(
                f"{folder / name}: jaxml did not write this file, or it has been changed since;"
                " move it, or choose another folder with -o"
            )
