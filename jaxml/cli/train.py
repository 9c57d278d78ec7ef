"""`jaxml train`."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

import jaxml
from jaxml.cli.common import PATH, Inputs, mask_options, reading_options, use_compilation_cache
from jaxml.cli.fitting import chosen_settings, for_fitting, model_options


@click.command()
@click.argument("paths", metavar="SPECTRA...", nargs=-1, required=True, type=PATH)
@click.option("-o", "--output", required=True, type=PATH, help="The model file, such as mine.npz.")
@model_options
@mask_options
@reading_options
def train(paths: tuple[Path, ...], output: Path, **arguments: Any) -> None:
    """Fit a continuum model, and save it for --model."""
    settings = chosen_settings(arguments)
    if output.suffix.lower() not in (".npz", ".jaxml", ".model", ""):
        raise click.UsageError(
            f"{output}: a model is no {output.suffix} file; end the name in .npz"
        )
    use_compilation_cache()
    from jaxml.io.staging import require_not_input, staged

    inputs = Inputs(**arguments)
    files = inputs.find(paths)
    require_not_input([output], inputs.everything(files))
    with staged(output) as draft, warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "too few training spectra")
        reader = inputs.reader()
        spectra = inputs.corrected(reader.read(files))
        reader.require_matches()
        model = jaxml.quasar.fit_continuum(spectra, **for_fitting(settings))
        sources = {"files": [path.name for path in paths[:100]], **inputs.described}
        replace(model, origin=model.origin | sources).save(draft)
    inputs.tell(reader)
    for name, reason in model.left_out[:20]:
        click.echo(f"left out {name}: {reason}")
    for warning in caught:
        click.echo(f"note: {warning.message}")
    click.echo(f"trained on {model.origin['spectra']} of {len(spectra)} spectra; wrote {output}")
