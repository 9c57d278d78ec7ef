"""FITS files from other instruments: images, their axes, and each pipeline's own layout."""

from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from numpy.testing import assert_allclose

from jaxml import read_spectra

AXIS = {"CRVAL1": 4000.0, "CDELT1": 1.0}
FLUX = np.array([3.0, 1, 2, 5])
HALF = np.full(4, 0.5)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(data, cards=AXIS, *more, name="a.fits"):
    primary = fits.PrimaryHDU(None if data is None else np.array(data), fits.Header(cards))
    fits.HDUList([primary, *more]).writeto(name)
    return name


def table(name="", **columns):
    return fits.BinTableHDU(Table(columns), name=name)


@pytest.mark.parametrize(
    ("cards", "expected"),
    [
        ({"CRVAL1": 400, "CDELT1": 0.1, "CRPIX1": 2, "CUNIT1": "nm"}, [3999, 4000, 4001]),
        ({"CRVAL1": 3.6, "CD1_1": 0.1, "DC-FLAG": 1}, 10 ** np.r_[3.6, 3.7, 3.8]),
        ({"CRVAL1": 4e-7, "CDELT1": 1e-10, "CTYPE1": "WAVE"}, [4001, 4002, 4003]),
        ({**AXIS, "CTYPE1": "AWAV", "CUNIT1": "Angstroms", "CRPIX1": 1}, [4000, 4001, 4002]),
        (
            {
                "CRVAL1": 4e3,
                "CDELT1": 400,
                "CTYPE1": "WAVE-LOG",
                "CUNIT1": "Angstrom",
                "DC-FLAG": 1,
            },
            4000 * np.exp([0.1, 0.2, 0.3]),
        ),
        (
            {"CRVAL1": 3.6, "CDELT1": 0.1, "CTYPE1": "WAVE-LOG", "DC-FLAG": 1},
            10 ** np.r_[3.6, 3.7, 3.8],
        ),
        ({"CRVAL1": 3.6, "CDELT1": 1e-4}, "could be logarithmic"),
        ({**AXIS, "DC-FLAG": 1}, "DC-FLAG"),
        ({"CRVAL1": 1e9, "CDELT1": 1, "CTYPE1": "FREQ"}, "FREQ"),
        ({**AXIS, "CTYPE1": "WAVN"}, "WAVN"),
        ({**AXIS, "CTYPE1": "LINEAR", "WAT1_001": "wtype=linear label=Pixel"}, "in pixels"),
        ({"CRVAL1": 1, "CDELT1": 1, "CTYPE1": "LINEAR"}, "in pixels"),
        ({}, "no wavelengths"),
    ],
)
def test_axes(cards, expected):
    path = saved(np.arange(3.0), cards, fits.ImageHDU(np.full(3, 0.5), name="ERR"))
    if isinstance(expected, str):
        with pytest.raises(ValueError, match=expected):
            read_spectra(path)
    else:
        spectra = read_spectra(path)
        assert_allclose(spectra.wavelength, expected)
        assert_allclose(spectra.weights, 4)
        assert spectra.filled("in_air")[0] == (cards.get("CTYPE1") == "AWAV")


@pytest.mark.parametrize(
    ("name", "message"), [("", "extension 2 has no name"), ("SPREAD", "SPREAD")]
)
def test_an_unknown_extension_is_never_passed_over(name, message):
    path = saved(FLUX, AXIS, fits.ImageHDU(FLUX, name="SKY"), fits.ImageHDU(HALF, name=name))
    with pytest.raises(ValueError, match=f"{message}.*--uncertainty"):
        read_spectra(path)
    assert_allclose(read_spectra(path, uncertainty="variance").weights, 2)
    assert read_spectra(path, uncertainty="none").weights is None


def test_named_rows_and_bands():
    bands = {
        "BANDID1": "spectrum - weights variance",
        "BANDID2": "background",
        "BANDID3": "sigma - clean",
    }
    apertures = read_spectra(saved([[FLUX, 2 * FLUX], [FLUX, FLUX], [HALF, HALF]], AXIS | bands))
    assert_allclose([apertures.flux, apertures.weights], [[FLUX, 2 * FLUX], np.full((2, 4), 4)])
    names = {"ARRAY1": "Normalized flux", "ARRAY2": "Normalized error", "ARRAY3": "Continuum"}
    rows = read_spectra(saved([FLUX, HALF, FLUX], AXIS | names, name="b.fits"))
    assert_allclose([rows.flux, rows.weights], [[FLUX], [8 * HALF]])


def test_rows_with_no_names_need_the_layout():
    path = saved([FLUX, HALF])
    with pytest.raises(ValueError, match="--layout rows"):
        read_spectra(path)
    assert_allclose(read_spectra(path, layout="rows").flux, [FLUX, HALF])


def test_errors_in_a_file_of_their_own():
    for name, data in (("q_f", FLUX), ("q_e", HALF), ("other", 2 * HALF)):
        saved(data, name=f"{name}.fits")
    assert_allclose(read_spectra("q_*.fits").weights, [8 * HALF])
    assert_allclose(read_spectra("q_f.fits", error_file="other.fits").weights, 1)
    for letter in "DEF":
        saved(FLUX, name=f"star{letter}.fits")
    assert len(read_spectra("star?.fits")) == 3


@pytest.mark.filterwarnings("ignore:Flux unit was not provided")
@pytest.mark.parametrize("function", [1, 2])
def test_a_polynomial_multispec_matches_specutils(function):
    specutils = pytest.importorskip("specutils")
    orders = [
        f'spec{k} = "{k} {k} 2 4000. 1. 4 0.01 1. 2. 1. 0. {function} 3 1. 4. {k}000. 2. 0.1"'
        for k in (1, 2)
    ]
    text = f"wtype=multispec {' '.join(orders)}"
    cards = {f"WAT2_{k // 68 + 1:03d}": text[k : k + 68] for k in range(0, len(text), 68)}
    cards |= {"WAT0_001": "system=multispec", "WAT1_001": "wtype=multispec units=angstroms"}
    path = saved([FLUX, FLUX], cards | {"CTYPE1": "MULTISPE", "CTYPE2": "MULTISPE", "WCSDIM": 2})
    expected = specutils.SpectrumCollection.read(path, format="iraf").spectral_axis.value
    assert_allclose(read_spectra(path).wavelength, expected)


def test_lamost():
    cards = {"TELESCOP": "LAMOST", "Z": 2.5, "CLASS": "QSO"}
    wavelength = 4000 + np.arange(4.0)
    mask = np.array([0.0, 1, 0, 0])
    coadd = table(
        "COADD", FLUX=[FLUX], IVAR=[HALF], WAVELENGTH=[wavelength], ANDMASK=[mask], ORMASK=[HALF]
    )
    files = (
        saved([FLUX, HALF, wavelength, mask, HALF], cards),
        saved(None, cards, coadd, name="b.fits"),
    )
    spectra = read_spectra(files)
    assert_allclose(spectra.wavelength, wavelength)
    assert (spectra.weights.tolist(), spectra.redshift.tolist()) == (
        [[0.5, 0, 0.5, 0.5]] * 2,
        [2.5] * 2,
    )


def test_pypeit():
    counts = {"OPT_WAVE": [0.0, 4001, 4002, 4003], "OPT_COUNTS": 9 * FLUX, "OPT_COUNTS_IVAR": HALF}
    counts |= {"OPT_MASK": [False, True, True, False], "TRACE_SPAT": FLUX, "FWHM": FLUX}
    fluxed = table("SPAT0100", **counts, OPT_FLAM=FLUX, OPT_FLAM_IVAR=8 * HALF, OPT_FLAM_SIG=HALF)
    spectra = read_spectra(saved(None, {}, fluxed, table("SPAT0200", **counts)))
    assert (spectra.ids.tolist(), spectra.flux_unit[1]) == (["a:SPAT0100", "a:SPAT0200"], "counts")
    assert spectra.flux[spectra.present].tolist() == [1, 2, 9, 18]
    assert spectra.weights[spectra.present].tolist() == [4, 4, 0.5, 0.5]
    coadd = table(wave=4000 + np.arange(4.0), flux=FLUX, ivar=HALF, mask=[1, 1, 0, 1])
    coadd.header["DMODCLS"] = "OneSpec"
    assert read_spectra(saved(None, {}, coadd, name="b.fits")).present.tolist() == [[1, 1, 0, 1]]


def test_calspec_and_uves_popler():
    errors = {"STATERROR": HALF, "SYSERROR": FLUX, "DATAQUAL": [1, 1, 0, 1]}
    star = saved(None, {}, table("SCI", WAVELENGTH=4000 + np.arange(4.0), FLUX=FLUX, **errors))
    quasar = saved([FLUX, HALF, FLUX, FLUX, [1, 1, -5, 1]], AXIS | {"UP_WLSRT": 4e3}, name="b.fits")
    assert read_spectra([star, quasar]).weights.tolist() == [[4, 4, 0, 4]] * 2


def test_an_odd_card_is_no_corruption():
    path = Path(saved(FLUX, AXIS | {"OBSERVER": "someone"}))
    path.write_bytes(path.read_bytes().replace(b"'someone '", b"O'Me\xe1ra 1 "))
    assert_allclose(read_spectra(path).flux, [FLUX])


def test_an_unknown_file_is_described():
    with pytest.raises(ValueError, match=r"a table of TIME, RATE.*LAMOST"):
        read_spectra(saved(None, {}, table(TIME=FLUX, RATE=FLUX)))


@pytest.mark.parametrize(
    ("name", "shape", "first", "median_error"),
    [
        ("PH957_f.fits", (1, 21059), 3811.5108, None),
        ("UM184_n?.fits", (1, 16582), 3042.345, 0.047),
        ("Spectrum_lines.fits", (1, 2048), 6550, 2.656),
        ("quasarLinearSkyAirNoHelio.fits", (1, 4938), 3733.302, 14.59),
        ("sample_sdss.fits", (1, 3853), 3798.39, 1.06),
        ("evega.0039.rs.ec.dispcor.fits", (107, 2048), 10025.713, None),
    ],
)
def test_real_images(surveys, name, shape, first, median_error):
    spectra = read_spectra(surveys / "other" / name)
    assert (spectra.flux.shape, spectra.wavelength.flat[0]) == (
        shape,
        pytest.approx(first, abs=0.005),
    )
    if median_error is None:
        assert spectra.weights is None
    else:
        errors = np.where(spectra.weights > 0, spectra.weights, np.inf) ** -0.5
        assert np.median(errors) == pytest.approx(median_error, rel=0.01)


def test_what_else_the_real_files_say(surveys):
    other = surveys / "other"
    shooter = read_spectra(other / "XShooter_XQ100.fits.gz")
    assert_allclose(shooter.wavelength[[0, -1]], [9817.51, 18235], 1e-6)
    assert (shooter.weights is not None, round(shooter.ra[0], 4)) == (True, 357.3065)
    assert read_spectra(other / "sample_sdss.fits").redshift[0] == 0.0410313
    fibre = read_spectra(other / "quasarLinearSkyAirNoHelio.fits")
    assert (fibre.ids[0], fibre.in_air[0]) == ("SVA1_COADD-2939496406", True)
    with pytest.raises(ValueError, match=r"extension 1 has no name.*suggests ivar"):
        read_spectra(other / "SDSSJ220248.31+123656.3.fits")
    assert read_spectra(
        other / "SDSSJ220248.31+123656.3.fits", uncertainty="ivar"
    ).weights.shape == (1, 4646)
