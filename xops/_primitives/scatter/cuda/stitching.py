"""The primitives under a stitch. See stitch.cu."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from xops import _fusion as fusion
from xops._backends import cuda
from xops._backends.cuda import driver
from xops._backends.device import Array, DeviceContext, to_host
from xops._primitives.scatter.cuda.words import index_type, unsigned, word_size
from xops._primitives.scatter.portable import LengthFor, scatter_rows, stitch_rows

_SOURCE = cuda.source(__file__, "stitch.cu")
_CLAIM = cuda.Kernel(_SOURCE, "claim_rows")
_GATHER = cuda.Kernel(_SOURCE, "gather_rows")
_SAME = fusion.Formula(lambda xp, values: values)

_THREADS = 256
_PER_BLOCK = 4 * _THREADS  # AT_ONCE of the kernels


@stitch_rows.register("cupy")
def stitch_rows_cuda(
    ctx: DeviceContext,
    indices: Sequence[Array],
    data: Sequence[Array],
    fill: Array,
    length_for: LengthFor,
) -> Array:
    # Indices mostly name no more rows than there are, so those are claimed before the check.
    parts = _Parts(ctx, [ctx.to_device(index) for index in indices], data, fill)
    writers, bounds = parts.claim(parts.total)
    least, greatest = to_host(bounds).tolist()
    length = length_for(least, ~greatest)
    return parts.gather(writers if length <= parts.total else parts.claim(length)[0], length)


@scatter_rows.register("cupy")
def scatter_rows_cuda(
    ctx: DeviceContext, indices: Sequence[Array], data: Sequence[Array], length: int, fill: Array
) -> Array:
    parts = _Parts(ctx, indices, data, fill)
    return parts.gather(parts.claim(length)[0], length)


def _promoted(ctx: DeviceContext, rows: Array, dtype: np.dtype[Any]) -> Array:
    """The values of `rows` as one run of `dtype`. CuPy's cast would flush subnormal float32."""
    if rows.dtype.char in "fF" and dtype.char in "dD":
        parts = ctx.xp.ascontiguousarray(rows).ravel().view("float32")
        wide = fusion.evaluate(ctx, _SAME, parts, dtype="float64")
        rows = wide.view(np.promote_types(rows.dtype, "float64"))
    return ctx.xp.ascontiguousarray(rows, dtype)


class _Parts:
    """The pairs of a stitch, contiguous and alike in dtype, and the kernels' table of them."""

    def __init__(
        self, ctx: DeviceContext, indices: Sequence[Array], data: Sequence[Array], fill: Array
    ) -> None:
        self.xp, self.fill, self.row = ctx.xp, fill, data[0].shape[indices[0].ndim :]
        dtypes = {index.dtype for index in indices}
        dtype = dtypes.pop() if len(dtypes) == 1 else "int64"
        self.indices = [self.xp.ascontiguousarray(index, dtype) for index in indices]
        self.data = [_promoted(ctx, rows, fill.dtype) for rows in data]

        table: list[int] = []
        self.total = 0
        for index, rows in zip(self.indices, self.data, strict=True):
            table += (
                self.total,
                self.total + index.size,
                driver.address(index),
                driver.address(rows),
            )
            self.total += index.size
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
        """The last writer of each of the first `length` rows, and the bounds of all indices."""
        writers = self.xp.zeros(length, dtype=self.position)
        bounds = self.xp.zeros(2, dtype="int64")
        blocks = cuda.blocks_for(self.total, _PER_BLOCK, _THREADS)
        _CLAIM(blocks, _THREADS, *self.table, self.total, writers, length, bounds, **self.types)
        return writers, bounds

    def gather(self, writers: Array, length: int) -> Array:
        out = self.xp.empty((length, *self.row), dtype=self.fill.dtype)
        if out.size:
            moved = writers, length, self.words, self.fill, out
            _GATHER(
                -(-length * self.words // _PER_BLOCK), _THREADS, *self.table, *moved, **self.types
            )
        return out
