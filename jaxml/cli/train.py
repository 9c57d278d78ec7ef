"""`jaxml train`."""

import math
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

import jaxml
from jaxml.cli import common
from jaxml.cli.cache import use_compilation_cache
from jaxml.cli.common import PATH, mask_options, reading_options
from jaxml.cli.fitting import model_options, take_settings

_MOST_LISTED = 20  # spectra that were left out; the model's file has them all
_MOST_RECORDED = 100  # names of inputs


@click.command()
@click.argument("paths", metavar="SPECTRA...", nargs=-1, required=True, type=PATH)
@click.option("-o", "--output", required=True, type=PATH, help="The model file, such as mine.npz.")
@model_options
@mask_options
@reading_options
def train(paths: tuple[Path, ...], output: Path, **arguments: Any) -> None:
    """Fit a continuum model, and save it for --model."""
    if output.suffix.lower() not in (".npz", ".jaxml", ".model", ""):
        raise click.UsageError(
            f"{output}: a model is no {output.suffix} file; end the name in .npz"
        )
    use_compilation_cache()
    from jaxml.io.staging import require_not_input, staged
    from jaxml.quasar.continuum.methods import INFINITE_BAND, CurveModel

    warnings.filterwarnings("ignore", "too few training spectra")  # it is printed below
    inputs = common.take_inputs(arguments)
    corrections = common.take_corrections(arguments)
    files = inputs.find(paths, corrections.files.values())
    require_not_input([output], [*inputs.all_files(files), *corrections.files.values()])
    with staged(output) as draft:
        reader = inputs.reader(progress=common.progress)
        spectra = corrections(reader.read(files))
        reader.require_matches()
        model = jaxml.quasar.fit_continuum(
            spectra, progress=common.progress, **take_settings(arguments)
        )
        names = {"files": [path.name for path in paths[:_MOST_RECORDED]]}
        replace(model, origin=model.origin | names | inputs.settings | corrections.settings).save(
            draft
        )
    lines = [*reader.remarks(), *corrections.remarks()]
    lines += [f"left out {name}: {reason}" for name, reason in model.left_out[:_MOST_LISTED]]
    if isinstance(model.fitted, CurveModel) and model.fitted.band.quantile == math.inf:
        lines.append(f"note: {INFINITE_BAND}")
    lines.append(f"trained on {model.origin['spectra']} of {len(spectra)} spectra; wrote {output}")
    common.show(jaxml.io.Receipt(len(spectra), lines, reader.skipped))
