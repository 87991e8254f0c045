"""Selection by weight on the host: which algorithm suits the lanes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from xops._backends.cpu import should_compile, threads
from xops._backends.device import HOST, Array, DeviceContext
from xops._backends.strides import memory_order
from xops._backends.tiling import split_shape
from xops._ops.quantile.plan import Plan
from xops._primitives.select.cpu.groups import keep_freed_memory
from xops._primitives.select.cpu.locating import unround
from xops._primitives.select.portable import Selected, as_lanes
from xops._primitives.weighted import portable
from xops._primitives.weighted.cpu import small
from xops._primitives.weighted.fixed_point import FixedPoint
from xops._primitives.weighted.portable import weighted_select

Select = Callable[[Array, Array | None, Array], Selected]

# Up to this length a lane's keys and digits, which take 48 bytes a value, stay near the cache.
_LONG = 2**16
# With so many long lanes to a thread, they share out evenly enough to spare doing so for each pass.
_LANES_PER_THREAD = 4
# Small lanes compare every sum with every target. Beyond so many pairs, digits take less time.
_FEW_PAIRS = 2**17


def stage(plan: Plan, x: Array) -> Select:
    """`weighted_select`, for values that are laid out like `x`."""
    length = prod(x.shape[axis] for axis in plan.axes)
    form = FixedPoint.for_lanes(HOST, length)
    if not should_compile(x.size):
        is_little = length == x.size or x.size * len(plan.quantiles.q) <= _FEW_PAIRS
        exactly = partial(_portably, plan)
        return small.stage(plan, x, form, exactly) if is_little else exactly
    from xops._primitives.weighted.cpu import buckets, quickselect

    keep_freed_memory()
    if length <= _LONG:
        in_wide_type = quickselect.stage(plan, x, form)
    else:
        in_wide_type = partial(_one_by_one, plan, partial(buckets.select, plan, form))
    if x.itemsize > 8:
        return partial(_unrounded, plan, in_wide_type)
    return partial(_narrowed, in_wide_type)


@weighted_select.register("numpy")
def weighted_select_cpu(
    ctx: DeviceContext, plan: Plan, x: Array, where: Array | None, weights: Array
) -> Selected:
    return stage(plan, x)(x, where, weights)


def _portably(plan: Plan, x: Array, where: Array | None, weights: Array) -> Selected:
    found: Selected = portable.weighted_select.portable(HOST, plan, x, where, weights)
    return found


def _narrowed(select: Select, x: Array, *others: Any) -> Selected:
    values, count, has_nan = select(x, *others)
    return Selected(values.astype(x.dtype, copy=False), count, has_nan)


def _unrounded(
    plan: Plan, select: Select, x: Array, where: Array | None, weights: Array
) -> Selected:
    """Rounding keeps the order, so a longdouble is among those that round to what was found."""
    nearest, count, has_nan = select(x, where, weights)
    lanes = as_lanes(HOST, x, plan.axes)
    values, in_doubt = unround(lanes, nearest)
    if in_doubt.any():
        where = None if where is None else as_lanes(HOST, where, plan.axes)[in_doubt]
        rows, weights = replace(plan, axes=(1,)), as_lanes(HOST, weights, plan.axes)
        values[:, in_doubt] = _portably(rows, lanes[in_doubt], where, weights[in_doubt]).values
    return Selected(values, count, has_nan)


def _one_by_one(plan: Plan, select: Select, x: Array, *others: Any) -> Selected:
    """`select` in each lane, whose axes it is given in the order of memory."""
    order = memory_order(x.shape, x.strides)

    def work(box: Any) -> Selected:
        return select(*(None if one is None else one[box].transpose(order) for one in (x, *others)))

    kept = [axis for axis in range(x.ndim) if axis not in plan.axes]
    lanes = split_shape(x.shape, 1, kept)
    are_many = len(lanes) >= _LANES_PER_THREAD * threads.available()
    found = threads.parallel_map(work, lanes) if are_many else map(work, lanes)
    return Selected(*(np.concatenate(field, axis=-1) for field in zip(*found, strict=True)))
