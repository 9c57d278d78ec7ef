"""Run the benchmarks: all of them, or the groups named."""

import os
import sys

import jax

import bandwidths
import features
import first_calls
import fits
import processes
import releases
import smoothers
from harness import HEADER, limits, report

GROUPS = {
    "spectra": [smoothers.real_spectra, smoothers.on_gpu],
    "smoothers": [smoothers.simulated],
    "predictors": [smoothers.several_predictors],
    "fits": [fits.single_fits],
    "batches": [fits.batches],
    "reading": [processes.reading],
    "interfaces": [smoothers.interfaces, fits.interfaces],
    "scaling": [smoothers.scaling],
}
REPORTS = {
    "bandwidths": bandwidths.report,
    "features": features.report,
    "first": first_calls.report,
    "processes": processes.report,
    "releases": releases.report,
}

if __name__ == "__main__":
    known = [*GROUPS, *REPORTS]
    chosen = sys.argv[1:] or known
    if not set(chosen) <= set(known):
        sys.exit(f"the groups are {', '.join(known)}")
    rate, bandwidth = limits()
    device = f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores"
    print(f"JAX {jax.__version__} on {device}:", end=" ")
    print(f"{rate / 1e9:.0f} Gflop/s in float64, {bandwidth / 1e9:.0f} GB/s\n\n{HEADER}")
    for group in chosen:
        for cases in GROUPS.get(group, ()):
            for case in cases():
                report(case)
    for group in filter(REPORTS.get, chosen):
        REPORTS[group]()
