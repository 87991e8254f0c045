"""The primitive under a partition. See partition.cu."""

from itertools import pairwise
from typing import Any

from xops._backends import cuda
from xops._backends.device import Array, DeviceContext, to_host
from xops._primitives.scatter.cuda.words import index_type, unsigned, word_size
from xops._primitives.scatter.portable import cut, split_rows

_SOURCE = cuda.source(__file__, "partition.cu")
_COUNT = cuda.Kernel(_SOURCE, "count_runs")
_MOVE = cuda.Kernel(_SOURCE, "move_runs")

_THREADS = 128
# Cursors that a warp keeps in shared memory. The fewer, the more warps run at once; for more ids
# than the most, the portable sort serves.
_FEW_SLOTS, _MOST_SLOTS = 128, 1024


@split_rows.register("cupy")
def split_rows_cuda(ctx: DeviceContext, data: Array, ids: Array, count: int) -> Any:
    xp, rows = ctx.xp, ids.size
    # A warp moves 32 rows at a time, so a few very wide rows would leave the device idle.
    if count > _MOST_SLOTS or not 0 < data.size <= rows**2:
        return NotImplemented
    out = xp.empty((rows, *data.shape[ids.ndim :]), dtype=data.dtype)
    data, ids = xp.ascontiguousarray(data), xp.ascontiguousarray(ids)
    word = word_size(data.nbytes // rows, [data])
    blocks = cuda.blocks_for(rows, _THREADS, _THREADS)
    run = -(-rows // (blocks * _THREADS)) * 32
    constants: dict[str, Any] = {
        "Index": index_type(ids),
        "Word": unsigned(word),
        "THREADS": _THREADS,
        "SLOTS": _FEW_SLOTS if count <= _FEW_SLOTS else _MOST_SLOTS,
    }

    counts = xp.empty((count, blocks * _THREADS // 32), dtype="int64")
    _COUNT(blocks, _THREADS, ids, rows, run, count, counts, **constants)
    ends = xp.cumsum(counts).reshape(counts.shape)
    totals = to_host(ends[:, -1]).tolist()
    if totals[-1] < rows:
        return None
    words = data.nbytes // rows // word
    _MOVE(blocks, _THREADS, ids, rows, run, count, ends, data, words, out, **constants)
    return cut(ctx, out, [end - start for start, end in pairwise([0, *totals])])
