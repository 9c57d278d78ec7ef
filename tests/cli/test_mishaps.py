"""Full disks and signals, in real processes."""

import gzip
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table

resource = pytest.importorskip("resource")


@pytest.fixture
def limit_files():
    """Past the limit, writes fail as they do on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)

    def run(size, call, *arguments, **options):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
        try:
            return call(*arguments, **options)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return run


@pytest.fixture
def spectrum(jaxml):
    Table({"wavelength": np.arange(4000.0), "flux": np.sin(np.arange(4000))}).write("in.fits")


@pytest.mark.parametrize("name", ["o.fits", "[é]/o.fits", "o.csv"])
def test_a_disk_that_fills_at_the_last_moment_keeps_the_old_file(
    jaxml, spectrum, limit_files, name
):
    jaxml("smooth", "in.fits", "-o", name)
    good = Path(name).read_bytes()
    for short in (1, 2880, 6000, len(good) // 2):
        limit_files(len(good) - short, jaxml, "smooth", "in.fits", "-o", name, fails="cannot write")
        assert Path(name).read_bytes() == good


def test_a_full_disk_is_no_bad_input(jaxml, spectrum, limit_files, monkeypatch):
    Path("b.fits.gz").write_bytes(gzip.compress(Path("in.fits").read_bytes()))
    command = "smooth", "in.fits", "b.fits.gz", "--skip-bad", "-o", "o.csv"
    assert "skipped" not in limit_files(9000, jaxml, *command, fails="temporary folder")
    monkeypatch.setattr(tempfile, "tempdir", "missing")
    assert "skipped" not in jaxml(*command, fails="temporary folder")


def test_a_redrock_file_is_an_input(jaxml):
    Table({"TARGETID": [1], "Z": [2.0]}).write("redrock-1.fits")
    fits.PrimaryHDU().writeto("coadd-1.fits")
    jaxml("smooth", "coadd-1.fits", "-o", "redrock-1.fits", fails="would replace an input")


ENDLESS = """
import signal, jax, jaxml, jaxml.cli, pathlib
def endless(*_, **__):
    loop = jax.jit(lambda x: jax.lax.while_loop(lambda x: x < 2, jax.numpy.sin, x))
    loop(3.0)
    pathlib.Path("started").touch()
    loop(1.0).item()
jaxml.smooth = endless
for number in (signal.SIGINT, signal.SIGHUP):
    signal.signal(number, signal.SIG_DFL)
jaxml.cli.main()
"""


@pytest.mark.parametrize("name", ["SIGINT", "SIGHUP"])
@pytest.mark.slow
def test_a_signal_stops_compiled_code_and_leaves_nothing(spectrum, name):
    with subprocess.Popen(
        [sys.executable, "-c", ENDLESS, "smooth", "in.fits", "-o", "o.csv"]
    ) as run:
        try:
            while not Path("started").exists() and run.poll() is None:
                time.sleep(0.05)
            time.sleep(0.2)
            run.send_signal(signal.Signals[name])
            assert run.wait(60) == 128 + signal.Signals[name]
        finally:
            run.kill()
    assert sorted(os.listdir()) == ["in.fits", "started"]
