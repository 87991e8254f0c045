"""A long lane with few ranks, in one read (after Floyd and Rivest, 1975).

A sample gives, for each rank, two keys that almost surely enclose it. One pass counts what lies
below and on these bounds and keeps what lies between, among which the rank is then found.
"""

from typing import NamedTuple

import numpy as np

from xops._backends.cpu import threads
from xops._ops.percentile.on_numpy import histograms, passes, simd
from xops._ops.percentile.on_numpy.keys import Coding, coding_of, encode, key_type, scratch
from xops._ops.percentile.on_numpy.layout import Array, Lanes
from xops._ops.percentile.on_numpy.quickselect import settle
from xops._ops.percentile.selection import Ranks

# Standard deviations to each side of a rank. One bracket in 2000 misses, which costs more passes.
_MARGIN = 3.5
# Each bracket is a loop over all keys: with more, histograms are faster.
_MOST_BRACKETS = 16
# The share of a lane that may be kept, and that may be sampled.
_MOST_KEPT = 0.07
_MOST_SAMPLED = 1 / 64
# Keys are made and sifted in tiles that leave most of the first-level cache to what is kept.
_TILE_BYTES = 2**12
# What a thread keeps for a bracket before it hands that to Python.
_KEPT_BYTES = 2**17
# A run that is read in place takes no memory, and is long so that Python's part is small.
_RUN_BYTES = 2**22


class _Sieve(NamedTuple):
    """One thread's findings, and its room to work."""

    counts: Array
    """For each bracket, the keys below its low bound, up to that, and up to its high bound."""
    totals: Array
    """The keys that count, and the runs with a NaN."""
    kept: list[list[Array]]
    room: Array
    tile: Array


def find_keys(lane: Lanes, ranks: Ranks) -> tuple[Array, int, bool]:
    """The keys at the ranks of one lane, how many count, and whether one was NaN."""
    spots = len(np.unique(ranks(np.array([lane.length])) * 255 // lane.length))
    if spots > _MOST_BRACKETS:
        return histograms.find_keys(lane, ranks)
    # The time to sample grows with its size, and the time to keep falls with the root of that.
    size = min(0.4 * (spots * lane.length) ** (2 / 3), _MOST_SAMPLED * lane.length)
    bounds, share = _enclose(passes.sample(lane, int(size)), ranks)
    found = None
    if share * lane.length <= max(_MOST_KEPT * lane.length, _RUN_BYTES / lane.x.itemsize):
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
    sieves = _sift_lane(lane, bounds)
    count, nans = sum(sieve.totals for sieve in sieves).tolist()
    counts = sum(sieve.counts for sieve in sieves).tolist()
    wanted = ranks(np.array([count]))[:, 0]
    keys, found = np.empty(len(wanted), bounds.dtype), np.zeros(len(wanted), bool)
    for number, (below, to_low, to_high) in enumerate(counts):
        inside = (below <= wanted) & (wanted < to_high)
        found |= inside
        low, high = bounds[number]
        spare = np.empty(simd.VECTOR_BYTES, bounds.dtype)
        parts = [part for sieve in sieves for part in sieve.kept[number]]
        kept = np.concatenate([[low], *parts, [high], spare])
        length = len(kept) - len(spare)
        at = np.clip(wanted[inside] - to_low + 1, 0, length - 1)
        if len(at):
            settle(kept[None], length, at[:, None])
            keys[inside] = kept[at]
    return (keys, count, nans > 0) if found.all() else None


def _sift_lane(lane: Lanes, bounds: Array) -> list[_Sieve]:
    coding, dtype = coding_of(lane.x.dtype), key_type(lane.x.dtype)

    def start() -> _Sieve:
        return _Sieve(
            np.zeros((len(bounds), 3), np.int64),
            np.zeros(2, np.int64),
            [[] for _ in bounds],
            np.empty((len(bounds), _KEPT_BYTES // dtype.itemsize), dtype),
            scratch((_TILE_BYTES // dtype.itemsize,), dtype),
        )

    def visit(sieve: _Sieve, bits: Array, where: Array) -> None:
        counts, totals, kept, room, tile = sieve
        while bits.size:
            filled = np.zeros(len(bounds), np.int64)
            done = _sift(bits[0], where[0], coding, bounds, counts, totals, room, filled, tile)
            for parts, row, size in zip(kept, room, filled, strict=True):
                parts.append(row[:size].copy())
            bits, where = bits[:, done:], where[:, done:]

    in_place = lane.x.dtype.isnative and all(
        array is None or array.flags.c_contiguous for array in (lane.x, lane.where)
    )
    run = min(_RUN_BYTES, lane.x.nbytes // (2 * threads.available()) + simd.VECTOR_BYTES)
    return passes.fold(lane, max(run * in_place, passes.RUN_BYTES), start, visit)


@simd.vector_kernel
def _sift(
    bits: Array,
    where: Array,
    coding: Coding,
    bounds: Array,
    counts: Array,
    totals: Array,
    room: Array,
    filled: Array,
    tile: Array,
) -> int:
    """Count and keep, until the run ends or a row of `room` may overflow. Return how far that is.

    Ties with a bound are only counted, so that no distribution can fill the memory.
    """
    width, done, fullest = simd.width(bits), 0, 0
    while done < len(bits) and fullest + len(tile) + width <= room.shape[1]:
        stop = min(done + len(tile), len(bits))
        count, has_nan = encode(bits[done:stop], where[done:stop], coding, tile)
        totals[0] += count
        totals[1] += has_nan
        for bracket in range(len(bounds)):
            low, high, kept = bounds[bracket, 0], bounds[bracket, 1], filled[bracket]
            below = to_low = to_high = 0
            for at in range(0, stop - done, width):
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
    return done
