"""Launching the kernels of split.cu."""

from typing import Any

import numpy as np

from xops._backends import cuda
from xops._backends.device import Array, DeviceContext, to_host
from xops._backends.tiling import ceil_div
from xops._primitives.scatter.checks import Limit
from xops._primitives.scatter.cuda.words import index_type, unsigned, word_size
from xops._primitives.scatter.portable import split_by_sizes, split_rows

_SOURCE = cuda.source(__file__, "split.cu")
_COUNT = cuda.Kernel(_SOURCE, "count_tiles")
_MOVE = cuda.Kernel(_SOURCE, "move_tiles")

_THREADS = 128
_WARP = 32
# Cursors that a warp keeps in shared memory. The fewer, the more warps run at once; for more ids
# than the most, the portable sort serves.
_FEW_SLOTS, _MAX_SLOTS = 128, 1024


@split_rows.register("cupy")
def split_rows_cuda(ctx: DeviceContext, data: Array, ids: Array, limit: Limit) -> Any:
    """Split by a counting sort, in which each warp takes a tile of rows."""
    xp, rows, count = ctx.xp, ids.size, limit.stop
    # A warp moves 32 rows at a time, so a few very wide rows would leave the device idle.
    if count > _MAX_SLOTS or not 0 < data.size <= rows**2:
        return NotImplemented
    out = xp.empty((rows, *data.shape[ids.ndim :]), dtype=data.dtype)
    data, narrow = xp.ascontiguousarray(data), _narrow_copy(xp, ctx.to_device(ids), count)
    word = word_size(data.nbytes // rows, [data])
    blocks = cuda.blocks_for(rows, _THREADS, _THREADS)
    tile = ceil_div(rows, blocks * _THREADS) * _WARP
    constants: dict[str, Any] = {
        "Index": index_type(narrow),
        "Word": unsigned(word),
        "THREADS": _THREADS,
        "SLOTS": _FEW_SLOTS if count <= _FEW_SLOTS else _MAX_SLOTS,
    }

    counts = xp.empty((count, blocks * _THREADS // _WARP), dtype="int64")
    _COUNT(blocks, _THREADS, narrow, rows, tile, count, counts, **constants)
    ends = xp.cumsum(counts).reshape(counts.shape)
    totals = to_host(ends[:, -1])
    if totals[-1] != rows:
        limit.reject(ids)
    words = data.nbytes // rows // word
    _MOVE(blocks, _THREADS, narrow, rows, tile, count, ends, data, words, out, **constants)
    return split_by_sizes(ctx, out, np.diff(totals, prepend=0).tolist())


def _narrow_copy(xp: Any, ids: Array, count: int) -> Array:
    """Return a contiguous copy of `ids` in at most 16 bits, in which a bad id is still a bad one.

    The second kernel trusts the counts of the first, so both must read the very same ids.
    """
    if ids.itemsize <= 2:
        return ids.copy(order="C")
    narrow = xp.empty(ids.shape, dtype="uint16")
    return xp.minimum(ids.view(f"u{ids.itemsize}"), np.uint16(count), out=narrow)
