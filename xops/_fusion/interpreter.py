"""Running a graph node by node, in any library, so that it is a formula again.

Unlike the function that was traced, it cannot change when a captured variable does.
"""

from typing import Any

import numpy as np

from xops._backends.device import HOST, Array, DeviceContext, common_context
from xops._fusion.formula import Formula, is_tracing, shared_formula
from xops._fusion.ir import Graph, Node

# The ufuncs that the array API standard has under another name.
_STANDARD_NAMES = {
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{name: f"bitwise_{name}" for name in ("invert", "left_shift", "right_shift")},
    "absolute": "abs",
    "conjugate": "conj",
    "power": "pow",
    "rint": "round",
}


def formula_of(graph: Graph) -> Formula:
    """Return the formula of a graph with no branch or look-up. Equal graphs share its kernels."""
    return shared_formula(_Interpreter(graph), False)


class _Interpreter:
    """A graph as a function. Its casts are explicit, so no library's own promotion plays a part."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        # By their bits, 0.0 differs from -0.0, and NaN equals itself.
        self.key = tuple(
            (node_id, node._replace(attr=node.attr.tobytes()) if node.op == "constant" else node)
            for node_id, node in graph.nodes.items()
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Interpreter) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __call__(self, xp: Any, *arrays: Array) -> Array:
        ctx = HOST if is_tracing(xp) else common_context(arrays)
        nodes, values = self.graph.nodes, dict[int, Array]()
        last_use = {source: node_id for node_id, node in nodes.items() for source in node.inputs}
        for node_id, node in nodes.items():
            inputs = [arrays[node.attr]] if node.op == "operand" else map(values.get, node.inputs)
            values[node_id] = _apply(ctx, xp, node, *inputs)
            for source in set(node.inputs):
                if last_use[source] == node_id:
                    del values[source]
        return values[self.graph.result]


def _apply(ctx: DeviceContext, xp: Any, node: Node, *inputs: Array) -> Array:
    match node.op:
        case "operand" | "astype":
            dtype = node.dtype if ctx is HOST else ctx.dtype(node.dtype.name)
            return xp.astype(*inputs, dtype, copy=False)
        case "constant" if ctx is HOST:
            return xp.asarray(node.attr)
        case "constant":  # as a Python number, for which NumPy checks that it fits
            dtype = ctx.canonicalize_dtype(node.dtype.name)
            return ctx.to_device(np.asarray(node.attr.item(), dtype))
        case "foreign" if node.attr.formula and is_tracing(xp):
            # This is no cast, since a kernel does not round to 16 bits between steps.
            return xp.add_node("positive", node.dtype, xp.inline(node.attr.formula, *inputs))
        case "foreign":
            result = node.attr(xp, *inputs)
            if node.attr.formula:  # which got 16-bit floats as float32
                return _apply(ctx, xp, node._replace(op="astype"), result)
            return result
    return getattr(xp, node.op if ctx is HOST else _STANDARD_NAMES.get(node.op, node.op))(*inputs)
