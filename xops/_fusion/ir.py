"""The intermediate representation of a formula: a graph of elementwise nodes, in order."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

Dtype = np.dtype[Any]

KERNEL_DTYPES = frozenset(map(np.dtype, "?bBhHiIlLqQfd"))
"""What kernels compute in."""
HALF_DTYPES = ("float16", "bfloat16")
"""What they carry as float32."""


class Unfusable(Exception):
    """The formula does something that no kernel is emitted for, so plain calls must run it."""


class Node(NamedTuple):
    """One value of a formula. Its id is its position in the trace."""

    op: str
    """The name of a NumPy ufunc, "astype", "where", "real", "imag", or one of these:

    - "operand": the formula's argument at position `attr`.
    - "constant": the NumPy scalar `attr`.
    - "weak": the `WeakScalar` `attr`, which must become an operand before a kernel is made.
    - "foreign": the `ForeignCall` `attr`, for which no backend has code of its own.
    - "lookup" (index): an entry of the tuple `attr`. The index is in range.
    - "if" (condition, otherwise): opens a branch. The nodes up to its "endif" are needed only
      where `condition` holds, and nothing after the branch uses their values.
    - "endif" (the "if", condition, value): `value` where `condition` holds, else `otherwise`.
    - "fma" (x, y, z): `x * y + z`, rounded once. CPU only.
    - "view" (x): the bits of `x`, as another dtype of that size. CPU only.
    """
    dtype: Dtype
    inputs: tuple[int, ...] = ()
    attr: Any = None
    fastmath: bool = False
    """Whether it comes from a formula that allows that."""


class Graph(NamedTuple):
    nodes: dict[int, Node]
    """Those that the result needs, by id, each after its inputs."""
    result: int

    @classmethod
    def from_trace(cls, nodes: Sequence[Node], result: int) -> "Graph":
        """Return the graph of the nodes that `result` depends on."""
        needed = {result}
        for node_id in range(result, -1, -1):
            if node_id in needed:
                needed.update(nodes[node_id].inputs)
        return cls({node_id: nodes[node_id] for node_id in sorted(needed)}, result)

    @property
    def dtype(self) -> Dtype:
        return self.nodes[self.result].dtype

    def lift_to_operands(self, op: str, first_position: int) -> tuple["Graph", list[Node]]:
        """Turn every node of `op` into a further operand; return that graph and those nodes."""
        lifted = {node_id: node for node_id, node in self.nodes.items() if node.op == op}
        operands = {
            node_id: Node("operand", node.dtype, attr=position)
            for position, (node_id, node) in enumerate(lifted.items(), first_position)
        }
        return Graph(self.nodes | operands, self.result), list(lifted.values())


class Signature(NamedTuple):
    """What a kernel is compiled for. The dtypes are those in memory, by name."""

    dtypes: tuple[str, ...]
    is_scalar: tuple[bool, ...]
    """For each operand, whether one value serves all elements."""
    result: str


def compute_dtype(name: str) -> Dtype:
    """Return the dtype in which kernels carry values of the named one."""
    return np.dtype("float32" if name in HALF_DTYPES else name)
