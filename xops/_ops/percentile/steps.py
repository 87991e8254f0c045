"""A call from start to end: prepare the arrays, select in each lane, finish."""

from collections.abc import Callable
from math import prod
from typing import NamedTuple

import numpy as np

from xops._backends.places import HOST, Array, Place
from xops._core import primitive
from xops._core.inputs import is_masked
from xops._ops.percentile import masks
from xops._ops.percentile.finishing import Finisher, refuse_empty_lane
from xops._ops.percentile.plan import Plan
from xops._ops.percentile.quantiles import has_float64
from xops._ops.percentile.selection import Selected, select
from xops._ops.percentile.weights import align_weights, select_by_weight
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
    place: Place,
    plan: Plan,
    result: ArraySpec,
    x: Array,
    where: Array | None,
    weights: Array | None = None,
) -> Array:
    """A call in any place."""
    return run(place, plan, result, x, where, _admit(place, plan, result, x, where, weights))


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
    place: Place,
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
    return None if weights is None else align_weights(place, plan, weights, x.ndim)


@primitive
def run(
    place: Place,
    plan: Plan,
    result: ArraySpec,
    x: Array,
    where: Array | None,
    weights: Array | None,
) -> Array:
    """The result of a call. `where` and `weights` broadcast to `x`."""
    return staged(place, plan, result, x, where, weights)(x, where, weights)


@primitive
def staged(
    place: Place,
    plan: Plan,
    result: ArraySpec,
    x: Array,
    where: Array | None,
    weights: Array | None,
) -> Call:
    """What `run` does with eager arrays of the type, shape, dtype and layout of these."""
    finisher = Finisher(place, plan, any(map(is_masked, (x, where, weights))))

    def call(x: Array, where: Array | None, weights: Array | None = None) -> Array:
        found = select_in(place, plan, prepare(place, x, where, weights))
        return finisher.shaped(found, result.shape)

    return call


def prepare(place: Place, x: Array, where: Array | None, weights: Array | None = None) -> Block:
    """Take masks off, and bring `where` and `weights` to the place and shape of `x`."""
    masked = False
    arrays: list[Array] = [x, where, weights]
    for number, array in enumerate(arrays):
        if array is not None and is_masked(array):
            masked, (arrays[number], mask) = True, masks.split(array)
            arrays[1] = masks.unless(arrays[1], mask)
    x, where, weights = arrays
    return Block(x, _beside(place, x, where), _beside(place, x, weights), masked)


def _beside(place: Place, x: Array, array: Array | None) -> Array | None:
    if array is None:
        return None
    array = place.put(array)
    return array if array.shape == x.shape else place.xp.broadcast_to(array, x.shape)


def select_in(place: Place, plan: Plan, block: Block) -> Selected:
    """The values that `finish` needs, from a block that holds whole lanes, or nothing."""
    x, quantiles = block.x, plan.quantiles
    if 0 in x.shape or not quantiles.q:
        lanes = prod(size for axis, size in enumerate(x.shape) if axis not in plan.axes)
        rows = len(quantiles.q) * (1 if quantiles.picks else 2)
        values = place.xp.zeros((rows, lanes), dtype=x.dtype, device=place.device)
        count = np.array([0 if rows and lanes else 1])  # no lane is empty if none is asked for
        return Selected(values, place.put(count), place.put(np.array([False])))
    if block.weights is not None:
        return select_by_weight(place, plan, x, block.where, block.weights)
    if place is not HOST and not has_float64(place) and plan.is_whole(block.masked):
        return select(place, x, plan.axes, None, quantiles.in_whole_lanes)
    return select(place, x, plan.axes, block.where, quantiles)
