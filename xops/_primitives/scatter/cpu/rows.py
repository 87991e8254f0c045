"""How kernels copy a row, and what a move of rows needs around it. Importing this loads Numba."""

from functools import cache, lru_cache
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from xops._backends.cpu import threads
from xops._backends.cpu.intrinsics import copy, prefetch
from xops._backends.cpu.jit import helper
from xops._backends.cpu.memory import aligned_empty
from xops._backends.device import Array
from xops._backends.tiling import ceil_div, split_range
from xops._primitives.scatter.cpu.plain import thresholds

# The widest move to compile in. Two of them cost less than a call of memcpy, and more do not.
_MAX_MOVE_BYTES = 128
# Each piece that is copied costs about as much as so many more bytes.
_PIECE_COST_BYTES = 12
# A smaller result is copied sooner than it is aligned.
_MIN_ALIGNED_BYTES = 2**19


class RowFormat(NamedTuple):
    """What a kernel is compiled for. A row is copied in *pieces*: as a whole, or item by item."""

    is_strided: bool
    """Whether the items lie apart, so that each is a piece."""
    move: int
    """The bytes of one load and store, a power of two; or 0 if a piece is left to memcpy."""
    is_exact: bool
    """Whether one move covers a piece. If not, two that overlap do."""

    @property
    def fixed_row_bytes(self) -> int:
        """The bytes of a row if the format decides them, and else 0."""
        return self.move if self.is_exact and not self.is_strided else 0


@lru_cache(maxsize=256)
def row_format(row_bytes: int, itemsize: int, is_strided: bool) -> RowFormat:
    """Return the format of such rows."""
    piece = itemsize if is_strided else row_bytes
    move = 2 ** (piece.bit_length() - 1)
    if move > _MAX_MOVE_BYTES:
        return RowFormat(is_strided, 0, False)
    return RowFormat(is_strided, move, move == piece)


@cache
def row_copier(form: RowFormat) -> Any:
    """Return the helper `copy_row(target, source, row_bytes, itemsize, item_step, lead)`.

    It copies a row from one address into contiguous memory at another. If the items lie apart, it
    prefetches `lead` bytes past each, unless that is 0.
    """
    is_strided, move, is_exact = form

    @helper
    def copy_piece(
        target: int, source: int, size: int, itemsize: int, item_step: int, lead: int
    ) -> None:
        if not move:
            copy(target, source, size)
        else:
            copy(target, source, move)
            if not is_exact:
                copy(target + size - move, source + size - move, move)

    @helper
    def copy_items(
        target: int, source: int, row_bytes: int, itemsize: int, item_step: int, lead: int
    ) -> None:
        size, end = move if is_exact else itemsize, target + row_bytes
        while target <= end - 4 * size:  # LLVM does not unroll this by itself
            if lead:
                prefetch(source + lead)
            for k in range(4):
                copy_piece(target + k * size, source + k * item_step, size, size, item_step, lead)
            target, source = target + 4 * size, source + 4 * item_step
        for k in range(3):
            if target + k * size < end:
                copy_piece(target + k * size, source + k * item_step, size, size, item_step, lead)

    return copy_items if is_strided else copy_piece


def useful_threads(rows: int, row_bytes: int, itemsize: int, form: RowFormat) -> int:
    """Return the most threads that it pays to share these rows among."""
    pieces = row_bytes // itemsize if form.is_strided else 1
    cost = rows * (row_bytes + pieces * _PIECE_COST_BYTES)
    return max(cost // thresholds().thread_bytes, 1)


def allocator(nbytes: int) -> Any:
    """Return `np.empty` or its like for results of about `nbytes`. JAX copies unaligned ones."""
    return aligned_empty if nbytes > _MIN_ALIGNED_BYTES else np.empty


def repack(array: Array, dtype: Any) -> Array:
    """Return `array` in `dtype` and C order. It is copied in cubes, which suit any layout."""
    tile_bytes = thresholds().repack_bytes
    if array.nbytes <= tile_bytes or (array.dtype == dtype and array.flags.c_contiguous):
        return np.asarray(array).astype(dtype, order="C", copy=False)
    out, cube = np.empty(array.shape, dtype), list(array.shape)
    while prod(cube) * dtype.itemsize > tile_bytes and max(cube) > 1:
        cube[cube.index(max(cube))] = ceil_div(max(cube), 2)
    tiles = list(product(*map(split_range, array.shape, cube)))
    threads.parallel_map(lambda tile: np.copyto(out[tile], array[tile], "unsafe"), tiles)
    return out
