"""xarray's labels: taken off an op's arguments, and put on its result."""
