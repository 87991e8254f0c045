"""Lanes that fit the cache: quickselect, a vector at a time, for several ranks at once.

Ranks that lie apart are separated by partitions. Ranks that lie together are closed in on from
both sides in one pass, between two keys of a sample (after Floyd and Rivest, 1975).
"""

from typing import Any

import numpy as np

from xops._backends.cpu import simd
from xops._backends.cpu.jit import dense, helper
from xops._backends.cpu.memory import aligned_empty
from xops._primitives.select.cpu import bitonic
from xops._primitives.select.cpu.calling import vector_kernel
from xops._primitives.select.cpu.keys import Coding, coding_of, encode, key_type, recode
from xops._primitives.select.cpu.layout import Array, Lanes, Select
from xops._primitives.select.cpu.packing import packed_lanes
from xops._primitives.select.portable import Ranks, Selected

KEYS_PER_RANK = 128
"""With fewer keys than this to a rank, NumPy's sort is done sooner than all the partitions."""
_FEW_RANKS = 10  # but for so few, it never is
# So many keys are sorted in registers: a sample, or the last that are left. No vector holds more.
_FEW = 64
# The pivot of a partition is the median of so many.
_CANDIDATES = 16
# Standard deviations to each side of a rank in the sample. Fewer often miss; more keep too much.
_MARGIN = 1.75
_GOLDEN = int(2**31 * (5**0.5 - 1) / 2) | 1

_sort_few, _sort_candidates = bitonic.sorter(_FEW), bitonic.sorter(_CANDIDATES)


def stage(dtype: np.dtype[Any], length: int, ranks: Ranks, whole: bool) -> Select:
    """Selection in lanes of `length`. If `whole`, the ranks are those of a lane that lacks none."""
    coding, in_full = coding_of(dtype), ranks(np.array([length]))

    def select(lanes: Lanes) -> Selected:
        keys, count, has_nan = keys_of(lanes)
        values = np.empty((len(in_full), len(keys)), dtype)
        pick(keys, length, in_full if whole else ranks(count), coding, values.view(keys.dtype))
        return Selected(values, count, has_nan)

    return select


def rows_for(lanes: int, length: int, dtype: np.dtype[Any]) -> Array:
    """Room for keys with a lane to a row, and what `pick` needs beyond them."""
    return aligned_empty((lanes, (length // _FEW + 2) * _FEW), dtype)


def keys_of(lanes: Lanes) -> tuple[Array, Array, Array]:
    """Keys with a lane to a row; each lane's count, or one for all; and which lanes have a NaN."""
    x, number = lanes.x, lanes.number
    keys = rows_for(number, x.size // number, key_type(x.dtype))
    bits, where = packed_lanes(lanes, across=False, room=keys)
    return encode_rows(bits, where, coding_of(x.dtype), keys)


def encode_rows(
    bits: Array, where: Array, coding: Coding, keys: Array | None = None
) -> tuple[Array, Array, Array]:
    """Return `keys_of` rows of bits."""
    keys = rows_for(len(bits), bits.shape[1], bits.dtype) if keys is None else keys
    count, has_nan = np.empty(len(bits), np.int64), np.empty(len(bits), bool)
    whole = _encode_rows(bits, where, coding, keys, count, has_nan)
    return keys, count[:1] if whole else count, has_nan


@vector_kernel
def _encode_rows(
    bits: Array, where: Array, coding: Coding, keys: Array, count: Array, has_nan: Array
) -> bool:
    whole = True
    for row in range(len(bits)):
        wanted = where[row if where.size else 0]
        count[row], has_nan[row] = encode(bits[row], wanted, coding, keys[row])
        whole &= count[row] == bits.shape[1]
    return whole


def pick(keys: Array, length: int, ranks: Array, coding: Coding, bits: Array) -> None:
    """Fill `bits`, (k, lanes), with the values at `ranks` among the first `length` of each row.

    `keys` is from `rows_for`, and is overwritten. `ranks` has a column for each row, or just one.
    """
    ranks = ranks.astype(np.int64, copy=False)
    # NumPy has no vector sort for bytes, whose many ties end a quickselect early.
    if len(ranks) * KEYS_PER_RANK > max(length, _FEW_RANKS * KEYS_PER_RANK) and keys.itemsize > 1:
        keys[:, :length].sort()
        _pick_sorted(keys, ranks, coding, bits)
    else:
        spare, work = np.empty(keys.shape[1], keys.dtype), np.empty((5, len(ranks)), np.int64)
        _pick(keys, length, ranks, coding, bits, spare, work)


@vector_kernel
def _pick_sorted(keys: Array, ranks: Array, coding: Coding, bits: Array) -> None:
    for row in range(len(ranks)):
        for lane in range(len(keys)):
            bits[row, lane] = recode(keys[lane, ranks[row, min(lane, ranks.shape[1] - 1)]], coding)


@helper
def _sample(keys: Array, start: int, stop: int, size: int, turn: int, sample: Array) -> None:
    """Keys that are evenly spread, yet in step with no period: by turns of the golden angle."""
    for i in range(size):
        share = (turn + i) * _GOLDEN & (2**31 - 1)
        sample[i] = keys[np.uint64(start + (share * (stop - start) >> 31))]


@helper
def _store_first(keys: Array, at: int, vector: object, n: int) -> None:
    simd.store(keys, at, simd.blend(simd.first(n), vector, simd.load(keys, at, simd.width(keys))))


@helper
def _copy(source: Array, n: int, keys: Array, start: int) -> None:
    width = simd.width(keys)
    last = n - n % width
    for at in range(0, last, width):
        simd.store(keys, start + at, simd.load(source, at, width))
    _store_first(keys, start + last, simd.load(source, last, width), n - last)


@helper
def _partition(keys: Array, start: int, stop: int, pivot: int, spare: Array) -> tuple[int, int]:
    """Move the keys below `pivot` to `start`, and those above to `spare`. Return their counts."""
    width = simd.width(keys)
    last = stop - (stop - start) % width
    left, right = start, 0
    for at in range(start, last, width):
        vector = simd.load(keys, at, width)
        below, above = vector < pivot, vector > pivot
        simd.store(keys, left, simd.compress(below, vector))
        simd.store(spare, right, simd.compress(above, vector))
        left += simd.count(below)
        right += simd.count(above)
    vector, inside = simd.load(keys, last, width), simd.first(stop - last)
    below, above = (vector < pivot) & inside, (vector > pivot) & inside
    _store_first(keys, left, simd.compress(below, vector), simd.count(below))
    simd.store(spare, right, simd.compress(above, vector))
    return left + simd.count(below) - start, right + simd.count(above)


@helper
def _keep(keys: Array, start: int, stop: int, low: int, high: int, kept: Array) -> tuple[int, int]:
    """Copy the keys from `low` to `high` to `kept`. Count those below, and those within."""
    width = simd.width(keys)
    last = stop - (stop - start) % width
    below = within = 0
    for at in range(start, last, width):
        vector = simd.load(keys, at, width)
        inside = simd.within(vector, low, high)
        simd.store(kept, within, simd.compress(inside, vector))
        below += simd.count(vector < low)
        within += simd.count(inside)
    vector, there = simd.load(keys, last, width), simd.first(stop - last)
    less, inside = (vector < low) & there, simd.within(vector, low, high) & there
    simd.store(kept, within, simd.compress(inside, vector))
    return below + simd.count(less), within + simd.count(inside)


@helper
def _bounds(sample: Array, least: float, most: float, left_out: int) -> tuple[int, int, bool]:
    """Keys of a sorted sample that enclose these shares of all, and whether little lies between."""
    first = int(_FEW * least - _MARGIN * np.sqrt(_FEW * least * (1 - least))) - 1
    last = int(_FEW * most + _MARGIN * np.sqrt(_FEW * most * (1 - most))) + 1
    low = sample[first] if first >= 0 else ~left_out
    high = sample[last] if last < _FEW else left_out
    between = 0
    for at in range(0, _FEW, simd.width(sample)):
        vector = simd.load(sample, at, simd.width(sample))
        between += simd.count(simd.within(vector, low, high))
    return low, high, low == high or 3 * between < 2 * _FEW


@vector_kernel
def _pick(
    keys: Array, length: int, ranks: Array, coding: Coding, bits: Array, spare: Array, work: Array
) -> None:
    """Each segment of a row has the keys that belong there, and its own span of `sought`."""
    spare, sought, stack, turn = dense(spare), dense(work[0]), dense(work[1:]), 0
    for lane in range(len(keys)):
        row, at, found = dense(keys[lane]), ranks[:, min(lane, ranks.shape[1] - 1)], bits[:, lane]
        for i in range(len(at)):
            sought[i] = i
        start, stop, first, last, depth = 0, length, 0, len(at), 0
        while first < last or depth:
            if first == last:
                depth -= 1
                start, stop = stack[0, depth], stack[1, depth]
                first, last = stack[2, depth], stack[3, depth]
            size, turn = stop - start, turn + _FEW
            if size <= _FEW:
                _sort_few(row, start, size, spare)
                for i in range(first, last):
                    found[sought[i]] = recode(spare[at[sought[i]] - start], coding)
                first = last
                continue

            least, most = stop, start
            for i in range(first, last):
                least, most = min(least, at[sought[i]]), max(most, at[sought[i]] + 1)
            if 3 * (most - least) < size:
                _sample(row, start, stop, _FEW, turn, spare)
                _sort_few(spare, 0, _FEW, spare)
                shares = (least - start) / size, (most - start) / size
                low, high, pays = _bounds(spare, shares[0], shares[1], coding.left_out)
                below, within = _keep(row, start, stop, low, high, spare) if pays else (0, 0)
                if start + below <= least and most <= start + below + within:
                    start, stop = start + below, start + below + within
                    if low < high:
                        _copy(spare, within, row, start)
                        continue
                    for i in range(first, last):
                        found[sought[i]] = recode(low, coding)
                    first = last
                    continue

            _sample(row, start, stop, _CANDIDATES, turn, spare)
            _sort_candidates(spare, 0, _CANDIDATES, spare)
            pivot = spare[_CANDIDATES // 2]
            below, above = _partition(row, start, stop, pivot, spare)
            # Those sought below the pivot move to the front, and those above it to the back.
            left, right, i = first, last, first
            while i < right:
                one = sought[i]
                if at[one] >= stop - above:
                    right -= 1
                    sought[i], sought[right] = sought[right], one
                    continue
                if at[one] < start + below:
                    sought[left], left = one, left + 1
                else:
                    found[one] = recode(pivot, coding)
                i += 1
            if right < last:
                _copy(spare, above, row, stop - above)
                stack[0, depth], stack[1, depth] = stop - above, stop
                stack[2, depth], stack[3, depth] = right, last
                depth += 1
            stop, last = start + below, left
