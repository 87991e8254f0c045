"""Ordering the lanes of an array that is too small to be worth a compiled kernel."""

import numpy as np

from xops._backends.device import Array, DeviceContext
from xops._primitives.select.portable import at_ranks

# From this length, partitioning a lane about one rank beats sorting it.
_LONG = 1024
# longdouble has no vector sort, so partitioning about this many ranks still beats sorting it.
_FEW_RANKS = 16
# NumPy's vector instructions serve these wider dtypes, up to twenty times as fast.
_WIDER = {np.dtype(narrow): np.int16 for narrow in "bB"}


@at_ranks.register("numpy")
def at_ranks_cpu(ctx: DeviceContext, lanes: Array, ranks: Array) -> Array:
    is_half = lanes.itemsize == 2 and lanes.dtype.kind not in "iu"
    work = lanes.astype(np.float32 if is_half else _WIDER.get(lanes.dtype, lanes.dtype), order="C")
    _arrange(work, ranks)
    return work.T[ranks[:, 0]] if ranks.shape[1] == 1 else work[np.arange(len(work)), ranks]


def _arrange(work: Array, ranks: Array) -> None:
    """Put the right value at each of `ranks` in every row; the rest may be overwritten."""
    if work.shape[1] >= _LONG:
        first, last = ranks.min(), ranks.max()
        if last - first <= 1:  # NumPy has vector instructions for one rank, but not for two
            work.partition(first)
            if last > first:
                # A date that is left out is NaT, which sorts last but would win a `min`.
                least = np.fmin if work.dtype.kind in "mM" else np.minimum
                work[:, last] = least.reduce(work[:, last:], axis=1)
            return
        if work.itemsize > 8 and len(distinct := np.unique(ranks)) <= _FEW_RANKS:
            work.partition(distinct)
            return
    work.sort()
