"""A report's summary in words, for the terminal and the front page."""

from typing import Any

from jaxml.quasar.report.ownership import SUMMARY


def yardstick(summary: dict[str, Any]) -> str:
    """Say what the continua were compared with."""
    return "the true continuum" if summary["simulated"] else "the smoothed, de-absorbed spectrum"


def band_name(summary: dict[str, Any]) -> str:
    """Name the band, with its level."""
    return f"{100 * summary['level']:g}% {'band' if summary['band'] == 'conformal' else 'interval'}"


def describe(summary: dict[str, Any]) -> list[str]:
    """Return a line for each finding."""

    def shown(value: float | None, form: str) -> str:
        return "unknown" if value is None else format(value, form)

    low, high = summary["predict"]
    errors = summary["errors_percent"]
    part = "whole spectrum" if summary["use_forest"] else "red side"
    ours, baseline = (shown(errors[name], ".1f") for name in (summary["method"], "mean"))
    lines = [
        f"{summary['predicted']} continua over rest {low:g}-{high:g} Å, from the {part}, by"
        f" {summary['source']}",
        f"median difference from {yardstick(summary)}: {ours}% (the mean spectrum's: {baseline}%)",
    ]
    if summary["simulated"]:
        lines.insert(0, "These spectra are simulated.")
    coverage = shown(summary["band_coverage"], ".0%")
    if summary["band"] == "conformal":
        if summary["training_error"] is not None:
            lines.append(f"training error: {summary['training_error']:.4f}")
        lines += [
            f"test error:     {shown(summary['test_error'], '.4f')}  (predicting the mean:"
            f" {shown(summary['mean_baseline_error'], '.4f')})",
            f"the conformal {band_name(summary)} holds {coverage} of the smoothed test spectra",
        ]
    else:
        lines.append(
            f"the {band_name(summary)} for the true continuum is typically"
            f" ±{shown(summary['band_percent'], '.1f')}%"
            + (f", and holds {coverage} of the true values" if summary["simulated"] else "")
        )
    for key, fate in (
        ("flagged", "targets are flagged"),
        ("left_out", "targets were left out"),
        ("left_out_of_training", "training spectra were left out"),
    ):
        if entries := summary[key]:
            example = ": ".join(entries[0].values())
            lines.append(f"{len(entries)} {fate}, such as {example}; {SUMMARY} lists them")
    return lines + [f"note: {note}" for note in summary["notes"]]
