"""Run the benchmarks: all of them, or the groups named."""

import os
import sys

import jax

import fits
import processes
import releases
import smoothers
from harness import HEADER, limits, report

GROUPS = {
    "spectra": [smoothers.real_spectra, smoothers.on_gpu],
    "smoothers": [smoothers.simulated],
    "fits": [fits.single_fits],
    "batches": [fits.batches],
    "reading": [processes.reading],
    "interfaces": [smoothers.interfaces, fits.interfaces],
    "scaling": [smoothers.scaling],
    "processes": [],
    "releases": [],
}

if __name__ == "__main__":
    chosen = sys.argv[1:] or list(GROUPS)
    if not set(chosen) <= set(GROUPS):
        sys.exit(f"the groups are {', '.join(GROUPS)}")
    rate, bandwidth = limits()
    print(
        f"JAX {jax.__version__} on {jax.devices()[0].device_kind}, {os.cpu_count()} cores:", end=" "
    )
    print(f"{rate / 1e9:.0f} Gflop/s in float64, {bandwidth / 1e9:.0f} GB/s\n\n{HEADER}")
    for group in chosen:
        for cases in GROUPS[group]:
            for case in cases():
                report(case)
    if "processes" in chosen:
        processes.report()
    if "releases" in chosen:
        releases.report()
