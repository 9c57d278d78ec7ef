"""`jaxml smooth`."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import click

import jaxml
from jaxml.cli.common import (
    PATH,
    Inputs,
    bandwidth_value,
    progress,
    reading_options,
    use_compilation_cache,
)

_AUTO_CURVES = 256  # an automatic bandwidth comes from at most this many, evenly spread
_LEAVE_OUT = 3  # resampling correlates a spectrum's noise over about this many pixels
_ALSO_CSV = ".txt", ".dat", ""
_SUFFIXES = ".csv", ".tsv", ".ecsv", ".fits", ".fit", ".fts", *_ALSO_CSV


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
    f"  [default: {_LEAVE_OUT}]",
)
@click.option(
    "--weighting",
    type=click.Choice(["balanced", "ivar"], False),
    default="balanced",
    show_default=True,
    help="Balanced weights keep the mean flux; plain inverse variances favour dark pixels.",
)
@click.option("--degree", type=click.IntRange(0, 3), default=1, show_default=True)
@click.option(
    "--kernel",
    type=click.Choice(["gaussian", "tricube", "epanechnikov"], False),
    default="gaussian",
    show_default=True,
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
    leave_out: int | None,
    weighting: str,
    degree: int,
    kernel: str,
    robust: int,
    errors: bool,
    grid: Path | None,
    weights: Path | None,
    ivar: Path | None,
    catalog: Path | None,
    **reading: Any,
) -> None:
    """Smooth the spectra in files, folders or patterns, or stream one .npy array."""
    streaming = any(path.suffix.lower() == ".npy" for path in paths)
    can_stream = len(paths) == 1 and grid is not None and output.suffix.lower() == ".npy"
    if streaming and (not can_stream or errors or catalog):
        raise click.UsageError(
            ".npy input is one file, with --x GRID.npy and -o OUT.npy, and no --errors or --catalog"
        )
    if not streaming and (grid or weights or ivar or output.suffix.lower() == ".npy"):
        raise click.UsageError("--x, --weights, --ivar and .npy output go with .npy input")
    if not streaming and output.suffix.lower() not in _SUFFIXES:
        raise click.UsageError(
            f"{output}: {output.suffix} cannot be written; end the name in .csv, .ecsv or .fits"
        )
    if weights and ivar:
        raise click.UsageError("--weights and --ivar both give the weights; pass one of them")
    if leave_out and bandwidth is not None:
        raise click.UsageError("--leave-out goes with --bandwidth auto")
    use_compilation_cache()
    design = {"degree": degree, "kernel": kernel}
    weighting = "ivar" if weights else weighting  # those are used as they are
    settings = _Settings(bandwidth, leave_out, weighting, robust, design)
    if grid is not None:
        _smooth_array(paths[0], grid, weights or ivar, output, settings)
    else:
        _smooth_spectra(paths, Inputs(catalog, **reading), output, errors, settings)


class _Settings(NamedTuple):
    bandwidth: Any
    leave_out: int | None
    weighting: str
    robust: int
    design: dict[str, Any]

    @property
    def described(self) -> dict[str, Any]:
        """For an output's header."""
        unit = str(getattr(self.bandwidth, "unit", "Angstrom"))
        width = float(getattr(self.bandwidth, "value", self.bandwidth))
        known = {"bandwidth": width, "bandwidth_unit": unit, "robust": self.robust}
        return {"jaxml": jaxml.__version__, **known, "weights": self.weighting, **self.design}

    def cross_validated(self, x: Any, y: Any, weights: Any) -> "_Settings":
        # A curve of a few points has too few to hold out so many.
        leave_out = min(_LEAVE_OUT, y.shape[-1] // 10) if self.leave_out is None else self.leave_out
        options = {"weights": self._weights(x, y, weights), "leave_out": leave_out, **self.design}
        bandwidth = float(jaxml.select_bandwidth(x, y, **options))
        click.echo(f"bandwidth {bandwidth:.4g}, by cross-validation on {y[..., 0].size} curves")
        return self._replace(bandwidth=bandwidth)

    def smooth(self, x: Any, y: Any, ivar: Any, return_std: bool = False) -> Any:
        import numpy as np

        options = {"weights": self._weights(x, y, ivar), "return_std": return_std, **self.design}
        if return_std and ivar is not None:
            with np.errstate(divide="ignore"):
                options["variance"] = 1 / ivar
        return jaxml.smooth(x, y, self.bandwidth, robust=self.robust, **options)

    def _weights(self, x: Any, y: Any, ivar: Any) -> Any:
        from jaxml.weighting import balanced_weights, pixels_averaged

        # Weights that all curves share cannot follow the flux of each.
        if ivar is None or ivar.shape != y.shape or self.weighting == "ivar":
            return ivar
        width = 0 if self.bandwidth is None else pixels_averaged(x, self.bandwidth)
        return balanced_weights(y, ivar, width)


def _smooth_spectra(
    paths: tuple[Path, ...], inputs: Inputs, output: Path, errors: bool, settings: _Settings
) -> None:
    from jaxml.io import writing
    from jaxml.io.spool import Spool
    from jaxml.io.staging import require_not_input, staged

    files = inputs.find(paths)
    require_not_input([output], inputs.everything(files))
    with staged(output) as draft:
        if getattr(settings.bandwidth, "unit", None) == "Angstrom":
            settings = settings._replace(bandwidth=settings.bandwidth.value)
        elif settings.bandwidth is None:
            some = _sample(files, inputs)
            settings = settings.cross_validated(some.wavelength, some.flux, some.weights)
        reader, spool = inputs.reader(), Spool(draft.parent)
        bare = not (errors or inputs.catalog or writing.describes_itself(output))
        for spectra in reader.batches(files):
            with_errors = not (bare and reader.all_rows and len(files) == 1)
            result = settings.smooth(spectra.wavelength, spectra.flux, spectra.weights, with_errors)
            spool.add(spectra, *(result if with_errors else (result, result[:0])))
        reader.require_matches()
        if bare and reader.all_rows:
            for about, columns in spool:
                ids = about.ids if reader.labelled else None
                writing.append_rows(draft, columns["wavelength"], columns["flux"], ids)
        else:
            writing.write_smoothed(draft, spool, settings.described | inputs.described)
    inputs.tell(reader)
    click.echo(f"smoothed {reader.count} spectra into {output}")


def _sample(files: list[Path], inputs: Inputs) -> "jaxml.Spectra":
    """Evenly spread over the files. Whenever it grows too large, every other one goes."""
    from jaxml.io.spectra import stack

    kept: list[jaxml.Spectra] = []
    stride, count = 1, 0
    reader = replace(inputs, catalog=None).reader()
    for batch in reader.batches(files[:: -(-len(files) // _AUTO_CURVES)]):
        for row in range(len(batch)):
            if (count + row) % stride == 0:
                kept.append(batch[row])
            if len(kept) > _AUTO_CURVES:
                kept, stride = kept[::2], 2 * stride
        count += len(batch)
    return stack(kept)


def _smooth_array(
    path: Path,
    grid: Path,
    weights: Path | None,
    output: Path,
    settings: _Settings,
) -> None:
    from jaxml.io import npy
    from jaxml.io.complaints import about
    from jaxml.io.staging import require_not_input, staged

    require_not_input([output], [file for file in (path, grid, weights) if file])
    curves = npy.CurveFiles(grid, path, weights)
    with staged(output) as draft, npy.writer(draft, curves.shape, curves.dtype) as write:
        if settings.bandwidth is None:
            with about(path):
                some = range(0, curves.count, -(-curves.count // _AUTO_CURVES))
                settings = settings.cross_validated(*curves.read(some))
        for rows in progress(curves.slabs(), "smoothing"):
            with about(f"{path}, counting from curve {rows.start}" if rows.start else path):
                values = settings.smooth(*curves.read(rows))
            write(values)
    click.echo(f"smoothed {curves.count} curves into {output}")
