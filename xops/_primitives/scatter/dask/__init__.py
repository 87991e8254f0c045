"""Scatter and split on Dask. The tasks check and move rows with the eager primitives."""
