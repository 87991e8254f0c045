"""Converting 16-bit floats, held as their bits, to float32 and back, in integer ops.

LLVM's own conversions call a library that may be missing on a CPU with no instruction for them.
"""

from typing import Any

from numpy import dtype, float32, uint16, uint32

from xops._backends.device import Array
from xops._fusion.cpu.vecmath import view
from xops._fusion.ir import HALF_DTYPES, Graph, Node, Signature
from xops._fusion.lowering import rewrite

_SIGN, _INFINITY, _QUIET_BIT = 0x80000000, 0x7F800000, 0x400000
_HALF_MAGNITUDE, _HALF_INFINITY, _HALF_NAN, _HALF_SMALLEST_NORMAL = 0x7FFF, 0x7C00, 0x7E00, 0x400
# float16 has 13 bits of mantissa fewer than float32, and an exponent whose bias is 112 less.
_DROPPED_BITS, _REBIAS = 13, 112 << 23


def convert_halves(graph: Graph, signature: Signature) -> Graph:
    """Return `graph` with each operand or result of 16-bit floats as uint16, converted."""
    if set(HALF_DTYPES).isdisjoint([*signature.dtypes, signature.result]):
        return graph
    result = graph.nodes[graph.result]

    def rule(xp: Any, node: Node, *inputs: Array) -> Array:
        if node.op == "operand" and (name := signature.dtypes[node.attr]) in HALF_DTYPES:
            bits = xp.astype(xp.add_node("operand", dtype(uint16), attr=node.attr), uint32)
            value = view(xp, _widen_float16(xp, bits) if name == "float16" else bits << 16, float32)
        else:
            value = xp.add_node(node.op, node.dtype, *inputs, attr=node.attr)
        if node is not result or signature.result not in HALF_DTYPES:
            return value
        narrow = _narrow_to_float16 if signature.result == "float16" else _narrow_to_bfloat16
        return xp.astype(narrow(xp, value), uint16)

    return rewrite(graph, rule)


def _widen_float16(xp: Any, bits: Array) -> Array:
    magnitude = bits & _HALF_MAGNITUDE
    normal = (magnitude << _DROPPED_BITS) + _REBIAS
    subnormal = view(xp, xp.astype(magnitude, float32) * 2**-24, uint32)
    wide = xp.where(magnitude >= _HALF_INFINITY, normal | _INFINITY, normal)
    wide = xp.where(magnitude < _HALF_SMALLEST_NORMAL, subnormal, wide)
    return wide | ((bits << 16) & _SIGN)


def _narrow_to_float16(xp: Any, value: Array) -> Array:
    magnitude = xp.abs(value)
    normal = _shift_rounding(view(xp, magnitude, uint32) - _REBIAS, _DROPPED_BITS)
    # Beside 1/2, the last bit of a float32 weighs as much as that of a subnormal float16.
    subnormal = view(xp, magnitude + 0.5, uint32)
    finite = xp.where(magnitude < 2**-14, subnormal, normal)
    special = xp.where(xp.isnan(value), uint32(_HALF_NAN), _HALF_INFINITY)
    return xp.where(magnitude < 2**16, finite, special) | ((view(xp, value, uint32) & _SIGN) >> 16)


def _narrow_to_bfloat16(xp: Any, value: Array) -> Array:
    bits = view(xp, value, uint32)
    return xp.where(xp.isnan(value), (bits | _QUIET_BIT) >> 16, _shift_rounding(bits, 16))


def _shift_rounding(bits: Array, count: int) -> Array:
    """Shift right by `count`, rounding to nearest with ties to even."""
    just_under_half = 2 ** (count - 1) - 1
    return (bits + just_under_half + ((bits >> count) & 1)) >> count
