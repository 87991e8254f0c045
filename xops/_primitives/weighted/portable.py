"""Selection by weight: the first value at which the running weight reaches `q` of the total."""

from math import inf
from typing import Any, NamedTuple

import numpy as np

from xops._backends.device import HOST, Array, DeviceContext
from xops._backends.execution import host_callback
from xops._core import primitive
from xops._fusion import Formula
from xops._primitives.select import arithmetic
from xops._primitives.select.portable import Selected, as_lanes, find_valid, reduce_lanes, sortable
from xops._primitives.weighted.fixed_point import FixedPoint
from xops.spec import DomainError

# A search looks at this many running sums in a step, if lanes and q leave room for more than one
# each: fewer steps of more work suit small calls, whose time goes to calling the library.
_PROBES = 2048

_SAME = Formula(lambda xp, weights: weights)


class WeightedQuery(NamedTuple):
    """Where in each lane to select by weight."""

    axes: tuple[int, ...]
    fractions: tuple[float, ...]
    """Of the lane's total weight."""
    skip_nan: bool
    """Whether a NaN's weight is ignored, and so may be anything."""


class Survey(NamedTuple):
    """What must be known of each whole lane before its weights can become digits."""

    count: Array
    """The values of a weight above zero, NaN aside."""
    has_nan: Array
    least: Array
    """The least weight above zero, or infinity."""
    most: Array


@primitive(numpy=".cpu", torch="xops._primitives.select.torch")
def weighted_select(
    ctx: DeviceContext, query: WeightedQuery, x: Array, where: Array | None, weights: Array
) -> Selected:
    """`select` for a call with weights, which have the shape of `x`."""
    lanes, weights, survey = weigh(ctx, query, x, where, weights)
    form = FixedPoint.for_lanes(ctx, lanes.shape[1])
    digits = form.digits(ctx, weights, survey.least, survey.most)
    targets = form.targets(ctx, reduce_lanes(ctx, ctx.xp.sum, digits), query.fractions)
    values = reach(ctx, form, lanes, digits, targets)
    return Selected(ctx.xp.astype(values, x.dtype, copy=False), survey.count, survey.has_nan)


def weights_for_device(ctx: DeviceContext, weights: Array, axes: tuple[int, ...]) -> Array:
    """Return `weights` in a dtype that `ctx` has, if they are NumPy's. `axes` are reduced."""
    if ctx is HOST or not isinstance(weights, np.ndarray):
        return weights
    if not ctx.has_float64:
        return _narrow(weights, axes)
    return weights.astype(np.float64) if weights.itemsize > 8 else weights  # no device is wider


def _narrow(weights: Array, axes: tuple[int, ...]) -> Array:
    """NumPy weights as float32, each lane's scaled so that none becomes zero or infinite."""
    wide, limits = weights.astype(np.float64), np.finfo(np.float32)
    _, exponent = np.frexp(wide.max(axes, keepdims=True, initial=0, where=wide < inf))
    scaled = np.maximum(np.ldexp(wide, -exponent), limits.tiny)
    others = np.where(wide < 0, np.minimum(wide, -limits.tiny), wide)
    return np.where(wide > 0, scaled, others).astype(np.float32)


def weigh(
    ctx: DeviceContext, query: WeightedQuery, x: Array, where: Array | None, weights: Array
) -> tuple[Array, Array, Survey]:
    """Values that can be sorted and checked float weights, a lane to a row, and their survey.

    What is left out has weight zero.
    """
    xp = ctx.xp
    lanes = as_lanes(ctx, x, query.axes)
    weights = arithmetic.evaluate(ctx, _SAME, as_lanes(ctx, weights, query.axes), dtype="float64")
    present = weights != 0
    if where is not None:
        present = present & as_lanes(ctx, where, query.axes)
    counts, has_nan = find_valid(ctx, lanes, present)
    weighs = counts if query.skip_nan else present
    least = reduce_lanes(ctx, xp.min, xp.where(weighs, weights, inf))
    weights = xp.where(weighs, weights, 0.0)
    most = reduce_lanes(ctx, xp.max, weights)
    host_callback(check_bounds, xp.min(xp.concat([least, most])), xp.max(most))
    survey = Survey(reduce_lanes(ctx, xp.count_nonzero, counts), has_nan, least, most)
    return sortable(ctx, lanes, counts), weights, survey


def check_bounds(least: Any, most: Any) -> None:
    """Refuse weights of which the least that is not zero, or the greatest, is bad."""
    if not (least >= 0 and most < inf):
        bad = most if least >= 0 else least
        raise DomainError(f"weights holds {bad}; a weight must be finite, and 0 or more")


@primitive(cupy="xops._primitives.select.cuda", jax="xops._primitives.select.jax")
def reach(
    ctx: DeviceContext, form: FixedPoint, lanes: Array, digits: Array, targets: Array
) -> Array:
    """For each target, the least value that with those below it weighs as much: (q, lanes).

    `lanes` has a lane to a row, `digits` is (places, lanes, length), `targets` (places, q, lanes).
    """
    xp = ctx.xp
    count, length = lanes.shape
    order = xp.argsort(lanes, axis=1, stable=False)
    starts = xp.arange(count, device=ctx.device) * length
    order = xp.reshape(order + starts[:, None], (-1,))
    ordered = xp.take(xp.reshape(digits, (form.places, -1)), order, axis=1)
    sums = xp.reshape(xp.cumulative_sum(xp.reshape(ordered, digits.shape), axis=2), ordered.shape)

    # Each step splits the `span` positions from `found` on, and skips the parts that fall short.
    parts = min(max(2, _PROBES // (count * targets.shape[1])), length)
    found, span = xp.broadcast_to(starts, targets.shape[1:]), length
    last = (starts + (length - 1))[:, None]
    while span > 1:
        span = -(-span // parts)
        ends = ctx.to_device(np.arange(span - 1, span * (parts - 1), span))
        probes = xp.minimum(found[..., None] + ends, last)
        there = xp.reshape(xp.take(sums, xp.reshape(probes, (-1,)), axis=1), (-1, *probes.shape))
        found = found + span * xp.count_nonzero(~form.reached(there, targets[..., None]), axis=2)
    found = xp.minimum(found, last[:, 0])  # an empty lane reaches nothing
    chosen = xp.take(order, xp.reshape(found, (-1,)))
    return xp.reshape(xp.take(xp.reshape(lanes, (-1,)), chosen), found.shape)
