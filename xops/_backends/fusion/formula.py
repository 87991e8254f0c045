"""A formula, and the kernels that have been made from it."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from xops._backends.fusion.program import DTYPES, Dtype, Program, Unfusable
from xops._backends.fusion.recording import record
from xops._backends.places import Array

K = TypeVar("K")

# Longer formulas, such as loops of many rounds, would take Numba more than a minute to compile.
_MOST_STEPS = 3000
_NUMPY = np.ndarray, np.generic
_HALVES = ("float16", "bfloat16")


class Formula:
    """`function(xp, *arrays)`, each element of whose result follows from those elements alone.

    Kernels round as plain calls do, except that they carry 16-bit floats as float32. If `relaxed`,
    they may also fuse a product into a sum, and take subnormal numbers for zero in `1 / x`.
    """

    def __init__(self, function: Callable[..., Array], relaxed: bool = False) -> None:
        self.function, self.relaxed = function, relaxed
        self._kernels: dict[Any, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Formula, (self.function, self.relaxed)

    def kernel(self, build: Callable[..., K], arrays: Sequence[Array], dtype: str) -> K | None:
        """What `build(program, operands, relaxed)` makes for such arrays; None if it cannot.

        `operands` has each one's dtype in the kernel, and whether it is passed as one number.
        """
        given = [(one.dtype, one.ndim == 0 and isinstance(one, _NUMPY)) for one in arrays]
        if all(number for _, number in given):  # so that a lone number needs no kernel of its own
            given[0] = arrays[0].dtype, False
        key = build, dtype, *given
        if key not in self._kernels:
            operands = [(carried_as(one), number) for one, number in given]
            try:
                self._kernels[key] = build(self._program(operands, dtype), operands, self.relaxed)
            except Unfusable:
                self._kernels[key] = None
        return self._kernels[key]

    def _program(self, operands: list[tuple[Dtype, bool]], dtype: str) -> Program:
        dtypes = [one for one, _ in operands]
        program = record(self.function, dtypes, carried_as(dtype))
        steps = program.steps.values()
        if len(steps) > _MOST_STEPS or not {*dtypes, *(one.dtype for one in steps)} <= DTYPES:
            raise Unfusable
        return program


def carried_as(dtype: Dtype | str) -> Dtype:
    """The dtype in which kernels take and give values of `dtype`."""
    name = dtype if isinstance(dtype, str) else dtype.name
    return np.dtype("float32" if name in _HALVES else name)
