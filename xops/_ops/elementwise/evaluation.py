"""Running a user's formula: from its record where that gives a kernel, or else as it is."""

from collections.abc import Callable
from functools import partial
from typing import Any

from xops._backends import fusion
from xops._backends.places import HOST, Array, Place
from xops._core import primitive
from xops._ops.elementwise.planning import Call

FIRST = fusion.Formula(lambda xp, found, *arrays: found)
"""Gives what plain calls found the shape, dtype and mask that every result has."""


@primitive
def evaluate(place: Place, call: Call, arrays: list[Array], dtype: str) -> Array:
    if call.formula and place.library in ("numpy", "cupy"):
        return fusion.evaluate(place, call.formula, *arrays, dtype=dtype)
    function = partial(fusion.in_library, call.program, place) if call.program else call.function
    return plainly(function, dtype, place, *arrays)


def plainly(function: Callable[..., Any], dtype: str, place: Place, *arrays: Array) -> Array:
    """`function` of the whole arrays, as nothing shows that it would do on pieces of them."""
    if place is not HOST:
        return fusion.call_plainly(place, function, dtype, *map(place.put, arrays))
    found = place.xp.asanyarray(function(place.xp, *arrays))
    return fusion.evaluate(place, FIRST, found, *arrays, dtype=dtype)
