"""δ = flux / (continuum × mean transmission) - 1, and its weights."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxml.io.spectra import Spectra
from jaxml.quasar.binning import Window
from jaxml.quasar.continuum.model import ContinuumModel
from jaxml.quasar.continuum.preparation import in_chunks
from jaxml.quasar.extraction.calibration import Calibration, calibrate
from jaxml.quasar.extraction.forests import Cut, Recipe, cut_forests, rebinned_grid

_NEGATIVE = "its fitted continuum is not positive throughout"


class Deltas(NamedTuple):
    """A row for each spectrum. Outside its forest, and if it is rejected, all are zero."""

    wavelength: np.ndarray  # observed; shared, or a row for each
    delta: np.ndarray
    weights: np.ndarray  # 1 / (the noise's variance + the forest's own)
    expected: np.ndarray  # continuum × mean transmission
    chi2: np.ndarray
    rejected: np.ndarray  # why; "" for the rest
    calibration: Calibration


def deltas(
    spectra: Spectra,
    model: ContinuumModel | None = None,
    *,
    predict: Window | None = None,
    use_forest: bool = True,
    flexible: bool = False,
    rebin: int = 1,
    keep_flagged: bool = False,
) -> Deltas:
    """Return the forest's fluctuations.

    By default a forest sets only the amplitude and the slope of its own continuum. The shape, the
    mean flux at each observed wavelength and the weights are calibrated on all the spectra given.

    Args:
        spectra: With redshifts and errors.
        model: A factor model; by default the bundled one.
        predict: The forest, in rest-frame Å. By default it is the model's window.
        use_forest: If False, take the model's continuum from the red side, with no calibration.
        flexible: Take the model's continuum from the whole spectrum, with no calibration. It bends
            with its forest, and so removes part of the long modes.
        rebin: Average this many pixels into one.
        keep_flagged: Do not reject the spectra that the model flags.

    Examples:
        >>> spectra, _ = jaxml.quasar.simulate(12, redshift=2.8)
        >>> found = deltas(spectra)
        >>> abs(float(np.average(found.delta, weights=found.weights))) < 0.01
        True
    """
    recipe = Recipe.of(model, predict, use_forest, flexible, rebin, keep_flagged)
    cuts = [cut_forests(recipe, some) for some in in_chunks(spectra)]
    calibration = calibrate(recipe, [cut.forests for cut in cuts])
    return on_the_grid(cuts, calibration, rebinned_grid(spectra.vacuum_wavelength, recipe.rebin))


def on_the_grid(cuts: Sequence[Cut], calibration: Calibration, grid: np.ndarray) -> Deltas:
    """Calibrate some forests, and put them back on the part of the rebinned grid that they span."""
    places = [np.nonzero(cut.forests.used) for cut in cuts]
    columns = [
        cut.first_column[row] + pixel for cut, (row, pixel) in zip(cuts, places, strict=True)
    ]
    start = min((some.min() for some in columns if len(some)), default=0)
    stop = max((some.max() for some in columns if len(some)), default=0) + 1
    rejected = np.concatenate([cut.rejected for cut in cuts])
    delta, weights, expected = np.zeros((3, len(rejected), stop - start))
    first_row = 0
    for cut, (row, pixel), column in zip(cuts, places, columns, strict=True):
        found = calibration.residuals(cut.forests)
        target = first_row + row, column - start
        delta[target] = found.delta[row, pixel]
        weights[target] = found.weights[row, pixel]
        expected[target] = (cut.first_guess * found.correction * (found.weights > 0))[row, pixel]
        rejected[first_row + np.flatnonzero(~found.is_positive)] = _NEGATIVE
        first_row += len(cut.rejected)
    chi2 = np.concatenate([cut.chi2 for cut in cuts])
    return Deltas(grid[..., start:stop], delta, weights, expected, chi2, rejected, calibration)
