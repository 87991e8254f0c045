"""Selection by Numba's kernels, on integer keys. Importing any module here loads Numba."""
