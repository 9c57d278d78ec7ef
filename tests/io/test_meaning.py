"""Units, masks, names and redshifts reach the spectra, or the file is refused."""

import gzip

import astropy.units as u
import numpy as np
import pandas as pd
import pytest
from astropy.io import fits
from astropy.table import MaskedColumn, Table
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from jaxml import Spectra, read_spectra
from jaxml.io import identifiers, writing
from jaxml.io.spool import Spool

BODY = "400,5\n401,3\n402,4\n"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def saved(tmp_path):
    def save(text, name="a.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
        return name

    return save


@pytest.mark.parametrize(
    ("header", "scale"),
    [
        ("wavelength (nm),flux", 10),
        ("WAVE [NM],FLUX [W/m2/um]", 10),
        ("wavelength_nm,flux_jy", 10),
        ("Wavelength in microns,Flux", 1e4),
        ("lambda_obs (µm),F_nu", 1e4),
        ("wavelength,flux\nnm,Jy", 10),
        ("wavelength,flux\n(0.1 nm),(1e-17 erg/s)", 1),
        ("# Wavelengths are in nm\nwavelength,flux", 10),
        ("# central wavelength 500 nm\nwavelength (vacuum),flux (per nm)", 1),
        ("wavelength (A),flux", 1),
    ],
)
def test_wavelength_units(saved, header, scale):
    assert read_spectra(saved(f"{header}\n{BODY}")).wavelength[0] == 400 * scale


def test_units_in_other_layouts(saved):
    spaced = "Wavelength (nm)  Flux (Jy)  Error (mJy)\n400 5 500\n401 3 500\n"
    spectra = read_spectra(saved(spaced))
    assert_allclose([spectra.wavelength, spectra.weights[0]], [[4000, 4010], [4, 4]])
    assert read_spectra(saved("wave (nm),400,401\nq1,1,2\n")).wavelength.tolist() == [4000, 4010]
    assert_allclose(read_spectra(saved("loglam (nm),flux\n2,1\n3,1\n")).wavelength, [1e3, 1e4])


@pytest.mark.parametrize("name", ["a.ecsv", "a.fits"])
def test_astropy_tables_with_a_row_for_each_pixel(name):
    columns = {
        "wavelength": [0.4, 0.5, 0.6] * u.um,
        "flux": MaskedColumn([1, 2, 3], mask=[0, 1, 0]),
    }
    Table({**columns, "ivar": [4, 4, 9], "z": [2.5] * 3, "mask": [True, False, False]}).write(name)
    spectra = read_spectra(".")
    assert_array_equal(spectra.wavelength, [4000, 5000, 6000])
    assert_array_equal([spectra.flux[0], spectra.weights[0]], [[np.nan, np.nan, 3], [0, 4, 9]])
    assert spectra.redshift.tolist() == [2.5]


def test_a_fits_table_like_our_own():
    fits.BinTableHDU.from_columns(
        [
            fits.Column("ID", "4A", array=["a", "b"]),
            fits.Column("WAVELENGTH", "PD()", "nm", array=[[400, 401], [400]]),
            fits.Column("FLUX", "2J", null=-99, array=[[1, -99], [3, 4]]),
            fits.Column("RA", "D", array=[10, 20]),
            fits.Column("IVAR", "2D", array=[[1, 2], [3, 4]]),
            fits.Column("Z", "D", array=[2, 3]),
        ]
    ).writeto("a.fits")
    spectra = read_spectra("a.fits")
    assert_array_equal(spectra.wavelength, [[4000, 4010], [4000, np.nan]])
    assert_array_equal([spectra.flux, spectra.weights], [[[1, np.nan], [3, 4]], [[1, 2], [3, 4]]])
    assert spectra.redshift.tolist() == [2, 3]


@pytest.mark.parametrize("column", ["mask,0,8,0", "Bad,FALSE,TRUE,", "good,1,0,1"])
def test_masks(saved, column):
    lines = zip(["wave,flux", *BODY.split()], column.split(","), strict=True)
    spectra = read_spectra(saved("\n".join(map(",".join, lines))))
    assert spectra.present.tolist() == [[True, False, True]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"wavelength (GHz),flux\n{BODY}", "'GHz', which is not a unit of length"),
        (f"frequency (GHz),flux\n{BODY}", "'GHz', which is not a unit of length"),
        ("wave,flux,error (%)\n1,2,3\n", "error is in '%'"),
        ("wave,flux,mask\n1,2,1\n2,2,1\n3,2,0\n", "'good' or 'bad'"),
        ("wave (rest),flux,z\n1,2,3\n", "rest-frame"),
        ("wave,flux,z\n1,2,3\n2,2,4\n", "changes from pixel to pixel"),
        (f"wave,flux\n399?,?\n{BODY}", "line 2, column 1"),
        ('id,wave,flux\n"a\nb",1,2\n', "line 2: a quoted cell runs past"),
        (",0,1\n0,402,5\n1,400,3\n2,403,4\n3,401,1\n", "layout is ambiguous"),
        ("399 1?\n400 5\n401 3\n", "line 1, column 2"),
        (",0,1,2,3\n0,400,401,402,403\n1,5,3,4,1\n", "pandas' column numbers"),
    ],
)
def test_refusals(saved, text, message):
    with pytest.raises(ValueError, match=message):
        read_spectra(saved(text))


def test_pandas_and_r_default_output(saved):
    frame = pd.DataFrame([[400, 5], [401, 3], [402, 4]])
    for text in (
        frame.to_csv(),
        frame.to_csv(index=False),
        frame.to_csv(sep="\t"),
        pd.Series([5, 3, 4], [400, 401, 402]).to_csv(),
        '"","V1","V2"\n"1",400,5\n"2",401,3\n"3",402,4\n',
    ):
        spectra = read_spectra(saved(text))
        assert [spectra.wavelength.tolist(), *spectra.flux.tolist()] == frame.T.values.tolist()


def test_utf8_is_utf8(saved):
    spectra = read_spectra(saved("id,wave,flux\nα Cen,1,−0.75\n"))
    assert (spectra.ids[0], spectra.flux[0, 0]) == ("α Cen", -0.75)


NAMES = st.text(st.sampled_from("ab1.e#;|,\"' =-+@\\xα😀[(/"), max_size=6).map(identifiers.plain)


@given(st.lists(NAMES, min_size=1, max_size=4))
@example(["#1", "a;b", "a|b", "=1+1", "'=1", "-3", "1.5", "nan", "flux", "\\x41", "é", "é"])
def test_what_is_written_reads_back(tmp_path_factory, ids):
    folder, rng = tmp_path_factory.mktemp("written"), np.random.default_rng(0)
    flux, error = rng.random((2, len(ids), 3))
    spectra = Spectra([4000, 4001, 4002], flux, None, np.full(len(ids), 2.5), ids)
    writing.append_rows(folder / "rows.csv", spectra.wavelength, flux, spectra.ids)
    spool = Spool(tmp_path_factory.mktemp("spool"))
    for rows in (slice(1), slice(1, None))[: len(ids)]:
        spool.add(spectra[rows], flux[rows], error[rows])
    for name in ("a.csv", "a.tsv", "a.fits"):
        writing.write_smoothed(folder / name, spool, {})
    for path in folder.iterdir():
        again = read_spectra(path)
        assert again.ids.tolist() == ids, path.name
        assert_array_equal(again.flux, flux)


def test_released_files_read_back_whole(surveys):
    for name in ("smoothed-1.csv", "smoothed-1.fits"):
        spectra = read_spectra(surveys / "released" / name)
        assert (spectra.ids.tolist(), spectra.redshift.tolist()) == (["a", "b"], [2.25, 3.5])
        assert spectra.present.sum(1).tolist() == [40, 40]
        assert_allclose((spectra.flux - spectra.wavelength / 4000)[spectra.present], 1)
    rows = read_spectra(surveys / "released/smoothed-rows-1.csv")
    assert_allclose(rows.flux, np.outer([1, 2], range(1, 6)))


def test_version_1_with_unquoted_ids_reads_back_whole(saved):
    for text in ("id,wavelength,flux,error\n#1,1.0,2.0,1.0\n", "id,1.0\n#1,2.0\n"):
        more = text.split()[1].replace("#1", "a;b") + "\n# a remark\n"
        assert read_spectra(saved(text + more)).ids.tolist() == ["#1", "a;b"]


def test_files_of_one_name_stay_apart(saved):
    files = [saved(f"wave,flux\n{BODY}", name) for name in ("a/spec.csv", "b/spec.csv", "c.csv")]
    spectra = read_spectra(
        files, catalog=saved("file,z\ndata/b/spec.csv,2\nold/c.txt,3\n", "z.csv")
    )
    assert spectra.ids.tolist() == ["a/spec", "b/spec", "c"]
    assert_array_equal(spectra.redshift, [np.nan, 2, 3])


def test_a_folder_passes_over_only_what_holds_no_spectra(saved):
    for name in ("qso2_from_catalog.csv", "readme_qso.csv", "~qso.csv"):
        saved(f"wave,flux\n{BODY}", name)
    saved("plate,mjd,fiberid,z\n1,2,3,4\n1,2,4,4\n", "catalog.csv")
    saved("Three quasars.\n", "README.txt")
    assert len(read_spectra(".")) == 3
    saved("wave,flux\n1,x\n", "qso3_from_catalog.csv")
    with pytest.raises(ValueError, match="qso3_from_catalog"):
        read_spectra(".")


@pytest.mark.parametrize(
    ("catalog", "expected"),
    [
        ("ID,u,g,r,i,z,redshift\na,20,20,20,20,19.3,2.35\n", 2.35),
        ("ID,z\n(name),(unitless)\na,2.35\n", 2.35),
        ("ID,u,g,r,i,z\na,9,9,9,9,9\n", "may be a magnitude"),
        ("ID,z\na,19.3\n", "is that column a magnitude"),
        ("ID,z\na,2.35?\nb,2\n", r"line 2, column 2: '2.35\?'"),
        ("ID,z\na,unknown\nb,2\n", "line 2, column 2"),
        ("ID,z\n", "a header but no rows"),
        ("ID,z\n110,2.394\n", "none of the spectra, such as a; its own first id is 110"),
    ],
)
def test_catalogues(saved, catalog, expected):
    files = {"paths": saved("wave,flux,z\n1,2,3.388\n"), "catalog": saved(catalog, "z.csv")}
    if isinstance(expected, float):
        assert read_spectra(**files).redshift.tolist() == [expected]
    else:
        with pytest.raises(ValueError, match=expected):
            read_spectra(**files)


@pytest.mark.parametrize(("start", "message"), [(b"SIMPLE  =", "gunzip"), (b"", "not FITS")])
def test_an_archive_of_zeros_is_refused_early(tmp_path, start, message):
    (tmp_path / "a.fits.gz").write_bytes(gzip.compress(start) + gzip.compress(bytes(2**24)) * 600)
    with pytest.raises(ValueError, match=message):
        read_spectra("a.fits.gz")
