"""Moving rows by index: `dynamic_stitch` and its inverse, `dynamic_partition`."""

from xops._ops.routing.partition import dynamic_partition
from xops._ops.routing.stitch import dynamic_stitch

__all__ = ["dynamic_partition", "dynamic_stitch"]
