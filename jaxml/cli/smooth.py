"""`jaxml smooth`."""

from pathlib import Path
from typing import Any

import click

import jaxml
from jaxml.cli.cache import use_compilation_cache
from jaxml.cli.common import PATH, bandwidth_value, progress, reading_options, show, take_inputs


@click.command()
@click.argument("paths", metavar="FILE...", nargs=-1, required=True, type=PATH)
@click.option(
    "-o",
    "--output",
    required=True,
    type=PATH,
    help="A .csv, .tsv, .ecsv or .fits file; .npy for .npy input.",
)
@click.option(
    "--bandwidth",
    default="5",
    show_default=True,
    callback=bandwidth_value,
    help="In Å (for .npy input, in the units of --x); or 0.5nm, 300km/s, 5px or auto.",
)
@click.option(
    "--leave-out",
    type=click.IntRange(0),
    help="For auto: neighbours on each side to hold out too, against correlated noise."
    "  [default: 3]",
)
@click.option(
    "--weighting",
    type=click.Choice(["balanced", "ivar"], case_sensitive=False),
    default="balanced",
    show_default=True,
    help="Balanced weights keep the mean flux; plain inverse variances favour dark pixels.",
)
@click.option("--degree", type=click.IntRange(0, 3), default=1, show_default=True)
@click.option(
    "--kernel",
    type=str.lower,
    metavar="NAME",
    default="gaussian",
    show_default=True,
    help="Or another of the library's, such as tricube or epanechnikov.",
)
@click.option(
    "--robust",
    type=click.IntRange(0, 100),
    default=0,
    help="Passes of reweighting against outliers.",
)
@click.option("--errors", is_flag=True, help="Write standard errors for a table of rows too.")
@click.option("--x", "grid", type=PATH, help="The grid of .npy input, as .npy.")
@click.option("--weights", type=PATH, help="The weights of .npy input, as .npy.")
@click.option("--ivar", type=PATH, help="Or its inverse variances, which --weighting applies to.")
@reading_options
def smooth(
    paths: tuple[Path, ...],
    output: Path,
    bandwidth: Any,
    errors: bool,
    grid: Path | None,
    weights: Path | None,
    ivar: Path | None,
    **options: Any,
) -> None:
    """Smooth the spectra in files, folders or patterns, or stream one .npy array."""
    is_array = any(path.suffix.lower() == ".npy" for path in paths)
    writes_array = output.suffix.lower() == ".npy"
    if is_array and (len(paths) > 1 or not (grid and writes_array) or errors or options["catalog"]):
        raise click.UsageError(
            ".npy input is one file, with --x GRID.npy and -o OUT.npy, and no --errors or --catalog"
        )
    if not is_array and (grid or weights or ivar or writes_array):
        raise click.UsageError("--x, --weights, --ivar and .npy output go with .npy input")
    if weights and ivar:
        raise click.UsageError("--weights and --ivar both give the weights; pass one of them")
    if options["leave_out"] and bandwidth is not None:
        raise click.UsageError("--leave-out goes with --bandwidth auto")
    use_compilation_cache()
    inputs = take_inputs(options)
    options["progress"] = progress
    if weights:
        options["weighting"] = "ivar"  # which uses them as they are
    if grid:
        show(
            jaxml.io.smooth_array(
                grid, paths[0], output, bandwidth, ivar=weights or ivar, **options
            )
        )
    else:
        show(
            jaxml.io.smooth_files(paths, output, bandwidth, errors=errors, inputs=inputs, **options)
        )
