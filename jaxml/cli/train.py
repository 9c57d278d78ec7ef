"""`jaxml train`."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

import jaxml
from jaxml.cli.common import PATH, read, reading_options, use_compilation_cache
from jaxml.cli.fitting import chosen_settings, for_fitting, model_options


@click.command()
@click.argument("paths", metavar="SPECTRA...", nargs=-1, required=True, type=PATH)
@click.option("-o", "--output", required=True, type=PATH, help="The model file, such as mine.npz.")
@model_options
@reading_options
def train(paths: tuple[Path, ...], output: Path, catalog: Path | None, **arguments: Any) -> None:
    """Fit a continuum model, and save it for --model."""
    settings = chosen_settings(arguments)
    if output.suffix.lower() not in (".npz", ".jaxml", ".model", ""):
        raise click.UsageError(
            f"{output}: a model is no {output.suffix} file; end the name in .npz"
        )
    use_compilation_cache()
    from jaxml.io.finding import everything_read, find_files
    from jaxml.io.reading import combine, with_catalog
    from jaxml.io.staging import require_not_input, staged

    files = find_files(paths, catalog)
    require_not_input([output], everything_read(files, catalog))
    with staged(output) as draft, warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "too few training spectra")
        [spectra] = with_catalog([combine(*read(files, **arguments))], catalog)
        model = jaxml.quasar.fit_continuum(spectra, **for_fitting(settings))
        sources = {
            "files": [str(path) for path in paths[:100]],
            "catalog": catalog and catalog.name,
        }
        replace(model, origin=model.origin | sources).save(draft)
    for name, reason in model.left_out[:20]:
        click.echo(f"left out {name}: {reason}")
    for warning in caught:
        click.echo(f"note: {warning.message}")
    click.echo(f"trained on {model.origin['spectra']} of {len(spectra)} spectra; wrote {output}")
