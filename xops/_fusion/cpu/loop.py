"""The compiled loop of a formula, and how arrays of any layout are described to it."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib.resources import files
from string import Template

import numpy as np

from xops._backends.cpu import llvm, structs
from xops._backends.device import Array
from xops._backends.tiling import ceil_div, coalesce
from xops._fusion.cpu.codegen import TILE, loop_source
from xops._fusion.cpu.float16 import convert_halves
from xops._fusion.cpu.schedule import Schedule
from xops._fusion.cpu.vecmath import contract, inline_math
from xops._fusion.formula import Formula
from xops._fusion.ir import Graph, Node, Signature, Unfusable
from xops._fusion.lowering import decompose, kernel_for

# Each call of a NumPy loop starts a stage, and many stages take longer to compile than they save.
_MAX_CALLS = 100
# The cost of a piece that a thread takes, which comes to about 80 microseconds. Less spends more
# time in Python; more leaves threads idle at the end.
_PIECE_COST = 2**26


class Loop:
    """Machine code that fills a dense array from operands that broadcast to it."""

    def __init__(self, graph: Graph, signature: Signature) -> None:
        schedule = Schedule(_lower(graph, signature), signature)
        if len(schedule.calls) > _MAX_CALLS or not structs.offsets_are_valid():
            raise Unfusable
        self.inner_loops = [
            address
            for node_id in schedule.calls
            for address in _inner_loop(schedule.graph, node_id)
        ]
        self.piece_size = ceil_div(_PIECE_COST, schedule.cost * TILE) * TILE
        """The elements that a thread takes at a time."""
        arrays = [ctypes.py_object] * (len(signature.dtypes) + 1)
        prototype = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_int64, ctypes.c_int64, *arrays)
        self.function = llvm.compile_function(loop_source(schedule, signature), "loop", prototype)

    def bind(
        self, shape: tuple[int, ...], order: tuple[int, ...], operands: Sequence[Array]
    ) -> Callable[..., None]:
        """Return `fill(first, stop, *arrays, out)` for arrays laid out like `operands`.

        `out` is dense, with the axes of `shape` in this `order`. Nothing checks any of that.
        """
        table = [0] * len(operands) + self.inner_loops
        for position, operand in enumerate(operands):
            if descriptor := _stride_descriptor(operand, shape, order):
                table[position] = len(table)
                table += descriptor
        return partial(self.function, np.array(table, np.int64).tobytes())


def loop_for(formula: Formula, operands: Sequence[Array], dtype: str) -> Loop | None:
    """Return the loop of `formula` for operands of these dtypes, or None if it can have none."""
    with llvm.lock:  # threads that meet a formula together would each compile it
        return kernel_for(formula, Loop, operands, dtype)


def _lower(graph: Graph, signature: Signature) -> Graph:
    """Return `graph` in core ops and calls of NumPy's loops, on the dtypes that are in memory."""
    # Without the instruction, as in some virtual machines, each FMA would be a call of C.
    if llvm.target().has_fma:
        graph = inline_math(contract(graph))
    graph = decompose(convert_halves(graph, signature))
    if graph.nodes[graph.result].op != "operand":
        return graph
    copy = Node("astype", graph.dtype, (graph.result,))
    return Graph(graph.nodes | {graph.result + 1: copy}, graph.result + 1)


def _inner_loop(graph: Graph, node_id: int) -> tuple[int, int]:
    """Return the addresses of NumPy's loop for a node, and of the data that it takes."""
    node = graph.nodes[node_id]
    ufunc = getattr(np, node.op, None)
    # A power of integers raises on a negative exponent, which takes the GIL.
    if not isinstance(ufunc, np.ufunc) or (ufunc is np.power and node.dtype.kind == "i"):
        raise Unfusable
    inputs = "".join(graph.nodes[source].dtype.char for source in node.inputs)
    addresses = structs.inner_loop(ufunc, f"{inputs}->{node.dtype.char}")
    if addresses is None:
        raise Unfusable
    return addresses


def _stride_descriptor(operand: Array, shape: tuple[int, ...], order: tuple[int, ...]) -> list[int]:
    """Return the words that gather.ll takes; none if the operand can be read as the result lies."""
    is_usable = operand.dtype.isnative and operand.flags.aligned
    axes = []
    if operand.ndim:
        strides = [0] * (len(shape) - operand.ndim)
        strides += (
            stride * (size > 1) for size, stride in zip(operand.shape, operand.strides, strict=True)
        )
        merged = coalesce(
            tuple(shape[axis] for axis in order), tuple(strides[axis] for axis in order)
        )
        axes = [(length, stride) for length, (stride,) in reversed(merged)]
    if is_usable and [stride for _, stride in axes] in ([], [operand.itemsize]):
        return []
    axes += [(1, 0)] * (2 - len(axes))
    with llvm.lock:  # a copy that lost the race for the cache would be freed while in use
        gather = _gather_function(operand.itemsize, operand.dtype.isnative)
    return [gather.address, is_usable, len(axes), *(word for axis in axes for word in axis)]


@cache
def _gather_function(itemsize: int, is_native: bool) -> llvm.Function:
    element = f"i{8 * itemsize}"
    source = Template(files(__package__).joinpath("gather.ll").read_text())
    swap = f"call {element} @llvm.bswap.{element}({element} %element)"
    native = f"or {element} %element, 0" if is_native else swap
    text = source.substitute(T=element, SIZE=itemsize, NATIVE=native)
    return llvm.compile_function(text, "gather", ctypes.CFUNCTYPE(None), optimize=True)
