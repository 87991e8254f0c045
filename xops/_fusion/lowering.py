"""From a formula to the graph that a backend compiles: its dtypes, and its core ops.

The core ops are casts, `where`, arithmetic, comparisons, bitwise logic and shifts, and for floats
`absolute`, `sqrt`, `copysign`, `signbit` and rounding. `decompose` writes the other simple ufuncs
in those, so that each backend has only them and its library of functions to provide.
"""

from collections.abc import Callable, Sequence
from math import inf
from typing import Any, TypeVar

import numpy as np

from xops._backends.device import Array
from xops._fusion.formula import Formula
from xops._fusion.ir import KERNEL_DTYPES, Graph, Node, Signature, Unfusable, compute_dtype
from xops._fusion.tracing import Tracer, TracingNamespace, trace

Kernel = TypeVar("Kernel")
Rules = dict[str, Callable[..., Array]]
"""By op, a function of the tracing namespace and a node's inputs that gives its value."""

# Longer formulas, such as loops of many rounds, take longer to compile than they can save.
_MAX_NODES = 3000


def kernel_for(
    formula: Formula,
    compile_graph: Callable[[Graph, Signature], Kernel],
    arrays: Sequence[Array],
    dtype: str,
) -> Kernel | None:
    """Return a backend's kernel for arrays of these dtypes, compiled once; None if it has none."""
    is_scalar = [x.ndim == 0 and isinstance(x, np.ndarray | np.generic) for x in arrays]
    if all(is_scalar):  # so that a lone number needs no kernel of its own
        is_scalar[0] = False
    key = compile_graph, dtype, *is_scalar, *(array.dtype for array in arrays)
    if key not in formula.kernels:
        dtypes = tuple(array.dtype.name for array in arrays)
        signature = Signature(dtypes, tuple(is_scalar), dtype)
        try:
            formula.kernels[key] = compile_graph(_trace_for_kernel(formula, signature), signature)
        except Unfusable:
            formula.kernels[key] = None
    return formula.kernels[key]


def rewrite(graph: Graph, rule: Callable[..., Tracer | None]) -> Graph:
    """Replace each node by `rule(xp, node, *inputs)`, or keep it where that returns None."""
    xp, values = TracingNamespace(), dict[int, Tracer]()
    for node_id, node in graph.nodes.items():
        inputs = [values[source] for source in node.inputs]
        xp.fastmath = node.fastmath
        value = rule(xp, node, *inputs)
        if value is None:
            value = xp.add_node(node.op, node.dtype, *inputs, attr=node.attr)
        values[node_id] = value
    return Graph.from_trace(xp.nodes, values[graph.result].node_id)


def decompose(graph: Graph) -> Graph:
    """Write each ufunc that is a simple combination of core ops as that."""

    def rule(xp: Any, node: Node, *inputs: Tracer) -> Tracer | None:
        decomposition = _DECOMPOSITIONS[inputs[0].dtype.kind].get(node.op) if inputs else None
        return decomposition(xp, *inputs) if decomposition else None

    return rewrite(graph, rule)


def _trace_for_kernel(formula: Formula, signature: Signature) -> Graph:
    """Trace `formula`, and carry 16-bit floats as float32."""
    graph = trace(
        lambda xp, *operands: xp.inline(formula, *operands),
        [*map(np.dtype, signature.dtypes)],
        compute_dtype(signature.result),
    )
    nodes = {
        node_id: node if node.dtype in KERNEL_DTYPES else _widen(graph, node)
        for node_id, node in graph.nodes.items()
    }
    dtypes = {*(node.dtype for node in nodes.values()), *map(compute_dtype, signature.dtypes)}
    if len(nodes) > _MAX_NODES or dtypes - KERNEL_DTYPES:
        raise Unfusable
    return Graph(nodes, graph.result)


def _widen(graph: Graph, node: Node) -> Node:
    """Return `node` in the dtype that a kernel carries it in, unless its point is to round."""
    dtype = compute_dtype(node.dtype.name)
    if node.op == "constant":
        return node._replace(dtype=dtype, attr=dtype.type(node.attr))
    narrows = any(not np.can_cast(graph.nodes[source].dtype, node.dtype) for source in node.inputs)
    if (node.op == "astype" and narrows) or node.op in ("nextafter", "spacing"):
        raise Unfusable
    return node._replace(dtype=dtype)


def _identity(xp: Any, x: Array) -> Array:
    return x


def _is_true(xp: Any, x: Array) -> Array:
    return xp.astype(x, bool, copy=False)


_COMMON: Rules = {
    "positive": _identity,
    "conjugate": _identity,
    "square": lambda xp, x: x * x,
    "minimum": lambda xp, x, y: xp.where(x < y, x, y),
    "maximum": lambda xp, x, y: xp.where(x > y, x, y),
    "logical_and": lambda xp, x, y: _is_true(xp, x) & _is_true(xp, y),
    "logical_or": lambda xp, x, y: _is_true(xp, x) | _is_true(xp, y),
    "logical_xor": lambda xp, x, y: _is_true(xp, x) ^ _is_true(xp, y),
    "logical_not": lambda xp, x: x == x.dtype.type(0),
}
_FLOAT: Rules = {
    **_COMMON,
    "minimum": lambda xp, x, y: xp.where((x < y) | (x != x), x, y),
    "maximum": lambda xp, x, y: xp.where((x > y) | (x != x), x, y),
    "sign": lambda xp, x: xp.where(x == 0, 0, xp.where(x != x, x, xp.copysign(1, x))),
    "isnan": lambda xp, x: x != x,
    "isinf": lambda xp, x: xp.abs(x) == inf,
    "isfinite": lambda xp, x: xp.abs(x) < inf,
}
_UNSIGNED: Rules = {
    **_COMMON,
    **dict.fromkeys(["absolute", "floor", "ceil", "trunc"], _identity),
    **dict.fromkeys(["isnan", "isinf"], lambda xp, x: xp.asarray(False)),
    "isfinite": lambda xp, x: xp.asarray(True),
    "invert": lambda xp, x: x ^ ~x.dtype.type(0),
    "sign": lambda xp, x: xp.astype(x != 0, x.dtype),
}
_SIGNED: Rules = {
    **_UNSIGNED,
    "absolute": lambda xp, x: xp.where(x < 0, -x, x),
    "sign": lambda xp, x: xp.where(x < 0, -1, xp.astype(x != 0, x.dtype)),
}
_BOOL: Rules = {**_UNSIGNED, "add": lambda xp, x, y: x | y, "multiply": lambda xp, x, y: x & y}
_DECOMPOSITIONS = {"f": _FLOAT, "u": _UNSIGNED, "i": _SIGNED, "b": _BOOL}
