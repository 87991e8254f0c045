"""The vector type, and the pieces of LLVM code that its operations are built from."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

VECTOR_BYTES = 64
I32, I64 = ir.IntType(32), ir.IntType(64)


class Vector(types.Type):
    """Signed integers of one dtype, side by side: by default, as many as fill a register."""

    def __init__(self, dtype: Any, width: int | None = None) -> None:
        self.dtype, self.width = dtype, width or VECTOR_BYTES * 8 // dtype.bitwidth
        self.ir = ir.VectorType(ir.IntType(dtype.bitwidth), self.width)
        super().__init__(f"Vector({dtype}, {self.width})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, kind.ir)


def call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    """Call `llvm.<name>`, in its version for `result` if that is a vector."""
    if isinstance(result, ir.VectorType):
        name = f"{name}.v{result.count}{result.element}"
    kind = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}")
    return builder.call(function, values)


def shuffle(builder: Any, a: Any, b: Any, order: list[int]) -> Any:
    """The elements of `a`, then `b`, that `order` names."""
    return builder.shuffle_vector(a, b, ir.VectorType(I32, len(order))(order))


def repeat(builder: Any, value: Any, kind: Any) -> Any:
    """A vector as it is, or an integer in each element."""
    if value.type == kind:
        return value
    one = builder.insert_element(kind(None), builder.trunc(value, kind.element), I32(0))
    return shuffle(builder, one, one, [0] * kind.count)


def to_flags(builder: Any, mask: Any, width: int) -> Any:
    """The low bits of an int64 as a vector."""
    bits = builder.trunc(mask, ir.IntType(width))
    return builder.bitcast(bits, ir.VectorType(ir.IntType(1), width))


def to_mask(builder: Any, flags: Any) -> Any:
    """A vector of bits as an int64."""
    return builder.zext(builder.bitcast(flags, ir.IntType(flags.type.count)), I64)


def index_type(array: Any) -> Any:
    """The type of one element's index."""
    return types.UniTuple(types.int64, array.ndim) if array.ndim > 1 else types.int64


class Memory:
    """An array that vectors are read from and written to, along its last axis."""

    def __init__(self, context: Any, builder: Any, kind: Any, array: Any) -> None:
        self.context, self.builder, self.kind = context, builder, kind
        self.array = context.make_array(kind)(context, builder, array)

    def address(self, at: Any, span: Any = None) -> Any:
        """Where element `at` is. NUMBA_BOUNDSCHECK covers the `span` elements from there."""
        if not isinstance(at, list):
            at = cgutils.unpack_tuple(self.builder, at) if self.kind.ndim > 1 else [at]
        within = self.context, self.builder, self.kind, self.array
        checked = span is not None and self.context.enable_boundscheck
        if checked:
            last = self.builder.add(at[-1], self.builder.sub(span, I64(1)))
            cgutils.get_item_pointer(*within, [*at[:-1], last], boundscheck=True)
        return cgutils.get_item_pointer(*within, at, boundscheck=checked)

    def load(self, at: Any, kind: Any) -> Any:
        pointer = self.builder.bitcast(self.address(at, I64(kind.count)), kind.as_pointer())
        return self.builder.load(pointer, align=1)

    def load_first(self, at: Any, kind: Any, n: Any) -> Any:
        """A vector of `n` elements and then zeros; what follows them in memory is not touched."""
        builder = self.builder
        loaded = cgutils.alloca_once(builder, kind)
        whole = builder.icmp_signed(">=", n, I64(kind.count))
        with builder.if_else(whole, likely=True) as (plain, partial):
            with plain:
                builder.store(self.load(at, kind), loaded)
            with partial:
                pointer = builder.bitcast(self.address(at, n), kind.as_pointer())
                flags = to_flags(builder, builder.not_(builder.shl(I64(-1), n)), kind.count)
                some = call(builder, "masked.load", kind, pointer, I32(1), flags, kind(None))
                builder.store(some, loaded)
        return builder.load(loaded)

    def store(self, at: Any, vector: Any) -> None:
        pointer = self.address(at, I64(vector.type.count))
        self.builder.store(vector, self.builder.bitcast(pointer, vector.type.as_pointer()), align=1)
