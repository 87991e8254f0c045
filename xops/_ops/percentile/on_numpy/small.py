"""Ordering the lanes of an array that is too small to be worth a compiled kernel."""

import numpy as np

from xops._backends.places import Array, Place

# From this length, partitioning a lane about one rank beats sorting it.
_LONG = 1024
# NumPy's vector instructions serve these wider dtypes, up to twenty times as fast.
_WIDER = {np.dtype(narrow): np.int16 for narrow in "bB"}


def at_ranks(place: Place, lanes: Array, ranks: Array) -> Array:
    is_half = lanes.itemsize == 2 and lanes.dtype.kind not in "iu"
    work = lanes.astype(np.float32 if is_half else _WIDER.get(lanes.dtype, lanes.dtype), order="C")
    if ranks.shape[1] > 1:
        work.sort()
        return work[np.arange(len(work)), ranks]
    if work.shape[1] >= _LONG and (last := ranks.max()) - (first := ranks.min()) <= 1:
        work.partition(first)
        work[:, last] = work[:, last:].min(axis=1) if last > first else work[:, first]
    else:
        work.sort()
    return work.T[ranks[:, 0]]
