"""Data releases as they lie on disk, and their catalogues."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import pytest
from astropy import units as u
from astropy.io import fits
from astropy.table import Table
from numpy.testing import assert_allclose, assert_array_equal

from jaxml import read_spectra
from mock_release import FIRST_ID, GRID, write_coadd

IDS = FIRST_ID + np.arange(5)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def coadd(path="a/b/coadd-main-dark-1.fits", **fibermap):
    flux = np.arange(5.0)[:, None] + 0 * GRID
    write_coadd(Path(path), flux, 4 + 0 * flux, {"TARGETID": IDS, **fibermap})
    return Path(path)


def spec(name="spec.fits", and_mask=0, **about):
    pixels = {"LOGLAM": np.arange(35600, 35640) / 1e4, "FLUX": np.ones(40), "IVAR": np.ones(40)}
    pixels["AND_MASK"] = np.zeros(40, "u4") + and_mask
    tables = Table(pixels), Table([{"Z": 2.9, **about}])
    fits.HDUList([fits.PrimaryHDU(), *map(fits.table_to_hdu, tables)]).writeto(name)
    return name


def catalog(name="catalog.fits", **columns):
    Table(columns).write(name, overwrite=True)
    return name


@pytest.mark.parametrize("redshifts", ["redrock-main-dark-1.fits.gz", "zbest-main-dark-1.fits"])
def test_a_desi_release_counts_each_target_once_and_reads_its_quality(redshifts):
    folder = coadd(
        OBJTYPE=["TGT"] * 4 + ["SKY"],
        COADD_FIBERSTATUS=[2**24 | 2**13 | 2**14 | 2**20, 0, 0, 512, 0],
        EBV=[0.1] * 5,
    ).parent
    shutil.copy(folder / "coadd-main-dark-1.fits", folder / "spectra-main-dark-1.fits")
    for kind in ("qso_qn", "qso_mgii", "emline", "zmtl"):
        catalog(folder / f"{kind}-main-dark-1.fits", TARGETID=IDS)
    (folder / "hpixexp-main-dark-1.csv").write_text("NIGHT,EXPID\n20210101,1\n")
    kinds, zwarn = ["QSO", "GALAXY", "QSO", "QSO", "QSO"], [0, 0, 4, 0, 0]
    catalog(folder / redshifts, TARGETID=IDS, Z=[2.9] * 5, ZWARN=zwarn, SPECTYPE=kinds)
    for paths in ("a", folder, "a/b/*", sorted(folder.iterdir())):
        spectra = read_spectra(paths)
        assert_allclose(spectra.flux, np.arange(5.0)[:, None] + 0 * GRID)
    assert_allclose(spectra.weights, 4)
    assert (spectra.zwarn.tolist(), spectra.ebv[0], spectra.veto[0]) == (zwarn, 0.1, "")
    for veto, word in zip(spectra.veto[1:], ["GALAXY", "DELTA_CHI2", "512", "SKY"], strict=True):
        assert word in veto

    quasars = catalog(
        TARGETID=IDS[1:4], Z=[3.0] * 3, SPECTYPE=kinds[1:4], ZWARN=zwarn[1:4], Z_QN=[3.0] * 3
    )
    vouched = read_spectra("a", catalog=quasars)
    assert (vouched.veto != "").tolist() == [False] * 3 + [True] * 2  # not for their fibres
    assert vouched.in_catalog.tolist() == [False, True, True, True, False]


@pytest.mark.parametrize("suffix", ["", "_BEST"])
def test_zall_gives_its_primary_rows_and_vouches_for_nothing(suffix):
    columns = {"Z": [0.5, 2.5, 3.0], "ZWARN": [4, 0, 0], "SPECTYPE": ["GALAXY", "QSO", "STAR"]}
    columns = {name + suffix: values for name, values in columns.items()}
    zall = catalog(TARGETID=IDS[[0, 0, 1]], ZCAT_PRIMARY=[False, True, True], **columns)
    spectra = read_spectra(coadd(), catalog=zall)
    assert spectra.redshift[:2].tolist() == [2.5, 3.0]
    assert spectra.veto[:2].tolist() == ["", "the pipeline classes it as STAR"]
    with pytest.raises(ValueError, match="more than one redshift"):
        read_spectra("a", catalog=catalog(TARGETID=IDS[[0, 0, 1]], **columns), skip_bad=True)


def test_a_coadd_may_lack_masks_or_an_arm_and_be_compressed_but_not_cut():
    with fits.open(coadd()) as hdus:
        kept = [h for h in hdus if not h.name.endswith("MASK") and not h.name.startswith("R_")]
        packed = [
            fits.CompImageHDU(h.data, name=h.name, quantize_level=0, compression_type="GZIP_2")
            if h.name.endswith("FLUX")
            else h
            for h in kept
        ]
        fits.HDUList(packed).writeto("coadd-2.fits.fz")
        cuts = [hdus[name].fileinfo()["hdrLoc"] for name in ("B_IVAR", "R_WAVELENGTH", "Z_MASK")]
    assert_allclose(read_spectra("coadd-2.fits.fz").flux[3], np.full(2751 + 2881, 3))
    for cut in cuts:
        Path("cut.fits").write_bytes(Path("a/b/coadd-main-dark-1.fits").read_bytes()[:cut])
        with pytest.raises(ValueError, match="truncated"):
            read_spectra("cut.fits")


def test_a_real_coadd_cut_between_two_arms(surveys):
    assert read_spectra(surveys / "desi-healpix").veto[0] == "the pipeline classes it as GALAXY"
    for path in surveys.glob("desi*/coadd-*"):
        with fits.open(path) as hdus:
            for arm in "RZ":
                cut = hdus[f"{arm}_WAVELENGTH"].fileinfo()["hdrLoc"]
                Path("cut.fits").write_bytes(path.read_bytes()[:cut])
                with pytest.raises(ValueError, match="truncated"):
                    read_spectra("cut.fits")


@pytest.mark.parametrize("kind", ["sdss", "table"])
def test_padding_may_be_long_or_short(kind):
    if kind == "sdss":
        whole = Path(spec(PLATE=1, MJD=2, FIBERID=3)).read_bytes()
    else:
        whole = Path(catalog(WAVE=np.arange(40.0), FLUX=np.ones(40))).read_bytes()
    for content in (whole + bytes(100), whole + bytes(2880), whole + b" " * 5760, whole[:-100]):
        Path("a.fits").write_bytes(content)
        Path("a.fits.gz").write_bytes(gzip.compress(content))
        assert_array_equal(read_spectra(["a.fits", "a.fits.gz"]).flux, np.ones((2, 40)))
    Path("a.fits").write_bytes(whole + b"rubbish")
    with pytest.raises(ValueError, match="corrupt") as caught:
        read_spectra("a.fits")
    assert "truncated" not in str(caught.value)


def test_sdss_quality():
    bits = np.r_[2**23, 2**25, 2**17, 2**4, np.zeros(36)].astype("u4")
    files = [
        spec(f"{k}.fits", bits, PLATE=1, MJD=2, FIBERID=k, ZWARNING=zwarn, CLASS=kind)
        for k, (zwarn, kind) in enumerate([(16, "QSO"), (1, "QSO"), (0, "STAR")])
    ]
    spectra = read_spectra(files)
    assert spectra.weights[0, :4].tolist() == [0, 0, 1, 1]
    assert [veto[-5:] for veto in spectra.veto] == ["", "(SKY)", " STAR"]


def test_a_catalogue_cannot_vouch_for_an_observation():
    cases = [{"ZWARNING": 2**bit} for bit in (0, 1, 7, 8, 9)] + [{"PLATEQUALITY": "bad"}]
    cases += [{"ZWARNING": 4, "PLATEQUALITY": "good"}, {"CLASS": "STAR"}]
    files = [spec(f"{k}.fits", PLATE=1, MJD=2, FIBERID=k, **case) for k, case in enumerate(cases)]
    listed = catalog(PLATE=[1] * 8, MJD=[2] * 8, FIBERID=range(8), Z=[2.5] * 8)
    assert (read_spectra(files, catalog=listed).veto != "").tolist() == [True] * 6 + [False] * 2


def test_both_scales_of_extinction_give_the_maps_reddening():
    for k, ratios in enumerate(
        ([5.155, 3.793, 2.751, 2.086, 1.479], [4.239, 3.303, 2.285, 1.698, 1.263])
    ):
        path = spec(f"{k}.fits", PLATE=1, MJD=2, FIBERID=3, EXTINCTION=0.1 * np.array(ratios))
        assert read_spectra(path).ebv == pytest.approx(0.1)


def test_a_desi_file_may_have_its_own_redshifts():
    with fits.open(coadd(), "append") as file:
        file.append(
            fits.BinTableHDU(Table({"TARGETID": IDS[::-1], "Z": np.arange(5.0)}), name="REDSHIFTS")
        )
    assert read_spectra("a").redshift.tolist() == [4, 3, 2, 1, 0]


def test_sdss_v():
    about = {"FIELD": 15000, "CATALOGID": 27021597917837494, "FIBER_RA": 9.5, "FIBER_DEC": -1.0}
    files = [spec(f"{mjd}.fits", MJD=mjd, EBV=0.02, **about) for mjd in (59146, 59147)]
    listed = catalog(CATALOGID=[about["CATALOGID"]] * 2, MJD=[59146, 59147], Z=[2.1, 2.2])
    spectra = read_spectra(files, catalog=listed)
    assert spectra.ids[0] == "spec-015000-59146-27021597917837494"
    assert (spectra.redshift.tolist(), spectra.ra[0], spectra.ebv[0]) == ([2.1, 2.2], 9.5, 0.02)


def test_sdss_quasar_catalogues():
    files = [
        spec(
            f"{k}.fits",
            PLATE=k,
            MJD=55000,
            FIBERID=7,
            THING_ID=k,
            ZWARNING=4,
            PLUG_RA=k,
            PLUG_DEC=0,
        )
        for k in (1, 2, 3)
    ]
    main = {"PLATE": [1], "MJD": [55000], "FIBERID": [7], "ZWARNING": [4]}
    dr12 = read_spectra(files, catalog=catalog(**main, Z_PIPE=[1.0], Z_VI=[2.2]))
    assert (dr12.redshift.tolist(), dr12.veto[0]) == ([2.2, 2.9, 2.9], "")
    twins = {
        f"{k}_DUPLICATE": [[0, v, -1]] for k, v in (("PLATE", 2), ("MJD", 55000), ("FIBERID", 7))
    }
    dr14 = catalog(
        **main, **twins, Z=[2.3], Z_VI=[-1.0], THING_ID=[99], GAL_EXT=[[0, 0.3793, 0.2751, 0, 0]]
    )
    dr14 = read_spectra(files, catalog=dr14)
    assert (dr14.redshift.tolist(), dr14.object_id.tolist()) == ([2.3, 2.3, 2.9], ["99", "99", "3"])
    assert dr14.ebv[0] == pytest.approx(0.1)
    # THING_ID 2 is another object in this release, and the superset lists what is no quasar.
    dr16 = catalog(
        THING_ID=[1, 2, 3], RA=[1, 50, 3.0], DEC=[0.0] * 3, Z=[2.4] * 3, IS_QSO_FINAL=[1, 1, 0]
    )
    dr16 = read_spectra(files, catalog=dr16)
    assert (dr16.redshift.tolist(), (dr16.veto == "").tolist()) == ([2.4, 2.9, 2.4], [1, 0, 0])


def test_specutils_objects():
    from astropy.nddata import StdDevUncertainty

    spectrum = pytest.importorskip("specutils").Spectrum(
        [1, 2, 3] * u.Jy,
        [400, 401, 402] * u.nm,
        uncertainty=StdDevUncertainty([500] * 3, unit="mJy"),
        mask=[False, True, False],
        redshift=2.5,
    )
    spectra = read_spectra([spectrum, spectrum])
    assert_allclose([spectra.wavelength, spectra.weights[1]], [[4000, 4010, 4020], [4, 0, 4]])
    assert (spectra.redshift[0], spectra.flux_unit[0]) == (pytest.approx(2.5), "Jy")
