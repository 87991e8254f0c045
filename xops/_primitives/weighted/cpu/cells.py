"""Buckets of keys that a sample fills about equally.

Few data are spread evenly over their range, so it is cut twice: into equal cells, and then what the
sample has in each cell into equal buckets. A cut has a least key, beyond which it counts in steps
of a power of two up to a last part; its ends take in all that lies outside.
"""

from typing import Any

import numpy as np

from xops._backends.cpu.jit import dense, helper
from xops._primitives.select.cpu.calling import vector_kernel
from xops._primitives.select.cpu.layout import Array
from xops._primitives.weighted.cpu import vectors

# More cells follow the sample more closely, but crowd the first-level cache.
_CELLS = 1024
# A cut is two words, since each costs a gather: its least key, and three numbers in one. From the
# top these are that of its first part, how many more it has, and the bits of a step.
_FIRST, _MORE = 36, 8
_MOST_BUCKETS = 2**26


def lay_out(sample: Array, size: int) -> tuple[Array, int]:
    """The cuts for up to about `size` buckets, with that into cells last; and their number."""
    cuts = np.zeros((2, _CELLS + 1), np.int64)
    return cuts, _lay_out(np.sort(sample), min(size, _MOST_BUCKETS), cuts)


def span_of(cuts: Array, buckets: Array) -> tuple[int, int]:
    """The first and last of the cells that hold ascending `buckets`."""
    first, last = (cuts[1, :_CELLS] >> _FIRST).searchsorted(buckets[[0, -1]], "right").tolist()
    return first - 1, last - 1


@vector_kernel
def _lay_out(sample: Array, size: int, cuts: Array) -> int:
    if len(sample):
        _cut(cuts, _CELLS, sample[0], sample[-1], 0, _CELLS)
    stop = number = 0
    for cell in range(_CELLS):
        start = stop
        while stop < len(sample) and vectors.least(cells_of(cuts, sample[stop])) == cell:
            stop += 1
        if stop > start:
            most = size * (stop - start) // len(sample) + 2
            number += _cut(cuts, cell, sample[start], sample[stop - 1], number, most)
        else:
            number += _cut(cuts, cell, 0, 0, number, 1)
    return number


@helper
def _cut(cuts: Array, which: int, low: int, high: int, first: int, most: int) -> int:
    """Cut a range of keys into at most `most` parts, numbered from `first`. Return how many."""
    more, shift = np.uint64(high - low), 0
    while more >= np.uint64(most):
        more, shift = more >> np.uint64(1), shift + 1
    cuts[0, which], cuts[1, which] = low, first << _FIRST | np.int64(more) << _MORE | shift
    return int(np.int64(more)) + 1


@helper
def _parts(keys: Any, low: Any, fields: Any) -> Any:
    beyond = vectors.subtract(vectors.maximum(keys, low), low)
    steps = vectors.shift_unsigned(beyond, vectors.both(fields, 63))
    more = vectors.both(vectors.shift_down(fields, _MORE), (1 << _FIRST - _MORE) - 1)
    return vectors.add(vectors.shift_down(fields, _FIRST), vectors.minimum_unsigned(steps, more))


@helper
def cells_of(cuts: Array, keys: Any) -> Any:
    """The cell of each of a vector of keys."""
    return _parts(keys, cuts[0, _CELLS], cuts[1, _CELLS])


@helper
def buckets_of(cuts: Array, keys: Any) -> Any:
    """The bucket of each of a vector of keys."""
    cells, cuts = cells_of(cuts, keys), dense(cuts)
    return _parts(keys, vectors.gather(cuts[0], cells), vectors.gather(cuts[1], cells))
