"""Moved to `shuffle`."""

from xops._backends.dask.shuffle import Shards

__all__ = ["Shards"]
