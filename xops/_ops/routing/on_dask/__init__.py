"""Stitch and partition on Dask. The tasks check and move rows with the eager code."""
