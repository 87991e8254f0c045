"""Weighted selection on the host: short lanes in cache-sized batches, long ones in passes."""

from collections.abc import Callable
from functools import lru_cache, partial
from math import prod

import numpy as np

from xops._backends import tuning
from xops._backends.cpu import threads, tiered
from xops._backends.cpu.memory import keep_freed_memory
from xops._backends.device import HOST, Array, DeviceContext
from xops._backends.tiling import memory_order, split_shape
from xops._primitives.select.cpu.layout import Index
from xops._primitives.select.keys import from_keys, to_keys
from xops._primitives.select.portable import Selected
from xops._primitives.weighted.cpu import histogram
from xops._primitives.weighted.cpu.tiles import Tile
from xops._primitives.weighted.fixed_point import FixedPoint
from xops._primitives.weighted.portable import WeightedQuery, at_targets, weighted_select

Select = Callable[[Tile], Selected]

# Up to this length a lane's keys and limbs, which take 48 bytes a value, stay near the cache.
_MAX_SHORT_LENGTH = 2**16
# Values in a batch of lanes: its copies stay in the cache, yet dwarf the cost of a call.
_BATCH_SIZE = 2**16
# A lane, however short, takes the room of this many values, and of one more for each q.
_MIN_LANE_SIZE = 8
# With so many long lanes to a thread, they share out evenly enough to spare doing so for each pass.
_LANES_PER_THREAD = 4


@weighted_select.register("numpy")
def weighted_select_cpu(
    ctx: DeviceContext, query: WeightedQuery, x: Array, where: Array | None, weights: Array
) -> Selected:
    keep_freed_memory()
    length = prod([x.shape[axis] for axis in query.axes])
    operands, sort = Tile(x, where, weights), partial(_sort, query)
    if x.itemsize > 8:  # longdouble has no keys
        return _in_batches(sort, query, length, operands)
    fixed = FixedPoint.for_lanes(HOST, length)
    algorithm = tuning.forced("weighted", _ALGORITHMS)
    if algorithm is None:
        algorithm = _by_quickselect if length <= _MAX_SHORT_LENGTH else _by_histogram
    values, count, has_nan = algorithm(query, fixed, length, operands)
    return Selected(values.astype(x.dtype, copy=False), count, has_nan)


@at_targets.register("numpy")
def at_targets_cpu(
    ctx: DeviceContext, fixed: FixedPoint, lanes: Array, limbs: Array, targets: Array
) -> Array:
    """Sort keys, as the kernels do, so that the sign of a zero does not depend on the route."""
    if lanes.itemsize > 8 or not lanes.dtype.isnative:
        return NotImplemented
    keys = at_targets.portable(ctx, fixed, to_keys(ctx, lanes), limbs, targets)
    return from_keys(ctx, keys, lanes.dtype)


def _by_quickselect(
    query: WeightedQuery, fixed: FixedPoint, length: int, operands: Tile
) -> Selected:
    def compiled() -> Select:
        from xops._primitives.weighted.cpu import quickselect

        return partial(_in_batches, partial(quickselect.select, query, fixed), query, length)

    plain: Select = partial(_in_batches, partial(_sort, query), query, length)
    select = tiered("weighted quickselect", operands.x.size, plain, compiled, scratch_bytes=0)
    return select(operands)


def _by_histogram(query: WeightedQuery, fixed: FixedPoint, length: int, operands: Tile) -> Selected:
    def by_passes(passes: histogram.Passes) -> Select:
        return partial(_lane_by_lane, partial(histogram.select, passes), query)

    def compiled() -> Select:
        from xops._primitives.weighted.cpu.histogram_kernels import CompiledPasses

        return by_passes(CompiledPasses(query, fixed))

    plain = by_passes(histogram.Passes(query, fixed))
    select = tiered("weighted histogram", operands.x.size, plain, compiled, scratch_bytes=0)
    return select(operands)


_ALGORITHMS = {"quickselect": _by_quickselect, "histogram": _by_histogram}


def _sort(query: WeightedQuery, batch: Tile) -> Selected:
    return weighted_select.portable(HOST, query, *batch)


def _in_batches(select: Select, query: WeightedQuery, length: int, operands: Tile) -> Selected:
    """Call `select` on batches of whole lanes, which threads share out."""
    size = _BATCH_SIZE // (max(length, _MIN_LANE_SIZE) + len(query.fractions))
    batches = _split_lanes(operands.x.shape, query.axes, size)
    if len(batches) == 1:
        return select(operands)
    return _join(threads.parallel_map(lambda batch: select(operands.part(batch)), batches))


def _lane_by_lane(select: Select, query: WeightedQuery, operands: Tile) -> Selected:
    """Call `select` on each lane, with its axes in the order of memory."""
    order = memory_order(operands.x.shape, operands.x.strides)
    lanes = [
        operands.part(lane).transpose(order)
        for lane in _split_lanes(operands.x.shape, query.axes, 1)
    ]
    if len(lanes) >= _LANES_PER_THREAD * threads.available():
        return _join(threads.parallel_map(select, lanes))
    return _join([select(lane) for lane in lanes])


@lru_cache(maxsize=32)
def _split_lanes(shape: tuple[int, ...], axes: tuple[int, ...], size: int) -> list[Index]:
    """Return the index of each batch of at most `size` lanes, in the lanes' order."""
    return split_shape(shape, size, [axis for axis in range(len(shape)) if axis not in axes])


def _join(batches: list[Selected]) -> Selected:
    return Selected(*(np.concatenate(field, axis=-1) for field in zip(*batches, strict=True)))
