"""`check_derivatives`, in `checking.py`, on finite differences and an estimate of rounding."""
