"""Moving rows by index: `dynamic_stitch` and its inverse, `dynamic_partition`."""
