"""The loops that count digits."""

import numpy as np

from xops._backends.cpu.jit import kernel
from xops._backends.device import Array


@kernel
def count_first(words: Array, shift: int, counts: Array) -> None:
    for i in range(len(words)):
        counts[np.uint64(words[i] >> shift)] += 1


@kernel
def count_later(
    words: Array, branches: Array, rows: Array, shift: int, width: int, counts: Array
) -> None:
    """A word's upper half leads to a branch, and the rest of its prefix on to a row of `counts`.

    Words with another prefix go to branch 0 or row 0, since a test would often be mispredicted.
    """
    rest, digit = rows.shape[1] - 1, counts.shape[1] - 1
    for i in range(len(words)):
        word = words[i] >> shift
        row = rows[branches[np.uint64(words[i] >> 16)], np.uint64(word >> width & rest)]
        counts[row, np.uint64(word & digit)] += 1
