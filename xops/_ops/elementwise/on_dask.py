"""A user's formula block by block."""

from functools import partial

from xops._backends import fusion
from xops._backends.fusion.on_dask import map_blocks
from xops._backends.places import Array, Place


def evaluate(place: Place, formula: fusion.Formula, arrays: list[Array], dtype: str) -> Array:
    return map_blocks(partial(_on_blocks, formula, dtype), arrays, dtype)


def _on_blocks(formula: fusion.Formula, dtype: str, place: Place, *blocks: Array) -> Array:
    return fusion.evaluate(place, formula, *blocks, dtype=dtype)
