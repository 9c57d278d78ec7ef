"""Delta extraction: from spectra to the forest's fluctuations, as picca reads them.

`forests.py` cuts each forest out of its spectrum, `calibration.py` measures what the forests have
in common, and `deltas.py` divides that out. `release.py` streams files into a `folder.py`.
"""
