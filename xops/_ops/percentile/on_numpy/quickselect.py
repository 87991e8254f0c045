"""Lanes that fit the cache: quickselect, a vector at a time, for several ranks at once."""

import numpy as np

from xops._backends.cpu.jit import helper
from xops._ops.percentile.on_numpy import simd
from xops._ops.percentile.on_numpy.calling import scratch, vector_kernel
from xops._ops.percentile.on_numpy.keys import Coding, encode
from xops._ops.percentile.on_numpy.layout import Array
from xops._ops.percentile.on_numpy.lowering import VECTOR_BYTES

# With fewer keys than this to a rank, NumPy's sort is done sooner than all the partitions.
KEYS_PER_RANK = 128
# The pivot is the median of so many keys. A vector of any width holds them.
_CANDIDATES = 7
# The multiplier of Knuth's MMIX generator, which picks them.
_SCRAMBLE = 6364136223846793005


def encode_rows(bits: Array, where: Array, coding: Coding) -> tuple[Array, Array, Array]:
    """Keys with a lane to a row and a vector's room to spare; each lane's count, and its NaNs."""
    (lanes, length), width = bits.shape, VECTOR_BYTES // bits.itemsize
    keys = scratch((lanes, (length // width + 2) * width), bits.dtype)
    tallies = np.empty((2, lanes), np.int64)
    _encode_rows(bits, where, coding, keys, tallies)
    return keys, tallies[0], tallies[1]


def settle(keys: Array, length: int, ranks: Array) -> None:
    """Among the first `length` keys of each row, put at each of `ranks` what a sort would.

    Rows need a vector's room to spare. `ranks` has a column for each, or one for all.
    """
    # NumPy has no vector sort for bytes, whose many ties end a quickselect early.
    if len(ranks) * KEYS_PER_RANK > max(length, 4 * KEYS_PER_RANK) and keys.itemsize > 1:
        keys[:, :length].sort()
    else:
        spare, stack = np.empty(keys.shape[1], keys.dtype), np.empty((len(ranks) + 1, 2), np.int64)
        _settle_rows(keys, length, np.sort(ranks, axis=0), spare, stack)


@vector_kernel
def _encode_rows(bits: Array, where: Array, coding: Coding, keys: Array, tallies: Array) -> None:
    for row in range(len(bits)):
        wanted = where[row if where.size else 0]
        tallies[0, row], tallies[1, row] = encode(bits[row], wanted, coding, keys[row])


@helper
def _sort_vector(keys: Array, start: int, n: int, target: Array) -> None:
    """Sort `n` keys, which one vector holds, into `target`, by counting what precedes each."""
    vector = simd.load(keys, start, simd.width(keys))
    for i in range(n):
        key = keys[start + i]
        ahead = ((vector < key) & simd.first(n)) | ((vector == key) & simd.first(i))
        target[simd.count(ahead)] = key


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
def _store_first(keys: Array, at: int, vector: object, n: int) -> None:
    simd.store(keys, at, simd.blend(simd.first(n), vector, simd.load(keys, at, simd.width(keys))))


@helper
def _copy(source: Array, n: int, keys: Array, start: int) -> None:
    width = simd.width(keys)
    last = n - n % width
    for at in range(0, last, width):
        simd.store(keys, start + at, simd.load(source, at, width))
    _store_first(keys, start + last, simd.load(source, last, width), n - last)


@vector_kernel
def _settle_rows(keys: Array, length: int, ranks: Array, spare: Array, stack: Array) -> None:
    """Segments that hold a rank are taken from left to right, as are the sorted `ranks`."""
    width, noise = simd.width(keys), 1
    for lane in range(len(keys)):
        row, wanted = keys[lane], ranks[:, lane if ranks.shape[1] > 1 else 0]
        stack[0, 0], stack[0, 1], depth, done = 0, length, 1, 0
        while depth:
            depth -= 1
            start, stop = stack[depth, 0], stack[depth, 1]
            while wanted[done] < start:
                done += 1
            if stop - start <= width:
                _sort_vector(row, start, stop - start, spare)
                while done < len(wanted) and wanted[done] < stop:
                    row[wanted[done]] = spare[wanted[done] - start]
                    done += 1
                continue
            for i in range(_CANDIDATES):
                noise = noise * _SCRAMBLE + 1
                spare[i] = row[start + ((noise >> 32 & 0x7FFFFFFF) * (stop - start) >> 31)]
            _sort_vector(spare, 0, _CANDIDATES, spare[width:])
            pivot = spare[width + _CANDIDATES // 2]
            below, above = _partition(row, start, stop, pivot, spare)
            beyond = done
            while beyond < len(wanted) and wanted[beyond] < stop - above:
                if wanted[beyond] >= start + below:
                    row[wanted[beyond]] = pivot
                beyond += 1
            if beyond < len(wanted) and wanted[beyond] < stop:
                _copy(spare, above, row, stop - above)
                stack[depth, 0], stack[depth, 1] = stop - above, stop
                depth += 1
            if wanted[done] < start + below:
                stack[depth, 0], stack[depth, 1] = start, start + below
                depth += 1
