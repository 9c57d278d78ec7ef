"""`jaxml deltas`."""

import re
from pathlib import Path
from typing import Any

import click

import jaxml
from jaxml.cli import common
from jaxml.cli.cache import use_compilation_cache
from jaxml.cli.common import PATH, mask_options, reading_options


def _part(context: click.Context, option: click.Parameter, text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise click.BadParameter(f"{text!r} is not K/N with K from 1 to N, such as 3/20")
    return int(match[1]), int(match[2])


@click.command()
@click.argument("targets", metavar="TARGET...", nargs=-1, required=True, type=PATH)
@click.option("-o", "--output", required=True, type=PATH, help="The folder to write, or to resume.")
@click.option("--model", type=PATH, help="From jaxml train.  [default: the bundled one]")
@click.option(
    "--predict", type=(float, float), help="The forest, in rest-frame Å.  [default: the model's]"
)
@click.option("--red-only", is_flag=True, help="Take the model's continuum from the red side.")
@click.option(
    "--flexible", is_flag=True, help="Or from the whole spectrum, which damps long modes."
)
@click.option("--keep-flagged", is_flag=True, help="Keep the spectra that the model flags.")
@click.option("--rebin", type=click.IntRange(1, 1000), default=1, help="Average this many pixels.")
@click.option(
    "--part", default="1/1", callback=_part, metavar="K/N", help="Do the Kth of N shares."
)
@mask_options
@reading_options
def deltas(targets: tuple[Path, ...], output: Path, red_only: bool, **options: Any) -> None:
    """Write each forest's fluctuations for picca."""
    use_compilation_cache()
    inputs = common.take_inputs(options)
    corrections = common.take_corrections(options)
    receipt = jaxml.quasar.write_deltas(
        targets,
        output,
        use_forest=not red_only,
        corrections=corrections,
        inputs=inputs,
        progress=common.progress,
        **options,
    )
    common.show(receipt)
