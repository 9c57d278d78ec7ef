"""What `jaxml continuum` prints and writes, a batch of quasars at a time."""

import json
import math
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from jaxml import plots
from jaxml.cli import pages
from jaxml.cli.ownership import SUMMARY, checksums
from jaxml.io import writing
from jaxml.io.spectra import Spectra
from jaxml.quasar.prediction import Prediction, known_mean, transmission


class Report:
    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        folder.mkdir()
        self.folder, self.settings = folder, settings
        self.tables = {
            name: writing.ColumnFile(folder / f"{name}.csv")
            for name in ("quasars", "continuum", "transmission")
        }
        self.scores: dict[tuple[str, str], list[np.ndarray]] = defaultdict(list)
        self.left_out: list[tuple[str, str]] = []
        self.flagged: list[tuple[str, str, str]] = []  # with a link to each
        self.front: list[plots.View] = []  # the first page waits for the summary
        self.page: list[plots.View] = []
        self.count = 0
        self.flux_units: set[str] = set()

    def add(self, spectra: Spectra, prediction: Prediction, truth: Any = None) -> None:
        """`truth` has the true continua of simulated spectra, on the prediction's wavelengths."""
        predict = prediction.wavelength[[0, -1]].tolist()
        self.settings |= {"predict": predict, "band": prediction.band}
        self._tabulate(spectra, prediction)
        self._score(prediction, truth)
        self.flux_units |= set(spectra.filled("flux_unit").tolist())
        self.left_out += prediction.left_out
        ends = [*predict, *self.settings["given"]]
        for view in plots.views(spectra, prediction, (min(ends), max(ends)), truth):
            if len(self.page) == pages.PER_PAGE:
                self._turn_page(more=True)
            (self.front if self.count < pages.PER_PAGE else self.page).append(view)
            number, place = divmod(self.count, pages.PER_PAGE)
            if view.flags:
                link = f"{pages.page_name(number + 1)}#q{place + 1}"
                self.flagged.append((view.name, view.flags, link))
            self.count += 1

    def _tabulate(self, spectra: Spectra, prediction: Prediction) -> None:
        ids, chi2, flags = spectra.ids, prediction.chi2[:, None], prediction.flags[:, None]
        writing.append_rows(
            self.folder / "predictions.csv", prediction.wavelength, prediction.continuum, ids
        )
        z = np.full(len(ids), np.nan) if spectra.redshift is None else spectra.redshift
        columns = {"redshift": z[:, None], "chi2": chi2, "flags": flags}
        self.tables["quasars"].add(ids, columns, np.ones(chi2.shape, bool))

        names = "continuum", "lower", "upper", "observed", "std"
        columns = {"rest_wavelength": prediction.wavelength}
        columns |= {name: vars(prediction)[name] for name in names} | {"chi2": chi2, "flags": flags}
        self.tables["continuum"].add(ids, columns, np.ones(prediction.continuum.shape, bool))

        forest = transmission(spectra, prediction)
        columns = {
            "wavelength": spectra.wavelength,
            "rest_wavelength": spectra.rest_wavelength,
            "flux": spectra.flux,
            "continuum": forest.continuum,
            "transmission": forest.value,
            "transmission_error": forest.error,
            "chi2": chi2,
            "quasar_flags": flags,  # beside a flux, "flags" would be read as a mask of pixels
        }
        self.tables["transmission"].add(ids, columns, np.isfinite(forest.continuum))

    def _score(self, prediction: Prediction, truth: Any) -> None:
        aim, level = (prediction.observed if truth is None else truth), prediction.continuum
        level = abs(level) if truth is None else truth
        inside = (prediction.lower <= aim) & (aim <= prediction.upper)
        scores = {("squared", name): each for name, each in prediction.squared_errors().items()}
        for name, curves in prediction.by_method.items():
            scores["percent", name] = 100 * known_mean(abs(curves - aim) / level)
        scores["band", "width"] = 50 * known_mean((prediction.upper - prediction.lower) / level)
        if prediction.band == "conformal":
            covered = np.full(len(aim), prediction.coverage())
        else:
            covered = inside.mean(1) + (np.nan if truth is None else 0)
        for key, each in (scores | {("band", "coverage"): covered}).items():
            self.scores[key].append(each[(prediction.reasons == "") & ~np.isnan(each)])

    def _turn_page(self, more: bool) -> None:
        number = -(-self.count // pages.PER_PAGE)
        links = {"First": 1, "Previous": number - 1} | ({"Next": number + 1} if more else {})
        pages.write_page(
            self.folder / pages.page_name(number),
            self.page,
            links=[(label, pages.page_name(other)) for label, other in links.items()],
        )
        self.page = []

    def _typical(self, kind: str, average: Any) -> dict[str, float | None]:
        """By name; None for a figure that is unknown or infinite, which JSON cannot hold."""
        values = {key[1]: np.concatenate(all) for key, all in self.scores.items() if key[0] == kind}
        figures = {name: float(average(v)) if len(v) else math.nan for name, v in values.items()}
        return {name: value if math.isfinite(value) else None for name, value in figures.items()}

    def finish(self, **more: Any) -> list[str]:
        """Write the rest, and return the lines to print."""
        if not self.count:
            raise ValueError("no target can be predicted; {}: {}".format(*self.left_out[0]))
        errors = self._typical("squared", np.mean)
        summary = self.settings | {
            "units": {"wavelength": "Angstrom", "flux": sorted(self.flux_units - {""})},
            "predicted": self.count,
            "errors_percent": self._typical("percent", np.median),
            "band_percent": self._typical("band", np.median)["width"],
            "band_coverage": self._typical("band", np.mean)["coverage"],
            "test_error": errors[self.settings["method"]],
            "mean_baseline_error": errors["mean"],
            "held_out_errors": errors,
            "flagged": [{"id": name, "flags": flags} for name, flags, _ in self.flagged],
            "left_out": [{"id": name, "reason": reason} for name, reason in self.left_out],
            **more,
        }
        self._illustrate(summary)
        summary["sha256"] = checksums(self.folder)
        text = json.dumps(summary, indent=2, ensure_ascii=False, allow_nan=False)
        (self.folder / SUMMARY).write_text(text + "\n", encoding="utf-8")
        return _describe(summary)

    def _illustrate(self, summary: dict[str, Any]) -> None:
        errors = {name: value or 0 for name, value in summary["errors_percent"].items()}
        plots.method_errors(errors, _yardstick(summary)).savefig(self.folder / "errors.png")
        plots.continua(self.front[:6:5], _band(summary)).savefig(self.folder / "examples.png")
        if self.page:
            self._turn_page(more=False)
        lists = {
            "Flagged": [(f"{name}: {flags}", link) for name, flags, link in self.flagged],
            "Left out": [(f"{name}: {reason}", "") for name, reason in self.left_out],
            "Skipped files": [(complaint, "") for complaint in summary["skipped_files"]],
        }
        numbers = range(2, -(-self.count // pages.PER_PAGE) + 1)
        pages.write_page(
            self.folder / pages.page_name(1),
            self.front,
            summary=summary,
            lines=_describe(summary),
            lists=lists,
            links=[(f"page {number}", pages.page_name(number)) for number in numbers],
        )


def _yardstick(summary: dict[str, Any]) -> str:
    return "the true continuum" if summary["simulated"] else "the smoothed, de-absorbed spectrum"


def _band(summary: dict[str, Any]) -> str:
    return f"{100 * summary['level']:g}% {'band' if summary['band'] == 'conformal' else 'interval'}"


def _describe(summary: dict[str, Any]) -> list[str]:
    def shown(value: float | None, form: str) -> str:
        return "unknown" if value is None else format(value, form)

    (low, high), errors = summary["predict"], summary["errors_percent"]
    part = "whole spectrum" if summary["use_forest"] else "red side"
    ours, baseline = (shown(errors[name], ".1f") for name in (summary["method"], "mean"))
    lines = [
        f"{summary['predicted']} continua over rest {low:g}-{high:g} Å, from the {part}, by"
        f" {summary['source']}",
        f"median difference from {_yardstick(summary)}: {ours}% (the mean spectrum's: {baseline}%)",
    ]
    if summary["simulated"]:
        lines.insert(0, "These spectra are simulated: 200 for training and 50 for testing.")
    coverage = shown(summary["band_coverage"], ".0%")
    if summary["band"] == "conformal":
        if summary["training_error"] is not None:
            lines.append(f"training error: {summary['training_error']:.4f}")
        lines += [
            f"test error:     {shown(summary['test_error'], '.4f')}  (predicting the mean:"
            f" {shown(summary['mean_baseline_error'], '.4f')})",
            f"the conformal {_band(summary)} holds {coverage} of the smoothed test spectra",
        ]
    else:
        lines.append(
            f"the {_band(summary)} for the true continuum is typically"
            f" ±{shown(summary['band_percent'], '.1f')}%"
            + f", and holds {coverage} of the true values"
            * summary["simulated"]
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
