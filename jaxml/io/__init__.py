"""Spectra, and the files that hold them."""
