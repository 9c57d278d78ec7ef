"""`jaxml continuum`."""

import warnings
from pathlib import Path
from typing import Any

import click

import jaxml
from jaxml.cli import common
from jaxml.cli.cache import use_compilation_cache
from jaxml.cli.common import PATH, mask_options, reading_options
from jaxml.cli.fitting import model_options, take_settings

_DEMO_TRAINING = 200  # spectra
_DEMO_TARGETS = 50


@click.command()
@click.argument("targets", metavar="TARGET...", nargs=-1, type=PATH)
@click.option(
    "-o", "--output", type=PATH, default="results", show_default=True, help="The folder to write."
)
@click.option("--model", type=PATH, help="From jaxml train.  [default: the bundled one]")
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
    model: Path | None,
    train: tuple[Path, ...],
    cross_fit: bool,
    demo: bool,
    red_only: bool,
    **options: Any,
) -> None:
    """Predict each quasar's continuum in the Lyman-alpha forest."""
    if demo == bool(targets):
        raise click.UsageError("give either TARGET spectra or --demo")
    if sum(map(bool, (model, train, cross_fit, demo))) > 1:
        raise click.UsageError("give at most one of --model, --train, --cross-fit and --demo")
    use_compilation_cache()
    warnings.filterwarnings("ignore", "too few training spectra")  # the report has a note of it
    data: dict[str, Any] = {"targets": targets, "train": train or None}
    if demo:
        count = _DEMO_TRAINING + _DEMO_TARGETS
        spectra, truth = jaxml.quasar.simulate(count, snr=5, redshift=(2.5, 3.2))
        held_out = slice(_DEMO_TRAINING, None)
        data = {
            "targets": spectra[held_out],
            "truth": truth[held_out],
            "train": spectra[:_DEMO_TRAINING],
        }
    receipt = jaxml.quasar.write_report(
        output=output,
        model=model,
        cross_fit=cross_fit,
        use_forest=not red_only,
        corrections=common.take_corrections(options),
        inputs=common.take_inputs(options),
        progress=common.progress,
        **data,
        **take_settings(options),
    )
    common.show(receipt)
