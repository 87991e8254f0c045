"""Selection by weight in a large array, a tile at a time.

Short lanes go through the portable code in groups. A long lane is not sorted: its weights are
summed into buckets of values, and only the buckets in which a target falls are looked into.
"""

from functools import reduce
from inspect import unwrap
from math import prod

import numpy as np

from xops._backends.cpu import has_numba, threads
from xops._backends.places import HOST, Array, Place
from xops._ops.percentile import weights as portable
from xops._ops.percentile.fixed_point import FixedPoint
from xops._ops.percentile.on_numpy.weighted.passes import kernels
from xops._ops.percentile.plan import Plan
from xops._ops.percentile.selection import Selected

Box = tuple[slice, ...]

# Values worked on at a time: their temporaries stay in the cache, yet dwarf the cost of a call.
_TILE = 2**16
# More buckets leave less to sort, but each tile makes and hands on sums for them all.
_BUCKETS = 2**13
_TILES_PER_JOB = 8  # they share one set of sums
_SAMPLE_STEP = 61  # a prime, so that it is seldom in step with the data
# This share of the values is left to the first bucket and the last, lest outliers widen all.
_TAIL = 0.005


def select_by_weight(
    place: Place, plan: Plan, x: Array, where: Array | None, weights: Array
) -> Selected:
    length = prod(x.shape[axis] for axis in plan.axes)
    if x.size <= _TILE or not has_numba():
        return NotImplemented
    kept = [axis for axis in range(x.ndim) if axis not in plan.axes]
    select = _select_in_long_lane if length > _TILE else unwrap(portable.select_by_weight)
    groups = threads.spread(
        lambda box: select(HOST, plan, *_cut(box, x, where, weights)),
        threads.boxes(x.shape, _TILE // length, kept),
    )
    fields = zip(*(np.broadcast_arrays(g.count, g.has_nan) for g in groups), strict=True)
    return Selected(np.hstack([group.values for group in groups]), *map(np.concatenate, fields))


def _cut(box: Box, *arrays: Array | None) -> list[Array]:
    return [None if array is None else array[box] for array in arrays]


def _select_in_long_lane(
    place: Place, plan: Plan, x: Array, where: Array | None, weights: Array
) -> Selected:
    in_memory = sorted(plan.axes, key=lambda axis: -abs(x.strides[axis]))
    tiles = threads.boxes(x.shape, _TILE, in_memory)
    form = FixedPoint.for_lanes(HOST, x.size)

    def weigh(tile: Box) -> tuple[Array, Array, portable.Survey]:
        return portable.weigh(HOST, plan, *_cut(tile, x, where, weights))

    def look_over(tile: Box) -> tuple[portable.Survey, Array]:
        values, weight, survey = weigh(tile)
        return survey, values[0, ::_SAMPLE_STEP][weight[0, ::_SAMPLE_STEP] > 0]

    surveys, samples = zip(*threads.spread(look_over, tiles), strict=True)
    survey = reduce(lambda one, other: one.join(HOST, other), surveys)
    if not survey.count[0]:
        return Selected(np.zeros((len(plan.quantiles.q), 1), x.dtype), survey.count, survey.has_nan)
    sample = np.sort(np.concatenate(samples).astype(np.float64))
    tail = int(_TAIL * sample.size)
    ends = sample[[tail, -1 - tail]] if sample.size else np.zeros(2)

    def tally(job: slice) -> tuple[Array, list[Array]]:
        sums, buckets = np.zeros((form.places, _BUCKETS), np.int64), []
        for tile in tiles[job]:
            values, weight, _ = weigh(tile)
            digits = form.digits(HOST, weight, survey.least, survey.most)[:, 0]
            buckets.append(np.empty(values.size, np.uint16))
            kernels().tally(values[0].astype(np.float64), digits, ends, sums, buckets[-1])
        return sums, buckets

    jobs = threads.spread(tally, threads.spans(len(tiles), _TILES_PER_JOB))
    sums: Array = sum(sums for sums, _ in jobs)
    targets = form.targets(HOST, sums.sum(axis=1, keepdims=True), plan.quantiles.q)
    wanted = np.zeros(_BUCKETS, bool)
    homes = _first_to_reach(form, sums, targets)
    wanted[homes] = True
    passed_over = np.cumsum(sums * ~wanted, axis=1)[:, homes, None]

    def keep(piece: tuple[Box, Array]) -> tuple[Array, Array]:
        values, weight, _ = weigh(piece[0])
        inside = np.flatnonzero(wanted.take(piece[1]))
        values = values[:, inside]
        digits = form.digits(HOST, weight[:, inside], survey.least, survey.most)
        if (values == values[:, :1]).all():  # a tie weighs as one value, and fills no memory
            return values[:, :1].copy(), digits.sum(axis=2, keepdims=True)[..., : inside.size]
        return values, digits

    buckets = [bucket for _, buckets in jobs for bucket in buckets]
    kept = zip(*threads.spread(keep, list(zip(tiles, buckets, strict=True))), strict=True)
    values, digits = (np.concatenate(pieces, axis=-1) for pieces in kept)
    found = portable.reach(HOST, form, values, digits, targets - passed_over)
    return Selected(found.astype(x.dtype), survey.count, survey.has_nan)


def _first_to_reach(form: FixedPoint, sums: Array, targets: Array) -> Array:
    """The bucket in which each target falls."""
    numbers = np.arange(sums.shape[1])
    return portable.reach(HOST, form, numbers[None], sums[:, None], targets)[:, 0]
