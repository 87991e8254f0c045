"""A call from start to end: prepare the arrays, select in each lane, finish."""

from collections.abc import Callable
from math import prod
from typing import NamedTuple

import numpy as np

from xops._backends.device import HOST, Array, DeviceContext
from xops._backends.masked import exclude_masked, is_masked, split_mask
from xops._core import primitive
from xops._ops.quantile.finishing import Finisher, refuse_empty_lane
from xops._ops.quantile.plan import Plan
from xops._ops.quantile.quantiles import has_float64
from xops._primitives.select.portable import Selected, select
from xops._primitives.weighted.portable import align_weights, weighted_select
from xops.spec import ArraySpec, DTypeError

Call = Callable[..., Array]
"""From `x`, `where` and `weights` to the result."""


class Block(NamedTuple):
    """Plain arrays of one shape, in one place: all of a call's data, or a chunk of it."""

    x: Array
    where: Array | None
    """False where `where` or any argument's mask leaves a value out."""
    weights: Array | None
    masked: bool
    """An argument was a masked array, so the result is to be one."""


def check(plan: Plan, result: ArraySpec, x: Array, **others: Array) -> ArraySpec:
    """Refuse lanes that their shape shows to be empty, if nothing can stand for them."""
    if plan.quantiles.longest == 0 and plan.fill_value is None and all(result.shape):
        arrays = x, *others.values()
        refuse_empty_lane(plan, not any(is_masked(getattr(a, "_meta", a)) for a in arrays))
    return result


def start(
    ctx: DeviceContext,
    plan: Plan,
    result: ArraySpec,
    x: Array,
    where: Array | None,
    weights: Array | None = None,
) -> Array:
    """A call in any place."""
    return run(ctx, plan, result, x, where, _admit(ctx, plan, result, x, where, weights))


def stage(
    plan: Plan, result: ArraySpec, x: Array, where: Array | None, weights: Array | None = None
) -> Call:
    """`start` on the host, for all arrays that are like these."""
    aligned = _admit(HOST, plan, result, x, where, weights)
    call = staged(HOST, plan, result, x, where, aligned)

    def weighted(x: Array, where: Array | None, weights: Array) -> Array:
        return call(x, where, align_weights(HOST, plan, weights, x.ndim))

    return np.errstate(all="ignore")(call if aligned is weights else weighted)


def _admit(
    ctx: DeviceContext,
    plan: Plan,
    result: ArraySpec,
    x: Array,
    where: Array | None,
    weights: Array | None,
) -> Array | None:
    """Refuse what no library could do, and return the weights as `run` takes them."""
    if not plan.quantiles.q and 0 not in plan.q_shape:
        raise DTypeError("q is an ArraySpec, which only xops.infer takes")
    check(plan, result, x, where=where, weights=weights)
    return None if weights is None else align_weights(ctx, plan, weights, x.ndim)


@primitive(dask="xops._primitives.select.dask", torch="xops._primitives.select.torch")
def run(
    ctx: DeviceContext,
    plan: Plan,
    result: ArraySpec,
    x: Array,
    where: Array | None,
    weights: Array | None,
) -> Array:
    """The result of a call. `where` and `weights` broadcast to `x`."""
    return staged(ctx, plan, result, x, where, weights)(x, where, weights)


@primitive(numpy="xops._primitives.select.cpu.driver")
def staged(
    ctx: DeviceContext,
    plan: Plan,
    result: ArraySpec,
    x: Array,
    where: Array | None,
    weights: Array | None,
) -> Call:
    """What `run` does with eager arrays of the type, shape, dtype and layout of these."""
    finisher = Finisher(ctx, plan, any(map(is_masked, (x, where, weights))))

    def call(x: Array, where: Array | None, weights: Array | None = None) -> Array:
        found = select_in(ctx, plan, prepare(ctx, x, where, weights))
        return finisher.shaped(found, result.shape)

    return call


def prepare(
    ctx: DeviceContext, x: Array, where: Array | None, weights: Array | None = None
) -> Block:
    """Take masks off, and bring `where` and `weights` to the place and shape of `x`."""
    masked = False
    arrays: list[Array] = [x, where, weights]
    for number, array in enumerate(arrays):
        if array is not None and is_masked(array):
            masked, (arrays[number], mask) = True, split_mask(array)
            arrays[1] = exclude_masked(arrays[1], mask)
    x, where, weights = arrays
    return Block(x, _beside(ctx, x, where), _beside(ctx, x, weights), masked)


def _beside(ctx: DeviceContext, x: Array, array: Array | None) -> Array | None:
    if array is None:
        return None
    array = ctx.to_device(array)
    return array if array.shape == x.shape else ctx.xp.broadcast_to(array, x.shape)


def select_in(ctx: DeviceContext, plan: Plan, block: Block) -> Selected:
    """The values that `finish` needs, from a block that holds whole lanes, or nothing."""
    x, quantiles = block.x, plan.quantiles
    if 0 in x.shape or not quantiles.q:
        lanes = prod(size for axis, size in enumerate(x.shape) if axis not in plan.axes)
        rows = len(quantiles.q) * (1 if quantiles.picks else 2)
        values = ctx.xp.zeros((rows, lanes), dtype=x.dtype, device=ctx.device)
        count = np.array([0 if rows and lanes else 1])  # no lane is empty if none is asked for
        return Selected(values, ctx.to_device(count), ctx.to_device(np.array([False])))
    if block.weights is not None:
        return weighted_select(ctx, plan, x, block.where, block.weights)
    if ctx is not HOST and not has_float64(ctx) and plan.is_whole(block.masked):
        return select(ctx, x, plan.axes, None, quantiles.in_whole_lanes)
    return select(ctx, x, plan.axes, block.where, quantiles)
