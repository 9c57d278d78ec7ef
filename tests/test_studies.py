"""Each claim of the two problem sets, from the script that demonstrates it."""

from importlib import import_module

import numpy as np
import pytest
from numpy.testing import assert_allclose

from run_all import STUDIES, run_all

pytestmark = pytest.mark.usefixtures("x64")


def numbers(name):
    return list(import_module(name).study().numbers.values())


def test_logistic_newton(course):
    theta, newton_steps, descent_steps, least_eigenvalue = numbers("logistic_newton")
    assert_allclose(theta, [-2.6205115972, 0.7603715359, 1.1719467416], atol=1e-9)
    assert newton_steps <= 7 < 500 < descent_steps < 10_000
    assert least_eigenvalue >= 0


def test_poisson_family():
    *gaps, newton, stochastic = numbers("poisson_family")
    assert_allclose(gaps, np.zeros(4), atol=1e-14)
    assert_allclose(stochastic, newton, atol=0.03)


@pytest.mark.slow
def test_gda_vs_logistic():
    *_, gradient, gap, (gda_error, logistic_error) = numbers("gda_vs_logistic")
    assert max(gradient, gap) < 1e-13
    assert gda_error < logistic_error


@pytest.mark.slow
def test_invariance():
    newton, descent = numbers("invariance")
    assert newton < 1e-13 < 0.1 < descent


def test_weighted_regression():
    normal_equations, *others = numbers("weighted_regression")
    assert_allclose(others, [normal_equations] * 3, rtol=1e-10)


def test_quasar_spectra(course):
    line, _, five, *_, training, test, mean = numbers("quasar_spectra")
    assert_allclose(line, [2.5133990556, -0.0009811221455], rtol=1e-9)
    assert_allclose(five, [1.3545775100, 2.6849558829, 0.6188077688], atol=1e-9)
    assert_allclose([training, test, mean], [1.0663958024, 2.7099695794, 2.2656583779], atol=1e-9)


@pytest.mark.slow
def test_overfitting():
    (loose_train, loose_test), (_, test), floor = numbers("overfitting")
    assert loose_train == 0
    assert test - floor < (loose_test - floor) / 3


def test_monomials():
    names, coefficients = numbers("monomials")
    assert names == ["1", "x1", "x2", "x3", "x1 x2", "x1 x3", "x2 x3"]
    assert_allclose(coefficients, [1, 2, 0, -1, 1.5, 0, -2], atol=0.35)


def test_constant_predictor():
    result = import_module("constant_predictor").study()
    assert_allclose(*np.transpose(list(result.numbers.values())), rtol=1e-7)
    curve = result.figures["constant_predictor"].axes[0].lines[0]
    y = np.random.default_rng(0).lognormal(size=101)
    assert_allclose(curve.get_ydata(), np.mean((curve.get_xdata()[:, None] - y) ** 2, 1))


@pytest.mark.slow
def test_cost_sensitive():
    _, missed, false, descent, newton, least_eigenvalue = numbers("cost_sensitive")
    assert (np.diff(missed) < 0).all()
    assert (np.diff(false) > 0).all()
    assert_allclose(descent, newton, atol=1e-5)
    assert least_eigenvalue >= 0


def test_sigmoid():
    falling, shifted, fewest_errors, params = numbers("sigmoid")
    assert falling[0] > falling[1] == 0.5 > falling[2]
    assert_allclose(shifted, [0.73, 0.27], atol=0.005)
    assert fewest_errors == 2
    assert_allclose(params, [-1.7261986912, 0.1150799127], atol=1e-9)


def test_coin():
    assert_allclose(*np.transpose(numbers("coin")), rtol=1e-12)


@pytest.mark.slow
def test_all_run_without_the_course_files_and_say_so(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXML_DATA", str(tmp_path))
    run_all(tmp_path)
    page = (tmp_path / "index.html").read_text()
    assert (page.count("<h2>"), page.count("these data are simulated")) == (len(STUDIES), 3)
    assert all(f"<dt>{part}</dt>" in page for part in ("1(a)", "5(c) iii", "Bonus 2(b) iv"))
    assert page.count("<img") == len(list(tmp_path.glob("*.png"))) >= len(STUDIES)
