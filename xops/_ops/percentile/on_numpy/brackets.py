"""A long lane with few ranks, in one read (after Floyd and Rivest, 1975).

A sample gives, for each rank, two keys that almost surely enclose it. One pass counts what lies
below these bounds and keeps what lies within, among which the rank is then found.
"""

from typing import NamedTuple

import numpy as np

from xops._ops.percentile.on_numpy import histograms, passes, simd
from xops._ops.percentile.on_numpy.calling import dense, scratch, vector_kernel
from xops._ops.percentile.on_numpy.keys import Coding, coding_of, encode
from xops._ops.percentile.on_numpy.layout import Array, Lanes
from xops._ops.percentile.on_numpy.lowering import VECTOR_BYTES
from xops._ops.percentile.on_numpy.quickselect import settle
from xops._ops.percentile.selection import Ranks

# Standard deviations to each side of a rank. One bracket in 2000 misses, which costs more passes.
_MARGIN = 3.5
# Each bracket is a loop over all keys: with more, histograms are faster.
_MOST_BRACKETS = 16
# The share of a lane that may be sampled, and that may be kept if that is more than a few tiles.
_MOST_SAMPLED = 1 / 64
_MOST_KEPT = 0.07
_FEW_TILES_BYTES = 2**21
# Drawing the sample is one step, which Ctrl-C must wait for.
_LARGEST_SAMPLE = 2**20
# What a thread keeps before it hands that to Python: some tiles for each of the most brackets.
_ROOM_BYTES = 2**18


class _Sieve(NamedTuple):
    """One thread's findings, and its room to work."""

    counts: Array
    """For each bracket, how many keys lie below it, and how many within."""
    kept: list[list[Array]]
    room: Array
    tile: Array


def find_keys(lane: Lanes, ranks: Ranks) -> tuple[Array, int, bool]:
    """The keys at the ranks of one lane, how many count, and whether one was NaN."""
    spots = len(np.unique(ranks(np.array([lane.length])) * 255 // lane.length))
    if spots > _MOST_BRACKETS:
        return histograms.find_keys(lane, ranks)
    # The time to sample grows with its size, and the time to keep falls with the root of that.
    size = min(0.6 * (spots * lane.length) ** (2 / 3), _MOST_SAMPLED * lane.length, _LARGEST_SAMPLE)
    bounds, kept = _enclose(passes.sample(lane, int(size)), ranks)
    fits = kept / size <= max(_MOST_KEPT, _FEW_TILES_BYTES / lane.x.nbytes)
    found = _look_between(lane, bounds, ranks) if fits and len(bounds) <= _MOST_BRACKETS else None
    return found or histograms.find_keys(lane, ranks)


def _enclose(sample: Array, ranks: Ranks) -> tuple[Array, int]:
    """Each bracket's least and greatest key, and how many of the sample they would keep.

    A bound that the sample often holds, or that is the key of what is left out, becomes a bracket
    of its own. That is only counted, so that ties cannot fill the memory.
    """

    def held(low: int, high: int) -> int:
        key = sample.dtype.type
        return int(sample.searchsorted(key(high), "right") - sample.searchsorted(key(low)))

    size, left_out = len(sample), np.iinfo(sample.dtype).max
    at = np.unique(ranks(np.array([size])))
    margin = (_MARGIN * np.sqrt((at + 1) * (1 - at / (size + 1))) + _MARGIN).astype(int)
    starts, stops = at - margin, at + margin
    apart = np.flatnonzero(starts[1:] > stops[:-1])
    bounds, kept = set(), 0
    for start, stop in zip(starts[[0, *apart + 1]], stops[[*apart, -1]], strict=True):
        low = int(sample[start]) if 0 <= start < size else ~left_out
        high = int(sample[stop]) if 0 <= stop < size else left_out
        often = (stop - start) // 2
        tied = [key for key in (low, high) if key == left_out or held(key, key) > often]
        bounds |= {(key, key) for key in tied}
        low, high = low + (low in tied), high - (high in tied)
        if low <= high:
            bounds.add((low, high))
            kept += held(low, high)
    return np.array(sorted(bounds), sample.dtype), kept


def _look_between(lane: Lanes, bounds: Array, ranks: Ranks) -> tuple[Array, int, bool] | None:
    """As `find_keys`, or None if a rank lies outside all brackets."""
    sieves, count, has_nan = _sift_lane(lane, bounds)
    wanted = ranks(np.array([count]))[:, 0]
    keys, found = np.empty(len(wanted), bounds.dtype), np.zeros(len(wanted), bool)
    for number, (low, high) in enumerate(bounds.tolist()):
        below, size = np.sum([sieve.counts[number] for sieve in sieves], axis=0).tolist()
        inside = (below <= wanted) & (wanted < below + size)
        found |= inside
        if low == high:
            keys[inside] = low
        elif inside.any():
            parts = [part for sieve in sieves for part in sieve.kept[number]]
            kept = np.concatenate([*parts, np.empty(VECTOR_BYTES, bounds.dtype)])
            at = wanted[inside] - below
            settle(kept[None], size, at[:, None])
            keys[inside] = kept[at]
    return (keys, count, has_nan) if found.all() else None


def _sift_lane(lane: Lanes, bounds: Array) -> tuple[list[_Sieve], int, bool]:
    coding, dtype = coding_of(lane.x.dtype), bounds.dtype

    def start() -> _Sieve:
        return _Sieve(
            np.zeros((len(bounds), 2), np.int64),
            [[] for _ in bounds],
            np.empty((len(bounds), _ROOM_BYTES // len(bounds) // dtype.itemsize), dtype),
            scratch((passes.TILE_BYTES // dtype.itemsize,), dtype),
        )

    def visit(sieve: _Sieve, bits: Array, where: Array) -> tuple[int, bool]:
        counts, kept, room, tile = sieve
        count, has_nan = 0, False
        while len(bits):
            filled = np.zeros(len(bounds), np.int64)
            done, counted, nan = _sift(bits, where, coding, bounds, counts, room, filled, tile)
            for parts, row, size in zip(kept, room, filled.tolist(), strict=True):
                parts.append(row[:size].copy())
            bits, where, count, has_nan = bits[done:], where[done:], count + counted, has_nan | nan
        return count, has_nan

    return passes.fold(lane, start, visit)


@vector_kernel
def _sift(
    bits: Array,
    where: Array,
    coding: Coding,
    bounds: Array,
    counts: Array,
    room: Array,
    filled: Array,
    tile: Array,
) -> tuple[int, int, bool]:
    """Count and keep, until a row of `room` may overflow. Return how far it got, and the totals."""
    bits, room, tile = dense(bits), dense(room), dense(tile)
    width, done, fullest, count, has_nan = simd.width(bits), 0, 0, 0, False
    while done < len(bits) and fullest + len(tile) + width <= room.shape[1]:
        stop = min(done + len(tile), len(bits))
        counted, nan = encode(bits[done:stop], where[done:stop], coding, tile)
        count, has_nan = count + counted, has_nan | nan
        for bracket in range(len(bounds)):
            low, high, kept = bounds[bracket, 0], bounds[bracket, 1], filled[bracket]
            below = within = 0
            for at in range(0, stop - done, width):
                keys = simd.load(tile, at, width)
                less = keys < low
                inside = (keys <= high) & ~less
                if low < high and (simd.compresses_at_once(keys) or inside):
                    simd.store(room, (bracket, kept + within), simd.compress(inside, keys))
                within += simd.count(inside)
                below += simd.count(less)
            counts[bracket, 0] += below
            counts[bracket, 1] += within
            if low < high:
                filled[bracket], fullest = kept + within, max(fullest, kept + within)
        done = stop
    return done, count, has_nan
