import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from jaxml import Spectra, read_spectra

ROWS = "1150.5,1151.5,1152.5,1153.5\n1.25,-0.5,,2e-1\n0.5,NaN,3.0,1.0\n"
COLUMNS = "wavelength,flux,error\n1150.5,1.25,0.5\n1151.5,,0.5\n1152.5,-0.75,0.25\n1153.5,2.0,0\n"
SAVED_AS = {
    "clean": lambda text: text.encode(),
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf16 tabs": lambda text: text.replace(",", "\t").encode("utf-16"),
    "european": lambda text: ("Spektren für Å\n" + text.replace(",", ";").replace(".", ",")).encode(
        "cp1252"
    ),
    "spaces": lambda text: text.replace(",,", ",nan,").replace(",", "   ").encode(),
    "spaces and decimal commas": lambda text: (
        text.replace(",,", ",nan,").replace(",", " ").replace(".", ",").encode()
    ),
    "title and gaps": lambda text: (
        ("Quasars of 2017,,\n\n# reduced twice\n" + text.replace("\n", "\n,,\n")).upper().encode()
    ),
    "quoted": lambda text: "\n".join(
        ",".join(f'"{cell}"' for cell in line.split(",")) for line in text.split()
    ).encode(),
    "trailing commas": lambda text: text.replace("\n", ",\n").replace(",", ", ").encode(),
    "thousands": lambda text: text.replace(",", ";").replace("115", "1,15").encode(),
}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "a.csv").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return read_spectra(tmp_path / "a.csv", **options)

    return read


@pytest.mark.parametrize("style", SAVED_AS)
def test_every_way_of_saving_reads_the_same(read, style):
    rows, columns = read(SAVED_AS[style](ROWS)), read(SAVED_AS[style](COLUMNS))
    assert_array_equal(
        [rows.wavelength, columns.wavelength], [[1150.5, 1151.5, 1152.5, 1153.5]] * 2
    )
    assert_array_equal(rows.flux, [[1.25, -0.5, np.nan, 0.2], [0.5, np.nan, 3, 1]])
    assert_array_equal(
        [columns.flux[0], columns.weights[0]], [[1.25, np.nan, -0.75, 2], [4, 4, 16, 0]]
    )


@given(
    st.integers(0, 2**32 - 1),
    st.sampled_from([",", ";", "\t", " "]),
    st.integers(1, 5),
    st.integers(10, 30),
)
def test_numbers_survive_a_round_trip(tmp_path_factory, seed, delimiter, count, n):
    rng, path = np.random.default_rng(seed), tmp_path_factory.mktemp("table") / "a.txt"
    table = np.vstack(
        [1e4 + np.cumsum(rng.random(n)), rng.normal(size=(count, n)) * 10.0 ** rng.integers(-20, 3)]
    )
    np.savetxt(path, table, delimiter=delimiter)
    assert_array_equal(read_spectra(path).flux, table[1:])
    np.savetxt(path, table[:2].T, delimiter=delimiter)
    assert_array_equal(read_spectra(path).flux, table[1:2])


def test_headers_options_and_labels(read):
    assert read("# IVAR Wave(Å) Flux\n4 1 7\n9 2 8\n").weights.tolist() == [[4, 9]]
    assert read("9,1,2\n10,5,4\n11,2,2\n", uncertainty="error").weights.tolist() == [
        [0.25, 1 / 16, 0.25]
    ]
    assert read("1,2\n3,4\n", layout="rows").flux.tolist() == [[3, 4]]
    assert read("1,2\n3,4\n", layout="columns").flux.tolist() == [[2, 4]]
    assert read(",1150,1151\nq1,1,2\nq2,3,4\n").ids.tolist() == ["q1", "q2"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("hello\nworld\n", "no row of two or more numbers"),
        ("1,2,3,4\n", "no spectra follow"),
        ("1,2,3,4\n1,2,3\n", "line 2 has 3 values where 4"),
        ("1,2,3\n1,2,3,4\n1,2,3,4\n", "line 1 has 3 values where 4"),
        ("400,5\n401,3,.1\n402,4,.1\n403,4,.1\n", "line 1 has 2 values where 3"),
        ("wave,flux,err\n400,5\n401,3,.1\n402,4,.1\n", "line 2 has 2 values where 3"),
        ("wave,flux,spread\n400,5,1\n", "column 'spread' has an unknown name"),
        ("wavenumber,flux\n400,5\n401,3\n402,4\n", "'wavenumber', which is no wavelength"),
        ("# Frequency Flux\n400 5\n401 3\n402 4\n", "'Frequency', which is no wavelength"),
        ("freq,400,401,402\na,5,3,4\n", "'freq', which is no wavelength"),
        ("1,2,3,4\n1,2,3,4,5\n", "line 2 has 5 values"),
        ("1,2,3,4\n\n1,x,3,4\n", "line 3, column 2: 'x' is not a number"),
        ("oops,2,3,4\n.5,2,3,4\n.1,2,3,4\n", "line 1, column 1: 'oops'"),
        ("1,2,3,4\n1,inf,3,4\n", "line 2, column 2 is infinite"),
        ("1,,3,4\n0,2,3,4\n", "wavelength is missing"),
        ("1,2,3\n4,5,6\n7,8,9\n", "ambiguous.*--layout"),
        ("9,1,2\n10,5,4\n11,2,2\n", "--uncertainty"),
        ("wave;flux\n1,150;2\n1,151;3\n", "decimals or thousands"),
        ("wave;flux\n1150.5;2,5\n", "decimal point"),
        ("wave,flux,ivar\n1,2,-3\n", "line 2, column 3: the ivar is negative"),
    ],
)
def test_faults_name_the_file_the_place_and_the_cause(read, content, message):
    with pytest.raises(ValueError, match=rf"a\.csv: .*{message}"):
        read(content)


@pytest.mark.parametrize("layout", [None, "rows"])
@pytest.mark.parametrize("delimiter", [",", " ", ";"])
@pytest.mark.parametrize("corner", ["", "target", "Sample"])
@pytest.mark.parametrize("cell", ["# {}", "X{}", "flux_{}", "{} Å", "{:g}nm", "{:.18e}", "{}"])
def test_wavelengths_in_a_header(read, cell, corner, delimiter, layout):
    grid = np.arange(1150, 1154) / (10 if "nm" in cell else 1)
    rows = [[cell.removeprefix("# ").format(value) for value in grid], list("1234"), list("5281")]
    if corner:
        rows = [[name, *row] for name, row in zip([corner, "a", "b"], rows, strict=True)]
    text = "# " * cell.startswith("#") + "\n".join(map(delimiter.join, rows))
    spectra = read(text, layout=layout)
    assert_allclose(spectra.wavelength, [1150, 1151, 1152, 1153])
    assert spectra.flux.tolist() == [[1, 2, 3, 4], [5, 2, 8, 1]]
    assert spectra.ids[0] == ("a" if corner else "a:1")


def test_numbered_columns_are_no_wavelengths(read):
    assert read("V1,V2,V3,V4\n400,401,402,403\n1,5,3,2\n").wavelength[0] == 400


@pytest.mark.parametrize(
    "name", ["flux_unc", "stddev", "noise", "yerr", "dflux", "Sigma_F", "e_flux"]
)
@pytest.mark.parametrize("others", ["wave,flux", "position,intensity"])
def test_names_for_the_errors(read, name, others):
    assert read(f"{others},{name}\n400,5,.5\n401,3,.5\n402,4,.5\n").weights.tolist() == [[4] * 3]


def test_the_advice_on_an_unknown_column_gives_the_right_weights(read):
    text = "wave,flux,telluric,rms_counts\n400,5,0.9,0.25\n"
    with pytest.raises(ValueError, match="rms_counts"):
        read(text)
    weights = [read(text, uncertainty=kind).weights[0, 0] for kind in ("error", "variance", "ivar")]
    assert weights == [16, 4, 0.25]


def test_gzipped_text_and_catalogues(tmp_path):
    (tmp_path / "3655.txt.gz").write_bytes(gzip.compress(COLUMNS.encode()))
    (tmp_path / "z.csv.gz").write_bytes(gzip.compress(b"id;mjd;zspec\n3655;55240;2,394\n"))
    spectra = read_spectra(tmp_path, catalog=tmp_path / "z.csv.gz")
    assert (spectra.flux[0, 0], spectra.redshift[0]) == (1.25, 2.394)
    (tmp_path / "bomb.csv.gz").write_bytes(gzip.compress(bytes(2**24)) * 60)
    with pytest.raises(ValueError, match="gunzip"):
        read_spectra(tmp_path / "bomb.csv.gz")


@pytest.mark.parametrize(
    "header", ["wave_air,flux", "Wavelength (Å, air);Flux", "# Wavelengths are in air\nwave,flux"]
)
def test_wavelengths_in_air_are_converted_for_a_redshift(read, header):
    spectra = read(f"{header}\n6562.801{header[-5]}1\n", redshift=1)
    assert spectra.wavelength[0] == 6562.801
    assert spectra.rest_wavelength[0, 0] == pytest.approx(6564.614 / 2, abs=0.001)  # Hα
    assert read("# wavelengths at an air mass of 1\nwave,flux\n400,1\n").in_air is None


def test_folders_patterns_grids_and_catalogues(tmp_path):
    for name, start in (("a", 1), ("b", 2)):
        (tmp_path / f"{name}.txt").write_text(
            f"wave flux\n{start} 5\n{start + 1} 6\n{start + 2} 7\n"
        )
    (tmp_path / "z.csv").write_text("Redshifts\nFile;Z\nB.txt;2,5\n")
    spectra = read_spectra(tmp_path, catalog=tmp_path / "z.csv")
    assert_array_equal(spectra.flux, [[5, 6, 7, np.nan], [np.nan, 5, 6, 7]])
    assert_array_equal(spectra.redshift, [np.nan, 2.5])
    (tmp_path / "c.txt").write_text("wave flux\n1.5 1\n2.5 2\n")
    assert read_spectra(str(tmp_path / "*.txt")).wavelength.shape == (3, 3)
    with pytest.raises(ValueError, match=r"nothing\.csv: no such file"):
        read_spectra(tmp_path / "nothing.csv")


def test_spectra_index_like_an_array():
    spectra = Spectra([1, 2], np.arange(6).reshape(3, 2), [1, 0], [2, 3, 4])
    assert [len(spectra[index]) for index in (-1, slice(2), [0, 2], spectra.redshift > 9)] == [
        1,
        2,
        2,
        0,
    ]
    assert_allclose(spectra[-1].rest_wavelength, [[0.2, 0.4]])
    assert spectra[[2, 0]].ids.tolist() == ["3", "1"]
    with pytest.raises(ValueError, match="wavelength has shape"):
        Spectra([1, 2, 3], [[1, 2]])
