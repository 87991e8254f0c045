"""The percentile primitives that are tuned for NumPy arrays."""

from xops._ops.percentile.on_numpy.plain.ordering import at_ranks
from xops._ops.percentile.on_numpy.plain.weighted import select_by_weight

__all__ = ["at_ranks", "select_by_weight"]
