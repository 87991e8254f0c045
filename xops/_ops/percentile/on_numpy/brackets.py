"""A long lane with few ranks, in one read (after Floyd and Rivest, 1975).

A sample gives, for each rank, two keys that almost surely enclose it. One pass counts what lies
below and on these bounds and keeps what lies between, among which the rank is then found.
"""

from typing import NamedTuple

import numpy as np

from xops._ops.percentile.on_numpy import histograms, passes, simd
from xops._ops.percentile.on_numpy.calling import scratch, vector_kernel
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
# What a thread keeps before it hands that to Python.
_ROOM_BYTES = 2**18


class _Sieve(NamedTuple):
    """One thread's findings, and its room to work."""

    counts: Array
    """For each bracket, the keys below its low bound, up to that, and up to its high bound."""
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
    bounds, share = _enclose(passes.sample(lane, int(size)), ranks)
    found = None
    if share <= max(_MOST_KEPT, _FEW_TILES_BYTES / lane.x.nbytes):
        found = _look_between(lane, bounds, ranks)
    return found or histograms.find_keys(lane, ranks)


def _enclose(sample: Array, ranks: Ranks) -> tuple[Array, float]:
    """The low and high bound of each bracket, and the share of the sample that lies between."""
    size, limits = len(sample), np.iinfo(sample.dtype)
    at = np.unique(ranks(np.array([size])))
    margin = (_MARGIN * np.sqrt((at + 1) * (1 - at / (size + 1))) + _MARGIN).astype(int)
    low, high = at - margin, at + margin
    apart = np.flatnonzero(low[1:] > high[:-1])
    ends = np.stack([low[[0, *apart + 1]], high[[*apart, -1]]], axis=1)
    padded = np.concatenate([[limits.min], sample, [limits.max]], dtype=sample.dtype)
    bounds = padded.take(ends + 1, mode="clip")
    between = sample.searchsorted(bounds[:, 1]) - sample.searchsorted(bounds[:, 0], "right")
    return bounds, between.clip(0).sum() / max(size, 1)


def _look_between(lane: Lanes, bounds: Array, ranks: Ranks) -> tuple[Array, int, bool] | None:
    """As `find_keys`, or None if a rank lies outside all brackets."""
    sieves, count, has_nan = _sift_lane(lane, bounds)
    counts = np.sum([sieve.counts for sieve in sieves], axis=0).tolist()
    wanted = ranks(np.array([count]))[:, 0]
    keys, found = np.empty(len(wanted), bounds.dtype), np.zeros(len(wanted), bool)
    for number, (below, to_low, to_high) in enumerate(counts):
        inside = (below <= wanted) & (wanted < to_high)
        found |= inside
        low, high = bounds[number]
        spare = np.empty(VECTOR_BYTES, bounds.dtype)
        parts = [part for sieve in sieves for part in sieve.kept[number]]
        kept = np.concatenate([[low], *parts, [high], spare])
        length = len(kept) - len(spare)
        at = np.clip(wanted[inside] - to_low + 1, 0, length - 1)
        if len(at):
            settle(kept[None], length, at[:, None])
            keys[inside] = kept[at]
    return (keys, count, has_nan) if found.all() else None


def _sift_lane(lane: Lanes, bounds: Array) -> tuple[list[_Sieve], int, bool]:
    coding, dtype = coding_of(lane.x.dtype), bounds.dtype

    def start() -> _Sieve:
        return _Sieve(
            np.zeros((len(bounds), 3), np.int64),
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
    """Count and keep, until a row of `room` may overflow. Return how far it got, and the totals.

    Ties with a bound are only counted, so that no distribution can fill the memory.
    """
    width, done, fullest, count, has_nan = simd.width(bits), 0, 0, 0, False
    while done < len(bits) and fullest + len(tile) + width <= room.shape[1]:
        stop = min(done + len(tile), len(bits))
        counted, nan = encode(bits[done:stop], where[done:stop], coding, tile)
        count, has_nan = count + counted, has_nan | nan
        for bracket in range(len(bounds)):
            low, high, kept = bounds[bracket, 0], bounds[bracket, 1], filled[bracket]
            below = to_low = to_high = 0
            for at in range(0, stop - done, width):
                simd.prefetch(bits, stop + at)
                keys = simd.load(tile, at, width)
                low_or_less = keys <= low
                between = (keys < high) & ~low_or_less
                simd.store(room, (bracket, kept), simd.compress(between, keys))
                kept += simd.count(between)
                below += simd.count(keys < low)
                to_low += simd.count(low_or_less)
                to_high += simd.count(keys <= high)
            counts[bracket, 0] += below
            counts[bracket, 1] += to_low
            counts[bracket, 2] += to_high
            filled[bracket], fullest = kept, max(fullest, kept)
        done = stop
    return done, count, has_nan
