"""The primitives under a stitch. See stitch.cu."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from xops._backends import cuda
from xops._backends.cuda import driver
from xops._backends.places import Array, Place, to_host
from xops._ops.routing.on_cupy.words import index_type, unsigned, word_size

_SOURCE = cuda.source(__file__, "stitch.cu")
_BOUNDS = cuda.Kernel(_SOURCE, "find_bounds")
_CLAIM = cuda.Kernel(_SOURCE, "claim_rows")
_GATHER = cuda.Kernel(_SOURCE, "gather_rows")

_THREADS = 256
_PER_BLOCK = 4 * _THREADS  # AT_ONCE of the kernels


def index_bounds(place: Place, indices: Sequence[Array]) -> tuple[int, int]:
    indices = _alike(place, indices)
    parts, bounds = _Parts.of(place, indices, indices), place.xp.zeros(2, "int64")
    if not parts.total:
        return 0, -1
    types = {"Index": index_type(indices[0]), "Position": "u32", "Item": "u8", "Word": "u8"}
    _BOUNDS(cuda.blocks_for(parts.total, _PER_BLOCK, _THREADS), _THREADS, *parts, bounds, **types)
    least, greatest = to_host(bounds).tolist()
    return least, ~greatest


def scatter_rows(
    place: Place, indices: Sequence[Array], data: Sequence[Array], length: int, fill: Array
) -> Array:
    xp, row = place.xp, data[0].shape[indices[0].ndim :]
    out = xp.empty((length, *row), fill.dtype)
    if not out.size:
        return out
    indices = _alike(place, indices)
    data = [xp.ascontiguousarray(part, fill.dtype) for part in data]
    parts, row_bytes = _Parts.of(place, indices, data), prod(row) * fill.itemsize
    writers = xp.zeros(length, "uint32" if parts.total < 2**32 else "uint64")
    word = word_size(row_bytes, data)
    types = {
        "Index": index_type(indices[0]),
        "Position": unsigned(writers.itemsize),
        "Item": unsigned(fill.itemsize),
        "Word": unsigned(word),
    }
    if parts.total:
        _CLAIM(-(-parts.total // _PER_BLOCK), _THREADS, *parts, writers, **types)
    moved = writers, length, row_bytes // word, fill, out
    blocks = -(-out.nbytes // word // _PER_BLOCK)
    _GATHER(blocks, _THREADS, parts.table, parts.number, *moved, **types)
    return out


class _Parts(NamedTuple):
    """A device's table of the kernels' `Part`s, their number, and the rows in all."""

    table: Array
    number: int
    total: int

    @classmethod
    def of(cls, place: Place, indices: Sequence[Array], data: Sequence[Array]) -> "_Parts":
        table: list[Any] = []
        total = 0
        for index, rows in zip(indices, data, strict=True):
            table += total, total + index.size, driver.address(index), driver.address(rows)
            total += index.size
        return cls(place.put(np.array(table, np.int64)), len(indices), total)


def _alike(place: Place, indices: Sequence[Array]) -> list[Array]:
    """The indices, contiguous and of one dtype."""
    dtypes = {part.dtype for part in indices}
    dtype = dtypes.pop() if len(dtypes) == 1 else "int64"
    return [place.xp.ascontiguousarray(part, dtype) for part in indices]
