"""Weighted selection in a lane that is too long to copy, by passes over its tiles.

The first pass summarizes the weights. The second sums them in bins of keys, which a random sample
makes about equally full. The third collects the *candidates*: the values in the few bins in which
a target falls. If those would take too much memory, their bins are subdivided and summed again.
"""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from math import isqrt
from operator import iadd
from typing import NamedTuple

import numpy as np

from xops._backends.cpu import threads
from xops._backends.device import HOST
from xops._backends.tiling import ceil_div, split_shape
from xops._primitives.select.cpu.layout import Array, sample_positions
from xops._primitives.select.keys import from_keys, to_keys
from xops._primitives.select.portable import Selected
from xops._primitives.weighted.cpu.bins import MAX_BINS, Bins
from xops._primitives.weighted.cpu.tiles import Tile, wide_type
from xops._primitives.weighted.fixed_point import FixedPoint
from xops._primitives.weighted.portable import WeightedQuery, WeightSummary, search_sums, summarize
from xops.spec import DomainError

# Candidates may take this share of the lane's bytes, or else so many.
_MEMORY_SHARE, _MIN_MEMORY = 0.05, 3 * 2**20
# A candidate is a key and two limbs, and is held twice while they are joined.
_CANDIDATE_BYTES = 48
# However little memory that leaves, there are this many bins and candidates for each q.
_ROOM_PER_FRACTION = 16
# More nodes below the root follow the sample more closely, but crowd the first-level cache.
_MAX_FANOUT = 1024
# Each round narrows the bins many times over, so only data that keeps changing needs this many.
_MAX_ROUNDS = 32

_KEYS = np.iinfo(np.int64)


class TargetBins(NamedTuple):
    """The bins in which a target falls."""

    bins: Bins
    wanted: Array
    """A bool for each bin."""
    low: int
    high: int
    """All of their keys lie from `low` to `high`, which rules most others out at little cost."""


@dataclass
class Passes:
    """What each pass does with a tile, in NumPy's calls. `CompiledPasses` has the kernels."""

    query: WeightedQuery
    fixed: FixedPoint

    tile_size = 2**14
    """The copies of a tile stay in the cache, yet dwarf the cost of a call."""

    def summarize(self, tile: Tile) -> WeightSummary:
        """Return the summary of a tile, as Python numbers, or raise if it has a bad weight."""
        return WeightSummary(*(field.item() for field in self.load(tile)[2]))

    def accumulate(self, tile: Tile, summary: WeightSummary, bins: Bins, sums: Array) -> None:
        """Add the limbs of each value to its bin's row of `sums`."""
        keys, weights, _ = self.load(tile)
        indices = bins.find(keys)
        for column, limb in zip(sums.T, self._to_limbs(weights, summary), strict=True):
            np.add.at(column, indices, limb)

    def collect(self, tile: Tile, summary: WeightSummary, among: TargetBins) -> Iterator[Array]:
        """Yield the tile's candidates, in pieces: a row of keys, then a row for each limb."""
        keys, weights, _ = self.load(tile)
        (near,) = ((among.low <= keys) & (keys <= among.high) & (weights > 0)).nonzero()
        kept = near[among.wanted[among.bins.find(keys[near])]]
        if len(kept):
            yield np.vstack([keys[kept], self._to_limbs(weights[kept], summary)])

    def load(self, tile: Tile) -> tuple[Array, Array, WeightSummary]:
        """Return vectors of a tile's keys and weights, and their summary."""
        query = self.query._replace(axes=tuple(range(tile.x.ndim)))
        values, weights, summary = summarize(HOST, query, *tile)
        keys = to_keys(HOST, values[0].astype(wide_type(tile.x.dtype), copy=False))
        return keys, weights[0], summary

    def _to_limbs(self, weights: Array, summary: WeightSummary) -> Array:
        least, greatest = np.array([[summary.least], [summary.greatest]])
        limbs: Array = self.fixed.to_limbs(HOST, weights[None], least, greatest)[:, 0]
        return limbs


def select(passes: Passes, lane: Tile) -> Selected:
    """Select in one lane, whose axes come in the order of memory."""
    tiles = [lane.part(index) for index in split_shape(lane.x.shape, passes.tile_size)]
    counts, nans, leasts, greatests = zip(
        *threads.parallel_map(passes.summarize, tiles), strict=True
    )
    summary = WeightSummary(sum(counts), any(nans), min(leasts), max(greatests))
    if summary.count:
        keys = _Search(passes, lane, tiles, summary).run()
    else:
        keys = np.zeros(passes.query.levels(np.array([0])).fractions.shape, np.int64)
    values = from_keys(HOST, keys, wide_type(lane.x.dtype))
    return Selected(values, np.array([summary.count]), np.array([summary.has_nan]))


class _Search:
    """The passes that follow the summary, and the memory that they may take."""

    def __init__(
        self, passes: Passes, lane: Tile, tiles: list[Tile], summary: WeightSummary
    ) -> None:
        self.passes, self.lane, self.tiles, self.summary = passes, lane, tiles, summary
        fractions, memory = len(passes.query.fractions), _MEMORY_SHARE * lane.x.nbytes
        self.capacity = max(
            int(max(memory, _MIN_MEMORY)) // _CANDIDATE_BYTES, _ROOM_PER_FRACTION * fractions
        )
        # So many bins take about as much memory as the candidates that they leave.
        balanced = 4 * isqrt(fractions * lane.x.size)
        self.bin_count = min(balanced, self.capacity, MAX_BINS)

    def run(self) -> Array:
        """Return the key at each target: (q, 1)."""
        sample = self._sample_lane()
        bins = Bins().subdivide(sample, min(_MAX_FANOUT, self.bin_count))
        bins = bins.subdivide(sample, self.bin_count)
        for _ in range(_MAX_ROUNDS):
            wanted, targets, total = self._find_target_bins(bins)
            among = TargetBins(bins, wanted, *_key_range(bins, wanted, sample))
            rows = self._collect(among)
            if rows is None:
                sample = self._sample_candidates(among)
                bins = bins.subdivide(sample, self.bin_count, wanted)
                continue
            keys, sums = rows[0], rows[1:].cumsum(axis=1)
            if not len(keys) or sums[:, -1].tolist() != total.tolist():
                break
            positions = search_sums(HOST, self.passes.fixed, sums[:, None], targets)
            selected: Array = keys[positions]
            return selected
        raise DomainError("x, weights or where changed while they were being read")

    def _sample_lane(self) -> Array:
        """Return sorted keys from random positions, less those that are left out.

        The bins at each end of a node hold what lies between two of them. This many keep the
        targets that fall there from bringing more candidates than the others do.
        """
        x = self.lane.x
        size = min(2 * isqrt(_MAX_FANOUT * self.bin_count), x.size)
        positions = np.unravel_index(sample_positions(x.size, size), x.shape)
        keys, weights, _ = self.passes.load(self.lane.part(positions))
        return np.sort(keys[weights > 0])

    def _find_target_bins(self, bins: Bins) -> tuple[Array, Array, Array]:
        """Return which bins are wanted, the targets among those alone, and their total weight."""
        fixed, sums = self.passes.fixed, self._sum_in_bins(bins).T
        running = sums.cumsum(axis=1, out=np.empty(sums.shape, np.int64))
        count = np.array([self.summary.count])
        targets = fixed.targets(HOST, running[:, -1:], count, self.passes.query)
        target_bins = search_sums(HOST, fixed, running[:, None], targets)
        wanted = np.zeros(bins.size, bool)
        wanted[target_bins] = True
        (kept,) = wanted.nonzero()
        running_kept = sums[:, kept].cumsum(axis=1)
        skipped = running[:, kept] - running_kept
        return wanted, targets - skipped[:, kept.searchsorted(target_bins)], running_kept[:, -1]

    def _sum_in_bins(self, bins: Bins) -> Array:
        own_sums, sums = threads.per_thread(
            lambda: np.zeros((bins.size, self.passes.fixed.limbs), np.int64)
        )
        threads.parallel_map(
            lambda tile: self.passes.accumulate(tile, self.summary, bins, own_sums()), self.tiles
        )
        return reduce(iadd, sums.values())

    def _collect(self, among: TargetBins) -> Array | None:
        """Return the candidates by rising key, or None if there are too many distinct ones."""
        candidates = _Candidates(self.capacity, self.passes.fixed.limbs)

        def collect(tile: Tile) -> None:
            if not candidates.overflowed:
                for piece in self.passes.collect(tile, self.summary, among):
                    candidates.add(piece)

        threads.parallel_map(collect, self.tiles)
        return None if candidates.overflowed else candidates.pop_sorted()

    def _sample_candidates(self, among: TargetBins) -> Array:
        """Return sorted keys that are spread evenly among each tile's distinct candidates."""
        per_tile = ceil_div(self.capacity, len(self.tiles))

        def sample(tile: Tile) -> Array:
            pieces = [piece[0].copy() for piece in self.passes.collect(tile, self.summary, among)]
            keys = np.sort(np.concatenate([_NO_KEYS, *pieces]))
            distinct = keys[_run_starts(keys)]
            return distinct[:: len(distinct) // per_tile + 1].copy()

        return np.sort(np.concatenate(threads.parallel_map(sample, self.tiles)))


_NO_KEYS = np.empty(0, np.int64)


class _Candidates:
    """Rows of keys and limbs that threads add to. Ties are merged when room runs out."""

    def __init__(self, capacity: int, limbs: int) -> None:
        self.capacity, self.size, self.overflowed = capacity, 0, False
        self.pieces = [np.empty((1 + limbs, 0), np.int64)]
        self.lock = threading.Lock()

    def add(self, piece: Array) -> None:
        with self.lock:
            if self.overflowed:
                return
            self.pieces.append(piece)
            self.size += piece.shape[1]
            if self.size > self.capacity:
                self._merge_ties()

    def pop_sorted(self) -> Array:
        rows = np.concatenate(self.pieces, axis=1)
        self.pieces.clear()
        order = rows[0].argsort()
        for row in rows:
            row[:] = row[order]
        return rows

    def _merge_ties(self) -> None:
        """Sum the limbs of equal keys, or give up if that would not free half of the room."""
        rows = self.pop_sorted()
        starts = _run_starts(rows[0])
        self.size, self.overflowed = len(starts), len(starts) > self.capacity // 2
        if not self.overflowed:
            merged = np.add.reduceat(rows, starts, axis=1)
            merged[0] = rows[0, starts]
            self.pieces.append(merged)


def _run_starts(keys: Array) -> Array:
    """Return where each run of equal keys begins."""
    is_start = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=is_start[1:])
    return is_start.nonzero()[0]


def _key_range(bins: Bins, wanted: Array, sample: Array) -> tuple[int, int]:
    """Return the sampled keys that lie nearest below and above all wanted bins."""
    first, last = wanted.nonzero()[0][[0, -1]]
    start, stop = bins.find(sample).searchsorted([first, last + 1])
    low = sample[start - 1] if start else _KEYS.min
    high = sample[stop] if stop < len(sample) else _KEYS.max
    return int(low), int(high)
