"""Smooth spectra from files into a file, a batch at a time, as `jaxml smooth` does."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

import jaxml
from jaxml._core.checks import choose
from jaxml._core.units import unit_of, without_unit
from jaxml.io import npy, sampling, writing
from jaxml.io.errors import PathLike, about
from jaxml.io.inputs import Inputs, Paths, Progress, Receipt
from jaxml.io.spectra import Spectra, stack
from jaxml.io.spool import Spool
from jaxml.io.staging import require_not_input, staged
from jaxml.smoothing.weighting import balanced_weights, pixels_averaged

_AUTO_CURVES = 256  # an automatic bandwidth comes from at most this many, evenly spread
_LEAVE_OUT = 3  # resampling correlates a spectrum's noise over about this many pixels
_SUFFIXES = ".csv", ".tsv", ".ecsv", ".fits", ".fit", ".fts", ".txt", ".dat", ""


def smooth_files(
    paths: Paths,
    output: PathLike,
    bandwidth: Any = 5.0,
    *,
    errors: bool = False,
    inputs: Inputs | None = None,
    progress: Progress = iter,
    **options: Any,
) -> Receipt:
    """Smooth the spectra in files, folders or patterns, and write them to one file.

    Args:
        paths: As `read_spectra` takes them.
        output: A .csv, .tsv, .ecsv or .fits file.
        bandwidth: In Å, or a quantity. None chooses it by cross-validation.
        errors: Write standard errors even for a table with a spectrum in each row.
        inputs: How to read the files.
        progress: Wraps the loop over the files, as `tqdm` does.
        **options: `degree`, `kernel` and `robust`, as in `smooth`; `leave_out`, as in
            `select_bandwidth`; and `weighting`, which is "balanced" or "ivar".

    Examples:
        >>> _ = Path("in.csv").write_text("wavelength,flux\\n4000,1\\n4001,3\\n4002,2")
        >>> smooth_files("in.csv", "out.fits").spectra
        1
    """
    output = Path(output)
    if output.suffix.lower() not in _SUFFIXES:
        raise ValueError(
            f"{output}: {output.suffix} cannot be written; end the name in .csv, .ecsv or .fits"
        )
    inputs = inputs or Inputs()
    if unit_of(bandwidth) is not None and bandwidth.unit.is_equivalent("m"):
        bandwidth = bandwidth.to_value("Angstrom")
    smoothing = _BatchSmoother(bandwidth, **options)
    files = inputs.find(paths)
    require_not_input([output], inputs.all_files(files))
    with staged(output) as draft:
        if bandwidth is None:
            some = _sample(files, inputs)
            smoothing = smoothing.cross_validated(some.wavelength, some.flux, some.weights)
        reader = inputs.reader(progress=progress)
        spool = Spool(draft.parent)
        has_redshifts = inputs.catalog or inputs.redshift is not None
        may_keep_rows = not (errors or has_redshifts or writing.describes_itself(output))
        for spectra in reader.batches(files):
            data = spectra.wavelength, spectra.flux, spectra.weights
            if may_keep_rows and reader.all_rows and len(files) == 1:
                spool.add(spectra, smoothing.smooth(*data), error=np.empty(0))
            else:
                spool.add(spectra, *smoothing.smooth(*data, return_std=True))
        reader.require_matches()
        if may_keep_rows and reader.all_rows:
            for batch, columns in spool:
                ids = batch.ids if reader.labelled else None
                in_air = bool(batch.filled("in_air").all())
                writing.append_rows(draft, columns["wavelength"], columns["flux"], ids, in_air)
        else:
            writing.write_smoothed(draft, spool, smoothing.settings | inputs.settings)
    lines = [
        *smoothing.remarks,
        *reader.remarks(),
        f"smoothed {reader.count} spectra into {output}",
    ]
    return Receipt(reader.count, lines, reader.skipped)


def smooth_array(
    x: PathLike,
    y: PathLike,
    output: PathLike,
    bandwidth: Any = 5.0,
    *,
    ivar: PathLike | None = None,
    progress: Progress = iter,
    **options: Any,
) -> Receipt:
    """Stream one .npy array of curves, (..., n), into another, in a fixed amount of memory.

    `x` and `ivar` are .npy files too, of shape (n,) or (..., n). The bandwidth is in the units of
    `x`, and the other arguments are those of `smooth_files`.

    Examples:
        >>> np.save("x.npy", np.arange(9.0)), np.save("y.npy", np.ones((4, 9)))
        (None, None)
        >>> smooth_array("x.npy", "y.npy", "out.npy", 2).spectra
        4
    """
    smoothing = _BatchSmoother(bandwidth, **options)
    require_not_input([Path(output)], [Path(file) for file in (x, y, ivar) if file])
    curves = npy.CurveFiles(Path(x), Path(y), Path(ivar) if ivar else None)
    with staged(Path(output)) as draft, npy.writer(draft, curves.shape, curves.dtype) as write:
        if bandwidth is None:
            with about(y):
                some = range(0, curves.count, math.ceil(curves.count / _AUTO_CURVES))
                smoothing = smoothing.cross_validated(*curves.read(some))
        for rows in progress(curves.slabs()):
            with about(f"{y}, counting from curve {rows.start}" if rows.start else y):
                values = smoothing.smooth(*curves.read(rows))
            write(values)
    lines = [*smoothing.remarks, f"smoothed {curves.count} curves into {output}"]
    return Receipt(curves.count, lines, [])


@dataclass(frozen=True)
class _BatchSmoother:
    """How to smooth each batch."""

    bandwidth: Any
    leave_out: int | None = None
    weighting: str = "balanced"
    robust: int = 0
    degree: int = 1
    kernel: Any = "gaussian"
    remarks: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        choose("weighting", self.weighting, dict.fromkeys(("balanced", "ivar")))

    @property
    def settings(self) -> dict[str, Any]:
        """What an output's header records."""
        return {
            "jaxml": jaxml.__version__,
            "bandwidth": float(without_unit(self.bandwidth)),
            "bandwidth_unit": str(unit_of(self.bandwidth) or "Angstrom"),
            "robust": self.robust,
            "weights": self.weighting,
            "degree": self.degree,
            "kernel": self.kernel if isinstance(self.kernel, str) else "the user's own",
        }

    def cross_validated(self, x: Any, y: Any, ivar: Any) -> "_BatchSmoother":
        """Choose the bandwidth on some curves."""
        leave_out = self.leave_out
        if leave_out is None:  # a curve of a few points has too few to hold out so many
            leave_out = min(_LEAVE_OUT, y.shape[-1] // 10)
        bandwidth = float(
            jaxml.select_bandwidth(x, y, leave_out=leave_out, **self._fit(x, y, ivar))
        )
        remark = f"bandwidth {bandwidth:.4g}, by cross-validation on {y[..., 0].size} curves"
        return replace(self, bandwidth=bandwidth, remarks=[remark])

    def smooth(self, x: Any, y: Any, ivar: Any, return_std: bool = False) -> Any:
        """Smooth one batch. Its errors are exact for the weights, whichever those are."""
        options = self._fit(x, y, ivar)
        options.update(return_std=return_std, robust=self.robust)
        if return_std and ivar is not None:
            with np.errstate(divide="ignore"):
                options["variance"] = 1 / ivar
        return jaxml.smooth(x, y, self.bandwidth, **options)

    def _fit(self, x: Any, y: Any, ivar: Any) -> dict[str, Any]:
        """Return the options that smoothing and choosing a bandwidth share."""
        weights = ivar
        # Weights that all curves share cannot follow the flux of each.
        if ivar is not None and ivar.shape == y.shape and self.weighting == "balanced":
            width = 0 if self.bandwidth is None else pixels_averaged(x, self.bandwidth)
            weights = balanced_weights(y, ivar, width)
        return {"weights": weights, "degree": self.degree, "kernel": self.kernel}


def _sample(files: list[Path], inputs: Inputs) -> Spectra:
    """Read a few spectra that are evenly spread over the files."""
    reader = replace(inputs, catalog=None).reader()
    batches = reader.batches(files[:: math.ceil(len(files) / _AUTO_CURVES)])
    rows = ((batch, row) for batch in batches for row in range(len(batch)))
    return stack(sampling.evenly(rows, _AUTO_CURVES, lambda place: place[0][place[1]]))
