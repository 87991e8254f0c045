"""Counting digits on the host."""

from typing import Any

import numpy as np

from xops._backends.cpu import should_compile
from xops._backends.device import Array, DeviceContext
from xops._primitives.select.dask.counting import FIRST_BITS, count_digits


@count_digits.register("numpy")
def count_digits_cpu(
    ctx: DeviceContext, words: Array, prefixes: Array, known: int, width: int
) -> Any:
    if not should_compile(words.size):
        return NotImplemented
    from xops._backends.cpu.jit import read_only
    from xops._primitives.select.dask.on_numpy import kernels

    shift = 8 * words.itemsize - known - width
    counts = np.zeros((1 + len(prefixes), 2**width), np.int64)
    if not known:
        kernels.count_first(read_only(words), shift, counts[1])
        return counts[1:]
    rest = known - FIRST_BITS
    firsts, branch = np.unique(prefixes >> rest, return_inverse=True)
    branches = np.zeros(2**FIRST_BITS, np.uint32)
    branches[firsts] = np.arange(1, 1 + len(firsts))
    rows = np.zeros((1 + len(firsts), 2**rest), np.uint32)
    rows[1 + branch, prefixes % 2**rest] = np.arange(1, 1 + len(prefixes))
    kernels.count_later(read_only(words), branches, rows, shift, width, counts)
    return counts[1:]
