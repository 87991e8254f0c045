"""The operands of a weighted selection, cut into tiles."""

from typing import Any, NamedTuple

import numpy as np

from xops._primitives.select.cpu.layout import Array


class Tile(NamedTuple):
    """The same part of each operand."""

    x: Array
    where: Array | None
    weights: Array

    def part(self, index: Any) -> "Tile":
        x, where, weights = self
        return Tile(x[index], None if where is None else where[index], weights[index])

    def transpose(self, order: tuple[int, ...]) -> "Tile":
        x, where, weights = self
        where = None if where is None else where.transpose(order)
        return Tile(x.transpose(order), where, weights.transpose(order))


def wide_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the native dtype of eight bytes in which values are read, so that keys are int64."""
    if dtype.itemsize == 8:
        return dtype.newbyteorder("=")
    return np.dtype(np.int64 if dtype.kind in "biu" else np.float64)
