"""Sorting a few adjacent keys in registers, by Batcher's bitonic network (Knuth, TAOCP 5.3.4)."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from xops._backends.cpu.lowering import I64, Memory, Vector, call, first_flags, shuffle
from xops._backends.tiling import ceil_div


def sorter(size: int) -> Any:
    """Return `sort(source, n, target)`, which sorts the first `n` keys of one array into another.

    `n` is at most `size`, a power of two. That many are read and written, the rest as the greatest.
    """

    @intrinsic
    def sort(typing: Any, source: Any, n: Any, target: Any) -> Any:
        kind, flags = Vector(source.dtype, size).ir, ir.VectorType(ir.IntType(1), size)
        registers = ceil_div(size, Vector(source.dtype).width)
        # Near ranks meet most often, so they go to the same slot of different registers.
        slots = [rank % registers * (size // registers) + rank // registers for rank in range(size)]
        ranks = sorted(range(size), key=slots.__getitem__)
        greatest = kind([2 ** (kind.element.width - 1) - 1] * size)

        def compare(builder: Any, keys: Any, flip: int) -> Any:
            """Order the keys of each two ranks that differ in the bits of `flip`."""
            partners = shuffle(builder, keys, keys, [slots[rank ^ flip] for rank in ranks])
            lesser, greater = (call(builder, end, kind, keys, partners) for end in ("smin", "smax"))
            is_lower = flags([int(rank < rank ^ flip) for rank in ranks])
            return builder.select(is_lower, lesser, greater)

        def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
            keys = Memory(context, builder, source, args[0]).load(I64(0), kind)
            keys = builder.select(first_flags(builder, args[1], kind), keys, greatest)
            for level in range(1, size.bit_length()):
                keys = compare(builder, keys, 2**level - 1)
                for bit in reversed(range(level - 1)):
                    keys = compare(builder, keys, 2**bit)
            ordered = shuffle(builder, keys, keys, slots)
            Memory(context, builder, target, args[2]).store(I64(0), ordered)

        return types.none(source, types.int64, target), build

    return sort
