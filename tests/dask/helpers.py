"""Making Dask arrays for tests, and looking into their graphs."""

import numpy as np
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
