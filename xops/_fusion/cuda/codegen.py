"""A graph of core ops as CUDA source: a function of one element, and two kernels that call it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from xops._backends import cuda
from xops._fusion.ir import Dtype, Graph, Node, Signature, Unfusable, compute_dtype

_PRELUDE = cuda.source(__file__, "formula.cu")

_OPERATORS = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "bitwise_and": "&",
    "bitwise_or": "|",
    "bitwise_xor": "^",
}
_TRIGONOMETRIC = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_EXPONENTIAL = ("exp", "exp2", "expm1", "log", "log1p", "log2", "log10", "logaddexp")
_EXACT = ("sqrt", "floor", "ceil", "trunc", "rint", "copysign", "signbit", "nextafter")
_FUNCTIONS = {
    **{name: name for name in ("floor_divide", "left_shift", "right_shift")},
    "remainder": "floored_remainder",
    "where": "choose",
}
_FLOAT_FUNCTIONS = {
    **_FUNCTIONS,
    **{name: name for name in (*_TRIGONOMETRIC, *_EXPONENTIAL, *_EXACT, "hypot", "cbrt")},
    **{f"arc{name}": f"a{name}" for name in (*_TRIGONOMETRIC, "tan2")},
    "absolute": "fabs",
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
        Pack<{result}, WIDTH> results;
#pragma unroll
        for (int k = 0; k < WIDTH; k++) results.at[k] = formula({from_packs});
        ((Pack<{result}, WIDTH> *)out)[first + p * blockDim.x] = results;
    }}
}}
"""
_STRIDED = """
KERNEL strided({result} *__restrict__ out, i64 size, Layout<RANK, {arrays}> layout{parameters}) {{
    for (i64 i = grid_thread(); i < size; i += grid_threads()) out[i] = formula({at_offset});
}}
"""


def kernel_sources(graph: Graph, signature: Signature) -> list[str]:
    """Return the source of the kernel `dense`, and that of `strided`."""
    types = [_type_name(compute_dtype(name)) for name in signature.dtypes]
    arrays = [position for position, scalar in enumerate(signature.is_scalar) if not scalar]
    result = _type_name(graph.dtype)

    def per_operand(array: str, scalar: str = "a{0}", separator: str = ", ") -> str:
        """Fill in a template for each operand, with its position, type and index in `arrays`."""
        return separator.join(
            array.format(position, kind, arrays.index(position))
            if position in arrays
            else scalar.format(position, kind)
            for position, kind in enumerate(types)
        )

    element = [
        _PRELUDE,
        *_constant_memory(graph),
        f"INLINE {result} formula({per_operand('{1} a{0}', '{1} a{0}')}) {{",
        *(_statement(graph, node_id) for node_id in graph.nodes),
        f"return v{graph.result};\n}}",
    ]
    fields = {
        "result": result,
        "arrays": len(arrays),
        "parameters": per_operand(", const {1} *__restrict__ a{0}", ", {1} a{0}", ""),
        "at_index": per_operand("a{0}[i]"),
        "at_offset": per_operand("a{0}[layout.offset(i, {2})]"),
        "declare_packs": per_operand("Pack<{1}, WIDTH> p{0}[PACKS];", "", " "),
        "load_packs": per_operand(
            "p{0}[p] = ((const Pack<{1}, WIDTH> *)a{0})[first + p * blockDim.x];", "", " "
        ),
        "from_packs": per_operand("p{0}[p].at[k]"),
    }
    return ["\n".join([*element, kernel.format(**fields)]) for kernel in (_DENSE, _STRIDED)]


def _constant_memory(graph: Graph) -> Iterator[str]:
    """Declare the tables, and the constants that are too long for an instruction."""
    for node_id, node in graph.nodes.items():
        if node.op == "lookup":
            entries = ", ".join(_literal(node.dtype.type(entry)) for entry in node.attr)
            yield f"__device__ const {_type_name(node.dtype)} table{node_id}[] = {{{entries}}};"
        elif _is_long_constant(node):
            yield f"__constant__ double long{node_id} = {_literal(node.attr)};"


def _is_long_constant(node: Node) -> bool:
    """Return whether a constant exceeds an immediate, and so would take two more instructions."""
    return isinstance(node.attr, np.float64) and int(node.attr.view(np.uint64)) % 2**32 != 0


def _statement(graph: Graph, node_id: int) -> str:
    node = graph.nodes[node_id]
    inputs = [f"v{source}" for source in node.inputs]
    declaration = f"{_type_name(node.dtype)} v{node_id} ="
    match node.op:
        case "operand":
            return f"{declaration} a{node.attr};"
        case "constant":
            value = f"long{node_id}" if _is_long_constant(node) else _literal(node.attr)
            return f"{declaration} {value};"
        case "lookup":
            return f"{declaration} table{node_id}[{inputs[0]}];"
        case "if":
            return f"{declaration} {inputs[1]};\nif ({inputs[0]}) {{"
        case "endif":
            return f"{inputs[0]} = {inputs[2]};\n}}\n{declaration} {inputs[0]};"
    is_float = graph.nodes[node.inputs[0]].dtype.kind == "f"
    return f"{declaration} {_expression(node, inputs, is_float)};"


def _expression(node: Node, inputs: list[str], is_float: bool) -> str:
    """Return the value of a node, which its declaration then converts to its dtype."""
    arguments = ", ".join(inputs)
    match node.op:
        case "astype":
            return arguments
        case "negative":
            return f"-{arguments}"
        case "reciprocal" if is_float:
            return f"quick_reciprocal({arguments})" if node.fastmath else f"1 / {arguments}"
        case "multiply" if (
            is_float and not node.fastmath
        ):  # no compiler fuses this call with an add
            return f"product({arguments})"
    if node.op in _OPERATORS:
        return f" {_OPERATORS[node.op]} ".join(inputs)
    functions = _FLOAT_FUNCTIONS if is_float else _FUNCTIONS
    if node.op not in functions:
        raise Unfusable
    return f"{functions[node.op]}({arguments})"


def _type_name(dtype: Dtype) -> str:
    return "boolean" if dtype.kind == "b" else dtype.name


def _literal(scalar: Any) -> str:
    value = scalar.item()
    if not isinstance(value, float):
        return f"{_type_name(scalar.dtype)}({value % 2**64}ull)"
    exact = value.hex().replace("inf", "infinity").replace("nan", "__int_as_float(0x7fc00000)")
    return f"{_type_name(scalar.dtype)}({exact})"
