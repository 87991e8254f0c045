"""A record as CUDA source: a function of one element, and two kernels that call it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from xops._backends import cuda
from xops._fusion.program import Operands, Program, Step, Unfusable, expression, type_name

_SHARED = cuda.source(__file__, "formula.cu")

_TRIGONOMETRIC = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_EXPONENTIAL = ("exp", "exp2", "expm1", "log", "log1p", "log2", "log10", "logaddexp")
_ANY_FUNCTIONS = {"remainder": "floored_remainder"} | {
    name: name for name in ("floor_divide", "left_shift", "right_shift")
}
_FLOAT_FUNCTIONS = {
    **_ANY_FUNCTIONS,
    **{name: name for name in (*_TRIGONOMETRIC, *_EXPONENTIAL, "hypot", "cbrt", "nextafter")},
    **{f"arc{name}": f"a{name}" for name in (*_TRIGONOMETRIC, "tan2")},
    "power": "pow",
}

_DENSE = """
// For arrays that are each one aligned run. A thread loads PACKS packs before it uses the first.
KERNEL dense({result} *__restrict__ out, i64 size{parameters}) {{
    i64 first = (i64)blockIdx.x * PACKS * blockDim.x + threadIdx.x;
    if ((i64)(blockIdx.x + 1) * PACKS * WIDTH * blockDim.x > size) {{
#pragma unroll 1
        for (i64 i = (first - threadIdx.x) * WIDTH + threadIdx.x; i < size; i += blockDim.x)
            out[i] = formula({at_index});
        return;
    }}
    {declare_packs}
#pragma unroll
    for (int p = 0; p < PACKS; p++) {{ {load_packs} }}
#pragma unroll
    for (int p = 0; p < PACKS; p++) {{
        Pack<{result}, WIDTH> found;
#pragma unroll
        for (int k = 0; k < WIDTH; k++) found.at[k] = formula({from_packs});
        ((Pack<{result}, WIDTH> *)out)[first + p * blockDim.x] = found;
    }}
}}
"""
_STRIDED = """
KERNEL strided({result} *__restrict__ out, i64 size, Layout<RANK, {arrays}> layout{parameters}) {{
    for (i64 i = grid_thread(); i < size; i += grid_threads()) out[i] = formula({at_offset});
}}
"""


def sources(program: Program, operands: Operands, relaxed: bool) -> list[str]:
    """The source of the kernel `dense`, and of `strided`."""
    types = [type_name(dtype) for dtype, _ in operands]
    arrays = [position for position, (_, number) in enumerate(operands) if not number]
    result = type_name(program.steps[program.result].dtype)

    def each(array: str, number: str = "a{0}", joint: str = ", ") -> str:
        """A template filled in for each operand, with its position, type and place in `arrays`."""
        return joint.join(
            array.format(at, kind, arrays.index(at)) if at in arrays else number.format(at, kind)
            for at, kind in enumerate(types)
        )

    element = [
        _SHARED,
        *_tables(program),
        f"INLINE {result} formula({each('{1} a{0}', '{1} a{0}')}) {{",
        *(_statement(program, number, step, relaxed) for number, step in program.steps.items()),
        f"return v{program.result};\n}}",
    ]
    fields = {
        "result": result,
        "arrays": len(arrays),
        "parameters": each(", const {1} *__restrict__ a{0}", ", {1} a{0}", ""),
        "at_index": each("a{0}[i]"),
        "at_offset": each("a{0}[layout.offset(i, {2})]"),
        "declare_packs": each("Pack<{1}, WIDTH> p{0}[PACKS];", "", " "),
        "load_packs": each(
            "p{0}[p] = ((const Pack<{1}, WIDTH> *)a{0})[first + p * blockDim.x];", "", " "
        ),
        "from_packs": each("p{0}[p].at[k]"),
    }
    return ["\n".join([*element, kernel.format(**fields)]) for kernel in (_DENSE, _STRIDED)]


def _tables(program: Program) -> Iterator[str]:
    for number, step in program.steps.items():
        if step.action == "lookup":
            entries = ", ".join(_literal(step.dtype.type(one)) for one in step.detail)
            yield f"__device__ const {type_name(step.dtype)} table{number}[] = {{{entries}}};"
        elif _is_long(step):
            yield f"__constant__ double long{number} = {_literal(step.detail)};"


def _is_long(step: Step) -> bool:
    """Whether it is a constant too long to be part of an instruction, which would take two more."""
    return isinstance(step.detail, np.float64) and int(step.detail.view(np.uint64)) % 2**32 != 0


def _statement(program: Program, number: int, step: Step, relaxed: bool) -> str:
    names = [f"v{one}" for one in step.inputs]
    declared = f"{type_name(step.dtype)} v{number} ="
    match step.action:
        case "operand":
            return f"{declared} a{step.detail};"
        case "constant" if _is_long(step):
            return f"{declared} long{number};"
        case "constant":
            return f"{declared} {_literal(step.detail)};"
        case "lookup":
            return f"{declared} table{number}[{names[0]}];"
        case "open":
            return f"{declared} {names[1]};\nif ({names[0]}) {{"
        case "close":
            return f"{names[0]} = {names[2]};\n}}"
        case "signbit":
            return f"{declared} signbit({names[0]});"
        case "reciprocal" if relaxed and step.dtype.kind == "f":
            return f"{declared} quick_reciprocal({names[0]});"
    if text := expression(program, step, names, relaxed):
        return f"{declared} {text};"
    functions = _FLOAT_FUNCTIONS if step.dtype.kind == "f" else _ANY_FUNCTIONS
    if step.action not in functions:
        raise Unfusable
    return f"{declared} {functions[step.action]}({', '.join(names)});"


def _literal(scalar: Any) -> str:
    value = scalar.item()
    if not isinstance(value, float):
        return f"{type_name(scalar.dtype)}({value % 2**64}ull)"
    exact = value.hex().replace("inf", "infinity").replace("nan", "__int_as_float(0x7fc00000)")
    return f"{type_name(scalar.dtype)}({exact})"
