"""Weighted lanes of an array that is too small to be worth a compiled kernel.

Digits would take a hundred NumPy calls, so the weights are summed as floats. Where each target is
further from every running sum than rounding can explain, digits would find the same value.
"""

from collections.abc import Callable
from math import prod

import numpy as np

from xops._backends.device import HOST, Array
from xops._primitives.select.arithmetic import rank_tolerance
from xops._primitives.select.portable import Selected, as_lanes
from xops._primitives.weighted.fixed_point import FixedPoint
from xops._primitives.weighted.portable import WeightedQuery
from xops.spec.dtypes import HOLDS_NAN

# With weights within this factor of 1, no sum overflows and no margin is subnormal.
_RANGE = 2.0**900
_FLOAT_BITS = 53
_NO_NAN = np.zeros(1, bool)


def stage(
    query: WeightedQuery, x: Array, form: FixedPoint, exactly: Callable[..., Selected]
) -> Callable[..., Selected]:
    """Calls that floats leave in doubt, and those with bad weights, are left to `exactly`."""
    axes, rows, q = query.axes, len(query.fractions), np.array(query.fractions)[:, None]
    length = prod(x.shape[axis] for axis in axes)
    starts, full = np.arange(0, x.size, length), np.array([length])
    margin = (length + 16) * 2.0**-52  # of the total: an ulp for each term, the slack and spare
    brackets = np.concatenate([q - margin, q + margin])
    # Whole weights up to this total have exact sums, and targets that digits hold in full.
    most_whole = 2.0 ** min(form.bits * form.places - _FLOAT_BITS, _FLOAT_BITS - 1)
    may_hold_nan = HOST.dtype_name(x.dtype) in HOLDS_NAN

    def select(x: Array, where: Array | None, weights: Array) -> Selected:
        lanes = as_lanes(HOST, x, axes)
        order = lanes.argsort()
        if len(order) > 1:
            order += starts[:, None]
        values = lanes.take(order)
        chosen = weights if where is None else np.where(where, weights, 0)
        weight = as_lanes(HOST, chosen, axes).take(order).astype(np.float64, copy=False)
        least, most = weight.flat[weight.argmin()], weight.flat[weight.argmax()]
        slightest = least or weight.min(where=weight > 0, initial=1)
        if not (slightest > 1 / _RANGE and most < _RANGE):
            return exactly(x, where, weights)
        has_nan, count, ends = _NO_NAN, full, None
        if may_hold_nan and np.count_nonzero(values[:, -1] != values[:, -1]):
            nan = values != values
            has_nan, weight[nan], least = np.any(weight * nan, axis=1), 0, 0
        if least == 0:
            counts = weight > 0
            count = counts.sum(axis=1)
            ends = counts.argmax(axis=1), length - 1 - counts[:, ::-1].argmax(axis=1)
        sums = weight.cumsum(axis=1)
        found = _search(sums, brackets * sums[:, -1], ends)
        if found[:rows].tobytes() != found[rows:].tobytes():
            whole = np.sign(weight) if least == most else _as_whole(weight)
            if whole is None or whole.sum() > most_whole:
                return exactly(x, where, weights)
            sums = whole.cumsum(axis=1)
            rank = q * sums[:, -1]
            found = _search(sums, rank - rank_tolerance(rank), ends)
        return Selected(values.take(found[:rows] + starts), count, has_nan)

    return select


def _as_whole(weight: Array) -> Array | None:
    """The weights, with ones for those of a lane that has equal ones, if all are then whole."""
    ones = np.sign(weight)
    equal = (weight == ones * weight.max(axis=1, keepdims=True)).all(axis=1, keepdims=True)
    whole: Array = np.where(equal, ones, weight)
    return whole if (whole == np.floor(whole)).all() else None


def _search(sums: Array, targets: Array, ends: tuple[Array, Array] | None) -> Array:
    """Where rows of `sums` reach columns of `targets`, but not beyond the `ends` that weigh."""
    if len(sums) == 1:
        found = sums[0, :-1].searchsorted(targets)
    else:
        found = (sums[:, :-1] < targets[..., None]).sum(axis=2)
    return found if ends is None else np.minimum(np.maximum(found, ends[0]), ends[1])
