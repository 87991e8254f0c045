"""Making Dask arrays for tests, and looking into their graphs."""

import numpy as np
from dask.callbacks import Callback
from dask.core import flatten
from dask.sizeof import sizeof
from dask.utils import key_split


def random_chunks(rng, shape, most=6):
    """Uneven chunks, some of them empty."""
    cuts = (np.sort(rng.integers(0, size + 1, rng.integers(most))) for size in shape)
    return tuple(
        tuple(np.diff([0, *inner, size]).tolist()) for inner, size in zip(cuts, shape, strict=True)
    )


def steps(array):
    """The last words of the names that the dashboard would show."""
    return {key_split(key).rpartition("-")[2] for key in dict(array.dask)}


def unknown(array, axes=(0,)):
    """The same blocks, with their sizes along `axes` forgotten."""
    chunks = [(np.nan,) * len(c) if axis in axes else c for axis, c in enumerate(array.chunks)]
    return array.map_blocks(np.asarray, chunks=chunks, meta=array._meta) if axes else array


def needed(array, source):
    """The blocks of `source` that computing `array` takes."""
    kept = array.dask.cull(set(flatten(array.__dask_keys__())))
    return {key[1:] for key in dict(kept) if key[0] == source.name}


def most_held(array, keep=False):
    """The most bytes that the scheduler holds while each block of `array` is made.

    Unless they are to be kept, the blocks are dropped at once.
    """
    sizes = []

    def weigh(key, result, graph, state, worker):
        sizes.append(sum(map(sizeof, state["cache"].values())))

    with Callback(posttask=weigh):
        (array if keep else array.max()).compute(scheduler="sync")
    return max(sizes)
