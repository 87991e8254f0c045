"""Selection on the host: which algorithm suits the lanes, and the way to it and back."""

from math import prod
from typing import Any

import numpy as np

from xops._backends.cpu import has_numba
from xops._backends.places import Place
from xops._ops.percentile.on_numpy import longdouble
from xops._ops.percentile.on_numpy.groups import select_portably
from xops._ops.percentile.on_numpy.layout import Array, Lanes, memory_order
from xops._ops.percentile.on_numpy.small import at_ranks
from xops._ops.percentile.on_numpy.weighted import reach, select_by_weight
from xops._ops.percentile.selection import Ranks, Selected

__all__ = [
    "at_ranks",
    "count_digits",
    "reach",
    "select",
    "select_by_weight",
]

# Up to this much work, NumPy's sort is as fast as the kernels, and Numba need not be loaded. An
# element counts as one and a lane as _WORK_PER_LANE; a tiny array is never worth that wait.
_LITTLE_WORK = 2**15
_WORK_PER_LANE = 24
_TINY = 10_000
# Loading Numba takes as long as NumPy does to count some thousands of such blocks.
_FEW_WORDS = 2**16


def select(place: Place, x: Array, axes: tuple[int, ...], where: Array | None, ranks: Ranks) -> Any:
    if x.size < _TINY or _is_little_work(x, axes):
        return NotImplemented
    kept, reduced = memory_order(x.shape, x.strides, axes)
    order = kept + reduced
    mask = None if where is None else where.transpose(order)
    found = _select(Lanes(np.asarray(x).transpose(order), mask, len(kept)), ranks)
    if list(kept) == sorted(kept):
        return found
    return Selected(*(_row_major(array, x.shape, kept) for array in found))


def count_digits(place: Place, words: Array, leading: Array | None) -> Any:
    if words.size < _FEW_WORDS or not has_numba():
        return NotImplemented
    from xops._ops.percentile.on_numpy import digits

    return digits.count_digits(words, leading)


def _is_little_work(x: Array, axes: tuple[int, ...]) -> bool:
    lanes = x.size // prod([x.shape[axis] for axis in axes])
    sorts_fast = x.dtype.char not in "mMg"
    return sorts_fast and x.size + lanes * _WORK_PER_LANE < _LITTLE_WORK


def _select(lanes: Lanes, ranks: Ranks) -> Selected:
    if lanes.x.itemsize > 8 and has_numba():
        return longdouble.select_by_rounding(lanes, ranks, _select_rounded)
    if lanes.x.itemsize > 8 or not has_numba():
        return select_portably(lanes, ranks)
    from xops._ops.percentile.on_numpy.routes import select_by_keys

    return select_by_keys(lanes, ranks)


def _select_rounded(lanes: Lanes, ranks: Ranks) -> Selected:
    return _select(lanes._replace(x=lanes.x.astype(np.float64)), ranks)


def _row_major(array: Array, shape: tuple[int, ...], kept: tuple[int, ...]) -> Array:
    """Renumber lanes, the last axis of `array`, from the order of `kept` to that of the axes."""
    if array.shape[-1] == 1:
        return array
    boxed = array.reshape(-1, *(shape[axis] for axis in kept))
    return boxed.transpose(0, *np.argsort(kept) + 1).reshape(array.shape)
