"""Moved to `shuffle`."""

from xops._backends.dask.shuffle import Sender

__all__ = ["Sender"]
