"""The record of a formula, and the expression that each of its steps stands for."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

Dtype = np.dtype[Any]
Operands = list[tuple[Dtype, bool]]
"""The dtype of each argument of a kernel, and whether it is passed as one number."""


class Step(NamedTuple):
    """One value of a formula. Its number is its position in the record."""

    action: str
    """The name of a NumPy ufunc, "astype", "where", or one of these:

    - "operand": the formula's argument at position `detail`.
    - "constant": the NumPy scalar `detail`.
    - "number": the `Number` `detail`, which must become an operand before a kernel is made.
    - "lookup" (index): an entry of the tuple `detail`.
    - "open" (condition, otherwise): `otherwise`, until a "close" changes it. The steps between
      the two are needed only where `condition` holds, and nothing after them uses their values.
    - "close" (opened, condition, value): where `condition` holds, `opened` becomes `value`.
    - "foreign": the ufunc `detail`, from outside NumPy or with inputs of mixed dtypes.
    - "fma" (x, y, z) and "view" (x): in loops only, `x * y + z` rounded once, and the bits of `x`.
    """
    dtype: Dtype
    inputs: tuple[int, ...] = ()
    detail: Any = None


class Program(NamedTuple):
    steps: dict[int, Step]
    """Those that the result needs, by number and in order."""
    result: int

    @classmethod
    def pruned(cls, steps: Sequence[Step], result: int) -> "Program":
        needed = {result}
        for number, step in reversed(list(enumerate(steps))):
            if number in needed or (step.action == "close" and step.inputs[0] in needed):
                needed.update((number, *step.inputs))
        return cls({number: steps[number] for number in sorted(needed)}, result)

    def lifted(self, action: str, operands: int) -> tuple["Program", list[Step]]:
        """This with the steps of one action as further operands, and those steps."""
        taken = {number: step for number, step in self.steps.items() if step.action == action}
        added = {
            number: Step("operand", step.dtype, detail=position)
            for position, (number, step) in enumerate(taken.items(), operands)
        }
        return Program(self.steps | added, self.result), list(taken.values())


class Unfusable(Exception):
    """The formula does something that no kernel is emitted for, so plain calls must run it."""


DTYPES = frozenset(map(np.dtype, "?bBhHiIlLqQfd"))
"""What kernels compute in."""
HALVES = ("float16", "bfloat16")
"""What they carry as float32."""

# Python and C++ read these alike, given the names in `host/intrinsics.py` and `formula.cu`.
# T stands for the dtype of the first input.
_ANY_DTYPE = {
    "astype": "{0}",
    "where": "choose({0}, {1}, {2})",
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "square": "{0} * {0}",
    "negative": "-{0}",
    "positive": "{0}",
    "conjugate": "{0}",
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "greater": "{0} > {1}",
    "greater_equal": "{0} >= {1}",
    "minimum": "choose(({0} < {1}) | ({0} != {0}), {0}, {1})",
    "maximum": "choose(({0} > {1}) | ({0} != {0}), {0}, {1})",
    "logical_and": "({0} != {T}(0)) & ({1} != {T}(0))",
    "logical_or": "({0} != {T}(0)) | ({1} != {T}(0))",
    "logical_xor": "({0} != {T}(0)) ^ ({1} != {T}(0))",
    "logical_not": "{0} == {T}(0)",
    "bitwise_and": "{0} & {1}",
    "bitwise_or": "{0} | {1}",
    "bitwise_xor": "{0} ^ {1}",
    "isnan": "{0} != {0}",
}
_FLOAT = {
    **_ANY_DTYPE,
    "divide": "{0} / {1}",
    "reciprocal": "{T}(1) / {0}",
    "absolute": "fabs({0})",
    "sqrt": "sqrt({0})",
    "floor": "floor({0})",
    "ceil": "ceil({0})",
    "trunc": "trunc({0})",
    "rint": "rint({0})",
    "copysign": "copysign({0}, {1})",
    "signbit": "copysign({T}(1), {0}) < {T}(0)",
    "sign": "choose({0} == {T}(0), {T}(0), choose({0} != {0}, {0}, copysign({T}(1), {0})))",
    "isinf": "fabs({0}) == {T}(infinity)",
    "isfinite": "fabs({0}) < {T}(infinity)",
}
_INTEGER = {
    **_ANY_DTYPE,
    **dict.fromkeys(["floor", "ceil", "trunc"], "{0}"),
    "absolute": "choose({0} < {T}(0), {T}(-{0}), {0})",
    "sign": "choose({0} < {T}(0), {T}(-1), {T}({0} != {T}(0)))",
    "invert": "~{0}",
    "isinf": "{0} != {0}",
    "isfinite": "{0} == {0}",
}
_BOOL = {**_ANY_DTYPE, "invert": "{0} == {T}(0)", "absolute": "{0}"}
_EXPRESSIONS = {"f": _FLOAT, "i": _INTEGER, "u": _INTEGER, "b": _BOOL}
# Compilers leave a product that is made by this call out of fused multiply-adds.
_ROUNDED = {**_FLOAT, "multiply": "product({0}, {1})", "square": "product({0}, {0})"}


def type_name(dtype: Dtype) -> str:
    """What both kinds of kernel call a dtype."""
    return "boolean" if dtype.kind == "b" else dtype.name


def expression(program: Program, step: Step, names: Sequence[str], relaxed: bool) -> str | None:
    """The value of `step` from the `names` of its inputs; None if it takes a library's function."""
    source = program.steps[step.inputs[0]].dtype
    table = _ROUNDED if source.kind == "f" and not relaxed else _EXPRESSIONS[source.kind]
    if step.action not in table:
        return None
    text = table[step.action].format(*names, T=type_name(source))
    # Both languages widen small integers. Casts that change nothing only slow Numba's compiler.
    keeps_dtype = step.action == "where" or (source.kind == "f" and step.action != "astype")
    return text if keeps_dtype else f"{type_name(step.dtype)}({text})"
