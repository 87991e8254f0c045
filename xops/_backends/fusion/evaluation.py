"""Running a formula wherever its arrays live."""

import sys
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from xops._backends.fusion import on_host
from xops._backends.fusion.formula import Formula
from xops._backends.fusion.program import Operands, Program
from xops._backends.places import HOST, Array, Place


def evaluate(place: Place, formula: Formula, *arrays: Array, dtype: str) -> Array:
    """`formula` of eager arrays that broadcast together, as a new array of `dtype`.

    NumPy arrays may stand beside a device's. An element that any array masks is masked.
    """
    if place is HOST:
        return on_host.evaluate(formula, [*map(np.asanyarray, arrays)], dtype)
    if place.library == "cupy" and (kernel := formula.kernel(_cuda_kernel, arrays, dtype)):
        return kernel(place, arrays, dtype)
    if place.library == "jax":
        return _jitted(place, formula, dtype)(*map(place.put, arrays))
    return call_plainly(place, formula.function, dtype, *map(place.put, arrays))


def _cuda_kernel(
    program: Program, operands: Operands, relaxed: bool, stored: Any
) -> Callable[..., Array]:
    from xops._backends.fusion.on_gpu import Kernel

    return Kernel(program, operands, relaxed)


@lru_cache(maxsize=256)
def _jitted(place: Place, formula: Formula, dtype: str) -> Callable[..., Array]:
    """JAX would otherwise compile each step apart, for every new shape."""
    return sys.modules["jax"].jit(partial(call_plainly, place, formula.function, dtype))


def call_plainly(place: Place, function: Callable[..., Array], dtype: str, *arrays: Array) -> Array:
    """`function` by the library's own calls, with the dtype and shape that a kernel would give."""
    xp, found = place.xp, function(place.xp, *arrays)
    if isinstance(found, int | float | complex):
        found = place.put(np.asarray(found))
    whole = xp.broadcast_arrays(found, *arrays)[0]
    shared = found.shape != whole.shape or any(found is one for one in arrays)
    return xp.astype(whole if shared else found, place.dtype(dtype), copy=shared)
