"""The arithmetic that weights need on vectors of int64, beyond the moves of `simd`."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from xops._backends.cpu.lowering import I32, I64, Memory, Vector, call, repeat, shuffle

_INTEGERS = Vector(types.int64)
_FLOATS = ir.VectorType(ir.DoubleType(), _INTEGERS.width)
WIDTH = _INTEGERS.width


def _elementwise(emit: Any) -> Any:
    """An operation on two vectors. An integer stands for a vector that repeats it."""

    @intrinsic
    def operation(typing: Any, one: Any, other: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return emit(builder, *(repeat(builder, value, _INTEGERS.ir) for value in args))

        return _INTEGERS(one, other), build

    return operation


def _choice(name: str) -> Any:
    return _elementwise(lambda builder, *pair: call(builder, name, _INTEGERS.ir, *pair))


def _reduction(name: str) -> Any:
    @intrinsic
    def operation(typing: Any, vector: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return call(builder, f"vector.reduce.{name}.v{WIDTH}i64", I64, args[0])

        return types.int64(vector), build

    return operation


add = _elementwise(ir.IRBuilder.add)
both = _elementwise(ir.IRBuilder.and_)
subtract = _elementwise(ir.IRBuilder.sub)
shift_unsigned = _elementwise(ir.IRBuilder.lshr)
shift_down = _elementwise(ir.IRBuilder.ashr)
minimum = _choice("smin")
maximum = _choice("smax")
minimum_unsigned = _choice("umin")
total, least, greatest = map(_reduction, ["add", "smin", "smax"])


@intrinsic
def full(typing: Any, value: Any) -> Any:
    """An integer in each element."""
    return _INTEGERS(types.int64), lambda _, builder, __, args: repeat(
        builder, args[0], _INTEGERS.ir
    )


@intrinsic
def gather(typing: Any, array: Any, indices: Any) -> Any:
    """The elements of a one-dimensional array at a vector of indices."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        memory, found = Memory(context, builder, array, args[0]), _INTEGERS.ir(None)
        for at in map(I32, range(WIDTH)):
            address = memory.address(builder.extract_element(args[1], at), I64(1))
            found = builder.insert_element(found, builder.load(address), at)
        return found

    return _INTEGERS(array, indices), build


def _repeat_float(builder: Any, value: Any) -> Any:
    one = builder.insert_element(_FLOATS(None), value, I32(0))
    return shuffle(builder, one, one, [0] * WIDTH)


@intrinsic
def times(typing: Any, floats: Any, factor: Any) -> Any:
    """The bits of float64 products, from the bits of float64s."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        product = builder.fmul(builder.bitcast(args[0], _FLOATS), _repeat_float(builder, args[1]))
        return builder.bitcast(product, _INTEGERS.ir)

    return floats(floats, types.float64), build


def _parting(rounding: str) -> Any:
    """From the bits of float64s: each as an integer, and the bits of what that leaves over."""

    @intrinsic
    def operation(typing: Any, floats: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            number = builder.bitcast(args[0], _FLOATS)
            kind = ir.FunctionType(_FLOATS, [_FLOATS])
            rounder = builder.module.declare_intrinsic(f"llvm.{rounding}.v{WIDTH}f64", (), kind)
            whole = builder.call(rounder, [number])
            rest = builder.bitcast(builder.fsub(number, whole), _INTEGERS.ir)
            parts = builder.fptosi(whole, _INTEGERS.ir), rest
            return context.make_tuple(builder, signature.return_type, parts)

        return types.UniTuple(floats, 2)(floats), build

    return operation


part_at_floor, part_at_nearest = _parting("floor"), _parting("rint")
