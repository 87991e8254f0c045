"""Top-k by selection, in NumPy or CuPy: only what reaches the k-th best value is sorted."""

from functools import partial

import numpy as np

from xops._backends.device import Array, DeviceContext, context_of
from xops._primitives.select.portable import Ranks, find_valid, select
from xops._primitives.sort.portable import argsort_rows
from xops._primitives.topk.portable import best_positions

# No shorter row is sampled.
_LONG = 2**15


def kth_best(ctx: DeviceContext, rows: Array, where: Array | None, k: int, largest: bool) -> Array:
    """Return a column with each row's `k`-th best value, or its worst if it has fewer."""
    ranks, expected = partial(_rank, k, largest), rows.shape[1]
    # A long row is sampled, which takes ranks in proportion to the count, and so needs that first.
    for _ in range(2 if expected >= _LONG else 0):
        values, count, _ = select(ctx, rows, (1,), where, partial(_scaled, ranks, expected))
        least, most = int(count.min()), int(count.max())
        if least == expected:
            return values.T
        if not 0 < least == most:
            break
        expected = least
    return select(ctx, rows, (1,), where, ranks).values.T


def _rank(k: int, largest: bool, count: Array) -> Array:
    xp = context_of(count).xp
    return xp.maximum(count - k if largest else xp.minimum(count, k) - 1, 0)[None, :]


def _scaled(ranks: Ranks, expected: int, count: Array) -> Array:
    """Return the same share of each count as `ranks` takes of the `expected` one."""
    (rank,) = ranks(np.array([expected]))[0].tolist()
    return (count * ((rank + 0.5) / expected)).astype(np.int64)[None, :]


@best_positions.register("cupy")
def by_threshold(
    ctx: DeviceContext, rows: Array, where: Array | None, k: int, largest: bool
) -> Array:
    xp, threshold = ctx.xp, kth_best(ctx, rows, where, k, largest)
    candidates = rows >= threshold if largest else rows <= threshold
    if where is not None:
        candidates &= where
    candidates[:, :k] = True  # among these are all the missing values that a short row needs
    lane, position = xp.divmod(xp.flatnonzero(candidates), rows.shape[1])

    values = rows[lane, position][None, :]
    valid, _ = find_valid(ctx, values, None if where is None else where[lane, position][None, :])
    (order,) = argsort_rows(ctx, values, valid, descending=largest)
    order = order[xp.argsort(lane[order], stable=True)]
    starts = xp.searchsorted(lane, xp.arange(len(rows)))
    return position[order[starts[:, None] + xp.arange(k)]]
