"""The logarithms of the gamma and beta functions."""

from math import factorial, inf, log, nan, pi
from typing import Any

from xops._backends.device import Array
from xops._fusion import apply_where
from xops._ops.special import fits
from xops._ops.special.constants import bernoulli, precision_of, stirling_series
from xops._ops.special.series import polynomial, rational

# Where Stirling's series takes over from `fits.GAMMALN`, and its terms by the bits of the dtype.
_STIRLING_FROM = 8
_STIRLING_TERMS = {32: 2, 64: 8}
# Terms of Taylor's series for the sine, after which the rest is below eps up to pi / 2.
_SINE_TERMS = {32: 6, 64: 10}
_ABOVE_ONE = {32: 1 + 2.0**-23, 64: 1 + 2.0**-52}
_LOG_ROOT_2PI = log(2 * pi) / 2
# What lifts the smallest numbers of every dtype clear of the subnormal ones.
_HEADROOM = 2.0**80


def gammaln(xp: Any, x: Array) -> Array:
    """Return log|Gamma(x)|, for negative `x` from its value at `1 - x` (DLMF 5.5.3)."""
    is_negative = x < 0
    positive = _positive(xp, xp.where(is_negative, 1 - x, x))

    def reflected() -> Array:
        rest = xp.abs(x - xp.round(x))  # which is exact, however large `x` is
        powers = range(_SINE_TERMS[precision_of(xp, x).bits])
        sinc = polynomial([(-pi * pi) ** k / factorial(2 * k + 1) for k in powers], rest * rest)
        return xp.where(rest > 0, -xp.log(rest * sinc) - positive, inf)

    return apply_where(xp, is_negative, reflected, positive)


def _positive(xp: Any, x: Array) -> Array:
    """Return gammaln for x >= 0. Its roots are factors of the fit, so nothing cancels there."""
    bits, log_x = precision_of(xp, x).bits, xp.log(x)
    is_small = x < 1  # where Gamma(x) = Gamma(1 + x) / x
    u = xp.where(is_small, x, x - 1)
    near = u * (u - 1) * rational(fits.GAMMALN[bits], u) + xp.where(is_small, -log_x, 0.0)

    v = 1 / x
    series = v * polynomial(stirling_series(_STIRLING_TERMS[bits]), v * v)
    far = (x - 0.5) * (log_x - 1) + (series + (_LOG_ROOT_2PI - 0.5))
    return xp.where(x < _STIRLING_FROM, near, far)


def betaln(xp: Any, a: Array, b: Array) -> Array:
    """Return log B(a, b), in a form in which no large terms cancel.

    Let p <= q be the arguments, P = p + 1, Q = q + 1 and S = p + q + 1. Each gamma function is
    Stirling's formula one further on, times the ratio G of `fits.STIRLING_RATIO`. That gives

        B = (P / S)^p (Q / S)^(q + 1/2) sqrt(2 pi P) (1 / p + 1 / q) G(P) G(Q) / (e G(S)).
    """
    p, q = xp.where(a < b, a, b), xp.where(a < b, b, a)
    next_p, next_q = p + 1, q + 1

    # log(1 + z) / z changes so slowly that 1 + z may be rounded, if it is in both places (Kahan).
    bits = precision_of(xp, p).bits
    growth, least = 1 + p / next_q, _ABOVE_ONE[bits]
    growth = xp.where(growth > least, growth, least)  # S / Q
    log_growth, over_q = xp.log(growth), 1 / next_q
    powers = xp.log(next_q / next_p) + log_growth + (1 - 0.5 * over_q) * log_growth / (growth - 1)

    top, bottom = fits.STIRLING_RATIO[bits]
    over_p, over_sum = 1 / next_p, 1 / (p + next_q)
    above = polynomial(top, over_p) * polynomial(top, over_q) * polynomial(bottom, over_sum)
    below = polynomial(bottom, over_p) * polynomial(bottom, over_q) * polynomial(top, over_sum)
    is_tiny = p < 1 / _HEADROOM
    factors = xp.sqrt(next_p) * (1 + p / q) * above
    log_rest = xp.log(xp.where(is_tiny, p * _HEADROOM, p) * (below / factors))
    log_rest = xp.where(is_tiny, log_rest - log(_HEADROOM), log_rest)

    value = (_LOG_ROOT_2PI - 1) - log_rest - p * powers
    limit = xp.where(p == 0, xp.full_like(p, inf), -inf)
    return xp.where((p >= 0) & (q >= 0), xp.where((p > 0) & (q < inf), value, limit), nan)


def betaln_slope(xp: Any, a: Array, b: Array) -> Array:
    """Return digamma(a) - digamma(a + b), by DLMF 5.5.2 and 5.11.2, term by term.

    The plain difference would lose all its digits where `a` is far above `b`.
    """
    precision = precision_of(xp, a)
    shifted = a + precision.shift
    u, v = 1 / shifted, 1 / (shifted + b)
    # Synthetic division gives (S(u^2) - S(v^2)) / (u^2 - v^2), for S(w) = sum B_2j w^j / 2j.
    coefficient = quotient = xp.zeros_like(u)
    for j in range(precision.terms, 0, -1):
        coefficient = coefficient * (u * u) + float(bernoulli(2 * j) / (2 * j))
        quotient = quotient * (v * v) + coefficient
    total = xp.log1p(b / shifted) + b * v * u * (0.5 + (u + v) * quotient)
    for k in reversed(range(precision.shift)):
        total = total + b / (a + k + b) / (a + k)
    return xp.where((a >= 0) & (b >= 0), -total, nan)
