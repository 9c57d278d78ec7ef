import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from jaxml import quasar, read_spectra

RECIPE = ["--method", "knn", "--neighbors", 3, "--bandwidth", 5, "--no-normalize"]


def test_course_recipe(jaxml, course):
    output = jaxml(
        "continuum",
        course / "quasar_test.csv",
        "--train",
        course / "quasar_train.csv",
        *RECIPE,
        "-o",
        "out",
    )
    assert all(number in output for number in ("1.0664", "2.7100", "2.2657"))
    predictions = read_spectra("out/predictions.csv")
    assert predictions.flux.shape == (50, 50)
    assert predictions.ids[-1] == "quasar_test:50"


@pytest.mark.slow
def test_demo_says_that_it_is_simulated_and_spares_other_files(jaxml):
    Path("out").mkdir()
    Path("out/mine.txt").write_text("mine")
    assert "simulated" in jaxml("continuum", "--demo", "-o", "out")
    summary = json.loads(Path("out/summary.json").read_text())
    assert summary["errors_percent"]["auto"] < 0.3 * summary["errors_percent"]["mean"]
    assert Path("out/index.html").read_text().count('<path class="truth"') == 2 * 50
    assert Path("out/mine.txt").read_text() == "mine"


@pytest.mark.slow
def test_a_folder_is_cross_fitted(jaxml):
    spectra, _ = quasar.simulate(9, redshift=(2.3, 2.6))
    names = ["<b>&$", *spectra.ids[1:]]
    Path("in").mkdir()
    for name, flux, weights in zip(names, spectra.flux, spectra.weights, strict=True):
        pd.DataFrame({"wave": spectra.wavelength, "flux": flux, "ivar": weights}).to_csv(
            f"in/{name}.csv", index=False
        )
    pd.DataFrame({"id": names, "z": spectra.redshift})[:-1].to_csv("z.csv", index=False)
    jaxml("continuum", "in", "-o", "out", fails="count as rest-frame")
    assert not Path("out").exists()
    output = jaxml("continuum", "in", "--catalog", "z.csv", "--method", "ridge", "-o", "out")
    assert "too few training spectra" in output
    assert json.loads(Path("out/summary.json").read_text())["left_out"][0]["id"] == names[-1]
    assert "<b>" not in Path("out/index.html").read_text()
    pixels = pd.read_csv("out/transmission.csv")
    assert pixels.id.nunique() == 8
    assert_allclose(pixels.transmission * pixels.continuum, pixels.flux)


def test_only_an_earlier_report_is_replaced(jaxml):
    spectra, _ = quasar.simulate(12)
    np.savetxt("in.csv", [spectra.wavelength, *spectra.flux], delimiter=",")
    command = "continuum", "in.csv", "--method", "mean", "-o", "nope/../site"
    Path("site").mkdir()
    for name in ("index.html", "summary.json", "errors.png"):
        Path("site", name).write_text("{}")
        jaxml(*command, fails=f"{name}: jaxml did not write this file")
        Path("site", name).unlink()
    jaxml(*command)
    jaxml(*command)
    summary = json.loads(Path("site/summary.json").read_text())
    del summary["sha256"]  # as version 1 has none
    Path("site/summary.json").write_text(json.dumps(summary))
    Path("site/quasars.csv").unlink()
    jaxml(*command)
    Path("site/index.html").write_text("mine")
    jaxml(*command, fails="changed since")
    assert Path("site/index.html").read_text() == "mine"


def test_one_real_quasar_gets_the_bundled_model_and_its_flags_go_everywhere(jaxml, surveys):
    output = jaxml("continuum", surveys / "boss/spec-3655-55240-0110.fits", "-o", "out")
    assert "Sloan Digital Sky Survey" in output
    names = "index.html", "summary.json", "quasars.csv", "continuum.csv", "transmission.csv"
    for text in (output, *(Path("out", name).read_text() for name in names)):
        assert "wrong redshift" in text
    assert len(read_spectra("out/transmission.csv", uncertainty="none")) == 1


def test_one_spectrum_takes_its_redshift_from_the_command(jaxml):
    one, _ = quasar.simulate(1, redshift=2.6)
    for name in ("a.txt", "b.txt"):
        np.savetxt(
            name, np.c_[one.wavelength, one.flux[0], one.weights[0]], header="wave flux ivar"
        )
    jaxml("continuum", "a.txt", "--redshift", 2.6, "-o", "out")
    assert_allclose(
        read_spectra("out/predictions.csv").flux, quasar.load_model().predict(one).continuum
    )
    jaxml("continuum", "a.txt", "b.txt", "--redshift", 2.6, "-o", "two", fails="for one spectrum")


@pytest.mark.slow
def test_a_trained_model_is_used_and_a_long_report_has_pages(jaxml):
    spectra, _ = quasar.simulate(230)
    np.savetxt("many.csv", [spectra.wavelength, *spectra.flux], delimiter=",")
    np.savetxt("few.csv", [spectra.wavelength, *spectra.flux[:12]], delimiter=",")
    assert "trained on 12 of 12" in jaxml("train", "few.csv", "-o", "mine.npz")
    command = "continuum", "--model", "mine.npz", "--red-only", "--predict", 1100, 1215, "-o", "out"
    jaxml(*command, "many.csv")
    model = quasar.load_model("mine.npz").adjusted(predict=(1100, 1215))
    expected = model.predict(read_spectra("many.csv"), use_forest=False)
    assert_allclose(read_spectra("out/predictions.csv").flux, expected.continuum)
    assert_allclose(pd.read_csv("out/continuum.csv")["std"], expected.std.ravel())
    pages = [path.read_text().count("<svg") for path in sorted(Path("out").glob("*.html"))]
    assert pages == [100, 100, 30]
    jaxml(*command, "few.csv")
    assert len(list(Path("out").glob("*.html"))) == 1
    jaxml(*command, "few.csv", "--tau-eff", 1, 2, fails="fixed in training")
    jaxml(*command, "few.csv", "--cross-fit", fails="at most one")
    jaxml("continuum", "few.csv", "--model", "few.csv", fails="did not save")


def test_complaints(jaxml):
    spectra, _ = quasar.simulate(12)
    np.savetxt("predictions.csv", [spectra.wavelength, *spectra.flux], delimiter=",")
    np.savetxt("shifted.csv", [spectra.wavelength + 1, *spectra.flux], delimiter=",")
    jaxml("continuum", "predictions.csv", "-o", ".", fails="would replace an input")
    jaxml(
        "continuum",
        "shifted.csv",
        "--train",
        "predictions.csv",
        fails="shifted.csv: its wavelength grid",
    )
    jaxml(
        "continuum",
        "shifted.csv",
        "--train",
        "shifted.csv",
        "--method",
        "knn",
        "--neighbors",
        13,
        fails="only 12",
    )
    jaxml("continuum", "--demo", "--method", "best", fails="--method")
    jaxml("continuum", fails="--demo")
