"""xarray's labels: taken off an op's arguments, and put on its result."""

from xops._core.labeled.apply import call, infer

__all__ = ["call", "infer"]
