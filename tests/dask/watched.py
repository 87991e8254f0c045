import threading
import weakref
from collections import Counter

import dask.array as da
import numpy as np


class Watched:
    """A stored array of 0, 1, 2, ... that knows how it is read, and how many blocks are alive."""

    dtype = np.dtype("float64")

    def __init__(self, *shape):
        self.shape, self.ndim = shape, len(shape)
        self.values = np.arange(np.prod(shape), dtype=self.dtype).reshape(shape)
        self.reads, self.alive, self.most_alive = Counter(), 0, 0
        self.lock = threading.RLock()

    def __getitem__(self, key):
        block = self.values[key].copy()
        self._count(1)
        with self.lock:
            self.reads[str(key)] += 1
        weakref.finalize(block, self._count, -1)
        return block

    def _count(self, change):
        with self.lock:
            self.alive += change
            self.most_alive = max(self.most_alive, self.alive)

    def lazy(self, chunks):
        meta = np.empty((0,) * self.ndim, self.dtype)
        return da.from_array(self, chunks, name=False, meta=meta)

    @property
    def passes(self):
        (count,) = set(self.reads.values())
        return count
