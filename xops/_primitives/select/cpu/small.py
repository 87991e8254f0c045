"""Selection by NumPy's own sort and partition, for work that does not repay a compiled kernel."""

from functools import cache
from typing import Any

import numpy as np

from xops._backends.device import Array, DeviceContext
from xops._primitives.select.portable import at_ranks

# From this length, partitioning a lane about one rank beats sorting it.
_LONG = 1024
# longdouble has no vector sort, so partitioning about this many ranks still beats sorting it.
_FEW_RANKS = 16


@at_ranks.register("numpy")
def at_ranks_cpu(ctx: DeviceContext, lanes: Array, ranks: Array) -> Array:
    rows = lanes.astype(sort_type(lanes.dtype), order="C")
    _arrange(rows, ranks)
    return rows.T[ranks[:, 0]] if ranks.shape[1] == 1 else rows[np.arange(len(rows)), ranks]


@cache
def sort_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the dtype to sort values of `dtype` in: one that NumPy has vector code for.

    That is ten to twenty times as fast. It has none for bytes, nor for 16 bits before Ice Lake.
    """
    if dtype.itemsize > 2:
        return dtype
    if dtype.kind not in "iu":
        return np.dtype(np.float32)
    if "AVX512_ICL" not in np.show_config("dicts")["SIMD Extensions"].get("found", ()):
        return np.dtype(np.int32)
    return dtype if dtype.itemsize == 2 else np.dtype(np.int16)


def _arrange(rows: Array, ranks: Array) -> None:
    """Put the right value at each of `ranks` in every row; the rest may be overwritten."""
    if rows.shape[1] >= _LONG:
        first, last = ranks.min(), ranks.max()
        if last - first <= 1:  # NumPy has vector instructions for one rank, but not for two
            rows.partition(first)
            if last > first:
                # A date that is left out is NaT, which sorts last but would win a `min`.
                least = np.fmin if rows.dtype.kind in "mM" else np.minimum
                rows[:, last] = least.reduce(rows[:, last:], axis=1)
            return
        if rows.itemsize > 8 and len(distinct := np.unique(ranks)) <= _FEW_RANKS:
            rows.partition(distinct)
            return
    rows.sort()
