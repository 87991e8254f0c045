"""A formula, and the kernels that have been made from it."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from xops._backends.device import Array
from xops._fusion.program import DTYPES, HALVES, Dtype, Operands, Program, Step, Unfusable
from xops._fusion.recording import record

K = TypeVar("K")

# Longer formulas, such as loops of many rounds, take longer to compile than they can save.
_MOST_STEPS = 3000
_NUMPY = np.ndarray, np.generic


class Formula:
    """`function(xp, *arrays)`, each element of whose result follows from those elements alone.

    Kernels round as plain calls do, except that they carry 16-bit floats as float32. If `relaxed`,
    they may also fuse a product into a sum, and take subnormal numbers for zero in `1 / x` and as
    the result of a power.
    """

    def __init__(self, function: Callable[..., Array], relaxed: bool = False) -> None:
        self.function, self.relaxed = function, relaxed
        self._kernels: dict[Any, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Formula, (self.function, self.relaxed)

    def kernel(self, build: Callable[..., K], arrays: Sequence[Array], dtype: str) -> K | None:
        """What `build(program, operands, relaxed, stored)` makes for such arrays, if it can.

        `stored` names the dtypes of the arrays, and last that of the result.
        """
        given = [(one.dtype, one.ndim == 0 and isinstance(one, _NUMPY)) for one in arrays]
        if all(number for _, number in given):  # so that a lone number needs no kernel of its own
            given[0] = arrays[0].dtype, False
        key = build, dtype, *given
        if key not in self._kernels:
            self._kernels[key] = self._built(build, given, dtype)
        return self._kernels[key]

    def _built(self, build: Callable[..., K], given: Operands, dtype: str) -> K | None:
        operands = [(carried_as(one), number) for one, number in given]
        native = [np.dtype(one.name) for one, _ in given]
        try:
            recorded = record(self.function, native, carried_as(dtype))
            steps = {number: _carried(recorded, step) for number, step in recorded.steps.items()}
            dtypes = {one.dtype for one in steps.values()} | {one for one, _ in operands}
            if len(steps) > _MOST_STEPS or dtypes - DTYPES:
                return None
            stored = [*(one.name for one in native), dtype]
            return build(Program(steps, recorded.result), operands, self.relaxed, stored)
        except Unfusable:
            return None


def _carried(program: Program, step: Step) -> Step:
    """`step` in the dtype that a kernel carries it in, unless its point is to round."""
    dtype = carried_as(step.dtype)
    if dtype == step.dtype:
        return step
    if step.action == "constant":
        return step._replace(dtype=dtype, detail=dtype.type(step.detail))
    narrows = any(not np.can_cast(program.steps[one].dtype, step.dtype) for one in step.inputs)
    if (step.action == "astype" and narrows) or step.action in ("nextafter", "spacing"):
        raise Unfusable
    return step._replace(dtype=dtype)


def carried_as(dtype: Dtype | str) -> Dtype:
    """The dtype in which kernels take and give values of `dtype`."""
    name = dtype if isinstance(dtype, str) else dtype.name
    return np.dtype("float32" if name in HALVES else name)
