"""Two things that formulas need beyond the standard. Both take any namespace."""

from collections.abc import Callable, Sequence
from typing import Any

from xops._backends.device import Array, has_values
from xops._fusion.recording import Recorder


def apply_where(xp: Any, condition: Array, costly: Callable[[], Array], otherwise: Array) -> Array:
    """`xp.where(condition, costly(), otherwise)`, skipping `costly` wherever that can be done.

    A loop skips it for each tile, and a GPU for each thread, in which `condition` never holds.
    `otherwise` must have the result's dtype and shape.
    """
    if isinstance(xp, Recorder):
        return xp.patch(condition, costly, otherwise)
    if has_values(condition) and not xp.any(condition):
        return otherwise
    return xp.where(condition, costly(), otherwise)


def lookup(xp: Any, table: Sequence[float], index: Array | int, like: Array) -> Array | float:
    """`table[index]`, in the dtype of `like`. Nothing checks that the index is in range."""
    if isinstance(index, int):
        return table[index]
    if isinstance(xp, Recorder):
        return xp.step("lookup", like.dtype, index, detail=tuple(table))
    entries = xp.asarray(table, dtype=like.dtype, device=getattr(like, "device", None))
    return xp.reshape(xp.take(entries, xp.reshape(index, (-1,))), index.shape)
