"""Memory by address, for kernels.

Addresses let one compiled loop serve any number of arrays, of any dtype, stride and alignment.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

CACHE_LINE = 64


@intrinsic
def load(typing: Any, address: Any, position: Any, like: Any) -> Any:
    """The integer at `position` in an array that has the dtype of the array `like`, as int64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = builder.inttoptr(args[0], context.get_data_type(like.dtype).as_pointer())
        value = builder.load(builder.gep(start, [args[1]], inbounds=True), align=1)
        return context.cast(builder, value, like.dtype, types.int64)

    return types.int64(types.int64, types.int64, like), emit


@intrinsic
def store(typing: Any, address: Any, value: Any) -> Any:
    """Write an int64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[1], builder.inttoptr(args[0], args[1].type.as_pointer()))

    return types.void(types.int64, types.int64), emit


@intrinsic
def copy(typing: Any, target: Any, source: Any, size: Any) -> Any:
    """Copy `size` bytes: by a move or two if that is a small constant, else by a call."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        to, start = (builder.inttoptr(address, cgutils.voidptr_t) for address in args[:2])
        cgutils.raw_memcpy(builder, to, start, args[2], 1)

    return types.void(types.int64, types.int64, types.int64), emit


@intrinsic
def prefetch(typing: Any, address: Any) -> Any:
    """Start to bring `address` into the cache. Any address is harmless."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        word, pointer = cgutils.int32_t, cgutils.voidptr_t
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        reading, every_level, data_cache = word(0), word(3), word(1)
        builder.call(
            function, [builder.inttoptr(args[0], pointer), reading, every_level, data_cache]
        )

    return types.void(types.int64), emit


@intrinsic
def choose(typing: Any, condition: Any, chosen: Any, other: Any) -> Any:
    """`chosen if condition else other` with no branch, for a condition that no CPU can guess."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = builder.select(*args)
        result.set_metadata("unpredictable", builder.module.add_metadata([]))
        return result

    return types.int64(types.boolean, types.int64, types.int64), emit


@intrinsic
def spare_row(typing: Any) -> Any:
    """The address of a cache line's worth of stack, for writes that are to have no effect."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        line = cgutils.alloca_once(builder, ir.ArrayType(cgutils.int8_t, CACHE_LINE))
        return builder.ptrtoint(line, ir.IntType(64))

    return types.int64(), emit
