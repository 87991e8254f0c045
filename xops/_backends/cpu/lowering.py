"""The vector type of the target processor, and the LLVM code that `simd` is built from."""

from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen
from numba.extending import models, register_model

I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def _target_features() -> frozenset[str]:
    """Return the features that Numba compiles for, which NUMBA_CPU_FEATURES overrides."""
    chosen = numba.config.CPU_FEATURES
    features = codegen.get_host_cpu_features() if chosen is None else chosen
    return frozenset(name[1:] for name in features.split(",") if name.startswith("+"))


_FEATURES = _target_features()
HAS_AVX512 = {"avx512f", "avx512bw"} <= _FEATURES
_HAS_AVX512_VBMI2 = HAS_AVX512 and "avx512vbmi2" in _FEATURES
_HAS_AVX2 = HAS_AVX512 or "avx2" in _FEATURES
HAS_BMI2 = "bmi2" in _FEATURES

VECTOR_BYTES = 64 if HAS_AVX512 else 32
"""One register of AVX-512 or AVX2. NEON takes two, but has twice as many as AVX2."""
# Up to so many elements of several registers are moved sooner one by one than by permutations.
_FEW = 4


class Vector(types.Type):
    """Signed integers of one dtype, side by side: by default, as many as fill `VECTOR_BYTES`."""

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
        name = f"{name}.v{result.count}{result.element.intrinsic_name}"
    kind = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}")
    return builder.call(function, values)


def shuffle(builder: Any, a: Any, b: Any, order: Sequence[int]) -> Any:
    """Return the elements of `a`, then `b`, that `order` names."""
    return builder.shuffle_vector(a, b, ir.VectorType(I32, len(order))(list(order)))


def repeat(builder: Any, value: Any, kind: Any) -> Any:
    """Return a vector of `kind` with a scalar in each element; a vector is returned as it is."""
    if value.type == kind:
        return value
    if value.type != kind.element:
        value = builder.trunc(value, kind.element)
    first = builder.insert_element(kind(None), value, I32(0))
    return shuffle(builder, first, first, [0] * kind.count)


def to_flags(builder: Any, mask: Any, width: int) -> Any:
    """Return the low bits of an int64 as a vector."""
    bits = builder.trunc(mask, ir.IntType(width))
    return builder.bitcast(bits, ir.VectorType(ir.IntType(1), width))


def to_mask(builder: Any, flags: Any) -> Any:
    """Return a vector of bits as an int64."""
    return builder.zext(builder.bitcast(flags, ir.IntType(flags.type.count)), I64)


def mask_where(builder: Any, vector: Any, test: Callable[[Any], Any]) -> Any:
    """Return the mask of the flags that `test` makes of a vector, element by element.

    AVX2 joins the flags of four registers by packing their halves side by side, after which LLVM
    would put them back in order for each test. Here the vector is reordered, once for all tests.
    """
    width, bits = vector.type.count, vector.type.element.width
    if HAS_AVX512 or not _HAS_AVX2 or width * bits != 4 * 256:
        return to_mask(builder, test(vector))
    joined, half = 2 if bits == 16 else 4, 128 // bits
    order = np.arange(width).reshape(-1, 2, joined, half).swapaxes(1, 2).ravel().tolist()
    flags = builder.sext(test(shuffle(builder, vector, vector, order)), vector.type)
    registers = [
        shuffle(builder, flags, flags, range(at, at + 2 * half)) for at in range(0, width, 2 * half)
    ]
    while len(registers) > 4 // joined:
        name, wide = "packsswb" if bits == 16 else "packssdw", min(bits, 32)
        source = ir.VectorType(ir.IntType(wide), 256 // wide)
        kind = ir.FunctionType(ir.VectorType(ir.IntType(wide // 2), 512 // wide), [source] * 2)
        pack = builder.module.declare_intrinsic(f"llvm.x86.avx2.{name}", (), kind)
        registers = [builder.bitcast(register, source) for register in registers]
        registers = [builder.call(pack, registers[i : i + 2]) for i in range(0, len(registers), 2)]
        bits //= 2
    packed = shuffle(builder, registers[0], registers[-1], range(width))
    return to_mask(builder, builder.icmp_signed("<", packed, packed.type(None)))


def first_flags(builder: Any, n: Any, kind: Any) -> Any:
    """Return the flags of the first `n` elements of a vector, for `n` from 0 to its width."""
    return builder.icmp_signed("<", kind(list(range(kind.count))), repeat(builder, n, kind))


def index_type(array: Any) -> Any:
    """Return the type of one element's index."""
    return types.UniTuple(types.int64, array.ndim) if array.ndim > 1 else types.int64


class Memory:
    """An array that vectors are read from and written to, along its last axis."""

    def __init__(self, context: Any, builder: Any, kind: Any, array: Any) -> None:
        self.context, self.builder, self.kind = context, builder, kind
        self.array = context.make_array(kind)(context, builder, array)

    def address(self, at: Any, span: Any = None) -> Any:
        """Return where element `at` is. NUMBA_BOUNDSCHECK covers the `span` elements from there."""
        if not isinstance(at, list):
            at = cgutils.unpack_tuple(self.builder, at) if self.kind.ndim > 1 else [at]
        within = self.context, self.builder, self.kind, self.array
        checked = span is not None and self.context.enable_boundscheck
        if checked:
            last = self.builder.add(at[-1], self.builder.sub(span, I64(1)))
            cgutils.get_item_pointer(*within, [*at[:-1], last], boundscheck=True)
        return cgutils.get_item_pointer(*within, at, boundscheck=checked)

    def load(self, at: Any, kind: Any) -> Any:
        """Return a whole vector."""
        pointer = self.builder.bitcast(self.address(at, I64(kind.count)), kind.as_pointer())
        return self.builder.load(pointer, align=1)

    def load_first(self, at: Any, kind: Any, n: Any) -> Any:
        """Return a vector of `n` elements and then zeros, and touch no memory after those."""
        builder = self.builder
        loaded = cgutils.alloca_once(builder, kind)
        whole = builder.icmp_signed(">=", n, I64(kind.count))
        with builder.if_else(whole, likely=True) as (plain, partial):
            with plain:
                builder.store(self.load(at, kind), loaded)
            with partial:
                builder.store(_load_partial(builder, self.address(at, n), kind, n), loaded)
        return builder.load(loaded)

    def store(self, at: Any, vector: Any) -> None:
        """Write a whole vector."""
        _store(self.builder, self.address(at, I64(vector.type.count)), vector)


def _store(builder: Any, address: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(address, vector.type.as_pointer()), align=1)


def _load_partial(builder: Any, address: Any, kind: Any, n: Any) -> Any:
    pointer = builder.bitcast(address, kind.as_pointer())
    if HAS_AVX512 or (_HAS_AVX2 and kind.element.width >= 32):
        flags = first_flags(builder, n, kind)
        return call(builder, "masked.load", kind, pointer, I32(1), flags, kind(None))
    # LLVM would make a branch of each element of a masked load.
    padded = cgutils.alloca_once(builder, kind)
    builder.store(kind(None), padded)
    cgutils.raw_memcpy(builder, padded, pointer, n, kind.element.width // 8)
    return builder.load(padded)


def store_compressed(builder: Any, address: Any, mask: Any, vector: Any) -> None:
    """Write the elements whose bits are set in `mask` side by side, and anything after them.

    LLVM's own `vector.compress` goes element by element on AVX2, and is miscompiled for SVE.
    """
    element_bits = vector.type.element.width
    if _compresses_natively(vector):
        compress, piece_bits = _compress_natively, 512
    elif _HAS_AVX2 and element_bits >= 32:
        compress, piece_bits = _compress_by_table, 256
    elif element_bits >= 16:
        compress, piece_bits = _compress_by_table, 128
    else:
        compress, piece_bits = _compress_bytes, 64
    width = piece_bits // element_bits
    for start in range(0, vector.type.count, width):
        piece = shuffle(builder, vector, vector, range(start, start + width))
        chosen = builder.and_(builder.lshr(mask, I64(start)), I64(2**width - 1))
        _store(builder, address, compress(builder, chosen, piece))
        address = builder.gep(address, [builder.ctpop(chosen)])


def store_sparse(builder: Any, address: Any, mask: Any, vector: Any) -> None:
    """Do as `store_compressed`, but move the elements singly if there are few, with no loop."""
    if _compresses_natively(vector):
        store_compressed(builder, address, mask, vector)
        return
    are_few = builder.icmp_unsigned("<=", builder.ctpop(mask), I64(_FEW))
    with builder.if_else(are_few, likely=True) as (singly, together):
        with together:
            store_compressed(builder, address, mask, vector)
        with singly:
            spilled = cgutils.alloca_once_value(builder, vector, zfill=False)
            elements = builder.bitcast(spilled, address.type)
            last = I64(1 << vector.type.count - 1)  # stands in once no bit is left
            for target in map(I64, range(_FEW)):
                lowest = builder.cttz(builder.or_(mask, last), cgutils.true_bit)
                element = builder.load(builder.gep(elements, [lowest]))
                builder.store(element, builder.gep(address, [target]), align=1)
                mask = builder.and_(mask, builder.sub(mask, I64(1)))


def _compresses_natively(vector: Any) -> bool:
    return _HAS_AVX512_VBMI2 or (HAS_AVX512 and vector.type.element.width >= 32)


def _compress_natively(builder: Any, mask: Any, vector: Any) -> Any:
    kind = vector.type
    flags = to_flags(builder, mask, kind.count)
    # Empty assembly keeps LLVM from unrolling the loop, which would slow a partition by a fifth.
    builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)
    # With zeros for the rest, AMD's processors would wait for the register's last result.
    return call(builder, "x86.avx512.mask.compress", kind, vector, vector, flags)


def _compress_by_table(builder: Any, mask: Any, vector: Any) -> Any:
    """Permute by the table's row for `mask`: one `vpermd`, `pshufb` or `tbl`.

    The first moves 32-bit words within 32 bytes, and the others bytes within 16.
    """
    width = vector.type.count
    bits = width * vector.type.element.width
    unit = I32 if bits == 256 else I8
    units = ir.VectorType(unit, bits // unit.width)
    rows = _permutations(builder.module, width, units.count)
    order = builder.load(builder.gep(rows, [I64(0), mask]))
    if unit != I8:
        order = builder.zext(order, units)
    source, permuted = builder.bitcast(vector, units), units(None)
    for position in map(I32, range(units.count)):
        moved = builder.extract_element(source, builder.extract_element(order, position))
        permuted = builder.insert_element(permuted, moved, position)
    return permuted


def _compress_bytes(builder: Any, mask: Any, vector: Any) -> Any:
    """Compress eight bytes as 16-bit words, since LLVM finds no permutation of half a register."""
    words = ir.VectorType(ir.IntType(16), 8)
    wide = builder.bitcast(_compress_by_table(builder, mask, builder.zext(vector, words)), words)
    # Saturating keeps the upper bytes in use, and so the permutation whole.
    return builder.trunc(call(builder, "umin", words, wide, words([255] * 8)), vector.type)


def _permutations(module: Any, width: int, units: int) -> Any:
    """Return the table that compresses `width` elements, which consist of `units` in all."""
    name = f"xops_compress_{width}_of_{units}"
    if name not in module.globals:
        per_element, table = units // width, bytearray()
        for mask in range(2**width):
            chosen = [unit for unit in range(units) if mask >> unit // per_element & 1]
            table += bytes(chosen).ljust(units, b"\0")
        cgutils.global_constant(module, name, cgutils.make_bytearray(table)).align = units
    rows = ir.ArrayType(ir.VectorType(I8, units), 2**width)
    return module.globals[name].bitcast(rows.as_pointer())
