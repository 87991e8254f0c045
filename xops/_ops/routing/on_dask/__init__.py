"""Stitch and partition on Dask. The tasks check and move rows with the eager code."""

from xops._ops.routing.on_dask.partitioning import partition
from xops._ops.routing.on_dask.stitching import stitch

__all__ = ["partition", "stitch"]
