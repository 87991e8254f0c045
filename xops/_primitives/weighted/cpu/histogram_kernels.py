"""The passes of `histogram`, as kernels. Every index that they use is in range for any data."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from xops._backends.cpu import simd
from xops._backends.cpu.jit import dense, helper
from xops._primitives.select.cpu.keys import Coding
from xops._primitives.select.cpu.layout import Array
from xops._primitives.weighted.cpu import loading
from xops._primitives.weighted.cpu.bins import FIRST_SHIFT, LAST_MASK, LAST_SHIFT, STEP_MASK, Bins
from xops._primitives.weighted.cpu.histogram import Passes, TargetBins
from xops._primitives.weighted.cpu.loading import WIDTH
from xops._primitives.weighted.cpu.tiles import Tile
from xops._primitives.weighted.portable import WeightSummary, check_bounds

Source = tuple[Array, Array, Array, Coding, bool]
"""The values, `where` and weights of a tile as rows of bits, the coding, and `skip_nan`."""
Scale = tuple[float, float, float, float]
"""The lane's least and greatest weight, and the format's base and resolution."""

# Values that a kernel holds at a time, in the first-level cache.
_CHUNK = 512
# Candidates that a kernel hands over at a time, at most.
_PIECE = 8 * _CHUNK
# Candidates are looked up by so many bits of a hash, which merges most ties at once.
_HASH_BITS = 12
_GOLDEN = 0x1E3779B97F4A7C15  # 2**64 over the golden ratio, less its sign bit


class CompiledPasses(Passes):
    tile_size = 2**16

    def summarize(self, tile: Tile) -> WeightSummary:
        if self.query.ranks is not None:
            return super().summarize(tile)
        summary = WeightSummary(*_summarize(self._rows(), *self._source(tile)))
        check_bounds(summary.least, summary.greatest)
        return summary

    def accumulate(self, tile: Tile, summary: WeightSummary, bins: Bins, sums: Array) -> None:
        scale = self._scale(summary)
        _accumulate(self._rows(), *self._source(tile), scale, bins.nodes, bins.depth, sums)

    def collect(self, tile: Tile, summary: WeightSummary, among: TargetBins) -> Iterator[Array]:
        bins, wanted, low, high = among
        piece = np.empty((1 + self.fixed.limbs, _PIECE), np.int64)
        arguments = self._rows(), *self._source(tile), self._scale(summary), bins.nodes, bins.depth
        start = 0
        while start < tile.x.size:
            slots = np.zeros(2**_HASH_BITS, np.int16)
            start, size = _collect(*arguments, wanted, low, high, start, slots, piece)
            if size:
                yield piece[:, :size].copy()

    def _rows(self) -> Array:
        return np.empty((1 + self.fixed.limbs, _CHUNK + WIDTH), np.int64)

    def _source(self, tile: Tile) -> Source:
        return *loading.as_rows(tuple(range(tile.x.ndim)), tile), self.query.skip_nan

    def _scale(self, summary: WeightSummary) -> Scale:
        return summary.least, summary.greatest, self.fixed.base, self.fixed.resolution


@simd.kernel
def _summarize(
    rows: Array, values: Array, where: Array, weights: Array, coding: Coding, skip_nan: bool
) -> tuple[int, bool, float, float]:
    source = values, where, weights, coding, skip_nan
    count, has_nan, least, greatest = 0, False, loading.INFINITY, 0
    for start in range(0, values.size, _CHUNK):
        counted, nan, low, high = _load_chunk(source, start, dense(rows))
        count, has_nan = count + counted, has_nan | nan
        least, greatest = min(least, low), max(greatest, high)
    return count, has_nan, np.int64(least).view(np.float64), np.int64(greatest).view(np.float64)


@simd.kernel
def _accumulate(
    rows: Array,
    values: Array,
    where: Array,
    weights: Array,
    coding: Coding,
    skip_nan: bool,
    scale: Scale,
    nodes: Array,
    depth: int,
    sums: Array,
) -> None:
    source = values, where, weights, coding, skip_nan
    rows, sums = dense(rows), dense(sums)
    for start in range(0, values.size, _CHUNK):
        n = min(_CHUNK, values.size - start)
        _load_chunk(source, start, rows)
        _to_limbs(rows, n, scale)
        for at in range(0, n, WIDTH):
            simd.prefetch(values, (0, start + _CHUNK + at))
            simd.prefetch(weights, (0, start + _CHUNK + at))
            simd.store(rows, (0, at), _find_bins(nodes, depth, simd.load(rows, (0, at), WIDTH)))
        for limb in range(len(rows) - 1):
            for at in range(n):
                sums[np.uint64(rows[0, at]), limb] += rows[1 + limb, at]


@simd.kernel
def _collect(
    rows: Array,
    values: Array,
    where: Array,
    weights: Array,
    coding: Coding,
    skip_nan: bool,
    scale: Scale,
    nodes: Array,
    depth: int,
    wanted: Array,
    low: int,
    high: int,
    start: int,
    slots: Array,
    piece: Array,
) -> tuple[int, int]:
    """Fill `piece` with candidates from `start` on. Return where to go on, and their number."""
    source = values, where, weights, coding, skip_nan
    rows, wanted, size = dense(rows), dense(wanted), 0
    while start < values.size and size + _CHUNK <= _PIECE:
        _load_chunk(source, start, rows)
        n = _keep_in_range(rows, min(_CHUNK, values.size - start), low, high)
        n = _keep_in_bins(rows, n, nodes, depth, wanted)
        start += _CHUNK
        if not n:
            continue
        _to_limbs(rows, n, scale)
        for at in range(_merge_if_tied(rows, n)):
            key = rows[0, at]
            slot = np.uint64(key * _GOLDEN) >> np.uint64(64 - _HASH_BITS)
            if not size or piece[0, slots[slot]] != key:
                for row in range(1, len(rows)):
                    piece[row, size] = 0
                piece[0, size], slots[slot] = key, size
                size += 1
            for row in range(1, len(rows)):
                piece[row, slots[slot]] += rows[row, at]
    return start, size


@helper
def _load_chunk(source: Source, start: int, rows: Array) -> tuple[int, bool, int, int]:
    values, where, weights, coding, skip_nan = source
    chunk = slice(start, start + _CHUNK)
    return loading.load(
        values[0, chunk], where[0, chunk], weights[0, chunk], coding, skip_nan, rows
    )


@helper
def _to_limbs(rows: Array, n: int, scale: Scale) -> None:
    least, greatest, base, resolution = scale
    if len(rows) == 3:  # the two limbs of any lane under 2**29 values, as a constant
        loading.to_limbs(rows, n, least, greatest, base, resolution, 2)
    else:
        loading.to_limbs(rows, n, least, greatest, base, resolution, len(rows) - 1)


@helper
def _find_bins(nodes: Array, depth: int, keys: Any) -> Any:
    """Return `Bins.find` of a vector of keys, in a tree of two levels or more."""
    lows, fields = dense(nodes)[0], dense(nodes)[1]
    node = _child(keys, simd.full(lows, lows[0]), simd.full(fields, fields[0]))
    node = _child(keys, simd.gather(lows, node), simd.gather(fields, node))
    for _ in range(2, depth):
        node = _child(keys, simd.gather(lows, node), simd.gather(fields, node))
    return node - len(lows)


@helper
def _child(keys: Any, low: Any, fields: Any) -> Any:
    steps = simd.shift_unsigned(simd.maximum(keys, low) - low, fields & STEP_MASK)
    last = simd.shift_unsigned(fields, LAST_SHIFT) & LAST_MASK
    return simd.shift_unsigned(fields, FIRST_SHIFT) + simd.minimum_unsigned(steps, last)


@helper
def _keep_in_range(rows: Array, n: int, low: int, high: int) -> int:
    """Move the keys from `low` to `high` that have weight to the front. Return their number."""
    kept = 0
    for at in range(0, n, WIDTH):
        keys, weights = simd.load(rows, (0, at), WIDTH), simd.load(rows, (1, at), WIDTH)
        taken = simd.within(keys, low, high) & (weights > 0) & simd.first(n - at)
        simd.store_compressed(rows, (0, kept), taken, keys)
        kept += simd.store_compressed(rows, (1, kept), taken, weights)
    return kept


@helper
def _keep_in_bins(rows: Array, n: int, nodes: Array, depth: int, wanted: Array) -> int:
    """Move the keys and weights of wanted bins to the front. Return their number."""
    for at in range(0, n, WIDTH):
        simd.store(rows, (2, at), _find_bins(nodes, depth, simd.load(rows, (0, at), WIDTH)))
    kept = 0
    for at in range(n):
        rows[0, np.uint64(kept)], rows[1, np.uint64(kept)] = rows[0, at], rows[1, at]
        kept += wanted[np.uint64(rows[2, at])]
    return kept


@helper
def _merge_if_tied(rows: Array, n: int) -> int:
    """Sum `n` values into one if all are equal, which is faster than hashing. Return how many."""
    ties = 0
    for at in range(n):
        ties += rows[0, at] == rows[0, 0]
    if ties < n:
        return n
    for row in range(1, len(rows)):
        total = 0
        for at in range(n):
            total += rows[row, at]
        rows[row, 0] = total
    return 1
