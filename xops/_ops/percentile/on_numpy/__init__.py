"""Selection on the host. `calls` takes arrays to a route and back; `compiled` has the kernels."""

from xops._ops.percentile.on_numpy.calls import select, staged
from xops._ops.percentile.on_numpy.small import at_ranks
from xops._ops.percentile.on_numpy.weighted import select_by_weight

__all__ = ["at_ranks", "select", "select_by_weight", "staged"]
