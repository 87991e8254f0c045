"""Choosing among the kernels by the lanes' length, number and layout."""

import numpy as np

from xops._ops.percentile.on_numpy.compiled import brackets, histograms, network, quickselect
from xops._ops.percentile.on_numpy.compiled.keys import coding_of, key_type, read_as, recode
from xops._ops.percentile.on_numpy.compiled.lowering import VECTOR_BYTES
from xops._ops.percentile.on_numpy.groups import GROUP_BYTES, Route
from xops._ops.percentile.on_numpy.layout import Lanes
from xops._ops.percentile.selection import Ranks, Selected

# The network's cost per value grows as the square of log(length), and quickselect's with the ranks.
# For 32 bits they meet at the first length with one q, and NumPy's sort wins from the second.
_SHORT = 420
_SHORT_AT_MOST = 1600
# The network looks each lane's ranks up in a table for all counts, of at most so many entries.
_LARGEST_TABLE = 2**17
# A longer lane is not copied: sampling it takes less time, let alone memory.
_LONG_BYTES = 2**21
# Interleaved lanes share cache lines, so it pays to copy more of them at a time.
_INTERLEAVED_GROUP_BYTES = 2**22
# Each bracket is a loop over all keys: with more, histograms are faster.
_MOST_BRACKETS = 16
# The share of a long lane that brackets may keep, or else a few tiles. It is held twice.
_MOST_KEPT = 0.04
_FEW_TILES_BYTES = 2**21
# Interleaved lanes that would fit the cache are sampled if that keeps at most this share.
_WORTH_KEEPING = 0.2


def route_for(lanes: Lanes, ranks: Ranks, whole: bool) -> Route:
    length, itemsize = lanes.length, lanes.x.itemsize
    wanted = len(ranks(np.array([length])))
    short = min(_SHORT * max(wanted / 2, 1) ** 0.65, _SHORT_AT_MOST) * (4 / itemsize) ** 0.5
    short *= 1.6 if lanes.interleaved else 1  # quickselect would have to transpose them
    short = min(short, length if whole else _LARGEST_TABLE // wanted)
    if length <= short and lanes.number * itemsize >= VECTOR_BYTES:
        return _by_network(lanes, ranks, whole)
    fits = lanes.lane_bytes <= _LONG_BYTES or length < wanted * quickselect.KEYS_PER_RANK
    if fits and not (lanes.interleaved and lanes.x.nbytes > _INTERLEAVED_GROUP_BYTES):
        return _by_quickselect(lanes, ranks, whole)
    most_kept = _WORTH_KEEPING if fits else max(_MOST_KEPT, _FEW_TILES_BYTES / lanes.lane_bytes)
    outlook = brackets.Outlook.of(lanes, ranks, most_kept)
    if outlook.brackets <= _MOST_BRACKETS and outlook.kept <= most_kept:
        return _by_brackets(lanes, ranks, outlook)
    if fits:
        return _by_quickselect(lanes, ranks, whole)
    return Route(lambda lane: _by_histograms(lane, ranks), 1)


def _by_network(model: Lanes, ranks: Ranks, whole: bool) -> Route:
    dtype, length = read_as(model.x.dtype), model.length
    table = ranks(np.array([length]) if whole else np.arange(length + 1))
    select = network.stage(dtype, length, table)
    vectors = GROUP_BYTES // (max(model.length, 2 * len(table)) * VECTOR_BYTES)
    return Route(select, max(vectors, 1) * VECTOR_BYTES // dtype.itemsize)


def _by_quickselect(model: Lanes, ranks: Ranks, whole: bool) -> Route:
    dtype, length = read_as(model.x.dtype), model.length
    coding, in_full = coding_of(dtype), ranks(np.array([length]))

    def select(lanes: Lanes) -> Selected:
        keys, count, has_nan = quickselect.keys_of(lanes)
        values = np.empty((len(in_full), len(keys)), dtype)
        at = in_full if whole else ranks(count)
        quickselect.pick(keys, length, at, coding, values.view(keys.dtype))
        return Selected(values, count, has_nan)

    size = GROUP_BYTES // max(model.lane_bytes, 16 * len(in_full))
    if model.interleaved:
        size = max(size, min(16, _INTERLEAVED_GROUP_BYTES // model.lane_bytes))
    return Route(select, max(size, 1))


def _by_brackets(model: Lanes, ranks: Ranks, outlook: brackets.Outlook) -> Route:
    dtype, wanted = read_as(model.x.dtype), len(ranks(np.array([model.length])))

    def select(lanes: Lanes) -> Selected:
        values = np.empty((wanted, lanes.number), dtype)
        count, has_nan, missed = brackets.pick(lanes, ranks, outlook, values.view(key_type(dtype)))
        for number in np.flatnonzero(missed):
            lane = lanes.part(lanes.groups(1)[number][0])
            values[:, number] = _by_histograms(lane, ranks).values[:, 0]
        return Selected(values, count, has_nan)

    together = _INTERLEAVED_GROUP_BYTES / (outlook.kept * model.lane_bytes + 1)
    return Route(
        select, max(int(together), VECTOR_BYTES // dtype.itemsize) if model.interleaved else 1
    )


def _by_histograms(lane: Lanes, ranks: Ranks) -> Selected:
    dtype = read_as(lane.x.dtype)
    keys, count, has_nan = histograms.find_keys(lane, ranks)
    bits = np.array(
        [recode.py_func(key, coding_of(dtype)) for key in keys.tolist()], key_type(dtype)
    )
    return Selected(bits.view(dtype)[:, None], np.array([count]), np.array([has_nan]))
