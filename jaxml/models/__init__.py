"""Models: GLMs, Gaussian discriminant analysis, and regression from curves to curves."""
