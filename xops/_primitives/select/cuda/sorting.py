"""Selection in one lane by sorting its keys, which takes the fewest launches. See sorting.cu."""

from typing import Any

import numpy as np

from xops._backends import cuda
from xops._backends.device import Array, to_host
from xops._backends.tiling import ceil_div
from xops._primitives.select.cuda.lanes import Lanes, kernel
from xops._primitives.select.portable import Ranks, Selected

_DRAW = kernel("sorting.cu", "draw_keys")
_TAKE = kernel("sorting.cu", "take_values")

_THREADS = 256
_LONGEST = 1 << 24  # beyond it a sort costs more than the launches that it saves


def pays(lanes: Lanes) -> bool:
    return lanes.number == 1 and lanes.length <= _LONGEST


def select(lanes: Lanes, ranks: Ranks) -> Selected:
    keys, totals = sorted_keys(lanes, lanes.length)
    count, nan = to_host(totals).tolist()
    return take(lanes, keys, ranks(np.array([count]))[:, 0], count, nan)


def sorted_keys(lanes: Lanes, size: int) -> tuple[Array, Array]:
    """Return `size` sorted keys from all over the lane, and how many count and are NaN."""
    xp = lanes.ctx.xp
    keys, totals = xp.empty(size, dtype=lanes.key_dtype), xp.zeros(2, dtype="uint32")
    blocks = cuda.blocks_for(size, _THREADS, _THREADS)
    _DRAW(blocks, _THREADS, *lanes.arguments(), keys, size, totals, **lanes.constants())
    keys.sort()
    return keys, totals


def take(
    lanes: Lanes, keys: Array, positions: np.ndarray[Any, Any], count: int, nan: int
) -> Selected:
    """Return the selection, given the positions of the wanted keys."""
    xp, wanted = lanes.ctx.xp, len(positions)
    table = lanes.ctx.to_device(np.concatenate([[count, nan], positions], dtype=np.int64))
    values, has_nan = xp.empty((wanted, 1), dtype=lanes.x.dtype), xp.empty(1, dtype="bool")
    blocks = ceil_div(wanted, _THREADS)
    _TAKE(blocks, _THREADS, keys, table, wanted, values, has_nan, **lanes.constants())
    return Selected(values, table[:1], has_nan)
