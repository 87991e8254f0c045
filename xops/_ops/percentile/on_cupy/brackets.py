"""Selection of a few ranks in one long lane, in one read. See brackets.cu."""

from typing import Any

import numpy as np

from xops._backends import cuda
from xops._backends.places import to_host
from xops._ops.percentile.on_cupy.lanes import Lanes, kernel
from xops._ops.percentile.selection import Ranks, Selected

_SAMPLE = kernel("brackets.cu", "draw_sample")
_PASS = kernel("brackets.cu", "count_and_keep")
_TAKE = kernel("brackets.cu", "take_values")

_THREADS = 256
_AT_ONCE = 16  # loads that a thread keeps in flight
_LEAST_LENGTH = 1 << 22  # below it the launches cost more than the reads that they save
_SAMPLED = 1 << 20  # four times the sample keeps half as many keys
_DEVIATIONS = 5.0  # a bracket's margin: it misses about once in two million
_MOST_BRACKETS = 5  # each slows the pass, until radix selection's reads are cheaper

Ints = np.ndarray[Any, Any]


def select(lanes: Lanes, ranks: Ranks) -> Selected | None:
    """The selection; or None where brackets do not pay, or one missed."""
    if lanes.number > 1 or lanes.length < _LEAST_LENGTH or lanes.x.itemsize == 1:
        return None
    fractions = _fractions(ranks, lanes.length)
    edges = len(fractions)
    if edges > 2 * _MOST_BRACKETS:
        return None
    place, xp = lanes.place, lanes.place.xp
    constants = lanes.constants() | {
        "THREADS": _THREADS,
        "AT_ONCE": _AT_ONCE,
        "BRACKETS": edges // 2,
    }

    sample, sampled = xp.empty(_SAMPLED, lanes.key_dtype), xp.zeros(1, "uint32")
    _SAMPLE(_SAMPLED // _THREADS, _THREADS, *lanes.arguments(), sample, sampled, **constants)
    sample.sort()

    share = np.sum(fractions[1::2] - fractions[::2] + _width())
    pool = xp.empty(edges + int(lanes.length * min(1, 1.5 * share)), lanes.key_dtype)
    totals = xp.zeros(3 + 2 * edges, "int64")
    _PASS(
        cuda.blocks_for(lanes.length, _THREADS * _AT_ONCE, _THREADS),
        _THREADS,
        *lanes.arguments(),
        *(sample, sampled, place.put(fractions), _DEVIATIONS, pool, pool.size, totals),
        **constants,
    )
    (kept, count, nan), under, through = np.split(to_host(totals), [3, 3 + edges])
    places = _places(ranks(np.array([count]))[:, 0], under, through)
    if places is None or edges + kept > pool.size:
        return None

    pool[edges : edges + kept].sort()
    values = xp.empty((len(places), 1), lanes.x.dtype)
    blocks = -(-len(places) // _THREADS)
    _TAKE(blocks, _THREADS, pool, place.put(places), len(places), values, **constants)
    return Selected(values, totals[1:2], place.put(np.array([nan > 0])))


def _width() -> float:
    """The most of a lane that the margins of one bracket are expected to hold."""
    return _DEVIATIONS / _SAMPLED**0.5


def _fractions(ranks: Ranks, length: int) -> np.ndarray[Any, Any]:
    """Where in the lane each bracket starts and ends. Ranks whose margins touch share one."""
    at = np.unique(ranks(np.array([length]))) / length
    apart = np.diff(at) > _width()
    return np.stack([at[np.r_[True, apart]], at[np.r_[apart, True]]], axis=1).ravel()


def _places(ranks: Ints, under: Ints, through: Ints) -> Ints | None:
    """Each rank's place in the sorted pool, given the keys under and through each edge."""
    edge = np.searchsorted(through, ranks, side="right")  # the first that is not below the key
    if edge.max() == len(through):
        return None
    on_edge = ranks >= under[edge]
    if not np.all(on_edge | (edge % 2 == 1)):
        return None
    kept_through = np.cumsum(np.maximum(under[1::2] - through[::2], 0))
    return np.where(on_edge, edge, len(through) + kept_through[edge // 2] - (under[edge] - ranks))
