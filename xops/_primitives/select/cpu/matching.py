"""Finding given values in lanes of floats: by a pass for each, or else through a hash table."""

import numpy as np

from xops._backends.cpu import simd
from xops._backends.cpu.jit import dense, helper
from xops._primitives.select.cpu.layout import Array

_GOLDEN = 0x1E3779B97F4A7C15  # 2**64 over the golden ratio, less its sign bit
# A value that hits a taken slot costs a mispredicted branch, so at most one slot in so many is.
_SLOTS_PER_VALUE = 32
# Up to this many values, a vector pass for each beats a look-up.
_FEW = 8


def match(lanes: Array, words: Array, sought: Array, at: Array, differ: Array) -> None:
    """Fill `at` with where each of `sought`, (k, lanes), first stands in a row of `lanes`, or -1.

    `lanes` is contiguous. If `words` has some for each value, `differ` is set where equal values
    that were sought have other words.
    """
    if len(sought) <= _FEW:
        _scan(lanes, words, sought, at, differ)
        return
    table = np.full(1 << (_SLOTS_PER_VALUE * len(sought)).bit_length(), -1, np.int32)
    _look_up(lanes, words, sought, at, differ, table, np.empty(len(sought), np.int64))


@helper
def _differ(words: Array, lane: int, one: int, other: int) -> bool:
    differ = False
    for word in range(words.shape[2]):
        differ |= words[lane, one, word] != words[lane, other, word]
    return differ


@simd.kernel
def _scan(lanes: Array, words: Array, sought: Array, at: Array, differ: Array) -> None:
    lanes, length = dense(lanes), lanes.shape[1]
    for lane in range(len(lanes)):
        for row in range(len(sought)):
            value, first, count = sought[row, lane], length, 0
            if row and value == sought[row - 1, lane]:
                at[row, lane] = at[row - 1, lane]
                continue
            for here in range(length):
                equal = lanes[lane, here] == value
                first, count = min(first, here if equal else length), count + equal
            at[row, lane] = first if count else -1
            if count > 1 and words.size:
                for here in range(first + 1, length):
                    if lanes[lane, here] == value and _differ(words, lane, first, here):
                        differ[lane] = True
                        break


@helper
def _slot(table: Array, sought: Array, value: float) -> int:
    """The slot that names a row of `sought` with this value, or else the empty one that would."""
    bits, last = np.float64(value + 0.0).view(np.int64), len(table) - 1  # -0.0 becomes 0.0
    slot = (bits ^ bits >> 32) * _GOLDEN >> 36 & last
    while table[np.uint64(slot)] >= 0 and sought[table[slot]] != value:
        slot = slot + 1 & last
    return int(slot)


@simd.kernel
def _look_up(
    lanes: Array, words: Array, sought: Array, at: Array, differ: Array, table: Array, slots: Array
) -> None:
    table = dense(table)
    for lane in range(len(lanes)):
        values, found, missing = sought[:, lane], at[:, lane], 0
        for row in range(len(values)):
            slots[row], found[row] = _slot(table, values, values[row]), -1
            # An empty lane seeks NaN, which equals nothing: each would add to one long probe.
            if table[slots[row]] < 0 and values[row] == values[row]:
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
                differ[lane] |= _differ(words, lane, found[row], here)
        for row in range(len(values)):
            if values[row] == values[row]:
                found[row] = found[table[slots[row]]]
        for slot in slots:
            table[slot] = -1
