"""Choosing among the kernels by the lanes' length, number and layout."""

from functools import partial

import numpy as np

from xops._backends.cpu.lowering import VECTOR_BYTES
from xops._primitives.select.cpu import floyd_rivest, histogram, network, quickselect
from xops._primitives.select.cpu.groups import GROUP_BYTES, Route
from xops._primitives.select.cpu.keys import read_as
from xops._primitives.select.cpu.layout import Lanes
from xops._primitives.select.portable import Ranks

# The network's cost per value grows as the square of log(length), and quickselect's with the ranks.
# For 32 bits they meet at the first length with one q, and NumPy's sort wins from the second.
_SHORT = 420
_SHORT_AT_MOST = 1600
# The network looks each lane's ranks up in a table for all counts, of at most so many entries.
_LARGEST_TABLE = 2**19
# A longer lane is not copied: sampling it takes less time, let alone memory.
_LONG_BYTES = 2**21
# Interleaved lanes share cache lines, so it pays to copy more of them at a time.
_INTERLEAVED_GROUP_BYTES = 2**22
# Each bracket is a loop over all keys: with more, histograms are faster.
_MOST_BRACKETS = 24
# The share of a long lane that brackets may keep, or else so many bytes. It is held twice.
_MOST_KEPT = 0.04
_KEPT_BYTES = 3 * 2**19
# Interleaved lanes too long to copy two cache lines' worth of are sampled, if it keeps this little.
_WORTH_KEEPING = 0.2


def route_for(lanes: Lanes, ranks: Ranks, whole: bool) -> Route:
    """If `whole`, nothing is left out, and what is found in a lane with a NaN is of no use."""
    dtype, length, interleaved = read_as(lanes.x.dtype), lanes.length, lanes.interleaved
    wanted, width = len(ranks(np.array([length]))), VECTOR_BYTES // dtype.itemsize
    # Each rank takes as much room as a few values do: it is found, shared out and finished.
    in_cache = max(GROUP_BYTES // max(lanes.lane_bytes, 2 * wanted * dtype.itemsize), 1)

    short = min(_SHORT * max(wanted / 2, 1) ** 0.65, _SHORT_AT_MOST) * (4 / dtype.itemsize) ** 0.5
    short *= 1.6 if interleaved else 1  # quickselect would have to transpose them
    if length <= short and lanes.number >= width and (whole or wanted * length <= _LARGEST_TABLE):
        table = ranks(np.array([length]) if whole else np.arange(length + 1))
        return Route(network.stage(dtype, length, table), max(in_cache, width))

    fits = lanes.lane_bytes <= _LONG_BYTES or length < wanted * quickselect.KEYS_PER_RANK
    side_by_side = min(lanes.number, 2 * width) if interleaved else 1
    if not fits or side_by_side * lanes.lane_bytes > _INTERLEAVED_GROUP_BYTES:
        most_kept = _WORTH_KEEPING if fits else max(_MOST_KEPT, _KEPT_BYTES / lanes.lane_bytes)
        outlook = floyd_rivest.Outlook.of(lanes, ranks, most_kept)
        if outlook.brackets <= _MOST_BRACKETS and outlook.kept <= most_kept:
            together = int(_KEPT_BYTES / (outlook.kept * lanes.lane_bytes + 1))
            select = partial(floyd_rivest.select, ranks=ranks, outlook=outlook)
            return Route(select, max(together, width) if interleaved else 1)
    if not fits:
        return Route(partial(histogram.select, ranks=ranks), 1)
    if interleaved:
        in_cache = max(in_cache, min(width, _INTERLEAVED_GROUP_BYTES // lanes.lane_bytes))
    return Route(quickselect.stage(dtype, length, ranks, whole), in_cache)
