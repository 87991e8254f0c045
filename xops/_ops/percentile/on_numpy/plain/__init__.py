"""Tuned primitives made of NumPy's own functions, which need no Numba."""
