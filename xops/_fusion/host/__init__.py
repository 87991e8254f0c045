"""A record as a compiled loop. Importing any module here loads Numba."""
