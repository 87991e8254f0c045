"""Bins of keys that a sample fills about equally, and that are found without a search.

Few data are spread evenly over their range, so the bins are the leaves of a tree. Each node cuts a
range of keys into steps of a power of two, and its end bins take in all that lies outside.
"""

from typing import NamedTuple

import numpy as np

from xops._primitives.select.cpu.layout import Array

# A node is two words, since each costs a gather: its least key, and three fields in one. From the
# top these are its first child, the number of its last child among its own, and the bits of a step.
FIRST_SHIFT, LAST_SHIFT = 36, 8
LAST_MASK, STEP_MASK = 2 ** (FIRST_SHIFT - LAST_SHIFT) - 1, 2**LAST_SHIFT - 1
MAX_BINS = 2**21
"""The most bins that a level should add: the fields can number some dozens of such levels."""

# Rounding a step up to a power of two leaves at least two of these parts.
_MIN_PARTS = 4


class Bins(NamedTuple):
    """A tree whose leaves all lie at `depth`, and are numbered by rising key."""

    nodes: Array = np.zeros((2, 0), np.int64)
    """The two words of each inner node, level by level. Leaves are numbered on from there."""
    depth: int = 0
    size: int = 1
    """The number of leaves."""

    def find(self, keys: Array) -> Array:
        """Return the bin of each key."""
        node = np.zeros(len(keys) if self.depth == 0 else 1, np.int64)
        for _ in range(self.depth):
            low, fields = self.nodes.take(node, axis=1)
            beyond = (np.maximum(keys, low) - low).view(np.uint64)
            steps = beyond >> (fields & STEP_MASK).view(np.uint64)
            last = (fields >> LAST_SHIFT & LAST_MASK).view(np.uint64)
            node = (fields >> FIRST_SHIFT) + np.minimum(steps, last).view(np.int64)
        leaves: Array = node - self.nodes.shape[1]
        return leaves

    def subdivide(self, sample: Array, size: int, wanted: Array | None = None) -> "Bins":
        """Return a deeper tree, with up to about `size` more bins where a sorted sample lies.

        If only some bins are `wanted`, each run of the others becomes a single bin.
        """
        counts = np.bincount(self.find(sample), minlength=self.size)
        (sampled,) = counts.nonzero()
        counts = counts[sampled]
        stops = counts.cumsum()
        low = sample[stops - counts]
        width = (sample[stops - 1] - low).view(np.uint64)
        parts = counts * size // max(len(sample), 1) + _MIN_PARTS
        step_bits = np.frexp(width // parts.view(np.uint64))[1].astype(np.uint64)
        last = (width >> step_bits).view(np.int64)

        children = np.ones(self.size, np.int64)
        if wanted is not None:
            children[:-1] = wanted[:-1] | wanted[1:]
        children[sampled] = last + 1
        first_leaf = self.nodes.shape[1] + self.size
        level = np.zeros((2, self.size), np.int64)
        level[1] = (first_leaf + children.cumsum() - children) << FIRST_SHIFT
        level[0, sampled] = low
        level[1, sampled] |= last << LAST_SHIFT | step_bits.view(np.int64)
        return Bins(np.concatenate([self.nodes, level], 1), self.depth + 1, int(children.sum()))
