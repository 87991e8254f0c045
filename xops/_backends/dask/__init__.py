"""Patterns for cutting work up with Dask. Importing one of these modules loads Dask."""
