"""The report's tables, scores and figures, gathered a batch of quasars at a time."""

import json
import math
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from jaxml import plots
from jaxml.io import writing
from jaxml.io.spectra import Spectra
from jaxml.quasar.continuum.methods import INFINITE_BAND
from jaxml.quasar.continuum.prediction import Prediction, known_mean, transmission
from jaxml.quasar.report import pages, summary_text
from jaxml.quasar.report.ownership import SUMMARY, checksums


class Report:
    """A report that is being written into a new folder. `settings` go into its summary."""

    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        folder.mkdir()
        self.folder = folder
        self.settings = settings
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
        self.in_air: list[str] = []  # the ids whose observed wavelengths are in air
        self.notes: set[str] = set()

    def add(self, spectra: Spectra, prediction: Prediction, truth: Any = None) -> None:
        """Add a batch. `truth` has the true continua, if known, on the prediction's wavelengths."""
        predict = prediction.wavelength[[0, -1]].tolist()
        self.settings |= {"predict": predict, "band": prediction.band}
        self._tabulate(spectra, prediction)
        self._score(prediction, truth)
        self.flux_units |= set(spectra.filled("flux_unit").tolist())
        self.in_air += spectra.ids[spectra.filled("in_air")].tolist()
        if np.isinf(prediction.upper).any():
            self.notes.add(INFINITE_BAND)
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
        ids = spectra.ids
        chi2 = prediction.chi2[:, None]
        flags = prediction.flags[:, None]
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
        """Compare each continuum with the truth, or failing that with its smoothed spectrum."""
        aim = prediction.observed if truth is None else truth
        level = abs(prediction.continuum) if truth is None else truth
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
        number = math.ceil(self.count / pages.PER_PAGE)
        links = {"First": 1, "Previous": number - 1} | ({"Next": number + 1} if more else {})
        pages.write_page(
            self.folder / pages.page_name(number),
            self.page,
            links=[(label, pages.page_name(other)) for label, other in links.items()],
        )
        self.page = []

    def _typical(self, kind: str, average: Any) -> dict[str, float | None]:
        """Average one kind of score, by name. None stands for what JSON cannot hold."""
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
            "observed_in_air": self.in_air,
            "notes": sorted(self.notes),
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
        return summary_text.describe(summary)

    def _illustrate(self, summary: dict[str, Any]) -> None:
        errors = {name: value or 0 for name, value in summary["errors_percent"].items()}
        plots.method_errors(errors, summary_text.yardstick(summary)).savefig(
            self.folder / "errors.png"
        )
        plots.continua(self.front[:6:5], summary_text.band_name(summary)).savefig(
            self.folder / "examples.png"
        )
        if self.page:
            self._turn_page(more=False)
        lists = {
            "Flagged": [(f"{name}: {flags}", link) for name, flags, link in self.flagged],
            "Left out": [(f"{name}: {reason}", "") for name, reason in self.left_out],
            "Skipped files": [(message, "") for message in summary["skipped_files"]],
        }
        numbers = range(2, math.ceil(self.count / pages.PER_PAGE) + 1)
        pages.write_page(
            self.folder / pages.page_name(1),
            self.front,
            summary=summary,
            lines=summary_text.describe(summary),
            lists=lists,
            links=[(f"page {number}", pages.page_name(number)) for number in numbers],
        )
