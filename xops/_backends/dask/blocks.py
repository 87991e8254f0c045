"""Blocks as tasks get them. Dask checks neither their type nor the dtype that it was told."""

from typing import Any

import numpy as np
from dask.array.core import concatenate3, reshapelist

from xops._backends.device import Array, library_of
from xops.spec import DTypeError


def as_array(block: Any) -> Array:
    """A scalar or memmap as a plain array. Masked and device blocks stay as they are."""
    plain = library_of(type(block)) in ("builtins", "numpy") and not np.ma.isMaskedArray(block)
    return np.asarray(block) if plain else block


@np.errstate(over="ignore")  # Dask casts the default fill_value of masked float16 blocks
def concatenate_blocks(grid: tuple[int, ...], *blocks: Array) -> Array:
    """One array from a grid of blocks, in row-major order."""
    if len(blocks) == 1:
        return blocks[0]
    first, *others = map(as_array, blocks)
    if dtypes := {block.dtype for block in others} - {first.dtype}:
        first = first.astype(np.result_type(first.dtype, *dtypes))  # Dask casts all to the first's
    return concatenate3(reshapelist(grid, [first, *others]))


def as_declared(label: str, block: Array, dtype: np.dtype[Any]) -> Array:
    """`block` in its array's dtype, unless that would do more to a value than round it."""
    if np.can_cast(block.dtype, dtype, "equiv"):
        return block
    if block is np.ma.masked:  # which is float64, whatever it stands for
        return np.ma.masked_all((), dtype)
    if not (np.can_cast(block.dtype, dtype) or block.dtype.kind == dtype.kind in "fc"):
        raise DTypeError(
            f"a block of {label} has dtype {block.dtype}, but Dask was told {dtype}; "
            "declare the right dtype where the array is made"
        )
    return block.astype(dtype)
