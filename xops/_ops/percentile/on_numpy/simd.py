"""Vectors of 64 bytes for kernels. LLVM lowers them to whatever the processor has.

Its vectorizer would not find these loops: they compress, transpose, and count by bit masks.
A mask is an int64 with a bit for each element. Loads and stores run along an array's last axis,
which must be contiguous; they need no alignment.
"""

import operator
from collections.abc import Callable
from functools import wraps
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from xops._backends.cpu.jit import helper, kernel

VECTOR_BYTES = 64
_I32, _I64 = ir.IntType(32), ir.IntType(64)


def vector_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel that is compiled once for each dtype of its first argument, whatever the strides.

    The other arguments' types must follow from that one. It allocates nothing, and so can do
    without reference counts, whose atomic updates would stall its loops.
    """
    dispatcher = kernel(function)
    dispatcher.targetoptions["_nrt"] = False
    compiled: dict[Any, Any] = {}

    def general(argument: Any) -> Any:
        kind = numba.typeof(argument)
        return types.Array(kind.dtype, kind.ndim, "A") if isinstance(kind, types.Array) else kind

    @wraps(function)
    def call(*arguments: Any) -> Any:
        dtype = arguments[0].dtype
        if dtype not in compiled:
            compiled[dtype] = dispatcher.compile(tuple(map(general, arguments)))
        return compiled[dtype](*arguments)

    return call


class Vector(types.Type):
    """Signed integers of one dtype, side by side."""

    def __init__(self, dtype: Any) -> None:
        self.dtype, self.width = dtype, VECTOR_BYTES * 8 // dtype.bitwidth
        self.ir = ir.VectorType(ir.IntType(dtype.bitwidth), self.width)
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, kind.ir)


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _named(name: str, kind: Any) -> str:
    return f"llvm.{name}.v{kind.count}{kind.element}"


def _shuffle(builder: Any, a: Any, b: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(_I32, len(order))(order))


def _repeat(builder: Any, value: Any, kind: Any) -> Any:
    if value.type == kind:
        return value
    one = builder.insert_element(kind(None), builder.trunc(value, kind.element), _I32(0))
    return _shuffle(builder, one, one, [0] * kind.count)


def _flags(builder: Any, mask: Any, width: int) -> Any:
    bits = builder.trunc(mask, ir.IntType(width))
    return builder.bitcast(bits, ir.VectorType(ir.IntType(1), width))


def _mask(builder: Any, flags: Any) -> Any:
    return builder.zext(builder.bitcast(flags, ir.IntType(flags.type.count)), _I64)


def _pointer(context: Any, builder: Any, kind: Any, array: Any, at: Any, span: Any) -> Any:
    """The address of `array[at]`. NUMBA_BOUNDSCHECK holds for all `span` elements from there."""
    view = context.make_array(kind)(context, builder, array)
    index = cgutils.unpack_tuple(builder, at) if kind.ndim > 1 else [at]
    if context.enable_boundscheck:
        last = [*index[:-1], builder.add(index[-1], builder.sub(span, _I64(1)))]
        cgutils.get_item_pointer(context, builder, kind, view, last, boundscheck=True)
    return cgutils.get_item_pointer(
        context, builder, kind, view, index, boundscheck=context.enable_boundscheck
    )


def _index(array: Any) -> Any:
    return types.UniTuple(types.int64, array.ndim) if array.ndim > 1 else types.int64


def _define_comparison(compare: Any, symbol: str) -> None:
    @type_callable(compare)
    def typer(context: Any) -> Any:
        return lambda a, b: types.int64 if isinstance(a, Vector) else None

    @lower_builtin(compare, Vector, types.Integer)
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bound = _repeat(builder, args[1], args[0].type)
        return _mask(builder, builder.icmp_signed(symbol, args[0], bound))


_define_comparison(operator.lt, "<")
_define_comparison(operator.le, "<=")
_define_comparison(operator.gt, ">")
_define_comparison(operator.eq, "==")


@intrinsic
def width(typing: Any, array: Any) -> Any:
    """How many of the array's elements a vector holds."""
    return types.int64(array), lambda *_: _I64(Vector(array.dtype).width)


@intrinsic
def count(typing: Any, mask: Any) -> Any:
    """How many bits are set."""
    return types.int64(types.int64), lambda _, builder, __, args: builder.ctpop(args[0])


@helper
def first(n: int) -> int:
    """The mask of the first `n` elements."""
    return -1 if n >= 64 else ~(-1 << n)


def _load(builder: Any, pointer: Any, kind: Any, n: Any) -> Any:
    pointer = builder.bitcast(pointer, kind.as_pointer())
    loaded = cgutils.alloca_once(builder, kind)
    whole = builder.icmp_signed(">=", n, _I64(kind.count))
    with builder.if_else(whole, likely=True) as (plain, partial):
        with plain:
            builder.store(builder.load(pointer, align=1), loaded)
        with partial:
            flags = _flags(builder, builder.not_(builder.shl(_I64(-1), n)), kind.count)
            name = _named("masked.load", kind)
            builder.store(_call(builder, name, kind, pointer, _I32(1), flags, kind(None)), loaded)
    return builder.load(loaded)


@intrinsic
def load(typing: Any, array: Any, at: Any, n: Any) -> Any:
    """The `n` elements from `array[at]` on, which a vector must hold, and then zeros."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _pointer(context, builder, array, *args)
        return _load(builder, pointer, signature.return_type.ir, args[2])

    return Vector(array.dtype)(array, _index(array), types.int64), build


@intrinsic
def load_mask(typing: Any, array: Any, at: Any, n: Any, like: Any) -> Any:
    """The mask of those that are not zero among `n` bytes, one for each element of `like`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.VectorType(ir.IntType(8), like.width)
        loaded = _load(builder, _pointer(context, builder, array, *args[:3]), kind, args[2])
        return _mask(builder, builder.icmp_signed("!=", loaded, kind(None)))

    return types.int64(array, _index(array), types.int64, like), build


@intrinsic
def store(typing: Any, array: Any, at: Any, value: Any) -> Any:
    """Write a whole vector, or as many copies of an integer, from `array[at]` on."""
    kind = Vector(array.dtype)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = _pointer(context, builder, array, args[0], args[1], _I64(kind.width))
        pointer = builder.bitcast(pointer, kind.ir.as_pointer())
        builder.store(_repeat(builder, args[2], kind.ir), pointer, align=1)

    return types.none(array, _index(array), value), build


@intrinsic
def prefetch(typing: Any, array: Any, at: Any) -> Any:
    """Ask for the cache line of `array[at]`, which is harmless past the array's end."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        view = context.make_array(array)(context, builder, args[0])
        index = cgutils.unpack_tuple(builder, args[1]) if array.ndim > 1 else [args[1]]
        pointer = cgutils.get_item_pointer(context, builder, array, view, index)
        pointer = builder.bitcast(pointer, cgutils.voidptr_t)
        for_reading, second_level, data = _I32(0), _I32(2), _I32(1)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, for_reading, second_level, data)

    return types.none(array, _index(array)), build


@intrinsic
def add_mask(typing: Any, array: Any, at: Any, mask: Any, like: Any) -> Any:
    """Add each bit of a mask over `like` to its own counter, from `array[at]` on."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.VectorType(ir.IntType(array.dtype.bitwidth), like.width)
        pointer = _pointer(context, builder, array, args[0], args[1], _I64(like.width))
        pointer = builder.bitcast(pointer, kind.as_pointer())
        ones = builder.zext(_flags(builder, args[2], like.width), kind)
        builder.store(builder.add(builder.load(pointer, align=1), ones), pointer, align=1)

    return types.none(array, _index(array), types.int64, like), build


@intrinsic
def blend(typing: Any, mask: Any, vector: Any, other: Any) -> Any:
    """`vector` where the mask is set, else `other`, a vector or an integer."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        flags = _flags(builder, args[0], vector.width)
        return builder.select(flags, args[1], _repeat(builder, args[2], vector.ir))

    return vector(types.int64, vector, other), build


@intrinsic
def xor(typing: Any, vector: Any, bits: Any) -> Any:
    """Each element with `bits` flipped."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.xor(args[0], _repeat(builder, args[1], vector.ir))

    return vector(vector, bits), build


@intrinsic
def compress(typing: Any, mask: Any, vector: Any) -> Any:
    """The elements where the mask is set, moved to the front; the rest are anything."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name, flags = _named("experimental.vector.compress", vector.ir), args[0]
        flags = _flags(builder, flags, vector.width)
        return _call(builder, name, vector.ir, args[1], flags, vector.ir(ir.Undefined))

    return vector(types.int64, vector), build


def network(*pairs: tuple[int, int], block: int) -> Any:
    """A sorting network in registers: `run(rows, i, ...)` loads `block` vectors from each row
    number on, puts each of `pairs` of them in order, element by element, and stores them back.
    """

    @intrinsic
    def run(typing: Any, rows: Any, starts: Any) -> Any:
        kind = Vector(rows.dtype).ir

        def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
            pointers = []
            for start in cgutils.unpack_tuple(builder, args[1]):
                for step in range(block):
                    at = cgutils.pack_array(builder, [builder.add(start, _I64(step)), _I64(0)])
                    pointer = _pointer(context, builder, rows, args[0], at, _I64(kind.count))
                    pointers.append(builder.bitcast(pointer, kind.as_pointer()))
            held = [builder.load(pointer, align=1) for pointer in pointers]
            for i, j in pairs:
                held[i], held[j] = (
                    _call(builder, _named(end, kind), kind, held[i], held[j])
                    for end in ("smin", "smax")
                )
            for vector, pointer in zip(held, pointers, strict=True):
                builder.store(vector, pointer, align=1)

        return types.none(rows, starts), build

    return run


SQUARE = 16


@intrinsic
def transpose_square(typing: Any, source: Any, target: Any, row: Any, column: Any) -> Any:
    """Copy the SQUARE x SQUARE elements at `source[row, column]` to `target[column, row]`."""
    kind = ir.VectorType(ir.IntType(source.dtype.bitwidth), SQUARE)
    half = SQUARE // 2
    zipped = [i // 2 + i % 2 * SQUARE for i in range(SQUARE)]

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def line(which: int, i: Any, j: Any, step: int) -> Any:
            at = cgutils.pack_array(builder, [builder.add(i, _I64(step)), j])
            array = signature.args[which], args[which]
            return builder.bitcast(
                _pointer(context, builder, *array, at, _I64(SQUARE)), kind.as_pointer()
            )

        held = [builder.load(line(0, args[2], args[3], i), align=1) for i in range(SQUARE)]
        # Each round rotates the bits of an element's (row, column) by one.
        for _ in range(half.bit_length()):
            held = [
                _shuffle(builder, held[i], held[i + half], [at + shift for at in zipped])
                for i in range(half)
                for shift in (0, half)
            ]
        for i, vector in enumerate(held):
            builder.store(vector, line(1, args[3], args[2], i), align=1)

    return types.none(source, target, types.int64, types.int64), build
