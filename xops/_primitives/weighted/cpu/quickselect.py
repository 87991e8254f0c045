"""Weighted lanes that fit the cache: quickselect, a vector at a time, for all targets at once.

A number has two digits here, `high` and `low`. `room` is two sets of the rows that `weighing`
describes; a part of a lane moves from one to the other each time that it is cut.
"""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from xops._backends.cpu import simd, threads
from xops._backends.cpu.jit import dense, helper
from xops._backends.tiling import split_shape
from xops._primitives.select.arithmetic import rank_tolerance
from xops._primitives.select.cpu.calling import vector_kernel
from xops._primitives.select.cpu.keys import Coding, coding_of, recode
from xops._primitives.select.cpu.layout import Array
from xops._primitives.select.portable import Selected
from xops._primitives.weighted.cpu import vectors, weighing
from xops._primitives.weighted.cpu.vectors import WIDTH
from xops._primitives.weighted.fixed_point import FixedPoint
from xops._primitives.weighted.portable import WeightedQuery, check_bounds

# Values in a group of lanes: its copies stay in the cache, yet dwarf the cost of a call.
_GROUP = 2**16
# Among so few values, comparing each with all costs less than the branches of cutting them up.
_FEW = 24
# The multiplier of Knuth's MMIX generator, which picks the pivots.
_SCRAMBLE = 6364136223846793005
_LAST = np.iinfo(np.int64).max
_HIGH, _LOW, _ROW = range(3)  # the columns of `needs`
_slack = helper(rank_tolerance)


def stage(query: WeightedQuery, x: Array, form: FixedPoint) -> Callable[..., Selected]:
    """Selection among lanes of any number, in groups that threads share out."""
    axes, skip_nan, q = query.axes, query.skip_nan, np.array(query.fractions)
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    number, wide = prod(x.shape[axis] for axis in kept), weighing.wide_type(x.dtype)
    length = x.size // number
    groups, stop = [], 0
    for box in split_shape(x.shape, _GROUP // (max(length, WIDTH) + len(q)), kept):
        start, stop = stop, stop + x[box].size // length
        groups.append((box, slice(start, stop)))

    def select(x: Array, where: Array | None, weights: Array) -> Selected:
        found = np.empty((len(q), number), np.int64)
        count, has_nan = np.empty(number, np.int64), np.empty(number, bool)

        def work(group: tuple[Any, slice]) -> None:
            box, span = group
            cut = x[box], None if where is None else where[box], weights[box]
            results = found[:, span], count[span], has_nan[span]
            arrays = *weighing.operands(axes, *cut), *_scratch(length, len(q)), *results
            check_bounds(*_select_in_lanes(*arrays, skip_nan, q, form.bits))

        threads.parallel_map(work, groups)
        return Selected(found.view(wide), count, has_nan)

    return select


def reach(form: FixedPoint, lanes: Array, digits: Array, targets: Array) -> Array:
    """`weights.reach`, in one lane."""
    wide, length = weighing.wide_type(lanes.dtype), lanes.size
    room, needs, stack = _scratch(length, targets.shape[1])
    room[0, 0, :length].view(wide)[:] = lanes[0]
    room[0, 1:, :length], needs[:, :_ROW] = digits[:, 0], targets[..., 0].T
    found = np.empty(len(needs), np.int64)
    _reach(room, length, needs, form.bits, stack, coding_of(wide), found)
    return found.view(wide).astype(lanes.dtype, copy=False)[:, None]


def _scratch(length: int, targets: int) -> list[Array]:
    """`room`, `needs` and `stack`."""
    shapes = (2, 3, length + WIDTH), (targets, 3), (targets, 5)
    return [np.empty(shape, np.int64) for shape in shapes]


@vector_kernel
def _select_in_lanes(
    values: Array,
    where: Array,
    weights: Array,
    coding: Coding,
    room: Array,
    needs: Array,
    stack: Array,
    found: Array,
    counts: Array,
    nans: Array,
    skip_nan: bool,
    q: Array,
    bits: int,
) -> tuple[float, float]:
    """Return the bounds of the last lane's weights. It stops at one whose weights are bad."""
    length, rows = values.shape[1], dense(room)[0]
    base, unit = weighing.two_to(bits), weighing.two_to(-bits)
    least = most = 0
    for lane in range(len(values)):
        wanted = where[lane if where.size else 0]
        counts[lane], nans[lane], least, most = weighing.survey(
            values[lane], wanted, weights[lane], coding, skip_nan, rows
        )
        if not weighing.is_sound(least, most):
            break
        if not counts[lane]:
            found[:, lane] = 0
            continue
        weighing.split(rows, length, least, most, bits, 2)
        _, high, low = _weigh_up_to(rows, 0, length, _LAST)
        whole = (low * unit + high) * unit
        for row in range(len(q)):  # as `FixedPoint.targets` has them
            rank = max(q[row] * whole, unit * unit)
            number = max(rank - _slack(rank), unit * unit) * base
            needs[row, _HIGH] = high if q[row] == 1 else int(number)
            needs[row, _LOW] = low if q[row] == 1 else int(np.rint((number - int(number)) * base))
        _search(room, length, needs, bits, stack, coding, found[:, lane])
    return np.int64(least).view(np.float64), np.int64(most).view(np.float64)


@vector_kernel
def _reach(
    room: Array, length: int, needs: Array, bits: int, stack: Array, coding: Coding, found: Array
) -> None:
    for at in range(length):
        room[0, 0, at] = recode(room[0, 0, at], coding)
    _search(room, length, needs, bits, stack, coding, found)


@helper
def _search(
    room: Array, length: int, needs: Array, bits: int, stack: Array, coding: Coding, found: Array
) -> None:
    """Fill `found` with the bits of the values that reach `needs`.

    A part is its side of `room`, its span there, and the span of its needs, from which all that
    lies below it has been taken off. The last part comes first, so whole vectors may be stored
    past its end.
    """
    room, needs, stack = dense(room), dense(needs), dense(stack)
    for row in range(len(needs)):
        needs[row, _ROW] = row
    depth, noise = _push(stack, 0, 0, 0, length, 0, len(needs)), 1
    while depth:
        depth -= 1
        side, start, stop = stack[depth, 0], stack[depth, 1], stack[depth, 2]
        first, last = stack[depth, 3], stack[depth, 4]
        rows, spare = room[side], room[1 - side]
        if stop - start <= _FEW:
            _accumulate(rows, start, stop, spare)
            for need in range(first, last):
                key = _least_to_reach(rows, spare, start, stop, needs[need], bits)
                found[needs[need, _ROW]] = recode(key, coding)
            continue
        noise = noise * _SCRAMBLE + 1
        pivot = _pivot(rows[0], start, stop, noise)
        middle, high, low = _weigh_up_to(rows, start, stop, pivot)
        beyond = _part_needs(needs, first, last, high, low, bits)
        if beyond > first:
            below, under_high, under_low = _move(rows, start, stop, pivot, True, spare, start)
            within = _part_needs(needs, first, beyond, under_high, under_low, bits)
            for need in range(within, beyond):
                found[needs[need, _ROW]] = recode(pivot, coding)
            depth = _push(stack, depth, 1 - side, start, below, first, within)
        if beyond < last:
            _move(rows, start, stop, pivot, False, spare, middle)
            for need in range(beyond, last):
                needs[need, _HIGH] -= high
                needs[need, _LOW] -= low
            depth = _push(stack, depth, 1 - side, middle, stop, beyond, last)


@helper
def _push(stack: Array, depth: int, side: int, start: int, stop: int, first: int, last: int) -> int:
    """Note a part, if it has needs."""
    if first == last:
        return depth
    stack[depth, 0], stack[depth, 1], stack[depth, 2] = side, start, stop
    stack[depth, 3], stack[depth, 4] = first, last
    return depth + 1


@helper
def _pivot(keys: Array, start: int, stop: int, noise: int) -> int:
    """The median of three keys, which twenty bits of `noise` each pick."""
    a = keys[start + ((noise >> 44 & 0xFFFFF) * (stop - start) >> 20)]
    b = keys[start + ((noise >> 24 & 0xFFFFF) * (stop - start) >> 20)]
    c = keys[start + ((noise >> 4 & 0xFFFFF) * (stop - start) >> 20)]
    return int(max(min(a, b), min(max(a, b), c)))


@helper
def _add_where(mask: int, sums: Any, digits: Any) -> Any:
    return simd.blend(mask, vectors.add(sums, digits), sums)


@helper
def _weigh_up_to(rows: Array, start: int, stop: int, pivot: int) -> tuple[int, int, int]:
    """Where a sort would end the keys up to `pivot`, and their weight."""
    end, high, low = start, vectors.full(0), vectors.full(0)
    for at in range(start, stop, WIDTH):
        taken = (simd.load(rows, (0, at), WIDTH) <= pivot) & simd.first(stop - at)
        high = _add_where(taken, high, simd.load(rows, (1, at), WIDTH))
        low = _add_where(taken, low, simd.load(rows, (2, at), WIDTH))
        end += simd.count(taken)
    return end, vectors.total(high), vectors.total(low)


@helper
def _move(
    rows: Array, start: int, stop: int, pivot: int, below: bool, spare: Array, to: int
) -> tuple[int, int, int]:
    """Copy what lies below `pivot`, or else above it, to `to`. Return its end, and its weight."""
    high, low = vectors.full(0), vectors.full(0)
    for at in range(start, stop, WIDTH):
        keys = simd.load(rows, (0, at), WIDTH)
        highs, lows = simd.load(rows, (1, at), WIDTH), simd.load(rows, (2, at), WIDTH)
        taken = (keys < pivot if below else keys > pivot) & simd.first(stop - at)
        simd.store(spare, (0, to), simd.compress(taken, keys))
        simd.store(spare, (1, to), simd.compress(taken, highs))
        simd.store(spare, (2, to), simd.compress(taken, lows))
        high, low = _add_where(taken, high, highs), _add_where(taken, low, lows)
        to += simd.count(taken)
    return to, vectors.total(high), vectors.total(low)


@helper
def _part_needs(needs: Array, first: int, last: int, high: int, low: int, bits: int) -> int:
    """Put the needs that a weight meets before the others, and return where those begin."""
    for need in range(first, last):
        met = high - needs[need, _HIGH] + (low - needs[need, _LOW] >> bits) >= 0
        if met and need > first:
            for column in range(3):
                needs[first, column], needs[need, column] = (
                    needs[need, column],
                    needs[first, column],
                )
        first += met
    return first


@helper
def _accumulate(rows: Array, start: int, stop: int, sums: Array) -> None:
    """For each key, the weight of those below it."""
    for at in range(start, stop, WIDTH):
        keys, high, low = simd.load(rows, (0, at), WIDTH), vectors.full(0), vectors.full(0)
        for other in range(start, stop):
            includes = keys > rows[0, np.uint64(other)]
            high = _add_where(includes, high, rows[1, np.uint64(other)])
            low = _add_where(includes, low, rows[2, np.uint64(other)])
        simd.store(sums, (1, at), high)
        simd.store(sums, (2, at), low)


@helper
def _least_to_reach(rows: Array, sums: Array, start: int, stop: int, need: Array, bits: int) -> int:
    """That is the greatest key below which too little lies."""
    best = vectors.full(~_LAST)
    for at in range(start, stop, WIDTH):
        carry = vectors.shift_down(vectors.add(simd.load(sums, (2, at), WIDTH), -need[_LOW]), bits)
        falls_short = vectors.add(simd.load(sums, (1, at), WIDTH), carry) < need[_HIGH]
        keys = simd.load(rows, (0, at), WIDTH)
        best = vectors.maximum(best, simd.blend(simd.first(stop - at) & falls_short, keys, best))
    return int(vectors.greatest(best))
