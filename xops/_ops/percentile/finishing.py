"""From the values that were selected to the result."""

from functools import partial
from typing import Any

import numpy as np

from xops._backends.cpu import threads
from xops._backends.fusion import Formula
from xops._backends.places import HOST, Array, Place
from xops._backends.running import when_known
from xops._core.fill import fill_array
from xops._ops.percentile.fusing import evaluate, fuses
from xops._ops.percentile.interpolation import between_numbers, between_times
from xops._ops.percentile.plan import Plan
from xops._ops.percentile.selection import Selected
from xops.spec import DomainError

# Results interpolated at a time on the host: their float64 temporaries stay in the cache, and
# are enough to make the cost of a NumPy call small.
_TILE = 2**15
_NOWHERE = np.array(False)


def _mend(xp: Any, result: Array, spoilt: Array, empty: Array, nan: Array, fill: Array) -> Array:
    """A NaN spoils its lane, even one that holds nothing else."""
    return xp.where(spoilt | empty, xp.where(spoilt, nan, fill), result)


def _between_and_mend(xp: Any, low: Array, high: Array, share: Array, *gaps: Array) -> Array:
    return _mend(xp, between_numbers(xp, low, high, share), *gaps)


_MEND, _BETWEEN_AND_MEND = Formula(_mend), Formula(_between_and_mend)


def finish(
    place: Place, plan: Plan, found: Selected, shape: tuple[Any, ...], masked: bool = False
) -> Array:
    """The result for the lanes of `found`, in `shape`: that of `q`, then any that holds them."""
    whole = plan.is_whole(masked)
    # Knowing the count saves working out shares. It is wrong only for lanes that a NaN spoils.
    count = np.array([plan.quantiles.longest]) if whole else found.count
    spoilt = _NOWHERE if plan.skip_nan or plan.nan is None else found.has_nan
    empty = _NOWHERE if whole else count == 0
    if plan.fill_value is None and not (whole or masked):
        when_known(partial(refuse_empty_lane, plan), place.xp.any(empty))

    values, rows = found.values, len(plan.quantiles.q)
    if fuses(place) and not plan.quantiles.picks:
        share = plan.quantiles.shares(place, count)
        lone = whole and rows == 1  # it goes to the kernel by value
        operands = values[:rows], values[rows:], share.reshape(()) if lone else share
        gaps = spoilt, empty, *_stand_ins(place, plan)
        result = evaluate(place, _BETWEEN_AND_MEND, *operands, *gaps, dtype=plan.dtype)
    else:
        result = _combine(place, plan, values, count)
        if _may_hold(place, spoilt) or _may_hold(place, empty):
            result = evaluate(
                place, _MEND, result, spoilt, empty, *_stand_ins(place, plan), dtype=plan.dtype
            )

    if masked:
        mask = empty & ~spoilt | np.zeros(result.shape, bool)
        # NumPy's default is out of range for narrow dtypes, and a Dask cluster cannot send that.
        asked = np.ma.default_fill_value(result) if plan.fill_value is None else plan.fill_value
        fill: Any = np.asarray(asked).astype(result.dtype)
        return np.ma.MaskedArray(result.reshape(shape), mask.reshape(shape), fill_value=fill)
    return place.xp.reshape(result, shape)


def refuse_empty_lane(plan: Plan, found_one: Any) -> None:
    """Raise for an empty lane, of a call that has nothing to put in its place."""
    if found_one:
        raise DomainError(
            f"a lane has no values left, and {plan.dtype} has no NaN to say so; give fill_value"
        )


def _may_hold(place: Place, flags: Array) -> bool:
    """False if no flag is set. Looking saves the host a pass, but would make a device wait."""
    return flags is not _NOWHERE and (place is not HOST or bool(np.count_nonzero(flags)))


def _stand_ins(place: Place, plan: Plan) -> list[Array]:
    """The results of a spoilt lane and of an empty one. A kernel takes them from the host."""
    home = HOST if fuses(place) else place
    return [
        fill_array(home, value, home.dtype(plan.dtype)) for value in (plan.nan, plan.fill_value)
    ]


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
    low, high = values[:rows, :], values[rows:, :]
    share = place.put(plan.quantiles.shares(place, count))
    if place is HOST and values.dtype.kind in "mM":
        return between_times(low, high, share)
    if place is HOST and values.dtype.char == "g":
        share = share.astype(np.longdouble)
    return between_numbers(place.xp, low, high, share)
