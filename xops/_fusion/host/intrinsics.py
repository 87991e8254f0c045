"""The names that generated loops use: a few LLVM instructions each, which compile quickly."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, intrinsic, models, register_model, unbox


class Elements(types.CPointer):
    """A NumPy array of any rank and layout, of which a kernel gets only the address."""

    def __init__(self, dtype: Any) -> None:
        super().__init__(dtype)
        self.name = f"elements({dtype})"


register_model(Elements)(models.PointerModel)


@unbox(Elements)
def _data_of(kind: Elements, array: Any, call: Any) -> NativeValue:
    """`PyArray_DATA`: the field that follows the object's head, in NumPy's stable C interface."""
    held = call.context.get_value_type(kind).as_pointer()
    field = cgutils.pointer_add(call.builder, array, object.__basicsize__, held)
    return NativeValue(call.builder.load(field))


@intrinsic
def choose(typing: Any, condition: Any, first: Any, second: Any) -> Any:
    """`first if condition else second`, with no branch."""
    return first(types.boolean, first, first), lambda _, build, __, args: build.select(*args)


@intrinsic
def product(typing: Any, x: Any, y: Any) -> Any:
    """`x * y`, rounded. Numba allows contraction only of instructions that have no flags yet."""
    return x(x, x), lambda _, build, __, args: build.fmul(*args, flags=["afn"])


@intrinsic
def fma(typing: Any, x: Any, y: Any, z: Any) -> Any:
    """`x * y + z`, rounded once."""
    return x(x, x, x), lambda _, build, __, args: build.fma(*args)


@intrinsic
def view(typing: Any, x: Any, dtype: Any) -> Any:
    """The bits of `x` as another dtype of its size."""

    def emit(context: Any, build: Any, signature: Any, args: Any) -> Any:
        return build.bitcast(args[0], context.get_value_type(signature.return_type))

    return dtype.instance_type(x, dtype), emit


@intrinsic
def swapped(typing: Any, x: Any) -> Any:
    """An integer with its bytes in reverse."""
    return x(x), lambda _, build, __, args: build.bswap(*args) if x.bitwidth > 8 else args[0]


def _llvm_function(name: str) -> Any:
    def emit(context: Any, build: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(args[0].type, [one.type for one in args])
        return build.call(
            build.module.declare_intrinsic(f"llvm.{name}", [args[0].type], kind), args
        )

    if name == "copysign":
        return intrinsic(lambda typing, x, y: (x(x, x), emit))
    return intrinsic(lambda typing, x: (x(x), emit))


fabs, sqrt, floor, ceil, trunc, rint, copysign = map(
    _llvm_function, ("fabs", "sqrt", "floor", "ceil", "trunc", "rint", "copysign")
)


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
def pointer(typing: Any, elements: Any, index: Any) -> Any:
    """A pointer to `elements[index]`."""
    return elements(elements, types.intp), lambda _, build, __, args: build.gep(args[0], args[1:])


@intrinsic
def address(typing: Any, elements: Any, index: Any) -> Any:
    """That pointer as a number."""

    def emit(context: Any, build: Any, signature: Any, args: Any) -> Any:
        return build.ptrtoint(build.gep(args[0], args[1:]), args[1].type)

    return types.intp(elements, types.intp), emit


@intrinsic
def load(typing: Any, like: Any, address: Any, index: Any) -> Any:
    """An element of the run at `address`, which need not be aligned, with the dtype of `like`."""

    def emit(context: Any, build: Any, signature: Any, args: Any) -> Any:
        return build.load(build.gep(build.inttoptr(args[1], args[0].type), args[2:]), align=1)

    return like.dtype(like, types.intp, types.intp), emit


@intrinsic
def entry(typing: Any, table: Any, index: Any) -> Any:
    """`table[index]`, with no check of the index and no counting from the end."""

    def emit(context: Any, build: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(table)(context, build, args[0]).data
        return build.load(build.gep(data, args[1:]))

    return table.dtype(table, types.intp), emit


@intrinsic
def fetch(
    typing: Any, table: Any, walk: Any, operand: Any, start: Any, count: Any, tile: Any
) -> Any:
    """A pointer to a run of an operand: in place if `walk` is 0, or else by `table[walk:]`."""

    def emit(context: Any, build: Any, signature: Any, args: Any) -> Any:
        table, walk, operand, start, count, tile = args
        found = cgutils.alloca_once_value(build, build.gep(operand, [start]))
        with build.if_then(cgutils.is_not_null(build, walk)):
            walk, kinds = build.gep(table, [walk]), [signature.args[0], *[types.intp] * 4]
            kind = context.call_conv.get_function_type(types.intp, kinds)
            gather = build.inttoptr(build.load(walk), kind.as_pointer())
            base, room = (build.ptrtoint(one, start.type) for one in (operand, tile))
            given = walk, base, start, count, room
            _, at = context.call_conv.call_function(build, gather, types.intp, kinds, given)
            build.store(build.inttoptr(at, operand.type), found)
        return build.load(found)

    return operand(table, types.intp, operand, types.intp, types.intp, tile), emit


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

    return types.none(types.intp, types.intp, types.intp, pointers), emit
