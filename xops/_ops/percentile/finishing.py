"""From the values that were selected to the result."""

from functools import partial
from typing import Any

import numpy as np

from xops._backends.cpu import threads
from xops._backends.places import HOST, Array, Place
from xops._backends.running import when_known
from xops._core.fill import fill_array
from xops._ops.percentile.interpolation import between_numbers, between_times
from xops._ops.percentile.plan import Plan
from xops._ops.percentile.selection import Selected
from xops.spec import DomainError

# Results interpolated at a time on the host: their float64 temporaries stay in the cache, and
# are enough to make the cost of a NumPy call small.
_TILE = 2**15


def finish(
    place: Place, plan: Plan, found: Selected, shape: tuple[Any, ...], masked: bool = False
) -> Array:
    """The result for the lanes of `found`, in `shape`: that of `q`, then any that holds them."""
    xp = place.xp
    whole = plan.is_whole(masked)
    # Knowing the count saves a device from working out shares. It is wrong only for lanes that
    # hold a NaN, whose results are replaced.
    count = np.array([plan.quantiles.longest]) if whole else found.count
    result = _combine(place, plan, found.values, count)

    poisoned = not plan.skip_nan and plan.nan is not None and _may_hold(place, found.has_nan)
    if poisoned:
        result = xp.where(found.has_nan, fill_array(place, plan.nan, result.dtype), result)
    if whole:
        return xp.reshape(result, shape)

    empty = (found.count == 0) & ~found.has_nan if poisoned else found.count == 0
    if plan.fill_value is None and not masked:
        when_known(partial(refuse_empty_lane, plan), xp.any(empty))
    elif _may_hold(place, empty):
        result = xp.where(empty, fill_array(place, plan.fill_value, result.dtype), result)
    if masked:
        mask = empty | np.zeros(result.shape, bool)
        return np.ma.MaskedArray(
            result.reshape(shape), mask.reshape(shape), fill_value=plan.fill_value
        )
    return xp.reshape(result, shape)


def refuse_empty_lane(plan: Plan, found_one: Any) -> None:
    """Raise for an empty lane, of a call that has nothing to put in its place."""
    if found_one:
        raise DomainError(
            f"a lane has no values left, and {plan.dtype} has no NaN to say so; give fill_value"
        )


def _may_hold(place: Place, flags: Array) -> bool:
    """False if no flag is set. Looking saves the host a pass, but would make a device wait."""
    return place is not HOST or bool(np.count_nonzero(flags))


def _combine(place: Place, plan: Plan, values: Array, count: Array) -> Array:
    """A row for each `q`, from its one or two rows of `values`."""
    xp, dtype = place.xp, place.dtype(plan.dtype)
    if plan.quantiles.picks:
        return xp.astype(values, dtype, copy=False)
    rows, lanes = len(plan.quantiles.q), values.shape[1]
    if place is not HOST or rows * lanes <= _TILE:
        return xp.astype(_interpolate(place, plan, values, count), dtype, copy=False)
    result = np.empty((rows, lanes), dtype)

    def fill(tile: slice) -> None:
        counts = count if count.size == 1 else count[tile]
        result[:, tile] = _interpolate(place, plan, values[:, tile], counts)

    threads.spread(fill, threads.spans(lanes, -(-_TILE // rows)))
    return result


def _interpolate(place: Place, plan: Plan, values: Array, count: Array) -> Array:
    rows = len(plan.quantiles.q)
    share = plan.quantiles.shares(place, count)
    if place is HOST and values.dtype.kind in "mM":
        return between_times(values[:rows], values[rows:], share)
    wide = np.longdouble if place is HOST and values.dtype.char == "g" else share.dtype
    values = place.xp.astype(values, wide, copy=False)
    return between_numbers(place, values[:rows, :], values[rows:, :], share)
