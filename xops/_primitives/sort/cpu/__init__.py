"""Sorting on the host. NumPy's vector sort does the sorting, and kernels all that surrounds it."""
