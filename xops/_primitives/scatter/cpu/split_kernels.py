"""The compiled loops of a partition. Each takes tile `t`, whose ids have the type of `like`."""

from functools import lru_cache
from typing import Any

import numpy as np

from xops._backends.cpu.intrinsics import load, prefetch
from xops._backends.cpu.jit import entry, helper, kernel
from xops._backends.cpu.memory import CACHE_LINE
from xops._backends.device import Array
from xops._primitives.scatter.cpu import headers
from xops._primitives.scatter.cpu.copying import Form, copy_row, width_of
from xops._primitives.scatter.cpu.tiles import COUNT, INDEX, ITEM_STEP, ROW_STEP, SOURCE

# With few outputs, a counter in memory would keep waiting for its own last store. So up to this
# many are counted in the bytes of one register, in runs that a byte can count.
_FEW, _RUN = 8, 224


@kernel
def tally(tiles: Array, t: int, counts: Array, like: Any) -> None:
    """Count the ids in row `t` of `counts`, leaving out those that it has no column for."""
    ids, size, outputs = tiles[t, INDEX], tiles[t, COUNT], counts.shape[1]
    own = np.zeros(outputs, np.int64)  # apart from other threads' counts
    if outputs > _FEW:
        for k in range(size):
            slot = np.uint64(load(ids, k, like))
            if slot < np.uint64(outputs):
                own[slot] += 1
    else:
        for start in range(0, size, _RUN):
            seen = 0
            for k in range(start, min(start + _RUN, size)):
                output = load(ids, k, like)
                seen += int(np.uint64(output) < np.uint64(_FEW)) << (8 * output & 63)
            for output in range(outputs):
                own[output] += _byte(seen, output)
    for output in range(outputs):
        counts[t, output] = own[output]


@lru_cache(maxsize=256, typed=True)
def dealer(form: Form, like: Any) -> Any:
    """`deal` as compiled. To choose by a form's type takes a microsecond."""
    table = np.empty((0, 0), np.int64)
    return entry(deal, table, 0, table, 0, form, like)


@kernel
def deal(tiles: Array, t: int, ends: Array, outputs: int, form: Form, like: Any) -> None:
    """Copy the rows to the tuple of arrays with the id `outputs`, after those of earlier tiles.

    `ends` has the running sums of the tiles' counts.
    """
    ids, size, width = tiles[t, INDEX], tiles[t, COUNT], width_of(form)
    source, row_step, item_step = tiles[t, SOURCE], tiles[t, ROW_STEP], tiles[t, ITEM_STEP]
    cursors = np.empty(ends.shape[1], np.int64)
    for output in range(len(cursors)):
        before = ends[t - 1, output] if t else 0
        cursors[output] = headers.start(headers.item(outputs, output)) + before * width
    if len(cursors) > _FEW:
        for k in range(size):
            slot = np.uint64(load(ids, k, like))
            target = cursors[slot]
            cursors[slot] = target + width
            prefetch(target + CACHE_LINE)
            copy_row(target, source + k * row_step, item_step, 0, form)
        return
    for start in range(0, size, _RUN):
        dealt = 0
        for k in range(start, min(start + _RUN, size)):
            output = load(ids, k, like)
            target = cursors[np.uint64(output)] + _byte(dealt, output) * width
            copy_row(target, source + k * row_step, item_step, 0, form)
            dealt += 1 << 8 * output
        for output in range(len(cursors)):
            cursors[output] += _byte(dealt, output) * width


@helper
def _byte(register: int, number: int) -> int:
    return register >> 8 * number & 255
