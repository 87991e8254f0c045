"""Long lanes with few ranks, in one read (after Floyd and Rivest, 1975).

A sample gives, for each rank, two keys that almost surely enclose it. One pass counts what lies
below these bounds and keeps what lies within, among which the rank is then found. Interleaved
lanes go through that pass together.
"""

from typing import NamedTuple

import numpy as np

from xops._backends.cpu import simd
from xops._backends.cpu.jit import dense, helper
from xops._backends.cpu.memory import aligned_empty
from xops._primitives.select.cpu import histogram, passes, quickselect
from xops._primitives.select.cpu.calling import vector_kernel
from xops._primitives.select.cpu.keys import Coding, coding_of, encode, key_type, read_as
from xops._primitives.select.cpu.layout import Array, Lanes
from xops._primitives.select.portable import Ranks, Selected

# Standard deviations to each side of a rank. One bracket in 2000 misses, which costs more passes.
_MARGIN = 3.5
# The share of a lane that may be sampled.
_MOST_SAMPLED = 1 / 32
# Drawing the sample is one step, which Ctrl-C must wait for.
_LARGEST_SAMPLE = 2**20

# A lane's tallies are pairs. For each bracket: the keys below it, and those within. Then, in these
# rows: its count and its tiles with a NaN; and how many of its keys were kept.
_ALL, _KEPT = -2, -1


class Outlook(NamedTuple):
    """What lanes of one length are likely to need."""

    sample: int
    brackets: int
    kept: float
    """The share of the values."""

    @classmethod
    def of(cls, lanes: Lanes, ranks: Ranks, most_kept: float) -> "Outlook":
        """With the sample that saves the most time, or the larger one that keeps `most_kept`."""
        length = lanes.length
        spots = len(np.unique(ranks(np.array([length])) * 255 // length))
        largest = max(min(_MOST_SAMPLED * length, _LARGEST_SAMPLE), 1)
        # The time to sample grows with its size, and what is kept falls with the root of that.
        quick = cls._with(min(0.15 * (spots * lanes.lane_bytes) ** (2 / 3) + 1, largest), ranks)
        if quick.kept <= most_kept:
            return quick
        return cls._with(min(1.2 * quick.sample * (quick.kept / most_kept) ** 2, largest), ranks)

    @classmethod
    def _with(cls, sample: float, ranks: Ranks) -> "Outlook":
        size = int(sample)
        starts, stops = np.clip(_stretches(ranks, np.array([size])), 0, size)[..., 0]
        gaps = (starts[1:] - stops[:-1]).clip(0)
        kept = stops[-1] - starts[0] - gaps.sum()
        return cls(size, 1 + int(np.count_nonzero(gaps)), kept / size)


def select(lanes: Lanes, ranks: Ranks, outlook: Outlook) -> Selected:
    """Selection in all `lanes` at once. One whose brackets miss a rank is read again."""
    dtype, coding = read_as(lanes.x.dtype), coding_of(lanes.x.dtype)
    bounds, used = _from_sample(lanes, ranks, outlook.sample)
    keys, length, totals = _between(lanes, bounds, used, outlook.kept)
    count, has_nan = totals[:, _ALL, 0], totals[:, _ALL, 1] > 0
    at, missed = np.array(ranks(count), np.int64), np.zeros(lanes.number, bool)
    _locate(keys, coding.left_out, bounds, used, totals, at, missed)
    values = np.empty(at.shape, dtype)
    quickselect.pick(keys, length, at, coding, values.view(keys.dtype))
    for number in np.flatnonzero(missed):
        lane = lanes.part(lanes.groups(1)[number][0])
        values[:, number] = histogram.select(lane, ranks).values[:, 0]
    return Selected(values, count, has_nan)


def _from_sample(lanes: Lanes, ranks: Ranks, size: int) -> tuple[Array, Array]:
    """For each lane, the least and greatest key of its brackets, and how many of them are used."""
    sample, count = passes.sample(lanes, size)
    starts, stops = _stretches(ranks, count)
    bounds, used = (
        np.empty((len(sample), 3 * len(starts), 2), np.int64),
        np.empty(len(sample), np.int64),
    )
    _enclose(sample, count, starts, stops, coding_of(lanes.x.dtype).left_out, bounds, used)
    return bounds, used


def _between(lanes: Lanes, bounds: Array, used: Array, kept: float) -> tuple[Array, int, Array]:
    """Rows of the keys that the brackets hold, a length that leaves room for ties, and tallies."""
    coding, shape = coding_of(lanes.x.dtype), (len(used), used.max() + 2, 2)

    def sift(bits: Array, where: Array) -> tuple[Array, Array]:
        tile = aligned_empty((passes.TILE_BYTES // bits.itemsize,), bits.dtype)
        for share in 2 * kept, 1:
            room = np.empty(int(share * bits.size) + 4 * len(tile), bits.dtype)
            tallies = np.zeros(shape, np.int64)
            if (size := _sift(bits, where, coding, bounds, used, tile, room, tallies)) >= 0:
                break
        return room[:size].copy(), tallies

    runs = passes.read(lanes, sift)
    totals = np.sum([tallies for _, tallies in runs], axis=0)
    length = int(totals[:, _KEPT, 0].max()) + shape[1]
    keys = quickselect.rows_for(len(used), length, key_type(lanes.x.dtype))
    filled = np.zeros(len(used), np.int64)
    while runs:
        _deal(*runs.pop(), keys, filled)
    return keys, length, totals


def _stretches(ranks: Ranks, count: Array) -> tuple[Array, Array]:
    """From where to where each rank may lie, in samples of these counts: in rising order."""
    at = np.sort(ranks(count), axis=0)
    margin = (_MARGIN * np.sqrt((at + 1) * (1 - at / (count + 1))) + _MARGIN).astype(np.int64)
    return at - margin, at + margin


@helper
def _is_common(sample: Array, at: int, often: int) -> bool:
    if not 0 <= at < len(sample):
        return False
    before = at >= often and sample[at - often] == sample[at]
    return before or (at + often < len(sample) and sample[at + often] == sample[at])


@helper
def _add(bounds: Array, used: int, low: int, high: int) -> int:
    """Append a bracket, less what the last one covers. Return how many there are now."""
    if used:
        if high <= bounds[used - 1, 1]:
            return used
        low = max(low, bounds[used - 1, 1] + 1)
    bounds[used, 0], bounds[used, 1] = low, high
    return used + 1


@vector_kernel
def _enclose(
    samples: Array,
    counts: Array,
    starts: Array,
    stops: Array,
    left_out: int,
    bounds: Array,
    used: Array,
) -> None:
    """Find the least and greatest key of each lane's brackets, which rise and do not overlap.

    A bound that the sample often holds, or that is the key of what is left out, becomes a bracket
    of its own. That is only counted, so that ties cannot fill the memory.
    """
    for lane in range(len(samples)):
        column = min(lane, len(counts) - 1)
        sample, mine, n, i = samples[lane, : counts[column]], bounds[lane], 0, 0
        while i < len(starts):
            start, stop = starts[i, column], stops[i, column]
            while i < len(starts) and starts[i, column] <= stop:
                stop, i = max(stop, stops[i, column]), i + 1
            low = sample[start] if 0 <= start < len(sample) else ~left_out
            high = sample[stop] if stop < len(sample) else left_out
            often = (stop - start) // 4 + 1
            if _is_common(sample, start, often):
                n = _add(mine, n, low, low)
            if low < high and (high == left_out or _is_common(sample, stop, often)):
                n = _add(mine, n, low, high - 1)
                low = high
            n = _add(mine, n, low, high)
        used[lane] = n


@vector_kernel
def _sift(
    bits: Array,
    where: Array,
    coding: Coding,
    bounds: Array,
    used: Array,
    tile: Array,
    room: Array,
    tallies: Array,
) -> int:
    """Put what the brackets hold in `room`, lane after lane. Return how much, or -1 if too much."""
    room, tile = dense(room), dense(tile)
    width, kept = simd.width(bits), 0
    for lane in range(len(bits)):
        line, wanted, mine = dense(bits[lane]), where[lane if where.size else 0], tallies[lane]
        before = kept
        for start in range(0, len(line), len(tile)):
            if kept + len(tile) + width > len(room):
                return -1
            stop = min(start + len(tile), len(line))
            counted, nan = encode(line[start:stop], wanted[start:stop], coding, tile)
            mine[_ALL, 0] += counted
            mine[_ALL, 1] += nan
            for bracket in range(used[lane]):
                low, high = bounds[lane, bracket, 0], bounds[lane, bracket, 1]
                below, within = simd.counters(tile), 0
                for at in range(0, stop - start, width):
                    keys = simd.load(tile, at, width)
                    inside = simd.within(keys, low, high)
                    if low < high:
                        simd.store_compressed(room, kept + within, inside, keys)
                    within += simd.count(inside)
                    below = simd.add_mask(below, keys < low)
                mine[bracket, 0] += simd.total(below)
                mine[bracket, 1] += within
                kept += within if low < high else 0
        mine[_KEPT, 0] = kept - before
    return kept


@vector_kernel
def _deal(kept: Array, tallies: Array, keys: Array, filled: Array) -> None:
    """Append what was kept of a run to each lane's row."""
    start = 0
    for lane in range(len(keys)):
        size = tallies[lane, _KEPT, 0]
        source, target = dense(kept[start:]), dense(keys[lane, filled[lane] :])
        for i in range(size):
            target[i] = source[i]
        start, filled[lane] = start + size, filled[lane] + size


@vector_kernel
def _locate(
    keys: Array,
    left_out: int,
    bounds: Array,
    used: Array,
    totals: Array,
    ranks: Array,
    missed: Array,
) -> None:
    """Fill up the rows of `keys`, with one key for each bracket of ties, and rank among those."""
    for lane in range(len(keys)):
        row, end = dense(keys[lane]), totals[lane, _KEPT, 0]
        for i in range(end, len(row)):
            row[i] = left_out
        for bracket in range(used[lane]):
            if bounds[lane, bracket, 0] == bounds[lane, bracket, 1]:
                row[end], end = bounds[lane, bracket, 0], end + 1
        for k in range(len(ranks)):
            rank, earlier, ranks[k, lane] = ranks[k, lane], 0, 0
            for bracket in range(used[lane]):
                below, within = totals[lane, bracket, 0], totals[lane, bracket, 1]
                tied = bounds[lane, bracket, 0] == bounds[lane, bracket, 1]
                if below <= rank < below + within:
                    ranks[k, lane] = earlier if tied else earlier + rank - below
                    break
                earlier += 1 if tied else within
            else:
                missed[lane] = True
