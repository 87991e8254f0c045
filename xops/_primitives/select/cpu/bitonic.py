"""Sorting a few adjacent keys in registers, by Batcher's bitonic network (Knuth, TAOCP 5.3.4)."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from xops._backends.cpu.lowering import I64, Memory, Vector, call, repeat, shuffle


def sorter(size: int) -> Any:
    """`run(source, start, n, target)`: sort `n` keys into the start of `target`.

    `n` is at most `size`, a power of two. That many are read and written, the rest as the largest.
    """

    @intrinsic
    def run(typing: Any, source: Any, start: Any, n: Any, target: Any) -> Any:
        element, registers = Vector(source.dtype).ir.element, -(-size // Vector(source.dtype).width)
        kind, flags = ir.VectorType(element, size), ir.VectorType(ir.IntType(1), size)
        # Near ranks meet most often, so they go to the same spot of different registers.
        spot = [rank % registers * (size // registers) + rank // registers for rank in range(size)]
        ranks = sorted(range(size), key=spot.__getitem__)

        def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
            keys = Memory(context, builder, source, args[0]).load(args[1], kind)
            inside = builder.icmp_signed(
                "<", kind(list(range(size))), repeat(builder, args[2], kind)
            )
            keys = builder.select(inside, keys, kind([2 ** (element.width - 1) - 1] * size))
            for level in range(1, size.bit_length()):
                for flip in 2**level - 1, *(2**bit for bit in reversed(range(level - 1))):
                    other = shuffle(builder, keys, keys, [spot[rank ^ flip] for rank in ranks])
                    ends = (call(builder, end, kind, keys, other) for end in ("smin", "smax"))
                    keys = builder.select(flags([int(r < r ^ flip) for r in ranks]), *ends)
            Memory(context, builder, target, args[3]).store(
                I64(0), shuffle(builder, keys, keys, spot)
            )

        return types.none(source, types.int64, types.int64, target), build

    return run
