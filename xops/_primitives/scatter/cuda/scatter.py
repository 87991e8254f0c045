"""Launching the kernels of scatter.cu."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from xops import _fusion as fusion
from xops._backends import cuda
from xops._backends.cuda import driver
from xops._backends.device import Array, DeviceContext, to_host
from xops._backends.tiling import ceil_div
from xops._core.fill import fill_array
from xops._primitives.scatter.checks import index_limit
from xops._primitives.scatter.cuda.words import index_type, unsigned, word_size
from xops._primitives.scatter.portable import scatter_rows

_SOURCE = cuda.source(__file__, "scatter.cu")
_CLAIM = cuda.Kernel(_SOURCE, "claim_rows")
_GATHER = cuda.Kernel(_SOURCE, "gather_rows")
_IDENTITY = fusion.Formula(lambda xp, values: values)

_THREADS = 256
_PER_BLOCK = 4 * _THREADS  # AT_ONCE of the kernels


@scatter_rows.register("cupy")
def scatter_rows_cuda(
    ctx: DeviceContext,
    indices: Sequence[Array],
    data: Sequence[Array],
    dtype: Any,
    size: int | None = None,
    fill_value: Any = None,
) -> Array:
    """Claim each row for its last writer, which also finds the bounds; then gather."""
    limit = index_limit(ctx, size, data[0].shape[indices[0].ndim :], dtype)
    parts = _Parts(ctx, [*map(ctx.to_device, indices)], data, fill_array(ctx, fill_value, dtype))
    # Indices mostly name no more rows than there are, so without a size those are claimed first.
    writers, bounds = parts.claim(parts.total if size is None else size)
    least, complement = to_host(bounds).tolist()
    extent = limit.check_bounds(indices, least, ~complement)
    if extent > len(writers):
        writers, _ = parts.claim(extent)
    return parts.gather(writers, extent if size is None else size)


def _promote(ctx: DeviceContext, rows: Array, dtype: np.dtype[Any]) -> Array:
    """Return `rows` contiguous and in `dtype`. CuPy's cast would flush subnormal float32."""
    if rows.dtype.char in "fF" and dtype.char in "dD":
        parts = ctx.xp.ascontiguousarray(rows).ravel().view("float32")
        wide = fusion.evaluate(ctx, _IDENTITY, parts, dtype="float64")
        rows = wide.view(np.promote_types(rows.dtype, "float64"))
    return ctx.xp.ascontiguousarray(rows, dtype)


class _Parts:
    """The pairs of a scatter, contiguous and alike in dtype, and the kernels' table of them."""

    def __init__(
        self, ctx: DeviceContext, indices: Sequence[Array], data: Sequence[Array], fill: Array
    ) -> None:
        self.xp, self.fill, self.row = ctx.xp, fill, data[0].shape[indices[0].ndim :]
        dtypes = {index.dtype for index in indices}
        dtype = dtypes.pop() if len(dtypes) == 1 else "int64"
        self.indices = [self.xp.ascontiguousarray(index, dtype) for index in indices]
        self.data = [_promote(ctx, rows, fill.dtype) for rows in data]

        table: list[int] = []
        self.total = 0
        for index, rows in zip(self.indices, self.data, strict=True):
            start, self.total = self.total, self.total + index.size
            table += start, self.total, driver.address(index), driver.address(rows)
        self.table = ctx.to_device(np.array(table, np.int64)), len(data)

        self.position = np.dtype("uint32" if self.total < 2**32 else "uint64")
        row_bytes = prod(self.row) * fill.itemsize
        word = word_size(row_bytes, self.data)
        self.words = row_bytes // word
        self.types: dict[str, Any] = {
            "Index": index_type(self.indices[0]),
            "Position": unsigned(self.position.itemsize),
            "Item": unsigned(fill.itemsize),
            "Word": unsigned(word),
        }

    def claim(self, length: int) -> tuple[Array, Array]:
        """Return the last writer of each of the first `length` rows, and the indices' bounds."""
        writers = self.xp.zeros(length, dtype=self.position)
        bounds = self.xp.zeros(2, dtype="int64")
        blocks = cuda.blocks_for(self.total, _PER_BLOCK, _THREADS)
        _CLAIM(blocks, _THREADS, *self.table, self.total, writers, length, bounds, **self.types)
        return writers, bounds

    def gather(self, writers: Array, length: int) -> Array:
        """Return the first `length` rows of the result."""
        out = self.xp.empty((length, *self.row), dtype=self.fill.dtype)
        if out.size:
            blocks = ceil_div(length * self.words, _PER_BLOCK)
            arguments = *self.table, writers, length, self.words, self.fill, out
            _GATHER(blocks, _THREADS, *arguments, **self.types)
        return out
