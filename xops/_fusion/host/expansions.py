"""Functions of floats as plain steps, where those are much faster than NumPy's own loop.

Most of these NumPy works out one element at a time. The rare arguments that an expansion cannot
serve still go to NumPy's loop, by a patch.
"""

from collections.abc import Callable, Sequence
from decimal import Context
from fractions import Fraction
from functools import partial
from math import factorial, inf, log
from typing import Any

import numpy as np

from xops._backends.device import Array
from xops._fusion.program import Program
from xops._fusion.recording import Recorder

_LOG_2 = Fraction(Context(60).ln(2))
_HALF_PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494459") / 2
# The terms of Taylor's series, by the bytes of the dtype, after which the rest is below eps / 4.
_EXP_TERMS = {4: 7, 8: 13}
_SINE_TERMS = 8
# Up to here, three parts of pi / 2 leave an accurate rest even beside a multiple of it.
_LARGEST_ANGLE = 2.0**32
# More steps than these would take seconds longer to compile than NumPy's loops take to call.
_MOST_ADDED = 1000


def expanded(program: Program, relaxed: bool) -> Program:
    """`program`, with each step that has an expansion replaced by that, unless too many do."""
    xp, values = Recorder(), dict[int, Array]()
    bounds: dict[int, Array] = {}  # by exponent, which many powers may share
    for number, step in program.steps.items():
        inputs = [values[one] for one in step.inputs]
        if step.action == "close":  # nothing that was worked out in a patch outlives it
            bounds.clear()
        if relaxed and step.action == "power" and step.dtype.kind == "f":
            if (exponent := step.inputs[1]) not in bounds:
                bounds[exponent] = _largest_base(xp, values[exponent])
            values[number] = _power(xp, *inputs, bound=bounds[exponent])
        elif expansion := _EXPANSIONS.get(step.dtype.name, {}).get(step.action):
            values[number] = expansion(xp, *inputs)
        else:
            values[number] = xp.step(step.action, step.dtype, *inputs, detail=step.detail)
    if len(xp.steps) > len(program.steps) + _MOST_ADDED:
        return program
    return Program.pruned(xp.steps, values[program.result].number)


def _exp(xp: Any, x: Array) -> Array:
    beyond = 1 - log(np.finfo(x.dtype).smallest_subnormal)  # further out, all is zero or infinite
    x = xp.where(x < -beyond, -beyond, xp.where(x > beyond, beyond, x))
    doublings, excess = _doublings(xp, x)
    half = xp.floor(doublings * 0.5)  # each half stays within the range of normal numbers
    return (1 + excess) * _two_to(xp, half) * _two_to(xp, doublings - half)


def _power(xp: Any, x: Array, y: Array, *, bound: Array) -> Array:
    """NumPy's loop, but spared the results out of range, on which it is a hundred times slower.

    That repays the test in the sums of high orders, and not in most other formulas.
    """
    is_large = x > bound
    is_out = is_large | ((x * bound < 1) & (x > 0))
    limit = xp.where(is_large == (y > 0), xp.full_like(x, inf), 0)
    return xp.where(is_out, limit, xp.pow(xp.where(is_out, 1, x), y))


def _largest_base(xp: Any, exponent: Array) -> Array:
    """Powers of larger bases, and of their reciprocals, are infinite or at most subnormal."""
    info = np.finfo(exponent.dtype)
    return _exp(xp, (log(info.max) + 0.01) / xp.abs(exponent)) * (1 + 4 * info.eps)


def _tanh(xp: Any, x: Array) -> Array:
    size = xp.abs(x)
    doublings, excess = _doublings(xp, 2 * xp.where(size > 20, 20, size))
    scale = _two_to(xp, doublings)
    expm1 = _fma(xp, scale, excess, scale - 1)
    return xp.copysign(expm1 / (expm1 + 2), x)


def _logaddexp(xp: Any, x: Array, y: Array) -> Array:
    gap = xp.where(x == y, 0, xp.abs(x - y))  # also between equal infinities
    return xp.where(x > y, x, y) + xp.log1p(_exp(xp, -gap))


def _doublings(xp: Any, x: Array) -> tuple[Array, Array]:
    """A whole `k` and a small `p` with exp(x) = 2^k (1 + p)."""
    rest, doublings = x, xp.rint(x * float(1 / _LOG_2))
    for part in _parts(_LOG_2, x, 2):
        rest = _fma(xp, doublings, -part, rest)
    terms = [1 / factorial(k) for k in range(2, _EXP_TERMS[x.dtype.itemsize] + 1)]
    return doublings, _fma(xp, rest * rest, _polynomial(xp, terms, rest), rest)


def _two_to(xp: Any, whole: Array) -> Array:
    """Beside 2^nmant a whole number fills the last bits, which then move into the exponent."""
    info = np.finfo(whole.dtype)
    biased = _bits(xp, whole + (2**info.nmant + info.maxexp - 1))
    return xp.step("view", whole.dtype, biased * 2**info.nmant)


def _sine(name: str, xp: Any, x: Array) -> Array:
    """sin or cos, from the nearest multiple of pi / 2 and the rest, which is `rest + low`."""
    first, second, third = _parts(_HALF_PI, x, 3)
    quarters = xp.rint(x * float(1 / _HALF_PI))
    exact, product = _fma(xp, quarters, -first, x), _fma(xp, quarters, second, 0)
    rest = exact - product
    lost = exact - rest - product + _fma(xp, quarters, -second, product)
    low = _fma(xp, quarters, -third, lost)

    square, powers = rest * rest, range(1, _SINE_TERMS + 1)
    odd = _polynomial(xp, [(-1) ** k / factorial(2 * k + 1) for k in powers], square)
    even = _polynomial(xp, [(-1) ** k / factorial(2 * k) for k in powers[1:]], square)
    sin = rest + _fma(xp, rest * square, odd, low)
    cos = 1 + _fma(xp, rest, -0.5 * rest, _fma(xp, square * square, even, -rest * low))

    quadrant = _bits(xp, quarters + (1.5 * 2**52 + (name == "cos")))
    value = xp.where((quadrant & 1) == 0, sin, cos)
    value = xp.where((quadrant & 2) == 0, value, -value)
    if name == "sin":
        value = xp.where(x == 0, x, value)
    return xp.patch(xp.abs(x) > _LARGEST_ANGLE, lambda: getattr(xp, name)(x), value)


def _hypot(xp: Any, x: Array, y: Array) -> Array:
    info, square = np.finfo(x.dtype), _fma(xp, x, x, y * y)
    underflows = (square < info.tiny / info.eps) & ((x != 0) | (y != 0))
    overflows = xp.isinf(square) | xp.isinf(x) | xp.isinf(y)
    return xp.patch(underflows | overflows, lambda: xp.hypot(x, y), xp.sqrt(square))


def _division(name: str, xp: Any, x: Array, y: Array) -> Array:
    """remainder or floor_divide, to NumPy's bits: a fused product leaves the exact rest."""
    size, divisor = xp.abs(x), xp.abs(y)
    times = xp.floor(size / divisor)
    is_hard = (times >= 2 ** (np.finfo(x.dtype).nmant - 2)) | xp.isinf(y)
    times = xp.where(_fma(xp, -times, divisor, size) < 0, times - 1, times)  # it had rounded up
    rest = _fma(xp, -times, divisor, size)
    wraps = ((x < 0) != (y < 0)) & (rest != 0)
    if name == "remainder":
        value = xp.copysign(xp.where(wraps, divisor - rest, rest), y)
    else:
        value = xp.copysign(xp.where(wraps, times + 1, times), x * y)
    return xp.patch(is_hard, lambda: getattr(xp, name)(x, y), value)


def _nextafter(xp: Any, x: Array, y: Array) -> Array:
    bits = _bits(xp, x)
    moved = xp.step("view", x.dtype, xp.where((x < y) == (x > 0), bits + 1, bits - 1))
    moved = xp.where(x == 0, xp.copysign(np.finfo(x.dtype).smallest_subnormal, y), moved)
    return xp.where((x < y) | (x > y), moved, xp.where(xp.isnan(x), x, y))


def _fma(xp: Any, x: Array, y: Any, z: Any) -> Array:
    return xp.step("fma", x.dtype, x, xp.asarray(y, dtype=x.dtype), xp.asarray(z, dtype=x.dtype))


def _bits(xp: Any, x: Array) -> Array:
    return xp.step("view", np.dtype(f"u{x.dtype.itemsize}"), x)


def _polynomial(xp: Any, coefficients: Sequence[float], x: Array) -> Array:
    *lower, value = coefficients
    for coefficient in reversed(lower):
        value = _fma(xp, x, value, coefficient)
    return value


def _parts(constant: Fraction, like: Array, count: int) -> list[float]:
    """Numbers of that dtype, each far below the last, whose sum is `constant`."""
    parts: list[float] = []
    for _ in range(count):
        parts.append(float(like.dtype.type(float(constant - sum(map(Fraction, parts))))))
    return parts


_FOR_BOTH: dict[str, Callable[..., Array]] = {
    "exp": _exp,
    "tanh": _tanh,
    "logaddexp": _logaddexp,
    "hypot": _hypot,
    "nextafter": _nextafter,
    **{name: partial(_division, name) for name in ("remainder", "floor_divide")},
}
_EXPANSIONS = {
    "float32": _FOR_BOTH,
    "float64": _FOR_BOTH | {name: partial(_sine, name) for name in ("sin", "cos")},
}
