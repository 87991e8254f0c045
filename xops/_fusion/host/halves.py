"""16-bit floats, held as their bits, to float32 and back.

LLVM's own conversions call a library that may be missing on a CPU with no instruction for them.
"""

from typing import Any

from numpy import float32, uint16, uint32

from xops._backends.cpu import jit
from xops._fusion.host.intrinsics import choose, view

_SIGN, _INFINITY = uint32(0x80000000), uint32(0x7F800000)
# float16 has 13 bits of mantissa fewer than float32, and an exponent whose bias is 112 less.
_DROPPED, _REBIAS = uint32(13), uint32(112 << 23)
_SMALLEST_NORMAL, _TOO_LARGE = float32(2**-14), float32(2**16)


@jit.helper
def from_float16(bits: Any) -> Any:
    size = uint32(bits & 0x7FFF)
    normal = uint32((size << _DROPPED) + _REBIAS)
    wide = choose(size >= 0x7C00, uint32(normal | _INFINITY), normal)
    wide = choose(size < 0x400, view(float32(size) * float32(2**-24), uint32), wide)
    return view(uint32(wide | (uint32(bits) << 16 & _SIGN)), float32)


@jit.helper
def to_float16(value: Any) -> Any:
    size = abs(value)
    bits = view(size, uint32)
    normal = uint32(bits - _REBIAS + 0xFFF + (bits >> _DROPPED & 1)) >> _DROPPED
    # Beside 1/2, the last bit of a float32 weighs as much as that of a subnormal float16.
    subnormal = view(size + float32(0.5), uint32)
    narrow = choose(size < _SMALLEST_NORMAL, subnormal, uint32(normal))
    narrow = choose(size < _TOO_LARGE, narrow, uint32(0x7C00 | (size != size) << 9))
    return uint16(narrow | (view(value, uint32) & _SIGN) >> 16)


@jit.helper
def from_bfloat16(bits: Any) -> Any:
    return view(uint32(uint32(bits) << 16), float32)


@jit.helper
def to_bfloat16(value: Any) -> Any:
    bits = view(value, uint32)
    rounded = uint32(bits + 0x7FFF + (bits >> 16 & 1))
    return uint16(choose(value != value, uint32(bits | 0x400000), rounded) >> 16)
