"""Weighted selection by sorting: the least value at which the running weight reaches a target."""

from math import inf
from typing import Any, NamedTuple

import numpy as np

from xops._backends.device import HOST, Array, DeviceContext
from xops._backends.execution import host_callback
from xops._backends.tiling import ceil_div
from xops._core import primitive
from xops._fusion import Formula
from xops._primitives.select import arithmetic
from xops._primitives.select.portable import Selected, as_lanes, reduce_lanes, sortable
from xops._primitives.weighted import rules
from xops._primitives.weighted.fixed_point import FixedPoint
from xops.spec import DomainError

# A search looks at this many running sums in a step, if lanes and q leave room for more than one
# each: fewer steps of more work suit small calls, whose time goes to calling the library.
_PROBES = 2048

# As a formula, a cast keeps the subnormal float32 that CuPy's own would flush to zero.
_CAST = Formula(lambda xp, weights: weights)


class WeightedQuery(NamedTuple):
    """Where in each lane to select by weight."""

    axes: tuple[int, ...]
    fractions: tuple[float, ...]
    """Of the lane's total weight."""
    skip_nan: bool
    """Whether a NaN's weight is ignored, and so may be anything."""


class WeightSummary(NamedTuple):
    """What must be known of each whole lane before its weights can be put in fixed point."""

    count: Array
    """The values of a weight above zero, NaN aside."""
    has_nan: Array
    least: Array
    """The least weight above zero, or infinity."""
    greatest: Array


@primitive(numpy=".cpu.driver", torch=".torch")
def weighted_select(
    ctx: DeviceContext, query: WeightedQuery, x: Array, where: Array | None, weights: Array
) -> Selected:
    """Return, for each fraction, the least value that with those below it holds so much weight.

    The arguments are as for `select`, and `weights` have the shape of `x`.
    """
    lanes, weights, summary = summarize(ctx, query, x, where, weights)
    fixed = FixedPoint.for_lanes(ctx, lanes.shape[1])
    limbs = fixed.to_limbs(ctx, weights, summary.least, summary.greatest)
    targets = fixed.targets(ctx, reduce_lanes(ctx, ctx.xp.sum, limbs), query.fractions)
    values = at_targets(ctx, fixed, lanes, limbs, targets)
    return Selected(ctx.xp.astype(values, x.dtype, copy=False), summary.count, summary.has_nan)


def summarize(
    ctx: DeviceContext, query: WeightedQuery, x: Array, where: Array | None, weights: Array
) -> tuple[Array, Array, WeightSummary]:
    """Return sortable values and checked float weights, a lane to a row, and their summary.

    What is left out gets weight zero.
    """
    xp = ctx.xp
    lanes = as_lanes(ctx, x, query.axes)
    weights = arithmetic.evaluate(ctx, _CAST, as_lanes(ctx, weights, query.axes), dtype="float64")
    has_weight = weights != 0
    wanted = has_weight if where is None else as_lanes(ctx, where, query.axes)
    counted, nans, used = rules.classify(has_weight, wanted, lanes != lanes, query.skip_nan)
    least = reduce_lanes(ctx, xp.min, xp.where(used, weights, inf))
    weights = xp.where(used, weights, 0.0)
    greatest = reduce_lanes(ctx, xp.max, weights)
    host_callback(check_bounds, xp.min(xp.concat([least, greatest])), xp.max(greatest))
    count, has_nan = reduce_lanes(ctx, xp.count_nonzero, counted), reduce_lanes(ctx, xp.any, nans)
    return sortable(ctx, lanes, counted), weights, WeightSummary(count, has_nan, least, greatest)


def check_bounds(least: Any, greatest: Any) -> None:
    """Raise unless the least nonzero weight and the greatest are both finite and not negative."""
    if not (least >= 0 and greatest < inf):
        bad = greatest if least >= 0 else least
        raise DomainError(f"weights holds {bad}; a weight must be finite, and 0 or more")


@primitive(numpy=".cpu.driver", cupy=".cuda", jax=".jax")
def at_targets(
    ctx: DeviceContext, fixed: FixedPoint, lanes: Array, limbs: Array, targets: Array
) -> Array:
    """Return the least value whose running weight reaches each target: (q, lanes).

    `lanes` has a lane to a row, `limbs` is (limbs, lanes, length), `targets` (limbs, q, lanes).
    """
    xp = ctx.xp
    starts = xp.arange(lanes.shape[0], device=ctx.device)[:, None] * lanes.shape[1]
    order = xp.reshape(xp.argsort(lanes, axis=1, stable=False) + starts, (-1,))
    ordered = xp.take(xp.reshape(limbs, (fixed.limbs, -1)), order, axis=1)
    sums = xp.cumulative_sum(xp.reshape(ordered, limbs.shape), axis=2)
    positions = search_sums(ctx, fixed, sums, targets)
    indices = xp.take(order, xp.reshape(positions, (-1,)))
    return xp.reshape(xp.take(xp.reshape(lanes, (-1,)), indices), positions.shape)


def search_sums(ctx: DeviceContext, fixed: FixedPoint, sums: Array, targets: Array) -> Array:
    """Return where running sums, (limbs, lanes, length), first reach each target: (q, lanes).

    Positions count through all lanes. A target that is never reached gets its lane's last.
    """
    xp, (_, lanes, length) = ctx.xp, sums.shape
    sums = xp.reshape(sums, (fixed.limbs, -1))
    starts = xp.arange(lanes, device=ctx.device) * length
    last = starts + (length - 1)
    # Each step splits the `span` positions from `first` on, and skips the parts that fall short.
    parts = min(max(2, _PROBES // (lanes * targets.shape[1])), length)
    first, span = xp.broadcast_to(starts, targets.shape[1:]), length
    while span > 1:
        span = ceil_div(span, parts)
        ends = ctx.to_device(np.arange(span - 1, span * (parts - 1), span))
        probes = xp.minimum(first[..., None] + ends, last[:, None])
        probed = xp.reshape(xp.take(sums, xp.reshape(probes, (-1,)), axis=1), (-1, *probes.shape))
        short = fixed.falls_short(probed, targets[..., None])
        first = first + span * xp.count_nonzero(short, axis=2)
    return xp.minimum(first, last)


def weights_for_device(ctx: DeviceContext, weights: Array, axes: tuple[int, ...]) -> Array:
    """Return `weights` in a dtype that `ctx` has, if they are NumPy's. `axes` are reduced."""
    if ctx is HOST or not isinstance(weights, np.ndarray):
        return weights
    if not ctx.has_float64:
        return _to_float32(weights, axes)
    return weights.astype(np.float64) if weights.itemsize > 8 else weights  # no device is wider


def _to_float32(weights: Array, axes: tuple[int, ...]) -> Array:
    """Narrow NumPy weights, each lane's scaled so that none becomes zero or infinite."""
    wide, tiny = weights.astype(np.float64), np.finfo(np.float32).tiny
    _, exponent = np.frexp(wide.max(axes, keepdims=True, initial=0, where=wide < inf))
    scaled = np.maximum(np.ldexp(wide, -exponent), tiny)
    not_positive = np.where(wide < 0, np.minimum(wide, -tiny), wide)
    return np.where(wide > 0, scaled, not_positive).astype(np.float32)


weigh, reach = summarize, at_targets
