"""A user's formula block by block."""

from functools import partial

from xops._backends import fusion
from xops._backends.fusion.on_dask import map_blocks
from xops._backends.places import Array, Place
from xops._ops.elementwise.evaluation import FIRST, plainly
from xops._ops.elementwise.planning import Call


def evaluate(place: Place, call: Call, arrays: list[Array], dtype: str) -> Array:
    if call.converts:
        return map_blocks(partial(plainly, call.function, dtype), arrays, dtype)
    formula = call.formula
    if formula is None:
        formula, arrays = FIRST, [call.function(place.xp, *map(place.put, arrays)), *arrays]
    return map_blocks(partial(_on_blocks, formula, dtype), arrays, dtype)


def _on_blocks(formula: fusion.Formula, dtype: str, place: Place, *blocks: Array) -> Array:
    return fusion.evaluate(place, formula, *blocks, dtype=dtype)
