"""The compiled loop of a formula, and how arrays are handed to it."""

import ctypes
import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from numba import types
from numba.core.codegen import get_host_cpu_features

from xops._backends.cpu import jit
from xops._backends.device import Array
from xops._fusion.host import halves, intrinsics
from xops._fusion.host.expansions import expanded
from xops._fusion.host.gathering import walk
from xops._fusion.host.intrinsics import Elements
from xops._fusion.host.to_numba import TILE, Source, held_as
from xops._fusion.layout import Layout
from xops._fusion.program import DTYPES, Operands, Program, Step, Unfusable, type_name

# Each call of a NumPy loop starts a stage, and compile time grows with the square of their number.
_MOST_CALLS = 100
# The cost of a piece that a thread takes, which comes to about 40 microseconds. Less spends more
# time in Python; more leaves threads idle at the end.
_PIECE_COST = 2**25
# Where the CPU has no fused multiply-add, as in some virtual machines, each would be a call of C.
_EXPANDS = "-fma" not in get_host_cpu_features().split(",")

_SCOPE = {
    **{name: one for name, one in (vars(intrinsics) | vars(halves)).items() if name[0] != "_"},
    **{type_name(dtype): getattr(types, type_name(dtype)) for dtype in DTYPES},
    "infinity": np.inf,
    "np": np,
}
# Ends each generated source, so that the disk cache follows changes to what that calls.
_VERSION = hashlib.sha256(
    b"".join(Path(one.__file__ or "").read_bytes() for one in (intrinsics, halves))
).hexdigest()


class Loop:
    """Fills a dense array from operands that broadcast to it, all of the dtypes `stored`."""

    def __init__(
        self, program: Program, operands: Operands, relaxed: bool, stored: Sequence[str]
    ) -> None:
        program = expanded(program, relaxed) if _EXPANDS else program
        source = Source(program, [number for _, number in operands], relaxed, stored)
        if len(source.calls) > _MOST_CALLS:
            raise Unfusable
        self.inner_loops = [one for step in source.calls for one in _inner_loop(program, step)]
        self.piece = -(-_PIECE_COST // (source.cost * TILE)) * TILE
        """Elements for a thread to take: whole tiles, so that the bits cannot depend on threads."""
        arrays = [Elements(getattr(types, held_as(name))) for name in stored]
        self.compiled = jit.generated(f"{source.text}# {_VERSION}\n", "formula", _SCOPE).compile(
            (Elements(types.intp), types.intp, types.intp, *arrays)
        )

    def over(self, layout: Layout, samples: Sequence[Array]) -> Callable[..., None]:
        """`fill(start, stop, *arrays, out)`, which takes their addresses and checks nothing."""
        table = [0] * len(samples) + self.inner_loops
        for position, one in enumerate(samples):
            if steps := walk(one.dtype, one.flags.aligned, layout.steps(one) if one.ndim else []):
                table[position] = len(table)
                table += steps
        return partial(self.compiled, np.array(table, np.intp))


class _Ufunc(ctypes.Structure):
    """The start of `PyUFuncObject`, which is part of NumPy's stable C interface."""

    _fields_ = (
        ("head", ctypes.c_byte * object.__basicsize__),
        ("nin_nout_nargs_identity", ctypes.c_int * 4),
        ("functions", ctypes.POINTER(ctypes.c_ssize_t)),
        ("data", ctypes.POINTER(ctypes.c_ssize_t)),
    )


def _inner_loop(program: Program, step: Step) -> tuple[int, int]:
    """The addresses of NumPy's own loop for a step, and of the data that it takes.

    NumPy has vectorised log, tan and the rest, where Numba would call C for each element.
    """
    ufunc = getattr(np, step.action, None)
    types = "".join(program.steps[one].dtype.char for one in step.inputs) + f"->{step.dtype.char}"
    if not isinstance(ufunc, np.ufunc) or types not in ufunc.types:
        raise Unfusable
    if ufunc is np.power and step.dtype.kind == "i":  # it raises on a negative exponent
        raise Unfusable
    found, position = _Ufunc.from_address(id(ufunc)), ufunc.types.index(types)
    if not found.functions[position]:
        raise Unfusable
    return found.functions[position], found.data[position] if found.data else 0
