import gzip

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from numpy.testing import assert_allclose, assert_array_equal

from jaxml import read_spectra

TARGETS = [39633559463397282, 39633559463397283]  # one float64


def write_sdss(path, fibre, start):
    pixels = {
        "loglam": np.float32(np.arange(start, start + 900) / 1e4),
        "FLUX": np.arange(900, dtype="f4"),
        "Ivar": np.float32(np.arange(900) > 0),
        "and_mask": np.full(900, 2**4, "i4"),
    }
    about = {"PLATE": [1], "MJD": [55000], "FIBERID": [fibre], "Z": [2.5]}
    fits.HDUList(
        [fits.PrimaryHDU(), *(fits.table_to_hdu(Table(t)) for t in (pixels, about, {"LINE": [1]}))]
    ).writeto(path)
    return path


def test_sdss_files_share_one_lattice(tmp_path):
    write_sdss(tmp_path / "a [copy].fits", 1, 35600)
    write_sdss(tmp_path / "b.FITS.gz", 2, 35610)
    (tmp_path / "catalog.csv").write_text("plate,mjd,fiberid,z\n1,55000,2,3.25\n")
    spectra = read_spectra(tmp_path, catalog=tmp_path / "catalog.csv")
    assert_allclose(spectra.wavelength, 10 ** (np.arange(35600, 36510) / 1e4), rtol=1e-14)
    assert_array_equal(spectra.flux[:, 20], [20, 10])
    assert_array_equal(spectra.weights.sum(1), [899, 899])
    assert spectra.redshift.tolist() == [2.5, 3.25]


def test_desi_arms_merge_by_inverse_variance(tmp_path):
    hdus = [fits.PrimaryHDU(), fits.BinTableHDU(Table({"TARGETID": TARGETS}), name="FIBERMAP")]
    for arm, start, flux, ivar in (("B", 0, 1.0, 1.0), ("R", 2, 5.0, 3.0)):
        mask = np.array([[0, 0, 0, 0], [1, 0, 0, 0]], np.uint32)
        images = {
            "WAVELENGTH": 3600 + 0.8 * (start + np.arange(4)),
            "FLUX": flux + 0 * mask,
            "IVAR": ivar + 0 * mask,
            "MASK": mask,
        }
        hdus += [fits.ImageHDU(image, name=f"{arm}_{name}") for name, image in images.items()]
    fits.HDUList(hdus).writeto(tmp_path / "coadd-1.fits")
    assert np.isnan(read_spectra(tmp_path).redshift).all()
    Table({"TARGETID": TARGETS[::-1], "Z": [3.0, 2.0]}).write(tmp_path / "redrock-1.fits")
    spectra = read_spectra(tmp_path)
    assert_array_equal(spectra.flux, [[1, 1, 4, 4, 5, 5], [np.nan, 1, 1, 4, 5, 5]])
    assert_array_equal(spectra.weights[0], [1, 1, 4, 4, 3, 3])
    assert spectra.redshift.tolist() == [2, 3]
    (tmp_path / "catalog.csv").write_text("TARGETID,Z\n3.96336E+16,2\n")
    with pytest.raises(ValueError, match="rounded"):
        read_spectra(tmp_path, catalog=tmp_path / "catalog.csv")


def test_damaged_files_stop_the_run_or_are_listed(tmp_path):
    whole = write_sdss(tmp_path / "good.fits", 1, 35600).read_bytes()
    damaged = {
        f"cut{size}.fits": whole[:size] for size in (0, 2880, 5760, 9000, 17280, len(whole) - 2880)
    }
    damaged |= {
        "noise.fits": b"x" * 2880,
        "cut.fits.gz": gzip.compress(whole)[:-30],
        "plain.fits.gz": whole,
    }
    for name, content in damaged.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(ValueError, match=name):
            read_spectra(tmp_path / name)
    spectra = read_spectra(tmp_path, skip_bad=True)
    assert (len(spectra), len(spectra.skipped)) == (1, len(damaged))


def test_real_sdss_and_boss(surveys):
    spectra = read_spectra([surveys / "boss", surveys / "sdss1"])
    assert spectra.wavelength.ndim == 1
    for row, pixels, ends, z in (
        (0, 4622, [3560.4099, 10318.1064], 2.3552384),
        (-1, 3838, [3803.6452, 9202.3765], 0.12131637),
    ):
        covered = spectra.wavelength[np.isfinite(spectra.flux[row])]
        assert len(covered) == pixels
        assert_allclose([*covered[[0, -1]], spectra.redshift[row]], [*ends, z], rtol=1e-6)
    assert spectra.present[0].sum() == 4622 - 13 - 186  # IVAR = 0, and BRIGHTSKY
    fibre = read_spectra(
        surveys / "boss/spec-3655-55240-0110.fits", catalog=surveys / "boss-catalog.fits.gz"
    )
    assert fibre.redshift == pytest.approx(2.394, abs=1e-3)


def test_real_desi(surveys):
    spectra = read_spectra(surveys / "desi", catalog=surveys / "desi/catalog.fits.gz")
    assert_allclose(np.diff(spectra.wavelength), 0.8, atol=1e-6)
    assert_allclose(
        spectra.flux[0, 500:510],
        fits.getdata(next(surveys.glob("desi/coadd*")), "B_FLUX")[0, 500:510],
    )
    assert (spectra.ids[0], round(spectra.redshift[0], 4)) == (str(TARGETS[0]), 2.1166)
