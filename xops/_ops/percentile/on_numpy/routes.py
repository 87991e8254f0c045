"""Choosing among the kernels by the lanes' length, number and layout."""

from functools import cache

import numpy as np

from xops._ops.percentile.on_numpy import brackets, network, quickselect
from xops._ops.percentile.on_numpy.groups import GROUP_BYTES, in_groups
from xops._ops.percentile.on_numpy.keys import coding_of, decode_at, key_type, recode
from xops._ops.percentile.on_numpy.layout import Array, Lanes
from xops._ops.percentile.on_numpy.lowering import VECTOR_BYTES
from xops._ops.percentile.on_numpy.packing import packed_lanes
from xops._ops.percentile.on_numpy.transposing import SQUARE
from xops._ops.percentile.selection import Ranks, Selected

# The network's cost per value grows as the square of log(length), and quickselect's not at all.
# But that grows with the ranks, and is higher for interleaved lanes, which it must transpose.
_SHORT_PER_RANK = 192
_SHORT_AT_MOST = 4096
# A longer lane is not copied: sampling it takes less time, let alone memory.
_LONG_BYTES = 2**21
# Threads share out long lanes up to this size, and beyond it the runs of each, to heed Ctrl-C.
_HUGE_BYTES = 2**24
# Interleaved lanes share cache lines, so it pays to copy more of them at a time.
_INTERLEAVED_GROUP_BYTES = 2**22

_NO_NAN = np.zeros(1, bool)
_NO_COLUMNS = np.zeros(0, np.int16)


def select_by_keys(lanes: Lanes, ranks: Ranks) -> Selected:
    length, number, itemsize = lanes.length, lanes.number, lanes.x.itemsize
    wanted = len(ranks(np.array([length])))
    short = _SHORT_PER_RANK * max(wanted, 2) * (2 if lanes.interleaved else 1)
    if length <= min(short, _SHORT_AT_MOST) and number * itemsize >= VECTOR_BYTES:
        return _select_short(lanes, ranks)
    if lanes.lane_bytes <= _LONG_BYTES or length < wanted * quickselect.KEYS_PER_RANK:
        return _select_cached(lanes, ranks)
    return _select_long(lanes, ranks)


def _select_short(lanes: Lanes, ranks: Ranks) -> Selected:
    coding, length = coding_of(lanes.x.dtype), lanes.length
    for_each_count = cache(lambda: ranks(np.arange(length + 1)))

    def work(group: Lanes, values: Array) -> tuple[Array, Array]:
        keys, count, nans = network.sort_columns(*packed_lanes(group, across=True), coding)
        bits = values.view(keys.dtype)
        if count.min() == length:
            whole = np.array([length])
            decode_at(keys, ranks(whole), _NO_COLUMNS, coding, bits)
            return whole, _NO_NAN
        if lanes.number > length:
            decode_at(keys, for_each_count(), count, coding, bits)
        else:
            decode_at(keys, ranks(count.astype(int)), _NO_COLUMNS, coding, bits)
        return count.astype(int), nans != 0

    vectors = GROUP_BYTES // (max(length, network.BLOCK) * VECTOR_BYTES)
    return in_groups(lanes, ranks, vectors * VECTOR_BYTES // lanes.x.itemsize, work)


def _select_cached(lanes: Lanes, ranks: Ranks) -> Selected:
    coding, length = coding_of(lanes.x.dtype), lanes.length

    def work(group: Lanes, values: Array) -> tuple[Array, Array]:
        keys, count, nans = quickselect.encode_rows(*packed_lanes(group, across=False), coding)
        if count.min() == length:
            count = count[:1]
        wanted = ranks(count)
        quickselect.settle(keys, length, wanted)
        decode_at(keys[..., None], wanted, _NO_COLUMNS, coding, values.view(keys.dtype))
        return count, nans != 0

    size = GROUP_BYTES // lanes.lane_bytes
    if lanes.interleaved:
        size = max(size, min(SQUARE, _INTERLEAVED_GROUP_BYTES // lanes.lane_bytes))
    return in_groups(lanes, ranks, size, work)


def _select_long(lanes: Lanes, ranks: Ranks) -> Selected:
    coding = coding_of(lanes.x.dtype)

    def work(lane: Lanes, values: Array) -> tuple[Array, Array]:
        keys, count, has_nan = brackets.find_keys(lane, ranks)
        bits = values.view(key_type(values.dtype))
        bits[:, 0] = [recode.py_func(key, coding) for key in keys.tolist()]
        return np.array([count]), np.array([has_nan])

    return in_groups(lanes, ranks, 1, work, on_threads=lanes.lane_bytes <= _HUGE_BYTES)
