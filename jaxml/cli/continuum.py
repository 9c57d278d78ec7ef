"""`jaxml continuum`."""

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import click

import jaxml
from jaxml.cli.common import (
    PATH,
    bandwidth_value,
    progress,
    read,
    reading_options,
    use_compilation_cache,
)


def _length(context: click.Context, option: click.Parameter, text: str) -> float:
    value = bandwidth_value(context, option, text)
    if value is None or getattr(value, "unit", "Angstrom") != "Angstrom":
        raise click.BadParameter("the continuum is smoothed over a length, such as 5 or 0.5nm")
    return float(getattr(value, "value", value))


@click.command()
@click.argument("targets", metavar="TARGET...", nargs=-1, type=PATH)
@click.option(
    "-o", "--output", type=PATH, default="results", show_default=True, help="The folder to write."
)
@click.option(
    "--train",
    type=PATH,
    multiple=True,
    help="Training spectra. Without them the targets are cross-fitted.",
)
@click.option("--demo", is_flag=True, help="Run on 200 + 50 simulated spectra.")
@click.option(
    "--method",
    type=click.Choice(["auto", "mean", "knn", "ridge", "factor"], False),
    default="auto",
    show_default=True,
)
@click.option("--neighbors", type=click.IntRange(1), help="For knn.  [default: cross-validated]")
@click.option(
    "--bandwidth",
    default="5",
    show_default=True,
    callback=_length,
    help="In rest-frame Å, or as 0.5nm.",
)
@click.option(
    "--normalize/--no-normalize",
    default=True,
    help="Scale each spectrum by its red side (the default).",
)
@click.option(
    "--predict",
    type=(float, float),
    default=(1150, 1199),
    show_default=True,
    help="The window to predict.",
)
@click.option(
    "--given",
    type=(float, float),
    default=(1300, 1599),
    show_default=True,
    help="The window to predict from.",
)
@click.option(
    "--level",
    type=click.FloatRange(0, 1, True, True),
    default=0.9,
    show_default=True,
    help="Of the band.",
)
@click.option(
    "--tau-eff",
    type=(float, float),
    metavar="A GAMMA",
    help="Use τ_eff = A (1 + z)^GAMMA, not Becker et al. (2013).",
)
@reading_options
def continuum(
    targets: tuple[Path, ...],
    output: Path,
    train: tuple[Path, ...],
    demo: bool,
    tau_eff: tuple[float, float] | None,
    catalog: Path | None,
    layout: str | None,
    uncertainty: str | None,
    skip_bad: bool,
    **settings: Any,
) -> None:
    """Predict each quasar's continuum in the Lyman-α forest from its red side."""
    if demo == bool(targets) or (demo and train):
        raise click.UsageError("give either TARGET spectra or --demo")
    use_compilation_cache()
    from jaxml.cli import report
    from jaxml.io.finding import everything_read, find_files
    from jaxml.io.reading import combine, require_one_grid, with_catalog
    from jaxml.io.staging import require_not_input, staged

    files = [find_files(paths, catalog) for paths in (targets, train) if paths]
    inputs = everything_read([file for group in files for file in group], catalog)
    require_not_input([output / name for name in report.FILES], inputs)
    report.require_replaceable(output)
    with staged(output) as draft, warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "too few training spectra")
        training: jaxml.Spectra | None
        if demo:
            simulated, _ = jaxml.quasar.simulate(250)
            spectra, training = simulated[200:], simulated[:200]
        else:
            groups = [read(group, layout, uncertainty, skip_bad) for group in files]
            require_one_grid([source for sources, _ in reversed(groups) for source in sources])
            spectra, *rest = with_catalog([combine(*group) for group in groups], catalog)
            training = rest[0] if rest else None

        options = {**settings, "progress": partial(progress, doing="fitting")}
        if tau_eff is not None:
            options["tau_eff"] = lambda z: tau_eff[0] * (1 + z) ** tau_eff[1]
        if training is None:
            prediction, on_training = jaxml.quasar.cross_fit(spectra, **options), None
        else:
            model = jaxml.quasar.fit_continuum(training, **options)
            prediction, on_training = model.predict(spectra), model.predict(training)
        if len(prediction.left_out) == len(spectra):
            name, reason = prediction.left_out[0]
            raise ValueError(f"no target can be predicted: {name} is left out as {reason}")

        summary = report.summarise(
            settings | {"tau_eff": tau_eff or "Becker et al. (2013)", "simulated": demo},
            prediction,
            on_training,
        )
        summary["skipped_files"] = [*spectra.skipped, *(training.skipped if training else ())]
        summary["notes"] = sorted({str(warning.message) for warning in caught})
        report.write(draft, spectra, prediction, summary)
    click.echo(
        "\n".join(
            [*report.describe(summary), f"wrote {output / 'index.html'} and the files beside it"]
        )
    )
