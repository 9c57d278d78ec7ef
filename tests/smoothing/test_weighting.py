"""Wherever pixels are averaged, the mean flux is kept."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.ndimage import gaussian_filter1d

from jaxml import Spectra, balanced_weights, quasar
from jaxml.io.formats import desi
from jaxml.quasar import binning
from jaxml.quasar.continuum.curves import smoothed_pairs
from jaxml.quasar.continuum.preparation import Preparation


def dark_lines(rng, shape):
    """A flux, and the inverse variances of its photon noise."""
    truth = np.where(rng.random(shape) < 0.25, 0.05, 1)
    error = np.sqrt(truth + 0.05) / 30
    return rng.normal(truth, error), error**-2


@pytest.mark.parametrize("unit", [1, 1e-17])
@pytest.mark.parametrize("sky", [0, 30])
@pytest.mark.parametrize(("line_width", "bandwidth"), [(2, 10), (15, 100)])
def test_a_forest_keeps_its_mean(line_width, bandwidth, sky, unit, rng):
    field = gaussian_filter1d(rng.normal(size=20_000), line_width)
    truth = np.exp(-0.3 * np.exp(2 * field / field.std()))
    error = unit * np.sqrt(truth + 0.02 + sky * (rng.random(len(truth)) < 0.05)) / 50
    flux = rng.normal(unit * truth, error)
    weights = balanced_weights(flux, error**-2, 4 * bandwidth)
    means = gaussian_filter1d(weights * flux, bandwidth) / gaussian_filter1d(weights, bandwidth)
    assert means.mean() / flux.mean() == pytest.approx(1, abs=0.005)


def test_weights_that_do_not_follow_the_flux_barely_change(rng):
    ivar = np.where(rng.random((3, 1000)) < 0.1, 0.01, 1)
    ivar[0] = 4
    ivar[1, 100:400] = 0
    flux = rng.normal(size=ivar.shape) / np.sqrt(ivar + 1e-30)
    assert_allclose(balanced_weights(flux, ivar), ivar, rtol=0.1)
    assert_allclose(balanced_weights(flux[0], ivar[0]), 4)
    assert_allclose(balanced_weights([1, 1, np.nan], [1, 2, 0]), [1, 2, 0])
    with pytest.raises(ValueError, match="shape"):
        balanced_weights(flux, ivar[0])


def test_the_continuum_bins_and_curves_keep_the_mean(rng):
    flux, ivar = dark_lines(rng, (20, 2400))
    spectra = Spectra(np.arange(1000, 1600, 0.25), flux, ivar)
    centres = np.arange(1010.0, 1590)
    bins = binning.binned(spectra, centres, None)
    preparation = Preparation((1040, 1199), (1300, 1590), 5, False, None, False)
    curves = smoothed_pairs(preparation, spectra)
    for averaged in (
        bins.flux,
        preparation.observed(spectra, centres),
        curves.targets,
        curves.inputs,
    ):
        assert averaged.mean() == pytest.approx(flux.mean(), rel=0.015)


def test_rebinned_deltas_keep_their_mean():
    mocks, _ = quasar.simulate(12, redshift=2.8)
    flux = np.nan_to_num(mocks.flux)
    ivar = mocks.present * 100 / (np.maximum(flux, 0) + 0.1 * np.median(flux))
    spectra = Spectra(mocks.wavelength, flux, ivar, mocks.redshift)
    fine, coarse = (quasar.deltas(spectra, rebin=rebin, keep_flagged=True) for rebin in (1, 4))
    means = [found.delta[found.weights > 0].mean() for found in (fine, coarse)]
    assert means[1] == pytest.approx(means[0], abs=0.005)


def test_merged_arms_keep_the_mean_with_exact_errors(rng):
    """Each arm's variance follows its own counts."""
    counts = rng.poisson(20, (2, 200, 100)).astype(float)
    flux, ivar = counts[0].copy(), 1 / counts[0]
    desi._add_arm(flux, ivar, np.arange(100), counts[1], 1 / counts[1])
    assert flux.mean() == pytest.approx(counts.mean(), rel=1e-3)
    assert_allclose(1 / ivar, counts.sum(0) / 4, rtol=0.06)
