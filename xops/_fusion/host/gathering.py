"""Reading a tile from an operand that does not lie in memory as the result does.

One kernel for each size of element serves all formulas, which call it by its address. So no
layout makes a formula compile again. A *walk* describes an operand: that address, the fields
below, and a length and a step in bytes for each axis, the innermost first.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

from numba import types

from xops._backends.cpu import jit
from xops._fusion.host.intrinsics import Elements, address, load, swapped
from xops._fusion.program import Dtype

_END, _IS_SWAPPED, _IS_ALIGNED, _AXES = 1, 2, 3, 4


def walk(dtype: Dtype, aligned: bool, steps: Sequence[tuple[int, int]]) -> list[int]:
    """The walk for an operand with these axes; an empty one if that is one plain run."""
    axes: list[int] = []
    for length, step in steps:
        if axes and step == axes[-2] * axes[-1]:
            axes[-2] *= length
        elif length > 1:
            axes += length, step
    if dtype.isnative and aligned and axes[1:] in ([], [dtype.itemsize]):
        return []
    axes += [1, 0] * (2 - len(axes) // 2)
    return [_gather_at(dtype.itemsize), _AXES + len(axes), not dtype.isnative, aligned, *axes]


@cache
def _gather_at(size: int) -> int:
    bits = Elements(getattr(types, f"uint{8 * size}"))
    signature = Elements(types.intp), types.intp, types.intp, types.intp, bits
    _gather.compile(signature)
    compiled = _gather.overloads[signature]
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


@jit.kernel
def _gather(walk: Any, base: int, start: int, count: int, tile: Any) -> int:
    """The address of `count` elements from `start` on, which are put in `tile` if need be."""
    columns, step, rows, row_step = walk[_AXES], walk[_AXES + 1], walk[_AXES + 2], walk[_AXES + 3]
    size = address(tile, 1) - address(tile, 0)
    done = 0
    while done < count:
        rest, column = divmod(start + done, columns)
        rest, row = divmod(rest, rows)
        row_start = base + row * row_step
        for axis in range(_AXES + 4, walk[_END], 2):
            rest, index = divmod(rest, walk[axis])
            row_start += index * walk[axis + 1]
        while row < rows and done < count:
            first, run = row_start + column * step, min(columns - column, count - done)
            # LLVM vectorises a loop only if it knows the step.
            if step == size:
                if run == count and walk[_IS_ALIGNED] and not walk[_IS_SWAPPED]:
                    return first
                for i in range(run):
                    tile[done + i] = load(tile, first, i)
            elif step == 0:
                value = load(tile, first, 0)
                for i in range(run):
                    tile[done + i] = value
            else:
                for i in range(run):
                    tile[done + i] = load(tile, first + i * step, 0)
            done, column, row, row_start = done + run, 0, row + 1, row_start + row_step
    if walk[_IS_SWAPPED]:
        for i in range(count):
            tile[i] = swapped(tile[i])
    return address(tile, 0)
