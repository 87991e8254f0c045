"""The compiled loops of a partition.

Each takes a run of `size` ids that starts at the address `ids` and has the dtype of `like`.
"""

from typing import Any

import numpy as np

from xops._backends.cpu.jit import kernel
from xops._backends.places import Array
from xops._ops.routing.on_numpy.addresses import CACHE_LINE, copy, load, prefetch

# The bytes in a register, and so the outputs that `deal_to_few` can serve.
FEW = 8


@kernel
def tally(ids: int, like: Array, size: int, counts: Array) -> None:
    """Count the ids in the columns of `counts`, whose last takes all that are out of range.

    Its rows, a power of two, take turns, so that an addition need not wait for the one before.
    """
    turn, last = np.uint64(len(counts) - 1), np.uint64(counts.shape[1] - 1)
    for k in range(size):
        counts[np.uint64(k) & turn, min(np.uint64(load(ids, k, like)), last)] += 1


@kernel
def deal(
    ids: int, like: Array, size: int, rows: int, stride: int, width: int, fixed: Any, cursors: Array
) -> None:
    """Copy each row to the address that `cursors` holds for its id, and move that on."""
    width = len(fixed) if len(fixed) else width
    for k in range(size):
        output = np.uint64(load(ids, k, like))
        target = cursors[output]
        cursors[output] = target + width
        prefetch(target + CACHE_LINE)
        copy(target, rows + k * stride, width)


@kernel
def deal_to_few(
    ids: int, like: Array, size: int, rows: int, stride: int, width: int, fixed: Any, cursors: Array
) -> None:
    """`deal`, where so few cursors would each keep waiting for their own last store.

    Instead the rows that an output gets are counted in one byte of a register, 255 at a time.
    """
    width = len(fixed) if len(fixed) else width
    for start in range(0, size, 255):
        dealt = 0
        for k in range(start, min(start + 255, size)):
            output = load(ids, k, like)
            target = cursors[np.uint64(output)] + (dealt >> 8 * output & 255) * width
            copy(target, rows + k * stride, width)
            dealt += 1 << 8 * output
        for output in range(len(cursors)):
            cursors[output] += (dealt >> 8 * output & 255) * width
