"""Vectors of 64 bytes for kernels. LLVM lowers them to whatever the processor has.

Its vectorizer would not find these loops: they compress, and count by bit masks. A mask is an
int64 with a bit for each element; comparing a vector with an integer gives one. Loads and stores
run along an array's last axis, which must be contiguous; they need no alignment.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, type_callable

from xops._backends.cpu.jit import helper
from xops._backends.cpu.lowering import (
    I32,
    I64,
    Memory,
    Vector,
    call,
    index_type,
    repeat,
    to_flags,
    to_mask,
)


def _define_comparison(compare: Any, symbol: str) -> None:
    @type_callable(compare)
    def typer(context: Any) -> Any:
        return lambda a, b: types.int64 if isinstance(a, Vector) else None

    @lower_builtin(compare, Vector, types.Integer)
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bound = repeat(builder, args[1], args[0].type)
        return to_mask(builder, builder.icmp_signed(symbol, args[0], bound))


_define_comparison(operator.lt, "<")
_define_comparison(operator.le, "<=")
_define_comparison(operator.gt, ">")
_define_comparison(operator.eq, "==")


@intrinsic
def width(typing: Any, array: Any) -> Any:
    """How many of the array's elements a vector holds."""
    return types.int64(array), lambda *_: I64(Vector(array.dtype).width)


@intrinsic
def count(typing: Any, mask: Any) -> Any:
    """How many bits are set."""
    return types.int64(types.int64), lambda _, builder, __, args: builder.ctpop(args[0])


@helper
def first(n: int) -> int:
    """The mask of the first `n` elements."""
    return -1 if n >= 64 else ~(-1 << n)


@intrinsic
def load(typing: Any, array: Any, at: Any, n: Any) -> Any:
    """The `n` elements from `array[at]` on, as far as a vector holds them, and then zeros."""
    kind = Vector(array.dtype)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return Memory(context, builder, array, args[0]).load_first(args[1], kind.ir, args[2])

    return kind(array, index_type(array), types.int64), build


@intrinsic
def load_mask(typing: Any, array: Any, at: Any, n: Any, like: Any) -> Any:
    """The mask of those that are not zero among `n` bytes, one for each element of `like`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.VectorType(ir.IntType(8), like.width)
        loaded = Memory(context, builder, array, args[0]).load_first(args[1], kind, args[2])
        return to_mask(builder, builder.icmp_signed("!=", loaded, kind(None)))

    return types.int64(array, index_type(array), types.int64, like), build


@intrinsic
def store(typing: Any, array: Any, at: Any, value: Any) -> Any:
    """Write a whole vector, or as many copies of an integer, from `array[at]` on."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = value if isinstance(value, Vector) else Vector(array.dtype)
        Memory(context, builder, array, args[0]).store(args[1], repeat(builder, args[2], kind.ir))

    return types.none(array, index_type(array), value), build


@intrinsic
def store_mask(typing: Any, array: Any, at: Any, mask: Any, like: Any) -> Any:
    """Write a bool for each element of `like`, from `array[at]` on."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        flags, kind = to_flags(builder, args[2], like.width), Vector(types.int8, like.width).ir
        Memory(context, builder, array, args[0]).store(args[1], builder.zext(flags, kind))

    return types.none(array, index_type(array), types.int64, like), build


@intrinsic
def counters(typing: Any, array: Any) -> Any:
    """An int16 zero for each element of a vector from `array`. `count` of a mask costs more."""
    kind = Vector(types.int16, Vector(array.dtype).width)
    return kind(array), lambda *_: kind.ir(None)


@intrinsic
def add_mask(typing: Any, vector: Any, mask: Any) -> Any:
    """`vector`, with one added where the mask is set."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        flags = to_flags(builder, args[1], vector.width)
        return builder.add(args[0], builder.zext(flags, vector.ir))

    return vector(vector, types.int64), build


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """The sum of the elements, which must fit their dtype."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = f"vector.reduce.add.v{vector.width}{vector.ir.element}"
        return call(builder, name, vector.ir.element, args[0])

    return vector.dtype(vector), build


@intrinsic
def within(typing: Any, vector: Any, low: Any, high: Any) -> Any:
    """The mask of the elements from `low` to `high`, which is no less, by one comparison."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        least, most = (repeat(builder, bound, vector.ir) for bound in args[1:])
        spans = builder.sub(args[0], least), builder.sub(most, least)
        return to_mask(builder, builder.icmp_unsigned("<=", *spans))

    return types.int64(vector, types.int64, types.int64), build


@intrinsic
def prefetch(typing: Any, array: Any, at: Any) -> Any:
    """Ask for the cache line of `array[at]`, which is harmless past the array's end."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = Memory(context, builder, array, args[0]).address(args[1])
        line = builder.bitcast(address, cgutils.voidptr_t)
        for_reading, second_level, data = I32(0), I32(2), I32(1)
        call(builder, "prefetch.p0", ir.VoidType(), line, for_reading, second_level, data)

    return types.none(array, index_type(array)), build


@intrinsic
def blend(typing: Any, mask: Any, vector: Any, other: Any) -> Any:
    """`vector` where the mask is set, else `other`, a vector or an integer."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        flags = to_flags(builder, args[0], vector.width)
        return builder.select(flags, args[1], repeat(builder, args[2], vector.ir))

    return vector(types.int64, vector, other), build


@intrinsic
def xor(typing: Any, vector: Any, bits: Any) -> Any:
    """Each element with `bits` flipped."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.xor(args[0], repeat(builder, args[1], vector.ir))

    return vector(vector, bits), build


@intrinsic
def compress(typing: Any, mask: Any, vector: Any) -> Any:
    """The elements where the mask is set, moved to the front; the rest are anything."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        flags, rest = to_flags(builder, args[0], vector.width), vector.ir(ir.Undefined)
        return call(builder, "experimental.vector.compress", vector.ir, args[1], flags, rest)

    return vector(types.int64, vector), build


@intrinsic
def compresses_at_once(typing: Any, vector: Any) -> Any:
    """Whether `compress` is one instruction here, rather than a few for each element."""
    feature = "+avx512f" if vector.dtype.bitwidth >= 32 else "+avx512vbmi2"

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _, _, features = context.codegen().magic_tuple()
        return cgutils.bool_t(feature in features.split(","))

    return types.boolean(vector), build
