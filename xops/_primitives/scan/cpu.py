"""The scan on the host: one read in memory order, on all threads, by NumPy or by a kernel."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from xops._backends import cpu
from xops._backends.cpu import threads
from xops._backends.device import HOST, Array, DeviceContext
from xops._backends.masked import is_masked
from xops._backends.tiling import coalesce, memory_order, split_shape
from xops._primitives.scan.bits import bad_bits
from xops._primitives.scan.portable import (
    HOST_TILE,
    Criteria,
    Scan,
    has_bad,
    mark_bad,
    specialize_scan,
    split_excluded,
)
from xops.spec.dtypes import FLOAT8, name_of

TileScan = Callable[[Array, Array | None], bool]
"""Whether a tile of values holds a bad one where its mask, if any, is false."""

# Bytes that a thread gives to the kernel at a time: enough to hide the cost of handing them over.
_KERNEL_TILE_BYTES = 2**22
# Rows shorter than this are read down their columns.
_SHORT_ROW = 8


@has_bad.register("numpy")
def has_bad_cpu(ctx: DeviceContext, x: Array, where: Array | None, criteria: Criteria) -> bool:
    return specialize_scan_cpu(ctx, x, where, criteria)(ctx, x, where)


@specialize_scan.register("numpy")
def specialize_scan_cpu(
    ctx: DeviceContext, x: Array, where: Array | None, criteria: Criteria
) -> Scan:
    dtype, masked = x.dtype, is_masked(x) or where is not None
    layout = x.shape, x.strides, masked
    is_one_row = x.flags.forc and x.flags.aligned and x.nbytes <= _KERNEL_TILE_BYTES and not masked

    def plain(ctx: DeviceContext, x: Array, where: Array | None) -> bool:
        if x.size <= HOST_TILE:
            return _scan_with_numpy(criteria, *split_excluded(x, where))
        scan = _scan_in_tiles(*layout, HOST_TILE, partial(_scan_with_numpy, criteria))
        return scan(ctx, x, where)

    def compiled() -> Scan:
        kernel = _kernel(dtype, criteria)
        if is_one_row:
            return kernel.scan_row
        return _scan_in_tiles(*layout, _KERNEL_TILE_BYTES // dtype.itemsize, kernel.scan_tile)

    # No integer is as wide as longdouble, and most float8 formats do not follow IEEE.
    if dtype.type in (np.longdouble, np.clongdouble) or name_of(dtype) in FLOAT8:
        return plain
    word_size = bad_bits(dtype, criteria).low.itemsize
    name = "scan", word_size, dtype.isnative, masked, criteria.bounds is not None
    return cpu.tiered(name, x.size, plain, compiled, scratch_bytes=0)


def _scan_in_tiles(
    shape: tuple[int, ...], strides: tuple[int, ...], masked: bool, size: int, scan_tile: TileScan
) -> Scan:
    """Return a scan that reads arrays of this layout by rising address, in tiles of `size`."""
    # A broadcast value is read once, unless a mask may differ over its copies.
    broadcast = slice(None) if masked else slice(1)
    forwards = [slice(None, None, np.sign(stride)) if stride else broadcast for stride in strides]
    order = memory_order(shape, strides)
    tiles = split_shape(tuple(len(range(shape[axis])[forwards[axis]]) for axis in order), size)

    def scan(ctx: DeviceContext, x: Array, where: Array | None) -> bool:
        x = x[*forwards, ...].transpose(order)
        if where is not None:
            spread: Array = np.broadcast_to(where, shape)
            where = spread[*forwards, ...].transpose(order)

        def scan_at(tile: tuple[slice, ...]) -> bool:
            included = None if where is None else where[*tile, ...]
            return scan_tile(*split_excluded(x[*tile, ...], included))

        return any(threads.parallel_map(scan_at, tiles))

    return scan


def _scan_with_numpy(criteria: Criteria, values: Array, mask: Array | None) -> bool:
    return bool(np.count_nonzero(mark_bad(HOST, values, mask, criteria)))


class _Kernel:
    """The compiled scan for one dtype and choice of bad values. It reads them as words."""

    def __init__(self, dtype: np.dtype[Any], criteria: Criteria) -> None:
        bits = bad_bits(dtype, criteria)
        self.word = bits.low.dtype
        self.constants = *bits, None if dtype.isnative else True
        self.unmasked = self._compile(None)
        self.masked: Callable[..., bool] | None = None

    def _compile(self, mask: Array | None) -> Callable[..., bool]:
        from xops._backends.cpu.jit import entry
        from xops._primitives.scan.cpu_kernels import any_in_range

        rows = np.empty((0, 0), self.word)
        return entry(any_in_range, rows, mask, *self.constants, any_strides=True)

    def scan_row(self, ctx: DeviceContext, x: Array, where: None) -> bool:
        """Scan a contiguous, aligned array."""
        row = np.ndarray((1, x.nbytes // self.word.itemsize), self.word, x)
        return self.unmasked(row, None, *self.constants)

    def scan_tile(self, values: Array, mask: Array | None) -> bool:
        """Scan a tile whose axes are in memory order."""
        words = values[..., None].view(self.word)
        merged = coalesce(words.shape, words.strides)
        row_length = merged[-1][0] if merged else 1
        rows = _as_rows(words, row_length)
        if mask is None:
            return self.unmasked(rows, None, *self.constants)
        flags = np.asarray(mask).view(np.int8)[..., None]
        if flags.shape != words.shape:  # a complex value has two words
            flags = np.broadcast_to(flags, words.shape)
        self.masked = self.masked or self._compile(np.empty((0, 0), np.int8))
        return self.masked(rows, _as_rows(flags, row_length), *self.constants)


_kernel = lru_cache(maxsize=256)(_Kernel)


def _as_rows(tile: Array, row_length: int) -> Array:
    """Return a tile as an aligned matrix, which is transposed if its rows are short."""
    rows = tile.reshape(-1, row_length)
    rows = rows if rows.flags.aligned else rows.copy()
    return rows.T if row_length < _SHORT_ROW else rows
