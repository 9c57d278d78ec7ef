"""The figure of time against bandwidth, on the BOSS spectra."""

from pathlib import Path

import numpy as np

from harness import once, warm
from jaxml import plots
from smoothers import real, smoothing

BANDWIDTHS = 2, 5, 10, 20, 50, 100, 300  # Å
FIGURE = Path("results/bandwidths.png")


def report() -> None:
    if (boss := real("boss")) is None:
        return
    times = []
    for tau in BANDWIDTHS:
        case = smoothing("", boss.wavelength, boss.flux, tau, boss.weights)
        [peer] = case.peers.values()
        first, answer = once(case.ours)
        np.testing.assert_allclose(case.compared(answer), case.compared(peer()), 0, case.tolerance)
        times.append([first, *warm(case.ours, peer)])
    first_call, ours, theirs = np.transpose(times)

    figure, axes = plots.figure(size=(6, 3.4))
    for name, seconds, style in (
        ("jaxml, first call", first_call, {"color": plots.BLUE, "ls": ":"}),
        ("NumPy blocks", theirs, {"color": plots.RED}),
        ("jaxml", ours, {"color": plots.BLUE}),
    ):
        axes.loglog(BANDWIDTHS, seconds, marker="o", markersize=3, label=name, **style)
    axes.set(xlabel="Bandwidth τ (Å)", ylabel=f"Seconds for {len(boss):,} BOSS spectra")
    axes.set_xticks(BANDWIDTHS, map(str, BANDWIDTHS))
    axes.set_yticks(ticks := (0.1, 0.3, 1, 3), map(str, ticks))
    axes.minorticks_off()
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    FIGURE.parent.mkdir(exist_ok=True)
    figure.savefig(FIGURE, dpi=130)
    print(f"\nTime against bandwidth is in {FIGURE}", np.round(times, 3).tolist())
