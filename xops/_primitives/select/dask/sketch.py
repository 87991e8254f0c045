"""Finding ranks in two passes, for any dtype, weights and number of ranks.

The first pass makes a mergeable quantile sketch of the lane. Its error has a known bound, which
gives two values that are sure to bracket each rank. The second pass keeps what lies between those,
and only adds up the rest, so the result is exact.
"""

from dataclasses import dataclass
from math import isqrt
from typing import Any, NamedTuple, Self

import numpy as np

from xops._backends.dask.settings import scaled
from xops._backends.device import Array, DeviceContext, to_host
from xops._backends.tiling import ceil_div, split_range
from xops._primitives.select.dask.chunked import ChunkedReduction
from xops._primitives.select.dask.multipass import Segment, Summary
from xops._primitives.select.keys import from_keys, to_keys
from xops._primitives.select.reduction import Reduction
from xops._primitives.weighted.fixed_point import FixedPoint
from xops._primitives.weighted.portable import at_targets

# Each segment needs its own sketch, and several copies of its values and weights.
_SEGMENT_LENGTH = 2**20
_MIN_SEGMENT_LENGTH = 50
# More than the share of the total by which each weight can put a float sum off the exact one.
_ROUNDING = 2.0**-50
# Picking out one bracket's keys costs about an eighth of sorting them all.
_FEW_BRACKETS = 8


class _Sketch(NamedTuple):
    """Some of the keys, ascending from the least to the greatest of all.

    Each has the mass of those that were dropped just below it, as well as its own. So the mass
    up to any value is never too large, and falls short by `error` at most.
    """

    keys: Array
    mass: Array
    error: float
    unit: float
    """The weight that a mass of 1 stands for. Being the greatest, it keeps sums finite."""


class _Brackets(NamedTuple):
    """Ascending ranges of keys, ends included, that hold every rank; and the lane's summary."""

    low: Array
    high: Array
    greatest: Array
    summary: Summary


class _Tally(NamedTuple):
    """Ascending keys, each with the exact mass of all since the one before: (limbs, keys)."""

    keys: Array
    limbs: Array


@dataclass(frozen=True)
class QuantileSketch:
    """The `Search` whose sketches hold about `size` keys."""

    reduction: Reduction
    dtype: np.dtype[Any]
    weighted: bool
    size: int
    segment_length: int

    @classmethod
    def plan(cls, chunked: ChunkedReduction) -> Self:
        """Return the search whose two passes hold about equally many values."""
        dtype = chunked.x.dtype.newbyteorder("=")
        length = int(chunked.column_bytes) // (chunked.lanes_per_block * dtype.itemsize)
        # The second pass keeps a few times length / size values for each result.
        size = isqrt(length * chunked.results_per_lane) // 2 + 1
        segment_length = max(scaled(_SEGMENT_LENGTH), _MIN_SEGMENT_LENGTH)
        return cls(chunked.reduction, dtype, chunked.weights is not None, size, segment_length)

    @property
    def steps(self) -> tuple[str, ...]:
        return "sketch", "tally"

    def chunk(self, ctx: DeviceContext, segment: Segment, state: _Brackets | None) -> Any:
        """Sketch a segment, or in the second pass tally it."""
        values, weights, summary = segment
        keys = to_keys(ctx, values) if self._needs_keys else values
        if state is None:
            return self._sketch(ctx, keys, weights, summary.max_weight)
        limbs = None if weights is None else _to_limbs(ctx, weights, state.summary)
        return _tally(ctx, keys, limbs, state)

    def combine(self, ctx: DeviceContext, partials: list[Any]) -> Any:
        """Merge sketches, or tallies."""
        xp = ctx.xp
        keys = xp.concat([partial.keys for partial in partials])
        order = xp.argsort(keys, stable=True)
        if isinstance(partials[0], _Tally):
            limbs = xp.concat([tally.limbs for tally in partials], axis=1)
            keys, running = keys[order], xp.cumsum(limbs[:, order], axis=1)
            last = _run_ends(ctx, keys)
            return _Tally(keys[last], _differences(running[:, last]))
        unit = max(sketch.unit for sketch in partials)
        mass = xp.concat([sketch.mass * (sketch.unit / unit) for sketch in partials])
        error = sum(sketch.error * (sketch.unit / unit) for sketch in partials)
        return self._compress(ctx, _Sketch(keys[order], mass[order], error, unit))

    def aggregate(
        self, ctx: DeviceContext, total: Any, summary: Summary, state: _Brackets | None
    ) -> Any:
        """Return the brackets from a lane's sketch, or the values from its tally."""
        if state is None:
            return self._bracket(ctx, total, summary)
        xp = ctx.xp
        if self.weighted:
            fixed, limbs = FixedPoint.for_lanes(ctx, summary.length), total.limbs[:, None, :]
            count, query = ctx.to_device(np.array([summary.valid])), self.reduction.weighted_query
            targets = fixed.targets(ctx, xp.sum(limbs, axis=2), count, query)
            keys = at_targets(ctx, fixed, total.keys[None], limbs, targets)[:, 0]
        else:
            ranks = ctx.to_device(self._ranks(summary))
            keys = total.keys[xp.searchsorted(xp.cumsum(total.limbs[0]), ranks, side="right")]
        return from_keys(ctx, xp.ascontiguousarray(keys), self.dtype) if self._needs_keys else keys

    @property
    def _needs_keys(self) -> bool:
        """Wide floats are their own keys. CuPy compares the subnormals of narrow ones as zero."""
        return self.dtype.kind != "f" or self.dtype.itemsize <= 4

    def _ranks(self, summary: Summary) -> Array:
        return self.reduction.ranks(np.array([summary.valid]))[:, 0]

    def _sketch(
        self, ctx: DeviceContext, keys: Array, weights: Array | None, unit: float
    ) -> _Sketch:
        xp = ctx.xp
        if weights is not None:
            order = xp.argsort(keys, stable=False)
            return self._compress(ctx, _Sketch(keys[order], weights[order] / unit, 0.0, unit))
        step = ceil_div(keys.size, self.size)
        running = xp.minimum(xp.arange(1, keys.size + step, step), keys.size)
        kept = xp.sort(keys, stable=False)[running - 1]
        return _Sketch(kept, xp.astype(_differences(running), xp.float64), step - 1.0, unit)

    def _compress(self, ctx: DeviceContext, sketch: _Sketch) -> _Sketch:
        """Keep the keys at which the running mass passes a multiple of a step, and both ends."""
        xp = ctx.xp
        if sketch.keys.size <= self.size:
            return sketch
        running = xp.cumsum(sketch.mass)
        step = float(running[-1]) / self.size
        is_kept = _differences(xp.floor(running / step)) > 0
        is_kept[0] = is_kept[-1] = True
        kept = xp.flatnonzero(is_kept)
        mass = _differences(running[kept])
        return _Sketch(sketch.keys[kept], mass, sketch.error + step, sketch.unit)

    def _bracket(self, ctx: DeviceContext, sketch: _Sketch, summary: Summary) -> _Brackets:
        running = np.cumsum(to_host(sketch.mass))
        levels = self.reduction.weighted_query.levels(np.array([summary.valid]))
        fractions, last = levels.fractions.ravel(), running.size - 1
        margin = running[-1] * summary.length * _ROUNDING
        needed = fractions * running[-1] if self.weighted else self._ranks(summary) + 1
        low = np.searchsorted(running, needed - margin - sketch.error)
        high = np.minimum(np.searchsorted(running, needed + margin), last)
        if self.weighted:  # the extremes are known, and may be far from any weight worth the name
            high[fractions == 0] = 0
            low[fractions == 1] = high[fractions == 1] = last
        low, high = np.sort(low), np.sort(high)
        gaps = np.flatnonzero(low[1:] > high[:-1])  # the others overlap, and become one
        low, high = low[np.r_[0, gaps + 1]], high[np.r_[gaps, -1]]
        low, high = sketch.keys[ctx.to_device(low)], sketch.keys[ctx.to_device(high)]
        return _Brackets(low, high, sketch.keys[-1:].copy(), summary)


def _to_limbs(ctx: DeviceContext, weights: Array, lane: Summary) -> Array:
    """Return a segment's weights in the fixed-point format of its lane."""
    least, most = ctx.to_device(np.array([[lane.min_weight], [lane.max_weight]]))
    return FixedPoint.for_lanes(ctx, lane.length).to_limbs(ctx, weights[None], least, most)[:, 0]


def _tally(ctx: DeviceContext, keys: Array, limbs: Array | None, brackets: _Brackets) -> _Tally:
    """Tally the keys inside the brackets one by one, and all others on the next bracket's end."""
    xp, count = ctx.xp, brackets.low.size
    inside = [
        _keys_inside(ctx, keys, limbs, brackets.low[group], brackets.high[group])
        for group in split_range(count, 1 if count <= _FEW_BRACKETS else count)
    ]
    total = xp.full((1, 1), keys.size) if limbs is None else xp.sum(limbs, axis=1, keepdims=True)
    kept, running = zip(*inside, (brackets.greatest, total), strict=True)
    return _Tally(xp.concat(kept), _differences(xp.concat(running, axis=1)))


def _keys_inside(
    ctx: DeviceContext, keys: Array, limbs: Array | None, low: Array, high: Array
) -> tuple[Array, Array]:
    """Return the distinct keys in some brackets, their ends among them, and the mass up to each."""
    xp = ctx.xp
    below = keys < low[0]
    near = xp.flatnonzero(~below & (keys <= high[-1]))
    if limbs is None:
        keys = xp.sort(keys[near], stable=False)
    else:
        near = near[xp.argsort(keys[near], stable=False)]
        keys = keys[near]
    starts, stops = xp.searchsorted(keys, low, side="right"), xp.searchsorted(keys, high)
    between = (keys[span] for span in map(slice, starts.tolist(), stops.tolist()))
    kept = xp.sort(xp.concat([low, high, *between]), stable=False)
    kept = kept[_run_ends(ctx, kept)]
    counts = xp.searchsorted(keys, kept, side="right")
    if limbs is None:
        return kept, xp.count_nonzero(below) + counts[None]
    running = xp.cumulative_sum(limbs[:, near], axis=1, include_initial=True)
    return kept, xp.sum(limbs * below, axis=1, keepdims=True) + running[:, counts]


def _run_ends(ctx: DeviceContext, keys: Array) -> Array:
    """Return where each run of equal keys ends."""
    xp = ctx.xp
    return xp.flatnonzero(xp.concat([keys[1:] != keys[:-1], xp.ones(1, dtype=bool)]))


def _differences(running: Array) -> Array:
    """Invert a cumulative sum along the last axis."""
    differences = running.copy()
    differences[..., 1:] -= running[..., :-1]
    return differences
