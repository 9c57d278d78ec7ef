"""`write_report`: predict continua for files of spectra, and write them up in a folder."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

import jaxml
from jaxml.io.errors import PathLike
from jaxml.io.inputs import Inputs, Paths, Progress, Receipt
from jaxml.io.spectra import Spectra
from jaxml.io.staging import require_not_input, staged
from jaxml.quasar.binning import resampled
from jaxml.quasar.continuum import fitting
from jaxml.quasar.continuum.methods import METHODS
from jaxml.quasar.continuum.model import ContinuumModel, load_model
from jaxml.quasar.continuum.preparation import FOREST
from jaxml.quasar.corrections import Corrections
from jaxml.quasar.forest import PowerLaw, becker_2013
from jaxml.quasar.report import ownership
from jaxml.quasar.report.contents import Report


def write_report(
    targets: Paths | Spectra,
    output: PathLike,
    model: PathLike | None = None,
    *,
    train: Paths | Spectra | None = None,
    cross_fit: bool = False,
    use_forest: bool = True,
    truth: np.ndarray | None = None,
    corrections: Corrections | None = None,
    inputs: Inputs | None = None,
    progress: Progress = iter,
    **settings: Any,
) -> Receipt:
    """Predict each quasar's continuum, and write tables and pages, as `jaxml continuum` does.

    Args:
        targets: Spectra; or files, folders or patterns, which are read a batch at a time.
        output: The folder to write. Only an earlier report's files are replaced.
        model: A saved model's file; by default the bundled one.
        train: Fit a model to these spectra instead.
        cross_fit: Or predict each target from the others. That is also the default for settings
            that the bundled model cannot take: a course method, or another `tau_eff`.
        use_forest: As in `ContinuumModel.predict`.
        truth: The true continua of simulated targets, shaped like their flux.
        corrections: The masks to apply.
        inputs: How to read the files.
        progress: Wraps the long loops, as `tqdm` does.
        **settings: The `method` and the options of `fit_continuum`.

    Examples:
        >>> spectra, truth = jaxml.quasar.simulate(3, redshift=2.8)
        >>> write_report(spectra, "report", truth=truth).spectra
        3
    """
    if (model is not None) + (train is not None) + cross_fit > 1:
        raise ValueError("give at most one of model, train and cross_fit")
    if truth is not None and not (
        isinstance(targets, Spectra) and truth.shape == targets.flux.shape
    ):
        raise ValueError(
            "truth goes with targets that are a Spectra, and has the shape of their flux"
        )
    needs_fit = settings.get("method") in METHODS or "tau_eff" in settings
    cross_fit |= needs_fit and model is None and train is None
    output = Path(output)
    inputs = inputs or Inputs()
    corrections = corrections or Corrections()
    masks = list(corrections.files.values())

    def files_of(given: Paths | Spectra | None) -> list[Path]:
        return [] if given is None or isinstance(given, Spectra) else inputs.find(given, masks)

    target_files = files_of(targets)
    training_files = files_of(train)
    earlier = ownership.report_files(output)
    sources = [*inputs.all_files(target_files + training_files), *masks]
    require_not_input(earlier, [*sources, Path(model)] if model else sources)
    ownership.require_replaceable(earlier)
    fitted = None if train is not None or cross_fit else _loaded(model, settings)
    with staged(output) as draft:
        reader = inputs.reader(progress=progress)
        training = None
        if train is not None:
            training = corrections(
                train if isinstance(train, Spectra) else reader.read(training_files)
            )
            fitted = fitting.fit_continuum(training, progress=progress, **settings)
        batches: Iterable[Spectra]
        if isinstance(targets, Spectra):
            batches = [targets]
        else:
            batches = [reader.read(target_files)] if cross_fit else reader.batches(target_files)

        described = _described(settings, fitted, model, use_forest) | {
            "simulated": truth is not None
        }
        report = Report(draft, described | inputs.settings | corrections.settings)
        for spectra in map(corrections, batches):
            if fitted is None:
                reader.require_matches()
                prediction = fitting.cross_fit(
                    spectra, use_forest=use_forest, progress=progress, **settings
                )
            else:
                prediction = fitted.predict(spectra, use_forest)
            at = prediction.wavelength
            report.add(
                spectra, prediction, None if truth is None else resampled(spectra, truth, at)
            )
        reader.require_matches()
        lines = report.finish(**_training_summary(fitted, training), skipped_files=reader.skipped)
        stale = [path for path in earlier if not (draft / path.name).exists()]
    for path in stale:
        path.unlink()
    lines = [*reader.remarks(), *corrections.remarks(), *lines]
    lines.append(f"wrote {output / 'index.html'} and the files beside it")
    return Receipt(report.count, lines, reader.skipped)


def _loaded(path: PathLike | None, settings: dict[str, Any]) -> ContinuumModel:
    model = load_model(path)
    changes = dict(settings)
    method = changes.pop("method", model.method)
    if method != model.method and {method, model.method} != {"auto", "factor"}:
        raise ValueError(f"{path}: its method is {model.method}, not {method}")
    return model.adjusted(**changes)


def _described(
    settings: dict[str, Any], model: ContinuumModel | None, path: PathLike | None, use_forest: bool
) -> dict[str, Any]:
    """Return the settings in force, for the summary."""
    known: dict[str, Any] = {"method": "auto"} | fitting.default_settings() | settings
    if model is None:
        known["given"] = known["given"] or fitting.default_given(
            known["method"], known["predict"] or FOREST
        )
        source = f"method {known['method']}, cross-fitted"
    else:
        known |= vars(model.preparation) | {"method": model.method, "level": model.level}
        del known["whole"]
        credit = model.origin.get("credit")
        title = path or ("the bundled model" if credit else f"method {model.method}")
        source = f"{title}, trained on {model.origin['objects']} quasars"
        source += f" of {credit}" if credit else ""
    if not isinstance(known["tau_eff"], PowerLaw | None):
        known["tau_eff"] = (
            "Becker et al. (2013)" if known["tau_eff"] is becker_2013 else "the model's own"
        )
    return known | {
        "jaxml": jaxml.__version__,
        "source": source,
        "model": model.origin if model else {},
        "cross_fitted": model is None,
        "use_forest": use_forest and known["method"] not in METHODS,
    }


def _training_summary(model: ContinuumModel | None, training: Spectra | None) -> dict[str, Any]:
    if model is None or training is None:
        return {"training_error": None, "left_out_of_training": []}
    return {
        "training_error": model.predict(training).errors()[model.method],
        "left_out_of_training": [{"id": name, "reason": why} for name, why in model.left_out],
    }
