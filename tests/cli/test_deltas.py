import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from astropy.io import fits
from astropy.table import Table
from numpy.testing import assert_allclose

from jaxml import cli, quasar, read_spectra
from jaxml.cli import delta_folder
from mock_release import FIRST_ID, GRID, write_coadd

COMMAND = "deltas", "release", "--catalog", "z.csv"


@pytest.fixture
def release(jaxml, monkeypatch):
    """Three groups of one file, of which each has a sky fibre and a spectrum with no redshift."""
    monkeypatch.setattr(delta_folder, "_FILES", 1)
    spectra, _ = quasar.simulate(15, redshift=(2.3, 3), wavelength=GRID)
    ids = FIRST_ID + np.arange(15)
    for k in range(3):
        rows = slice(5 * k, 5 * k + 5)
        about = {"TARGETID": ids[rows], "OBJTYPE": ["TGT"] * 4 + ["SKY"]}
        about |= {"TARGET_RA": np.full(5, 180.0), "TARGET_DEC": np.arange(5.0)}
        write_coadd(
            Path(f"release/{k}/coadd-{k}.fits"), spectra.flux[rows], spectra.weights[rows], about
        )
    pd.DataFrame({"TARGETID": ids, "Z": spectra.redshift})[np.arange(15) % 5 < 3].to_csv("z.csv")


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()}


def test_parts_and_a_resumed_run_equal_one_run(jaxml, release, monkeypatch):
    assert "matched 9 of 15" in jaxml(*COMMAND, "-o", "whole")
    expected = quasar.deltas(read_spectra("release/1", catalog="z.csv")[:3])
    with fits.open("whole/Delta/delta-1.fits") as file:
        assert_allclose(file["DELTA"].data, expected.delta, atol=1e-9)
        assert_allclose(file["METADATA"].data["RA"], np.pi)
        assert file["METADATA"].data["LOS_ID"].tolist() == [FIRST_ID + k for k in (5, 6, 7)]
    reasons = pd.read_csv("whole/rejected.csv").reason
    assert [reasons.str.contains(words).sum() for words in ("SKY", "no redshift")] == [3, 3]

    assert "left for others" in jaxml(*COMMAND, "--part", "2/2", "-o", "parts")
    jaxml(*COMMAND, "--part", "1/2", "-o", "parts")
    assert contents("parts") == contents("whole")

    def interrupted(self, group, outcome, finish=delta_folder.DeltaFolder.finish):
        if group:
            raise KeyboardInterrupt
        finish(self, group, outcome)

    with monkeypatch.context() as patch:
        patch.setattr(delta_folder.DeltaFolder, "finish", interrupted)
        assert cli.run([*COMMAND, "-o", "resumed"]) == 130
    before = Path("resumed/Delta/delta-0.fits").stat()
    assert "1 of 3 groups" in jaxml(*COMMAND, "-o", "resumed")
    assert Path("resumed/Delta/delta-0.fits").stat().st_ino == before.st_ino
    assert contents("resumed") == contents("whole")


def test_runs_are_never_mixed(jaxml, release):
    jaxml(*COMMAND, "--part", "1/3", "-o", "out")
    jaxml(*COMMAND, "--red-only", "-o", "out", fails="differs in its use_forest")
    Path("z.csv").write_text("TARGETID,Z\n1,2\n")
    jaxml(*COMMAND, "-o", "out", fails="differs in its input files")
    for _ in range(2):
        jaxml(*COMMAND, "-o", "unmatched", fails="none of the spectra")
    Path("out/Log/settings.json").unlink()
    jaxml(*COMMAND, "-o", "out", fails="did not write")
    jaxml(*COMMAND, "--part", "0/3", "-o", "out", fails="--part")


def picca_cf(folder):
    pytest.importorskip("picca")
    options = "--out cf.fits --nproc 1 --np 5 --nt 5 --rp-max 60 --rt-max 60"
    script = Path(sys.executable).with_name("picca_cf.py")
    subprocess.run([script, "--in-dir", f"{folder}/Delta", *options.split()], check=True)
    correlations = Table.read("cf.fits", "COR")
    assert np.isfinite(correlations["DA"]).all()
    return correlations["WE"].sum()


def test_picca_correlates_plate_3655(jaxml, surveys):
    lists = (
        "--catalog",
        surveys / "boss-catalog.fits.gz",
        "--bal",
        surveys / "picca/baltestcat.fits.gz",
    )
    mask = surveys / "picca/dr16-line-sky-mask.txt"
    jaxml("deltas", surveys / "boss", *lists, "--sky-mask", mask, "-o", "out")
    assert len(Table.read("out/Delta/delta-0.fits", "METADATA")) >= 38
    assert picca_cf("out") > 0


def test_picca_reads_forests_with_grids_of_their_own(jaxml):
    for k in range(3):
        one, _ = quasar.simulate(1, seed=k, redshift=2.5, wavelength=GRID[:2600] + 0.1 * k)
        table = {"wave": one.wavelength, "flux": one.flux[0], "ivar": one.weights[0]}
        pd.DataFrame(table).assign(z=2.5, ra=10 + 0.1 * k, dec=0).to_csv(f"q{k}.csv", index=False)
    jaxml("deltas", "q?.csv", "--rebin", 4, "-o", "out")
    assert picca_cf("out") > 0
