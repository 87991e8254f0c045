"""The kernel that finds given values in lanes, by way of a hash table for each lane."""

import numpy as np

from xops._backends.cpu.jit import dense, helper
from xops._ops.percentile.on_numpy.calling import vector_kernel
from xops._ops.percentile.on_numpy.layout import Array

_GOLDEN = 0x1E3779B97F4A7C15  # 2**64 over the golden ratio, less its sign bit
# A value that hits a taken slot costs a mispredicted branch, so at most one slot in so many is.
_SLOTS_PER_VALUE = 32
_FEWEST_SLOTS = 1024


def match(lanes: Array, words: Array, sought: Array, at: Array, differ: Array) -> None:
    """Fill `at` with where each of `sought`, (k, lanes), first stands in a row of float64 `lanes`.

    A row is read until all are found. But if `words` has some for each value, it is read to its
    end, and `differ` is set if equal values that were sought have other words.
    """
    slots = max(_FEWEST_SLOTS, 1 << (_SLOTS_PER_VALUE * len(sought)).bit_length())
    _match(
        lanes, words, sought, np.full(slots, -1, np.int32), np.empty(len(sought), int), at, differ
    )


@helper
def _slot(table: Array, sought: Array, value: float) -> int:
    """The slot that names a row of `sought` with this value, or else the empty one that would."""
    bits, last = np.float64(value + 0.0).view(np.int64), len(table) - 1  # -0.0 becomes 0.0
    slot = (bits ^ bits >> 32) * _GOLDEN >> 36 & last
    while table[np.uint64(slot)] >= 0 and sought[table[slot]] != value:
        slot = slot + 1 & last
    return int(slot)


@vector_kernel
def _match(
    lanes: Array, words: Array, sought: Array, table: Array, slots: Array, at: Array, differ: Array
) -> None:
    table = dense(table)
    for lane in range(len(lanes)):
        values, found, missing = sought[:, lane], at[:, lane], 0
        for row in range(len(values)):
            slots[row], found[row] = _slot(table, values, values[row]), -1
            if table[slots[row]] < 0:
                table[slots[row]] = row
                missing += 1
        for here in range(lanes.shape[1]):
            row = table[np.uint64(_slot(table, values, lanes[lane, here]))]
            if row < 0:
                continue
            if found[row] < 0:
                found[row] = here
                missing -= 1
                if not (missing or words.size):
                    break
            elif words.size:
                for word in range(words.shape[2]):
                    differ[lane] |= words[lane, here, word] != words[lane, found[row], word]
        for row in range(len(values)):
            found[row] = found[table[slots[row]]]
        for slot in slots:
            table[slot] = -1
