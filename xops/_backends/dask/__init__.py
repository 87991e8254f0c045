"""Building Dask graphs: alignment, shuffles and recomputing. Importing a module here loads Dask."""
