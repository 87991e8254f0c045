"""Weighted selection on the host. `driver` chooses between `quickselect` and `histogram`."""
