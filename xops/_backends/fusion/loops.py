"""The compiled loop of a formula, and how arrays are handed to it."""

import ctypes
from collections.abc import Sequence

import numpy as np

from xops._backends.cpu import jit
from xops._backends.fusion import intrinsics
from xops._backends.fusion.program import Dtype, Operands, Program, Step, Unfusable
from xops._backends.fusion.to_numba import Source
from xops._backends.places import Array

# Each call of a NumPy loop starts a stage, and compile time grows with the square of their number.
_MOST_CALLS = 100


class Loop:
    """Fills a contiguous array from operands that broadcast to it."""

    def __init__(self, program: Program, operands: Operands, relaxed: bool) -> None:
        source = Source(program, [number for _, number in operands], relaxed)
        if len(source.calls) > _MOST_CALLS:
            raise Unfusable
        self.operands, self.dtype = operands, program.steps[program.result].dtype
        addresses = [address for step in source.calls for address in _inner_loop(program, step)]
        self.inner_loops = np.array(addresses, np.uintp)
        self.compiled = jit.generated(source.text + intrinsics.VERSION, "formula", intrinsics.SCOPE)

    def __call__(self, out: Array, arrays: Sequence[Array]) -> None:
        given = [
            dtype.type(one) if number else _run(one, dtype, out.shape)
            for one, (dtype, number) in zip(arrays, self.operands, strict=True)
        ]
        if out.dtype == self.dtype:
            self.compiled(out.ravel(), self.inner_loops, *given)
        else:
            wide = np.empty(out.shape, self.dtype)
            self.compiled(wide.ravel(), self.inner_loops, *given)
            out[...] = wide


def _run(array: Array, dtype: Dtype, shape: tuple[int, ...]) -> Array:
    """The elements of `array` as one native, aligned run, copied only if they are not."""
    flags = array.flags
    if array.shape == shape and array.dtype == dtype and flags.c_contiguous and flags.aligned:
        run = array.ravel()
    else:
        run = np.empty(shape, dtype)
        run[...] = array
        run = run.ravel()
    run.setflags(write=False)
    return run


class _Ufunc(ctypes.Structure):
    """The start of `PyUFuncObject`, which is part of NumPy's stable C interface."""

    _fields_ = (
        ("head", ctypes.c_byte * object.__basicsize__),
        ("nin_nout_nargs_identity", ctypes.c_int * 4),
        ("functions", ctypes.POINTER(ctypes.c_size_t)),
        ("data", ctypes.POINTER(ctypes.c_size_t)),
    )


def _inner_loop(program: Program, step: Step) -> tuple[int, int]:
    """The addresses of NumPy's own loop for a step, and of the data that it takes.

    NumPy has vectorised exp, log, sin and the rest, where Numba would call C for each element.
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
