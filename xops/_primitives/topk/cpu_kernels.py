"""Top-k in two passes over a row: find a threshold, then skip all vectors that do not reach it.

The threshold comes from the whole row, so rising data costs no more than any other. Keys are
coded so that the best is the least.
"""

import numpy as np

from xops._backends.cpu import simd, threads
from xops._backends.cpu.intrinsics import lowest_bit
from xops._backends.cpu.jit import dense, helper
from xops._backends.device import HOST, Array
from xops._backends.tiling import split_range
from xops._primitives.select.cpu.keys import (
    PADDING,
    PREFETCH_BYTES,
    Coding,
    coding_of,
    key_type,
    load_keys,
    recode_vector,
)
from xops._primitives.sort.cpu.compiled import as_bits
from xops._primitives.sort.cpu.words import is_valid, key_of, sort_words
from xops._primitives.topk.threshold import kth_best

# Insertion takes about k * k steps. It pays where that is no more than the row's length, or than
# selection and a sort take at the least.
_INSERTION_STEPS = 600
# A thread takes so much of a long row at a time.
_PART = 2**20
# From this length, a row has enough groups that no minimum waits for the one before.
_LONG, _MIN_GROUPS = 512, 32


def find(rows: Array, where: Array | None, k: int, largest: bool) -> Array:
    """Do `best_positions`."""
    coding, (number, length) = coding_of(rows.dtype), rows.shape
    if largest:
        flipped = ~coding.flip_all, ~coding.greatest, ~coding.least
        coding = Coding(coding.flip_negative, *flipped, coding.left_out)
    cuts = split_range(length, max(_PART, k) if number == 1 else length)
    inserts = k * k <= max(min(length, _PART // 16), _INSERTION_STEPS)
    thresholds = None if inserts else as_bits(kth_best(HOST, rows, where, k, largest), None)[0]

    def find_in(cut: slice) -> Array:
        positions = np.zeros((number, min(k, cut.stop - cut.start)), np.int64)
        bits, wanted = as_bits(rows[:, cut], None if where is None else where[:, cut])
        if thresholds is None:
            minima = np.empty(2 * k + _MIN_GROUPS + PADDING, bits.dtype)
            found = _insert(bits, wanted, coding, minima, np.empty(k, np.int64), positions)
        else:
            found = _collect(bits, wanted, coding, thresholds, np.empty(k, np.int64), positions)
        return positions if len(cuts) == 1 else positions[:, :found] + cut.start

    parts = threads.parallel_map(find_in, cuts)
    if inserts and len(parts) == 1:
        return parts[0]
    positions = np.concatenate(parts, axis=1)
    if positions.shape[1] < k:  # another thread has changed the values
        return np.zeros((1, k), np.int64)
    candidates = as_bits(take(rows, positions), None if where is None else take(where, positions))
    return take(positions, sort_words(*candidates, coding).to_order()[:, :k])


def take(rows: Array, positions: Array) -> Array:
    """Do `take_from_rows`."""
    values, integers = np.empty(positions.shape, rows.dtype), key_type(rows.dtype)
    _take(rows.view(integers), positions, values.view(integers))
    return values.astype(rows.dtype.newbyteorder("="), copy=False)


@simd.kernel
def _take(bits: Array, positions: Array, taken: Array) -> None:
    for lane in range(len(bits)):
        for at in range(positions.shape[1]):
            taken[lane, at] = bits[lane, np.uint64(positions[lane, at])]


@helper
def _reaching(row: Array, wanted: Array, start: int, limit: int, coding: Coding) -> int:
    """Return the mask of the valid keys up to `limit`, in the unrolled vector from `start` on."""
    n = len(row) - start
    keys = recode_vector(simd.load_unrolled(row, np.uint64(start), n), coding)
    hits = simd.within(keys, coding.least, limit) & simd.first(n)
    return hits & simd.load_mask(wanted, start, n, keys) if hits and len(wanted) else hits


@helper
def _bound(row: Array, wanted: Array, k: int, minima: Array, coding: Coding) -> int:
    """Return a key that `k` valid ones reach, if there are so many, and seldom many more.

    It is the `k`-th least among the minima of twice as many interleaved groups.
    """
    width, group = simd.width(row), 0
    groups = (max(2 * k, _MIN_GROUPS * (len(row) >= _LONG)) + width - 1) // width * width
    for at in range(0, groups, width):
        simd.store(minima, at, coding.greatest)
    for at in range(0, len(row), width):
        simd.prefetch(row, at + PREFETCH_BYTES // simd.itemsize(row))
        keys = load_keys(row, wanted, at, coding)[0]
        simd.store(
            minima, np.uint64(group), simd.minimum(keys, simd.load(minima, np.uint64(group), width))
        )
        group = group + width if group + width < groups else 0
    bound = coding.least
    for group in range(groups):
        below = 0
        for at in range(0, groups, width):
            below += simd.count(simd.load(minima, np.uint64(at), width) < minima[group])
        bound = max(bound, minima[group] if below < k else coding.least)
    return bound + ((bound == -1) & (coding.flip_negative != 0))  # both zeros


@helper
def _add_missing(row: Array, wanted: Array, coding: Coding, target: Array, found: int) -> int:
    """Fill up `target` with the first missing values, and return how far it is filled."""
    for at in range(len(target) if found < len(target) else 0):
        if found < len(target) and not is_valid(key_of(row[at], coding), wanted, at, coding):
            target[found] = at
            found += 1
    return found


@simd.kernel
def _insert(
    bits: Array, where: Array, coding: Coding, minima: Array, scratch: Array, positions: Array
) -> int:
    """Fill each row of `positions` in order, and return how far the last one is filled."""
    k, keys, found = positions.shape[1], dense(scratch), 0
    for lane in range(len(bits)):
        row, wanted = dense(bits[lane]), dense(where[lane if where.size else 0])
        target, limit, found = (
            dense(positions[lane]),
            _bound(row, wanted, k, dense(minima), coding),
            0,
        )
        for start in range(0, len(row), simd.unrolled_width(bits)):
            hits = _reaching(row, wanted, start, limit, coding)
            while hits:
                at = start + lowest_bit(hits)
                hits &= hits - 1
                key = key_of(row[np.uint64(at)], coding)
                if found == k and key >= keys[np.uint64(k - 1)]:
                    limit = _below(keys[np.uint64(k - 1)], coding)
                    hits &= _reaching(row, wanted, start, limit, coding)
                    continue
                slot, found = min(found, k - 1), min(found + 1, k)
                while slot and keys[np.uint64(slot - 1)] > key:
                    keys[np.uint64(slot)] = keys[np.uint64(slot - 1)]
                    target[np.uint64(slot)] = target[np.uint64(slot - 1)]
                    slot -= 1
                keys[np.uint64(slot)], target[np.uint64(slot)] = key, at
            if found == k and keys[np.uint64(k - 1)] == coding.least:
                break
        found = _add_missing(row, wanted, coding, target, found)
    return found


@helper
def _below(key: int, coding: Coding) -> int:
    """Return the limit that leaves out `key`, both zeros for a zero, unless it is the least."""
    return key - (key > coding.least) - ((key == 0) & (coding.flip_negative != 0))


@simd.kernel
def _collect(
    bits: Array, where: Array, coding: Coding, thresholds: Array, scratch: Array, positions: Array
) -> int:
    """Fill each row of `positions`, as far as it can be, and return how far the last one is.

    The keys below the threshold come first, as they lie, and then the first that equal it.
    """
    k, ties, found = positions.shape[1], dense(scratch), 0
    for lane in range(len(bits)):
        row, wanted = dense(bits[lane]), dense(where[lane if where.size else 0])
        target, found, tied = dense(positions[lane]), 0, 0
        # That of a row with no values may be anything.
        limit = threshold = min(
            max(key_of(thresholds[lane, 0], coding), coding.least), coding.greatest
        )
        for start in range(0, len(row), simd.unrolled_width(bits)):
            simd.prefetch(row, start + PREFETCH_BYTES // simd.itemsize(row))
            hits = _reaching(row, wanted, start, limit, coding)
            while hits:
                at = start + lowest_bit(hits)
                hits &= hits - 1
                if key_of(row[np.uint64(at)], coding) < threshold and found < k:
                    target[np.uint64(found)] = at
                    found += 1
                elif tied < k:
                    ties[np.uint64(tied)] = at
                    tied += 1
            if found + tied >= k:
                if threshold == coding.least:
                    break
                limit = _below(threshold, coding)
        for at in range(min(tied, k - found)):
            target[np.uint64(found)] = ties[at]
            found += 1
        found = _add_missing(row, wanted, coding, target, found)
    return found
