"""Selection by weight on the host: which algorithm suits the lanes."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np

from xops._backends.cpu import should_compile, threads
from xops._backends.device import HOST, Array, DeviceContext
from xops._backends.strides import memory_order
from xops._backends.tiling import split_shape
from xops._primitives.select.cpu.groups import keep_freed_memory
from xops._primitives.select.cpu.locating import unround
from xops._primitives.select.portable import Selected, as_lanes
from xops._primitives.weighted import portable
from xops._primitives.weighted.cpu import small
from xops._primitives.weighted.fixed_point import FixedPoint
from xops._primitives.weighted.portable import WeightedQuery, weighted_select

Select = Callable[[Array, Array | None, Array], Selected]

# Up to this length a lane's keys and digits, which take 48 bytes a value, stay near the cache.
_LONG = 2**16
# With so many long lanes to a thread, they share out evenly enough to spare doing so for each pass.
_LANES_PER_THREAD = 4
# Small lanes compare every sum with every target. Beyond so many pairs, digits take less time.
_FEW_PAIRS = 2**17


def stage(query: WeightedQuery, x: Array) -> Select:
    """`weighted_select`, for values that are laid out like `x`."""
    length = prod(x.shape[axis] for axis in query.axes)
    form = FixedPoint.for_lanes(HOST, length)
    if not should_compile(x.size):
        is_little = length == x.size or x.size * len(query.fractions) <= _FEW_PAIRS
        exactly = partial(_portably, query)
        return small.stage(query, x, form, exactly) if is_little else exactly
    from xops._primitives.weighted.cpu import buckets, quickselect

    keep_freed_memory()
    if length <= _LONG:
        in_wide_type = quickselect.stage(query, x, form)
    else:
        in_wide_type = partial(_one_by_one, query, partial(buckets.select, query, form))
    if x.itemsize > 8:
        return partial(_unrounded, query, in_wide_type)
    return partial(_narrowed, in_wide_type)


@weighted_select.register("numpy")
def weighted_select_cpu(
    ctx: DeviceContext, query: WeightedQuery, x: Array, where: Array | None, weights: Array
) -> Selected:
    return stage(query, x)(x, where, weights)


def _portably(query: WeightedQuery, x: Array, where: Array | None, weights: Array) -> Selected:
    found: Selected = portable.weighted_select.portable(HOST, query, x, where, weights)
    return found


def _narrowed(select: Select, x: Array, *others: Any) -> Selected:
    values, count, has_nan = select(x, *others)
    return Selected(values.astype(x.dtype, copy=False), count, has_nan)


def _unrounded(
    query: WeightedQuery, select: Select, x: Array, where: Array | None, weights: Array
) -> Selected:
    """Rounding keeps the order, so a longdouble is among those that round to what was found."""
    nearest, count, has_nan = select(x, where, weights)
    lanes = as_lanes(HOST, x, query.axes)
    values, in_doubt = unround(lanes, nearest)
    if in_doubt.any():
        where = None if where is None else as_lanes(HOST, where, query.axes)[in_doubt]
        rows, weights = query._replace(axes=(1,)), as_lanes(HOST, weights, query.axes)
        values[:, in_doubt] = _portably(rows, lanes[in_doubt], where, weights[in_doubt]).values
    return Selected(values, count, has_nan)


def _one_by_one(query: WeightedQuery, select: Select, x: Array, *others: Any) -> Selected:
    """`select` in each lane, whose axes it is given in the order of memory."""
    order = memory_order(x.shape, x.strides)

    def work(box: Any) -> Selected:
        return select(*(None if one is None else one[box].transpose(order) for one in (x, *others)))

    kept = [axis for axis in range(x.ndim) if axis not in query.axes]
    lanes = split_shape(x.shape, 1, kept)
    are_many = len(lanes) >= _LANES_PER_THREAD * threads.available()
    found = threads.parallel_map(work, lanes) if are_many else map(work, lanes)
    return Selected(*(np.concatenate(field, axis=-1) for field in zip(*found, strict=True)))
