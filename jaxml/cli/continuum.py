"""`jaxml continuum`."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import jaxml
from jaxml.cli.common import PATH, Inputs, mask_options, reading_options, use_compilation_cache
from jaxml.cli.fitting import COURSE_METHODS, chosen_settings, for_fitting, model_options

if TYPE_CHECKING:
    from jaxml.quasar import ContinuumModel


@click.command()
@click.argument("targets", metavar="TARGET...", nargs=-1, type=PATH)
@click.option(
    "-o", "--output", type=PATH, default="results", show_default=True, help="The folder to write."
)
@click.option("--model", "saved", type=PATH, help="From jaxml train.  [default: the bundled one]")
@click.option("--train", type=PATH, multiple=True, help="Fit a model to these spectra first.")
@click.option("--cross-fit", is_flag=True, help="Predict each target from the other targets.")
@click.option("--demo", is_flag=True, help="Run on 200 + 50 simulated spectra.")
@click.option("--red-only", is_flag=True, help="Do not let the forest inform its own continuum.")
@model_options
@mask_options
@reading_options
def continuum(
    targets: tuple[Path, ...],
    output: Path,
    saved: Path | None,
    train: tuple[Path, ...],
    cross_fit: bool,
    demo: bool,
    red_only: bool,
    **reading: Any,
) -> None:
    """Predict each quasar's continuum in the Lyman-α forest."""
    settings = chosen_settings(reading)
    if demo == bool(targets):
        raise click.UsageError("give either TARGET spectra or --demo")
    if sum(map(bool, (saved, train, cross_fit, demo))) > 1:
        raise click.UsageError("give at most one of --model, --train, --cross-fit and --demo")
    # The bundled model is a factor model with Becker's τ_eff, so anything else must be fitted.
    needs_fit = settings.get("method") in COURSE_METHODS or "tau_eff" in settings
    cross_fit |= needs_fit and not (saved or train or demo)
    use_compilation_cache()
    from jaxml.cli import ownership
    from jaxml.cli.report import Report
    from jaxml.io.staging import require_not_input, staged
    from jaxml.quasar.binning import resampled

    inputs = Inputs(**reading)
    target_files, training_files = (
        inputs.find(paths) if paths else [] for paths in (targets, train)
    )
    earlier = ownership.report_files(output)
    everything = inputs.everything([*target_files, *training_files])
    require_not_input(earlier, [*everything, *filter(None, [saved])])
    ownership.require_replaceable(earlier)
    model = None if train or cross_fit or demo else _loaded(saved, settings)
    with staged(output) as draft, warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "too few training spectra")
        reader, training, truth = inputs.reader(), None, None
        if demo:
            simulated, truth = jaxml.quasar.simulate(250, snr=5, redshift=(2.5, 3.2))
            batches: Iterable[jaxml.Spectra] = [simulated[200:]]
            training, truth = simulated[:200], truth[200:]
        else:
            training = reader.read(training_files) if train else None
            batches = [reader.read(target_files)] if cross_fit else reader.batches(target_files)
        if training is not None:
            training = inputs.corrected(training)
            model = jaxml.quasar.fit_continuum(training, **for_fitting(settings))

        described = _described(settings, model, saved, red_only) | inputs.described
        report = Report(draft, described | {"simulated": demo})
        for spectra in map(inputs.corrected, batches):
            if model is None:
                reader.require_matches()
                options = for_fitting(settings)
                prediction = jaxml.quasar.cross_fit(spectra, use_forest=not red_only, **options)
            else:
                prediction = model.predict(spectra, not red_only)
            if truth is not None:
                truth = resampled(spectra, truth, prediction.wavelength)
            report.add(spectra, prediction, truth)
        reader.require_matches()
        lines = report.finish(
            **_training_summary(model, training),
            skipped_files=reader.skipped,
            notes=sorted({str(warning.message) for warning in caught}),
        )
        stale = [path for path in earlier if not (draft / path.name).exists()]
    for path in stale:
        path.unlink()
    inputs.tell(reader)
    click.echo("\n".join([*lines, f"wrote {output / 'index.html'} and the files beside it"]))


def _loaded(path: Path | None, settings: dict[str, Any]) -> "ContinuumModel":
    model, changes = jaxml.quasar.load_model(path), dict(settings)
    method = changes.pop("method", model.method)
    if method != model.method and {method, model.method} != {"auto", "factor"}:
        raise ValueError(f"{path}: its method is {model.method}, not {method}")
    return model.adjusted(**changes)


def _described(
    settings: dict[str, Any], model: "ContinuumModel | None", saved: Path | None, red_only: bool
) -> dict[str, Any]:
    """The settings in force, for the summary."""
    known = {"method": "auto", **(jaxml.quasar.fit_continuum.__kwdefaults__ or {})}
    if model is not None:
        known |= vars(model.preparation) | {"method": model.method, "level": model.level}
    tau_eff, origin = known["tau_eff"], model.origin if model else {}
    name = "Becker et al. (2013)" if tau_eff is jaxml.quasar.becker_2013 else "the model's own"
    known |= {"tau_eff": tau_eff and name} | settings | ({"method": model.method} if model else {})
    if model is None:
        source = f"method {known['method']}, cross-fitted"
    else:
        title = "the bundled model" if "credit" in origin else f"method {known['method']}"
        source = f"{saved or title}, trained on {origin['objects']} quasars"
        source += f" of {origin['credit']}" if "credit" in origin else ""
    return {name: value for name, value in known.items() if name not in ("progress", "whole")} | {
        "jaxml": jaxml.__version__,
        "source": source,
        "model": origin,
        "cross_fitted": model is None,
        "use_forest": not red_only and known["method"] not in COURSE_METHODS,
    }


def _training_summary(model: "ContinuumModel | None", training: Any) -> dict[str, Any]:
    if model is None or training is None:
        return {"training_error": None, "left_out_of_training": []}
    return {
        "training_error": model.predict(training).errors()[model.method],
        "left_out_of_training": [{"id": name, "reason": why} for name, why in model.left_out],
    }
