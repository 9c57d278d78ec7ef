"""Models of a quasar's continuum.

`model.py` is what users hold, and `fitting.py` makes one. The probabilistic model is defined in
`inference.py`, run on batches by `factor.py`, and fitted by `training.py` from `prior.py`.
`methods.py` has the course's regressions from the red side.
"""
