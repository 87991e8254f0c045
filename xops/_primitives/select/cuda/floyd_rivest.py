"""Selection of a few ranks in one long lane, in one read. See floyd_rivest.cu."""

from functools import lru_cache
from typing import Any

import numpy as np

from xops._backends import cuda
from xops._backends.device import to_host
from xops._primitives.select.cuda import sorting
from xops._primitives.select.cuda.lanes import Lanes, kernel
from xops._primitives.select.portable import Ranks, Selected

_PASS = kernel("floyd_rivest.cu", "count_and_keep")

_THREADS = 256
_AT_ONCE = 16  # loads that a thread keeps in flight
_SAMPLED = 1 << 20  # four times the sample keeps half as many keys
_DEVIATIONS = 5.0  # a bracket's margin: it misses about once in two million
_MOST_BRACKETS = 5  # each slows the pass, until radix selection's reads are cheaper

Ints = np.ndarray[Any, Any]


def select(lanes: Lanes, ranks: Ranks) -> Selected | None:
    """Select in the lane, or return None if brackets do not pay or one missed."""
    if lanes.number > 1 or lanes.x.itemsize == 1:
        return None
    fractions = _fractions(ranks, lanes.length)
    edges = len(fractions)
    if edges > 2 * _MOST_BRACKETS:
        return None
    xp = lanes.ctx.xp
    sample, sampled = sorting.sorted_keys(lanes, _SAMPLED)
    share = np.sum(fractions[1::2] - fractions[::2] + _width())
    pool = xp.empty(edges + int(lanes.length * min(1, 1.5 * share)), dtype=lanes.key_dtype)
    totals = xp.zeros(3 + 2 * edges, dtype="int64")
    _PASS(
        cuda.blocks_for(lanes.length, _THREADS * _AT_ONCE, _THREADS),
        _THREADS,
        *lanes.arguments(),
        *(sample, sampled, cuda.by_value(fractions), _DEVIATIONS, pool, pool.size, totals),
        **lanes.constants(),
        THREADS=_THREADS,
        AT_ONCE=_AT_ONCE,
        BRACKETS=edges // 2,
    )
    counts = to_host(totals)
    (kept, count, nan), (under, through) = counts[:3], counts[3:].reshape(2, edges)
    if edges + kept > pool.size:
        return None
    pool[edges : edges + kept].sort()
    positions = _positions(ranks(np.array([count]))[:, 0], under, through)
    return None if positions is None else sorting.take(lanes, pool, positions, count, nan)


def _width() -> float:
    """Return the most of a lane that the margins of one bracket are expected to hold."""
    return _DEVIATIONS / _SAMPLED**0.5


@lru_cache(maxsize=64)
def _fractions(ranks: Ranks, length: int) -> np.ndarray[Any, Any]:
    """Return where in the lane each bracket starts and ends. Ranks that lie close share one."""
    at = np.unique(ranks(np.array([length]))) / length
    apart = np.diff(at) > _width()
    return np.stack([at[np.r_[True, apart]], at[np.r_[apart, True]]], axis=1).ravel()


def _positions(ranks: Ints, under: Ints, through: Ints) -> Ints | None:
    """Return each rank's position in the sorted pool, given the keys under and up to each edge."""
    edge = np.searchsorted(through, ranks, side="right")  # the first that is not below the key
    if edge.max() == len(through):
        return None
    on_edge = ranks >= under[edge]
    if not np.all(on_edge | (edge % 2 == 1)):
        return None
    kept_through = np.cumsum(np.maximum(under[1::2] - through[::2], 0))
    return np.where(on_edge, edge, len(through) + kept_through[edge // 2] - (under[edge] - ranks))
