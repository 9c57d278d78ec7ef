"""The streaming commands on simulated DESI releases of two sizes, beside picca."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import fitsio
import numpy as np

from processes import Meter

sys.path.append(str(Path(__file__).parent.parent))
from mock_release import write_release

PICCA = """
[general]
out dir = {output}
num processors = {cores}
logging level console = ERROR
[data]
type = DesiHealpix
input directory = {top}/healpix
catalogue = {catalog}
wave solution = lin
delta lambda = 0.8
lambda max = 5772
[expected flux]
type = Dr16ExpectedFlux
iter out prefix = delta_attributes
[masks]
num masks = 0
[corrections]
num corrections = 0
"""


def _forests(output: Path) -> dict[int, np.ndarray]:
    """Each δ from 3700 to 4000 Å, with NaN where there is none."""
    found = {}
    for path in output.glob("Delta/delta-*"):
        with fitsio.FITS(path) as file:
            delta = np.where(file["WEIGHT"].read() > 0, file["DELTA"].read(), np.nan)
            grid, ids = np.arange(3700, 4000, 0.8), file["METADATA"].read()["LOS_ID"]
            for name, row in zip(ids, delta, strict=True):
                found[name] = np.interp(grid, file["LAMBDA"].read(), row, np.nan, np.nan)
    return found


def report() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        meter = Meter(folder)
        for files in (20, 200):
            top, size = folder / str(files), f"{100 * files:,} spectra"
            catalog = write_release(top, files, 100)
            for command, output in (
                ("deltas", "ours"),
                ("continuum", "report"),
                ("smooth", "s.fits"),
            ):
                arguments = top / "healpix", "--catalog", catalog, "-o", top / output
                name = f"`jaxml {command}`, {size}"
                meter.measure(name, "-m", "jaxml", command, *map(str, arguments), repeats=1)
            settings = {"output": top / "theirs", "cores": os.cpu_count(), "catalog": catalog}
            (top / "picca.ini").write_text(PICCA.format(top=top, **settings))
            script = str(Path(sys.executable).with_name("picca_delta_extraction.py"))
            meter.measure(f"picca's extraction, {size}", script, str(top / "picca.ini"), repeats=1)

            ours, theirs = _forests(top / "ours"), _forests(top / "theirs")
            pairs = np.concatenate([np.c_[ours[k], theirs[k]] for k in ours.keys() & theirs.keys()])
            assert len(ours) > 0.98 * len(theirs)
            assert np.corrcoef(pairs[np.isfinite(pairs).all(1)].T)[0, 1] > 0.97
            shutil.rmtree(top)
