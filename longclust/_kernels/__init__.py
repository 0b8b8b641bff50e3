"""Compiled loops on NumPy arrays. No other package imports numba."""
