import errno
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from astropy.io import fits
from astropy.table import Table
from numpy.testing import assert_allclose

import jaxml as library
from jaxml.cli.cache import CACHE_BYTES
from jaxml.io import npy, reading
from jaxml.io.formats import smoothed_fits
from tests.smoothing.reference import smooth_directly, smoother_matrix

X = np.arange(1150.0, 1250)


@pytest.fixture
def flux(jaxml, rng):
    flux = np.sin(X / 5) + 0.3 * rng.normal(size=(6, len(X)))
    np.savetxt("in.csv", [X, *flux], delimiter=",")
    return flux


def test_rows_in_and_rows_out(jaxml, flux):
    jaxml("smooth", "in.csv", "--bandwidth", 5, "-o", "out.csv")
    assert_allclose(
        np.loadtxt("out.csv", delimiter=","), [X, *smooth_directly(X, flux, 5)], atol=1e-12
    )
    assert f"bandwidth {library.select_bandwidth(X, flux, leave_out=3):.4g}" in jaxml(
        "smooth", "in.csv", "--bandwidth", "auto", "-o", "out.csv"
    )


def test_bandwidths_with_units_and_leaving_out(jaxml, flux):
    for text, x, bandwidth in (
        ("0.5nm", X, 5),
        ("5 Å", X, 5),
        ("3PX", X, 3),
        ("900km/s", 299_792.458 * np.log(X), 900),
    ):
        jaxml("smooth", "in.csv", "--bandwidth", text, "-o", "out.csv")
        expected = [X, *smooth_directly(x, flux, bandwidth)]
        assert_allclose(np.loadtxt("out.csv", delimiter=","), expected, atol=1e-9)
    jaxml("smooth", "in.csv", "--bandwidth", "5kg", "-o", "out.csv", fails="300km/s")
    output = jaxml("smooth", "in.csv", "--bandwidth", "auto", "--leave-out", 2, "-o", "out.csv")
    assert f"bandwidth {library.select_bandwidth(X, flux, leave_out=2):.4g}" in output


def test_errors_and_ids_read_back(jaxml, flux):
    pd.DataFrame({"Wavelength": X, "Flux": flux[0], "Error": 0.5}).to_csv("=1+1.csv", index=False)
    expected = library.smooth(
        X, flux[0], 5, weights=4 + 0 * X, return_std=True, absolute_weights=True
    )
    for name in ("out.csv", "out.fits", "out.ecsv"):
        jaxml("smooth", "=1+1.csv", "-o", name)
        again = library.read_spectra(name)
        assert_allclose([again.flux[0], again.weights[0] ** -0.5], expected)
    frame, table = pd.read_csv("out.csv"), Table.read("out.fits", "PIXELS")
    assert_allclose([[frame.flux, frame.error], [table["FLUX"], table["ERROR"]]], [expected] * 2)
    assert (frame.id[0], Table.read("out.fits", "SPECTRA")["ID"][0]) == ("'=1+1", "=1+1")
    assert Table.read("out.ecsv").meta["bandwidth"] == 5


@pytest.mark.filterwarnings("ignore:hdu= was not specified", "ignore:Standard Deviation")
@pytest.mark.parametrize("shift", [1, 0.37], ids=["one lattice", "own grids"])
def test_batches_are_joined_with_their_units_and_settings(jaxml, flux, shift, monkeypatch):
    monkeypatch.setattr(reading, "_BATCH_PIXELS", 2 * len(X))
    monkeypatch.setattr(smoothed_fits, "_BLOCK", 64)
    grids = X + shift * np.diff(X)[0] * np.arange(5)[:, None]
    for k, grid in enumerate(grids):
        table = {"wave": grid, "flux": flux[0] + k, "ivar": 4 + 0 * X, "ra": 10 + k + 0 * X}
        Table(table, units={"flux": "mJy"}).write(f"in{k}.fits")
    jaxml("smooth", "in?.fits", "--bandwidth", "0.5nm", "--kernel", "tricube", "-o", "out.fits")
    again, header = library.read_spectra("out.fits"), fits.getheader("out.fits")
    expected = library.smooth(X, flux[0], 5, kernel="tricube") + np.arange(5)[:, None]
    own = np.array(
        [
            np.isin(row, grid)
            for row, grid in zip(
                np.broadcast_to(again.wavelength, again.flux.shape), grids, strict=True
            )
        ]
    )
    assert_allclose(again.flux[own].reshape(5, -1), expected, atol=1e-9)
    assert (again.ra.tolist(), set(again.flux_unit)) == ([10, 11, 12, 13, 14], {"mJy"})
    assert (header["BANDWIDTH"], header["KERNEL"]) == (5, "tricube")
    if shift == 1:
        spectrum = pytest.importorskip("specutils").Spectrum.read("out.fits")
        assert_allclose(spectrum.flux.to_value("mJy"), again.flux)
        assert_allclose(library.read_spectra(spectrum).weights, again.weights)


def test_complaints(jaxml, flux):
    np.savetxt("other.csv", [X + 1, *flux], delimiter=",")
    Path("bad.csv").write_text("1,2,3,4\n1,2,x,4\n")
    os.symlink("in.csv", "link.csv")
    before = Path("in.csv").read_bytes()
    jaxml("smooth", "nothing.csv", "-o", "out.csv", fails="nothing.csv: no such file")
    jaxml("smooth", "bad.csv", "-o", "new/out.csv", fails="bad.csv: line 2, column 3")
    jaxml("smooth", "in.csv", "other.csv", "-o", "out.csv", fails="other.csv: its wavelength grid")
    jaxml("smooth", "in.csv", "--bandwidth", "nan", "-o", "out.csv", fails="--bandwidth")
    jaxml("smooth", "in.csv", "-o", "link.csv", fails="would replace an input")
    jaxml("smooth", "in.csv", "-o", "nope/../in.csv", fails="would replace an input")
    for suffix in (".xlsx", ".csv.gz", ".parquet"):
        jaxml("smooth", "in.csv", "-o", f"out{suffix}", fails="cannot be written")
    jaxml("smooth", "in.csv", "-o", ".", fails="in the way")
    assert Path("in.csv").read_bytes() == before
    assert sorted(os.listdir()) == ["bad.csv", "in.csv", "link.csv", "other.csv"]
    assert "skipped bad.csv" in jaxml("smooth", "in.csv", "bad.csv", "--skip-bad", "-o", "out.csv")


@pytest.fixture
def arrays(flux, monkeypatch, rng):
    monkeypatch.setattr(npy, "_SLAB", 4 * len(X))
    weights = rng.random(flux.shape)
    np.save("x.npy", X)
    np.save("y.npy", flux.reshape(2, 3, -1))
    np.save("w.npy", np.asfortranarray(weights.reshape(2, 3, -1)))
    return weights


def test_streams_npy(jaxml, flux, arrays):
    jaxml("smooth", "y.npy", "--x", "x.npy", "--weights", "w.npy", "-o", "out.npy")
    assert_allclose(
        np.load("out.npy"), smooth_directly(X, flux, 5, arrays).reshape(2, 3, -1), atol=1e-12
    )
    jaxml("smooth", "y.npy", "-o", "out.npy", fails="--x")
    Path("cut.npy").write_bytes(Path("y.npy").read_bytes()[:-9])
    jaxml(
        "smooth", "cut.npy", "--x", "x.npy", "-o", "out.npy", fails="cut.npy: this is not a whole"
    )


@pytest.mark.parametrize(
    ("mishap", "message"),
    [
        (KeyboardInterrupt(), "interrupted"),
        (OSError(errno.ENOSPC, "No space left"), "No space left"),
    ],
)
def test_a_mishap_keeps_the_earlier_output(jaxml, arrays, monkeypatch, mishap, message):
    def slabs(_):
        yield range(4)
        raise mishap

    Path("out.npy").write_text("earlier")
    monkeypatch.setattr(npy.CurveFiles, "slabs", slabs)
    jaxml("smooth", "y.npy", "--x", "x.npy", "-o", "out.npy", fails=message)
    assert Path("out.npy").read_text() == "earlier"


@pytest.mark.slow
def test_the_cache_is_used_and_may_be_unusable(flux, tmp_path):
    stale = tmp_path / "cache/jaxml/old-cache"
    stale.parent.mkdir(parents=True)
    stale.with_name("old-atime").write_bytes(bytes(8))
    stale.with_name("untimed-cache").touch()
    with stale.open("wb") as file:
        file.truncate(CACHE_BYTES)

    def run(cache):
        environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
        environment["XDG_CACHE_HOME"] = str(cache)
        command = [sys.executable, "-m", "jaxml", "smooth", "in.csv", "-o", "out.csv"]
        done = subprocess.run(command, env=environment, capture_output=True)
        assert (done.returncode, done.stderr) == (0, b"")

    run(tmp_path / "in.csv" / "cache")
    run(tmp_path / "cache")
    assert not stale.exists()
    entry = next(stale.parent.glob("*-cache"))
    os.truncate(entry, 100)
    run(tmp_path / "cache")
    assert entry.stat().st_size > 1000


def test_help_and_messages_survive_a_windows_console(jaxml):
    for arguments, status in ((["--help"], 0), (["continuum", "--help"], 0), (["α"], 2)):
        environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
        done = subprocess.run(
            [sys.executable, "-m", "jaxml", *arguments], env=environment, capture_output=True
        )
        assert (done.returncode, b"Traceback" in done.stderr) == (status, False)


@pytest.mark.parametrize("name", ["out.csv", "out.ecsv", "out.fits"])
@pytest.mark.parametrize(
    "text", ["wave_air,flux\n4000,1\n4001,2\n", "# air wavelengths\n4000,4001\n1,2\n2,1\n"]
)
def test_wavelengths_in_air_are_written_as_they_came(jaxml, name, text):
    Path("air.csv").write_text(text)
    jaxml("smooth", "air.csv", "-o", name)
    again = library.read_spectra(name)
    assert (again.wavelength.tolist(), again.in_air.all()) == ([4000, 4001], True)


@pytest.fixture
def forest(jaxml, rng):
    """A quarter of the pixels are dark, and have the small errors of photon noise."""
    x = np.arange(4000.0, 8000)
    truth = np.where(rng.random(len(x)) < 0.25, 0.05, 1)
    error = np.sqrt(truth + 0.05) / 30
    table = pd.DataFrame({"wavelength": x, "flux": rng.normal(truth, error), "error": error})
    table.to_csv("forest.csv", index=False)
    return table


@pytest.mark.parametrize("bandwidth", ["5", "100", "300km/s", "5px"])
def test_smoothing_keeps_the_mean_flux(jaxml, forest, bandwidth):
    jaxml("smooth", "forest.csv", "--bandwidth", bandwidth, "-o", "out.csv")
    assert pd.read_csv("out.csv").flux.mean() == pytest.approx(forest.flux.mean(), rel=0.005)


def test_plain_inverse_variances_are_an_option(jaxml, forest):
    np.save("x.npy", forest.wavelength)
    np.save("y.npy", forest.flux)
    np.save("ivar.npy", forest.error**-2)
    plain = library.smooth(forest.wavelength, forest.flux, 5, weights=forest.error**-2)
    assert plain.mean() < 0.35
    jaxml("smooth", "forest.csv", "--weighting", "ivar", "-o", "out.csv")
    assert_allclose(pd.read_csv("out.csv").flux, plain)
    jaxml("smooth", "y.npy", "--x", "x.npy", "--ivar", "ivar.npy", "-o", "out.npy")
    assert np.load("out.npy").mean() == pytest.approx(forest.flux.mean(), rel=0.005)


def test_errors_are_exact_and_bad_pixels_count_for_little(jaxml, forest):
    forest = forest[:300].copy()
    forest.loc[100:104, "error"] = 10  # a sky line
    forest.loc[100:104, "flux"] += 20
    forest.loc[200, ["flux", "error"]] = 1e6, 0
    forest.to_csv("forest.csv", index=False)
    jaxml("smooth", "forest.csv", "-o", "out.csv")
    written = pd.read_csv("out.csv")
    assert written.flux.between(0.2, 1.2).all()
    ivar = (forest.error**-2).replace(np.inf, 0).to_numpy()
    weights = library.balanced_weights(forest.flux.to_numpy(), ivar)
    L = smoother_matrix(forest.wavelength.to_numpy(), 5, weights)
    assert_allclose(written.error, np.sqrt(L**2 @ forest.error**2), rtol=1e-7)


def test_errors_that_a_file_names_can_be_dropped(jaxml, forest):
    forest.loc[200, ["flux", "error"]] = 1e6, 0
    forest.to_csv("forest.csv", index=False)
    jaxml("smooth", "forest.csv", "--uncertainty", "none", "-o", "out.csv")
    expected = library.smooth(forest.wavelength, forest.flux.where(forest.error > 0), 5)
    assert_allclose(pd.read_csv("out.csv").flux, expected)


@pytest.mark.slow
def test_the_automatic_bandwidth_smooths_a_real_spectrum(jaxml, surveys):
    path = surveys / "boss" / "spec-3655-55240-0002.fits"
    output = jaxml("smooth", path, "--bandwidth", "auto", "-o", "out.csv")
    assert 7 < float(output.split()[1].rstrip(",")) < 11
