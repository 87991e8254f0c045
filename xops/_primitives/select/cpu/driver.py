"""The way from a large array to the route that suits its lanes, and back to a result."""

from functools import partial
from typing import Any

import numpy as np

from xops._backends.cpu import should_compile
from xops._backends.cpu.memory import aligned_empty
from xops._backends.device import HOST, DeviceContext
from xops._backends.masked import attach_mask, is_masked, split_mask
from xops._ops.quantile.finishing import Finisher
from xops._ops.quantile.plan import Plan
from xops._ops.quantile.steps import Call, prepare, staged
from xops._primitives.select.cpu import longdouble
from xops._primitives.select.cpu.groups import (
    GROUP_BYTES,
    Route,
    fill_by_groups,
    keep_freed_memory,
    select_portably,
)
from xops._primitives.select.cpu.layout import Arrangement, Array, Lanes
from xops._primitives.select.portable import Ranks, Selected, select
from xops._primitives.weighted import cpu
from xops.spec import ArraySpec
from xops.spec.shapes import Shape


@staged.register("numpy")
def staged_cpu(
    ctx: DeviceContext, plan: Plan, result: ArraySpec, x: Array, where: Array | None, weights: Any
) -> Any:
    if not x.size or not plan.quantiles.q:
        return NotImplemented
    masked = any(map(is_masked, (x, where, weights)))
    if weights is not None:
        return _by_weight(plan, result.shape, x, masked)
    return NotImplemented if _is_small(x) else _by_groups(plan, result.shape, x, masked)


def _by_weight(plan: Plan, shape: Shape, x: Array, masked: bool) -> Call:
    select, finish = cpu.stage(plan, np.asarray(x)), Finisher(HOST, plan, masked)
    return lambda *arrays: finish.shaped(select(*prepare(HOST, *arrays)[:3]), shape)


def _by_groups(plan: Plan, shape: Shape, x: Array, masked: bool) -> Call:
    """Each group of lanes is finished as soon as it is selected in, while it is in the cache."""
    rows = len(plan.quantiles.q)
    arrangement = Arrangement(x, plan.axes)
    model = arrangement.lanes(np.asarray(x), None)
    select, size = _route(model, plan.quantiles, plan.is_whole(masked))
    finish, number = Finisher(HOST, plan, masked, should_compile(x.size)), model.number

    def finished(lanes: Lanes) -> tuple[Array, ...]:
        found = select(lanes)
        return (finish(found), finish.hidden(found)) if masked else (finish(found),)

    def in_groups(lanes: Lanes) -> tuple[Array, ...]:
        values = aligned_empty((rows, number), np.dtype(plan.dtype))
        outputs = (values, np.empty((rows, number), bool)) if masked else (values,)
        fill_by_groups(outputs, lanes, size, finished)
        return outputs

    work = finished if number <= size else in_groups

    def call(x: Array, where: Array | None, weights: None = None) -> Any:
        x, mask = split_mask(x) if masked else (x, None)
        where = None if where is None else prepare(HOST, x, where).where
        values, *hidden = work(arrangement.lanes(x, where, mask))
        values = arrangement.restore(values, shape)
        if masked:
            return attach_mask(values, arrangement.restore(hidden[0], shape), finish.masked_fill)
        return values

    return call


@select.register("numpy")
def select_cpu(
    ctx: DeviceContext, x: Array, axes: tuple[int, ...], where: Array | None, ranks: Ranks
) -> Any:
    if _is_small(x):
        return NotImplemented
    arrangement = Arrangement(x, axes)
    lanes = arrangement.lanes(np.asarray(x), where)
    route, number = _route(lanes, ranks, whole=False), lanes.number
    if number <= route.size and arrangement.back is None:
        values, count, has_nan = route.select(lanes)
        return Selected(values, count.astype(np.int64), has_nan)
    values = np.empty((len(ranks(np.array([lanes.length]))), number), x.dtype.newbyteorder("="))
    found = values, np.empty(number, np.int64), np.empty(number, bool)
    fill_by_groups(found, lanes, route.size, route.select)
    return Selected(*(arrangement.restore(array, array.shape) for array in found))


def _is_small(x: Array) -> bool:
    """Whether the portable code serves as it is. Without Numba, groups still save memory."""
    return not should_compile(x.size) and x.nbytes <= GROUP_BYTES


def _route(lanes: Lanes, ranks: Ranks, whole: bool) -> Route:
    keep_freed_memory()
    if not should_compile(lanes.x.size):
        return Route(partial(select_portably, ranks=ranks), max(GROUP_BYTES // lanes.lane_bytes, 1))
    from xops._primitives.select.cpu.algorithms import route_for

    select, size = route_for(lanes, ranks, whole)
    if lanes.x.itemsize > 8:
        select = partial(longdouble.select_by_rounding, ranks=ranks, select=select)
    return Route(select, size)
