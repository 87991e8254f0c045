"""The names that generated loops use: single LLVM instructions, which compile quickly."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from xops._backends.fusion.program import DTYPES, type_name


@intrinsic
def choose(typing: Any, condition: Any, first: Any, second: Any) -> Any:
    """`first if condition else second`, with no branch."""
    return first(types.boolean, first, first), lambda _, build, __, args: build.select(*args)


@intrinsic
def product(typing: Any, x: Any, y: Any) -> Any:
    """`x * y`, rounded. Numba allows contraction only of instructions that have no flags yet."""
    return x(x, x), lambda _, build, __, args: build.fmul(*args, flags=["afn"])


def _llvm_function(name: str) -> Any:
    def emit(context: Any, build: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(args[0].type, [one.type for one in args])
        return build.call(
            build.module.declare_intrinsic(f"llvm.{name}", [args[0].type], kind), args
        )

    if name == "copysign":
        return intrinsic(lambda typing, x, y: (x(x, x), emit))
    return intrinsic(lambda typing, x: (x(x), emit))


@intrinsic(prefer_literal=True)
def scratch(typing: Any, dtype: Any, size: Any) -> Any:
    """A pointer to room on the stack. Unlike the heap's, LLVM knows that it overlaps nothing."""

    def emit(context: Any, build: Any, signature: Any, args: Any) -> Any:
        element = context.get_data_type(dtype.instance_type)
        room = cgutils.alloca_once(build, element, size=size.literal_value)
        room.align = 64
        return room

    return types.CPointer(dtype.instance_type)(dtype, size), emit


@intrinsic
def pointer(typing: Any, array: Any, start: Any) -> Any:
    """The address of `array[start]`. Booleans are reached as bytes."""

    def emit(context: Any, build: Any, signature: Any, args: Any) -> Any:
        return build.gep(context.make_array(array)(context, build, args[0]).data, [args[1]])

    element = types.uint8 if array.dtype == types.boolean else array.dtype
    return types.CPointer(element)(array, types.intp), emit


@intrinsic
def call(typing: Any, function: Any, data: Any, count: Any, pointers: Any) -> Any:
    """Run the inner loop of a NumPy ufunc over `count` adjacent elements at each pointer."""

    def emit(context: Any, build: Any, signature: Any, args: Any) -> Any:
        word = args[2].type

        def on_stack(words: list[Any]) -> Any:
            room = cgutils.alloca_once_value(build, cgutils.pack_array(build, words))
            return build.bitcast(room, cgutils.voidptr_t)

        addresses = [build.ptrtoint(one, word) for one in cgutils.unpack_tuple(build, args[3])]
        strides = [word(one.dtype.bitwidth // 8) for one in pointers]
        given = [*map(on_stack, [addresses, [args[2]], strides])]
        given.append(build.inttoptr(args[1], cgutils.voidptr_t))
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * 4)
        build.call(build.inttoptr(args[0], kind.as_pointer()), given)

    return types.none(types.uintp, types.uintp, types.intp, pointers), emit


SCOPE = {
    **{one.__name__: one for one in (choose, product, scratch, pointer, call)},
    **{
        name: _llvm_function(name)
        for name in ("fabs", "sqrt", "floor", "ceil", "trunc", "rint", "copysign")
    },
    **{type_name(dtype): getattr(types, type_name(dtype)) for dtype in DTYPES},
    "infinity": np.inf,
    "np": np,
}

VERSION = f"# {hashlib.sha256(Path(__file__).read_bytes()).hexdigest()}\n"
"""Ends each generated source, so that the disk cache follows changes to this file."""
