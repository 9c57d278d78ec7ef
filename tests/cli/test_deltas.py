import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from astropy.io import fits
from astropy.table import Table
from numpy.testing import assert_allclose

from jaxml import cli, quasar, read_spectra
from jaxml.io import blinding
from jaxml.quasar.extraction import folder as delta_folder
from mock_release import FIRST_ID, GRID, write_coadd

COMMAND = "deltas", "release", "--catalog", "z.csv"
BINS = "--np 5 --nt 5 --rp-max 60 --rt-max 60"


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
    expected = quasar.deltas(read_spectra("release", catalog="z.csv"))
    with fits.open("whole/Delta/delta-1.fits") as file:
        columns = expected.wavelength.searchsorted(file["LAMBDA"].data)
        assert_allclose(file["DELTA"].data, expected.delta[5:8, columns], atol=1e-9)
        assert_allclose(file["METADATA"].data["RA"], np.pi)
        assert file["METADATA"].data["LOS_ID"].tolist() == [FIRST_ID + k for k in (5, 6, 7)]
    reasons = pd.read_csv("whole/rejected.csv").reason
    assert [reasons.str.contains(words).sum() for words in ("SKY", "no redshift")] == [3, 3]

    assert "left for others" in jaxml(*COMMAND, "--part", "2/2", "-o", "parts")
    jaxml(*COMMAND, "--part", "1/2", "-o", "parts")
    assert contents("parts") == contents("whole")

    def interrupted(self, group, *more, finish=delta_folder.DeltaFolder.finish):
        if group:
            raise KeyboardInterrupt
        finish(self, group, *more)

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


def test_lost_and_damaged_output_is_written_again(jaxml, release):
    jaxml(*COMMAND, "-o", "out")
    whole = contents("out")
    assert b"data:image/png" in whole[Path("calibration.html")]
    Path("out/Delta/delta-0.fits").unlink()
    Path("out/Log/delta_attributes.fits.gz").unlink()
    Path("out/Delta/delta-2.fits").write_bytes(bytes(len(whole[Path("Delta/delta-2.fits")])))
    assert "1 of 3 groups" in jaxml(*COMMAND, "-o", "out")
    assert contents("out") == whole
    Path("out/Log/group-1.json").write_text("")
    jaxml(*COMMAND, "-o", "out", fails="group-1.json is empty or damaged")
    Path("out/Log/settings.json").write_text('{"jaxml": "0.2.0"}')
    jaxml(*COMMAND, "-o", "out", fails="whose method differs")


def test_an_observation_in_two_folders_counts_once(jaxml, release, monkeypatch):
    monkeypatch.delattr(os, "link")  # as on a file system with no hard links
    shutil.copytree("release/1", "release/copy")
    assert "has 9 forests" in jaxml(*COMMAND, "-o", "out")
    assert pd.read_csv("out/rejected.csv").reason.str.contains("second copy").sum() == 5


@pytest.mark.parametrize("night", [20210513, 20210514, 20210801, 20220801, 20240409, 20240410])
def test_the_blinding_label_is_piccas(night):
    data = pytest.importorskip("picca.delta_extraction.data_catalogues.desi_data")
    theirs = Mock(catalogue={"LASTNIGHT": np.array([20210101, night])})
    data.DesiData.set_blinding(theirs, is_mock=False)
    assert blinding.label_of_night(night) == theirs.blinding


def test_one_late_night_blinds_the_whole_run(jaxml, release):
    with fits.open("release/2/coadd-2.fits", "append") as file:
        file.append(fits.BinTableHDU(Table({"NIGHT": [20240410]}), name="EXP_FIBERMAP"))
    jaxml(*COMMAND, "-o", "out")
    with fits.open("out/Delta/delta-0.fits") as file:
        assert file["METADATA"].header["BLINDING"] == "desi_dr3"
        assert ("DELTA_BLIND" in file, "DELTA" in file) == (True, False)
    pd.read_csv("z.csv").assign(LASTNIGHT=20220101).to_csv("z.csv")
    jaxml(*COMMAND, "-o", "older", fails="must be blinded")
    assert fits.getheader("older/Delta/delta-0.fits", "METADATA")["BLINDING"] == "desi_y1"


def run_picca(script, *options):
    pytest.importorskip("picca")
    subprocess.run([Path(sys.executable).with_name(script), *options, *BINS.split()], check=True)


def picca_cf(folder):
    run_picca("picca_cf.py", "--in-dir", f"{folder}/Delta", "--out", "cf.fits", "--nproc", "1")
    correlations = Table.read("cf.fits", "COR")
    assert np.isfinite(correlations["DA"]).all()
    return correlations["WE"].sum()


@pytest.mark.slow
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
    run_picca(
        "picca_dmat.py",
        "--in-dir",
        "out/Delta",
        "--out",
        "dmat.fits",
        "--rej",
        "0.9",
        "--nproc",
        "1",
    )
    attributes = "out/Log/delta_attributes.fits.gz"
    run_picca(
        "picca_fast_metal_dmat.py",
        "-i",
        attributes,
        "--out",
        "metals.fits",
        "--abs-igm",
        "SiIII(1207)",
    )
    for name in ("dmat.fits", "metals.fits"):
        table = Table.read(name, "DMAT" if name == "dmat.fits" else "MDMAT")
        matrix = next(table[column] for column in table.colnames if column.startswith("DM"))
        assert np.isfinite(matrix).all()
        assert np.any(matrix)


def test_picca_reads_forests_with_grids_of_their_own(jaxml):
    for k in range(3):
        one, _ = quasar.simulate(1, seed=k, redshift=2.5, wavelength=GRID[:2600] + 0.1 * k)
        table = {"wave": one.wavelength, "flux": one.flux[0], "ivar": one.weights[0]}
        pd.DataFrame(table).assign(z=2.5, ra=10 + 0.1 * k, dec=0).to_csv(f"q{k}.csv", index=False)
    jaxml("deltas", "q?.csv", "--rebin", 4, "-o", "out")
    assert picca_cf("out") > 0
